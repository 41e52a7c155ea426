"""Words, also in the scripts that put no space between them. There a character counts as one."""

import re
from collections.abc import Iterable

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
# Thai, Lao, Tibetan, Myanmar, Khmer, the kana, Yi, Javanese, and Han beyond the basic plane.
_OTHER_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\ua000-\ua4cf\ua980-\ua9df\uff66-\uff9f"
    "\U00020000-\U000323af"
)
WORD = re.compile(rf"[{_HAN}{_OTHER_UNSPACED}]|[^\s{_HAN}{_OTHER_UNSPACED}]+")


def count_words(text: str) -> int:
    return len(WORD.findall(text))


def bleu_tokenizer(references: Iterable[str]) -> str:
    """sacrebleu's `13a`, unless a third of the words are unspaced: then `zh`, or else `char`."""
    text = " ".join(references)
    han, other = (len(re.findall(f"[{script}]", text)) for script in (_HAN, _OTHER_UNSPACED))
    if 3 * (han + other) <= count_words(text):
        return "13a"
    return "zh" if han >= 9 * other else "char"  # Chinese may quote a little kana.
