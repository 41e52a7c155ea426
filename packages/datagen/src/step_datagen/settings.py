"""The settings of each command and reader. Their flags, help and manifests follow from these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from step_datagen.console.setting_types import Count, flag
from treeops import Dialect

InputFormat = Literal["jsonl", "text", "wrapped", "conllu", "parquet"]
ParserName = Literal["embedded", "spacy", "udpipe", "trankit"]
Objective = Literal["step", "simple-step", "dep-parse", "denoise"]

LONGEST_TRAINED = 94
"""`train-parser` leaves out sentences of more words."""


class ParseSettings(Struct, frozen=True, kw_only=True):
    """How files become trees."""

    parser: Annotated[
        ParserName | None, flag("the parser (default: embedded, or spacy if --model is spaCy's)")
    ] = None
    model: Annotated[
        str | None, flag("the parser's model (default: its English one)", "NAME|PATH")
    ] = None
    input_format: Annotated[
        InputFormat | None,
        flag(
            "jsonl has a `text` on each line, text a document on each line, wrapped a blank line "
            "after each document (default: by the extension and the first lines)"
        ),
    ] = None
    contains: Annotated[
        str | None, flag("keep only documents with this text; the paper's was '?'", "TEXT")
    ] = None
    max_documents: Annotated[
        Count | None, flag("read only the first N documents, before --contains (default: all)")
    ] = None
    max_sentences: Annotated[
        Count | None, flag("use only the first N sentences (default: all)")
    ] = None
    skip_bad_lines: Annotated[
        bool, flag("count and skip faulty lines, and the CoNLL-U sentences that have one")
    ] = False
    unit_kb: Annotated[
        int, flag("text in one unit of work; 8 times this for CoNLL-U", ge=1, le=16384)
    ] = 512
    text_field: Annotated[
        str,
        flag("the key or column of the text; a nested one as in `page.body`", "NAME", min_length=1),
    ] = "text"


class GenerateSettings(ParseSettings, frozen=True, kw_only=True):
    """How trees become instances. The settings of `parse` apply to inputs that are files."""

    objective: Annotated[Objective, flag("what the model is to learn")] = "step"
    seed: Annotated[int, flag("seed of the random rules and spans", ge=0, lt=2**63 - 1)] = 0
    dialect: Annotated[
        Dialect, flag("operations and sampling as in the paper, or as in its released code")
    ] = "paper"
    per_sentence: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None,
        flag("instances for each sentence of step and simple-step (default: 2)"),
    ] = None
    tokenizer: Annotated[str, flag("the model whose tokenizer to use", "NAME|PATH")] = (
        "google-t5/t5-base"
    )
    held_out: Annotated[float, flag("the share of dev, and again of test", ge=0, le=0.5)] = 0.005
    min_words: Annotated[Count | None, flag("skip sentences with fewer words")] = None
    max_words: Annotated[Count | None, flag("skip sentences with more words")] = None
    operation: Annotated[
        tuple[str, ...], flag("draw only from these operations; repeat it (default: all)", "NAME")
    ] = ()
    operations_file: Annotated[
        str | None, flag("add your own operations, as name = template lines", "FILE")
    ] = None
    # The paper's length limits, without end-of-sequence.
    max_source_tokens: Annotated[int, flag("skip sentences with more tokens", ge=1, le=4096)] = 90
    max_target_tokens: Annotated[
        int, flag("skip instances of step whose target has more tokens", ge=1, le=4096)
    ] = 179
    deduplicate: Annotated[bool, flag("use only the first of sentences with the same words")] = (
        False
    )


class WorkerSettings(Struct, frozen=True):
    """Where a job runs. These change no byte of its result."""

    workers: Annotated[Count | None, flag("default: every core, unless the input is small")] = None
    ray_address: Annotated[
        str | None, flag("work on this Ray cluster (default: this machine)", "ADDRESS")
    ] = None
    gpus_per_worker: Annotated[float, flag("a parser's share of a GPU", ge=0, le=1)] = 0.0


class TrainParserSettings(Struct, frozen=True, kw_only=True):
    """How a treebank becomes a parser."""

    epochs: Annotated[
        Count | None, flag("passes over the treebank (default: 20 to 100, by its size)")
    ] = None
    width: Annotated[int, flag("of word vectors, and of the LSTM each way", ge=8, le=512)] = 128
    seed: Annotated[int, flag("decides the first weights and the order", ge=0, lt=2**31)] = 0
    embeddings: Annotated[
        str | None, flag("a BERT on the Hub, whose word pieces and vectors to start from", "NAME")
    ] = None
    english_rules: Annotated[
        bool, flag("split words by the embedded parser's rules, and learn no tokenizer")
    ] = False


class PairFormat(Struct, frozen=True, kw_only=True):
    """The columns, the header and the quoting of a file, where it leaves them ambiguous."""

    source_column: Annotated[
        tuple[str, ...] | str | None,
        flag(
            "its name, as in `text` or `pair.en`, or its number from 1; repeat it to join several "
            "(default: by the header, or the first)",
            "COLUMN",
        ),
    ] = None
    target_column: Annotated[
        str | None,
        flag("its name, or its number from 1 (default: by the header, or the second)", "COLUMN"),
    ] = None
    quotes: Annotated[
        Literal["auto", "csv", "literal"],
        flag("whether quotes in a TSV file wrap cells, as in CSV, or are text"),
    ] = "auto"
    header: Annotated[
        bool | None, flag("whether the first row names the columns (default: by its cells)")
    ] = None
