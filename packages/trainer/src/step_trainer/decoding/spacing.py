"""Spacing inside a sentence that a model was not trained on, such as the break of a wrapped line.

The model gets one plain space for each such gap, and the gap is put back into its output.
"""

import re
from difflib import SequenceMatcher

from step_trainer.data.text_codec import TextCodec
from step_trainer.formats.model_card import ModelCard

_GAP = re.compile(r"(\s+)")
_ODD_GAP = re.compile(r"\s{2,}|[^\S ]")


def with_known_spacing(sentence: str, codec: TextCodec, card: ModelCard) -> str:
    """`sentence` with a plain space for each line break, and each gap that is new to the model."""

    def known_gap(match: re.Match[str]) -> str:
        gap = match[0]
        between_words = f"a{gap}a"
        is_known = (
            not _breaks_line(gap)
            and codec.plain_spaces(between_words, kept=card.escaped) == between_words
            and set(codec.escaped_characters(between_words)) <= set(card.escaped)
        )
        return gap if is_known else " "

    return _ODD_GAP.sub(known_gap, sentence)


def restore_spacing(written: str, given: str, output: str) -> str:
    """`output`, with the gaps of `written` where the model got plain spaces in `given`.

    A gap goes back where its two words are still neighbours, and a line break also beside either.
    """
    if written == given:
        return output
    if output == given:
        return written
    written_parts, given_parts, output_parts = map(_GAP.split, (written, given, output))
    # Words and gaps take turns in these lists, so the gap after word n has the index 2n + 1.
    words = _counterparts(given_parts[::2], output_parts[::2])
    copies = {2 * source: 2 * target for source, target in words.items()}
    for index in range(1, len(written_parts), 2):
        gap = written_parts[index]
        if gap == given_parts[index]:
            continue
        places = []
        if index - 1 in copies:
            places.append(copies[index - 1] + 1)
        if index + 1 in copies:
            places.append(copies[index + 1] - 1)
        is_between_its_words = len(places) == 2 and places[0] == places[1]
        free = [at for at in places if 0 < at < len(output_parts) and output_parts[at] == " "]
        if free and (is_between_its_words or _breaks_line(gap)):
            output_parts[free[0]] = gap
    return "".join(output_parts)


def _counterparts(source: list[str], output: list[str]) -> dict[int, int]:
    """For each word of the source, the word of the output that copies or replaces it, if any."""
    counterparts: dict[int, int] = {}
    matcher = SequenceMatcher(None, source, output, autojunk=False)
    for _, source_start, source_end, output_start, output_end in matcher.get_opcodes():
        pairs = zip(range(source_start, source_end), range(output_start, output_end), strict=False)
        counterparts.update(pairs)
    return counterparts


def _breaks_line(gap: str) -> bool:
    return gap.splitlines() != [gap]
