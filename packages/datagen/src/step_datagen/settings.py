"""The settings of `parse` and `generate`. Their flags, help and manifests follow from these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from treeops import Dialect

InputFormat = Literal["jsonl", "text", "wrapped", "conllu"]
ParserName = Literal["spacy", "udpipe", "trankit"]
Objective = Literal["step", "simple-step", "dep-parse", "denoise"]

_Positive = Annotated[int, Meta(ge=1)]


def _help(description: str, metavar: str | None = None, **bounds: Any) -> Meta:
    return Meta(description=description, extra={"metavar": metavar} if metavar else {}, **bounds)


class ParseSettings(Struct, frozen=True, kw_only=True):
    """How files become trees."""

    parser: Annotated[ParserName, _help("the parser")] = "spacy"
    model: Annotated[
        str | None, _help("the parser's model; without it, the embedded English one", "NAME|PATH")
    ] = None
    input_format: Annotated[
        InputFormat | None,
        _help(
            "jsonl has a `text` on each line, text a document on each line, wrapped a blank line "
            "after each document; without this flag the extension decides"
        ),
    ] = None
    contains: Annotated[
        str | None, _help("keep only documents with this text; the paper's was '?'", "TEXT")
    ] = None
    max_documents: Annotated[
        _Positive | None, _help("read only the first N documents, before --contains")
    ] = None
    max_sentences: Annotated[_Positive | None, _help("use only the first N sentences")] = None
    skip_bad_lines: Annotated[
        bool, _help("count and skip lines that are not UTF-8, not JSON or without `text`")
    ] = False
    unit_kb: Annotated[
        int, _help("text in one unit of work; 8 times this for CoNLL-U", ge=1, le=16384)
    ] = 512


class GenerateSettings(ParseSettings, frozen=True, kw_only=True):
    """How trees become instances. The settings of `parse` apply to inputs that are files."""

    objective: Annotated[Objective, _help("what the model is to learn")] = "step"
    seed: Annotated[int, _help("seed of the random rules and spans", ge=0, lt=2**63 - 1)] = 0
    dialect: Annotated[
        Dialect, _help("operations and sampling as in the paper, or as in its released code")
    ] = "paper"
    per_sentence: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None,
        _help("instances for each sentence of step and simple-step (default: 2)"),
    ] = None
    tokenizer: Annotated[str, _help("a T5-family tokenizer", "NAME|PATH")] = "google-t5/t5-base"
    held_out: Annotated[float, _help("the share of dev, and again of test", ge=0, le=0.5)] = 0.005
    min_words: Annotated[_Positive | None, _help("skip sentences with fewer words")] = None
    max_words: Annotated[_Positive | None, _help("skip sentences with more words")] = None
    operation: Annotated[
        tuple[str, ...], _help("draw only from the operations so named; repeat the flag", "NAME")
    ] = ()
    operations_file: Annotated[
        str | None, _help("add your own operations, as name = template lines", "FILE")
    ] = None
