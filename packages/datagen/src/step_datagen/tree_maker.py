"""What a worker of `parse` does: a unit of text or CoNLL-U becomes a shard of trees."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from step_datagen.corpus.documents import read_documents
from step_datagen.corpus.paragraphs import parser_sized
from step_datagen.corpus.units import BadInput, FileUnit, UnitReader
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, row_sums
from step_datagen.formats.counts import NO_FORMS, NOT_ENGLISH, Counts
from step_datagen.formats.shards import TreeShard
from step_datagen.inspection.quality import looks_foreign
from step_datagen.parsers import Parser, load_parser, portions
from step_datagen.parsers.embedded.back_end import EmbeddedParser
from step_datagen.settings import ParseSettings
from treeops import Tree

_CHARACTERS_IN_A_CALL = 128 << 10
# Our own parser does much once for each distinct word of a call.
_CHARACTERS_IN_OUR_CALL = 640 << 10


@dataclass
class TreeMaker:
    settings: ParseSettings
    gpu: bool
    whole: bool
    """Whether to keep more than words, lemmas and arcs."""
    reader: UnitReader = field(default_factory=UnitReader)

    def __call__(self, unit: FileUnit) -> tuple[TreeShard, Counts]:
        forest, counts = self.forest(unit)
        return TreeShard.of(forest), counts

    def forest(self, unit: FileUnit) -> tuple[Forest, Counts]:
        data, counts = self.reader.read(unit), Counts()
        if unit.format == "conllu":
            forest = self._read_treebank(unit, data, counts)
        else:
            forest = self._parse_text(unit, data, counts)
            if self.settings.model in (None, "en", "english") and looks_foreign(
                forest.counts_of(forest.forms)
            ):
                counts.note(NOT_ENGLISH, len(forest.forms))
        if not self.whole:
            forest.annotations = None
        counts.sentences, counts.words = len(forest), len(forest.forms)
        counts.relations = forest.counts_of(forest.relations)
        return forest, counts

    @cached_property
    def _parser(self) -> Parser:
        return load_parser(self.settings.parser, self.settings.model, gpu=self.gpu)

    def _read_treebank(self, unit: FileUnit, data: bytes, counts: Counts) -> Forest:
        bad = counts if self.settings.skip_bad_lines else None
        try:
            forest = unit.conllu_forest(data, bad, self.whole)
        except BadInput as fault:
            raise BadInput(f"{str(fault).removesuffix('.')}. Or pass --skip-bad-lines.") from None
        if not _lacks_text(forest).any():
            return forest
        # The limit counts only the sentences that are kept.
        forest = replace(unit, limit=None).conllu_forest(data, Counts()) if unit.limit else forest
        empty = _lacks_text(forest)
        counts.skip(NO_FORMS, int(empty.sum()))
        return Forest.of_trees(forest.take(~empty).first(unit.limit).trees(), self.whole)

    def _parse_text(self, unit: FileUnit, data: bytes, counts: Counts) -> Forest:
        paragraphs = self._paragraphs(unit, data, counts)
        if not unit.limit and isinstance(parser := self._parser, EmbeddedParser):
            calls = portions(paragraphs, _CHARACTERS_IN_OUR_CALL)
            return Forest.joined([parser.parse_to_forest(texts, ids) for ids, texts in calls])
        kept = list(self._trees(unit, paragraphs, counts))
        forest = Forest.of_trees((tree for _, tree in kept), whole=True)
        assert forest.annotations
        forest.annotations.documents = [document for document, _ in kept]
        return forest

    def _trees(
        self, unit: FileUnit, paragraphs: Iterator[tuple[str, str]], counts: Counts
    ) -> Iterator[tuple[str, Tree]]:
        kept = 0
        for ids, texts in portions(paragraphs, _CHARACTERS_IN_A_CALL):
            for document, sentences in zip(ids, self._parser.parse_paragraphs(texts), strict=True):
                for sentence in sentences:
                    if not isinstance(sentence, Tree):
                        counts.skip(f"sentence: {sentence}")
                    elif kept == unit.limit:
                        counts.skip("sentence: past --max-sentences")
                    else:
                        kept += 1
                        yield document, sentence
            if kept == unit.limit:
                return

    def _paragraphs(self, unit: FileUnit, data: bytes, counts: Counts) -> Iterator[tuple[str, str]]:
        """Each paragraph, after the id of its document."""
        for document in read_documents(unit, data, self.settings, counts):
            counts.documents += 1
            for paragraph in document.paragraphs:
                yield from ((document.id, piece) for piece in parser_sized(paragraph, counts))


def _lacks_text(forest: Forest) -> Array:
    """Which sentences have `_` for every word, as in a treebank whose text is licensed apart."""
    blank = forest.strings.index("_") if "_" in forest.strings else -1
    lacking: Array = (row_sums(forest.forms != blank, forest.lengths) == 0) & (forest.lengths > 1)
    return lacking
