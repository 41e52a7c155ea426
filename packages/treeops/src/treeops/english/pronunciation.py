"""Which words in capitals are spoken letter by letter, and which words start with a vowel."""

import re
from unicodedata import normalize

from treeops.tagsets import word_set

_VOWEL_SOUND = re.compile(
    r"""(?!e[uw]|onc?e\b|one(?:ness|s|self|time)|oui|uk[aeiru]|u[bfrstv][aeiou]|uu|ugand|unanim|unary
           |uni(?![mn]|de|gn|ro|ss)|unimod|unesco|ulyss)[aeiou]
        |hour|honest|hono|heir|hors\b|x(?![aeiouy])|xml|mp[34g]|nth|y[bctv]""",
    re.VERBOSE,
)
_NUMBER_WITH_VOWEL = re.compile(r"8|1[18](?:\d\d|(?:\d{3})*)(?!\d)")
_LETTERS_WITH_VOWEL = tuple("aefhilmnorsx")
# Consonants that can start an English word, and then a vowel.
_ONSET = "(?:[b-df-hj-np-tv-z]|[bcfgps]l|[bcdfgptw]r|[cptw]h|s[chkmnpqtw][hlr]?|[ct]hr|kn|tw)?"
_PRONOUNCEABLE = re.compile(_ONSET + "[aeiouy].*")
# Up to three capitals are spelt out, and more are spoken if they can be. These are not.
_SPOKEN = word_set("fax fob hud lan mac mod mud nas nat nic ram rem rom sam san scsi sim")
_SPELT = word_set("""
    ieee naacp niaid nypd nyse rotc ucla ucsd ucsf uefi unhcr usaf usda usps uspto ussr
""")
_SPOKEN_ACRONYMS = word_set("""
    aids ascii asic bios captcha covid dimm eeprom eprom fifo hipaa jpeg mooc mosfet nasa nato nimby
    oled raid reit uuid unesco unicef wysiwyg
""")
# Ordinary words, as they are written for emphasis.
_SHORT_WORDS = word_set("""
    act age aim air arm art bad bag bar bed bet bid big bit box boy bug bus buy cap car cat cow cup
    cut day dog ear egg end eye fab fad fan far fat fee few fit fix fly fog fox fun fur gap gun guy
    ham hat hen hip hit hog hot hub hug hut ice job key kid lab lad lap law leg lid lie lip log lot
    low mad man map mat men mid mix mob mom mug nap net new no nod non not now nut oil old one pan
    pen pet pie pig pot rag rat raw red rib rid rip rod row rug run sad saw say sea set sex shy sin
    six ski sky sly son spy sub sum sun tax tea tip top toy try van war way web win
""")
_TITLES = word_set("Fr Ft Lt Mr Mrs Ms Mt Sgt Sr St")


def takes_an(form: str) -> bool:
    """Whether it is spoken with a vowel first, as far as its spelling shows.

    >>> [takes_an(form) for form in ("apple", "hour", "FBI", "80", "user", "NASA", "one-off")]
    [True, True, True, True, False, False, False]
    """
    if form[0].isdigit():
        return bool(_NUMBER_WITH_VOWEL.match(form))
    first = re.split(r"[\W\d_]", normalize("NFKD", form))[0]
    lower = first.lower()
    if not form.isascii() and len(first) == 1:
        return lower in "aeiou"
    if _starts_with_a_letters_name(first):
        return lower.startswith(_LETTERS_WITH_VOWEL)
    return bool(_VOWEL_SOUND.match(lower))


def is_acronym(word: str) -> bool:
    """Whether a word in capitals, such as `CEO` or `DOG`, would have them in any text."""
    lower = word.lower()
    if len(lower) <= 3:
        return lower not in _SHORT_WORDS
    return lower in _SPOKEN_ACRONYMS or lower in _SPELT or not _PRONOUNCEABLE.fullmatch(lower)


def _starts_with_a_letters_name(word: str) -> bool:
    lower = word.lower()
    if word in _TITLES:
        return False
    if len(word) == 1 or not re.search("[aeiouy]", lower):
        return True
    if not word[1:2].isupper():
        return False
    if word[0].islower():  # mRNA
        return True
    capitals = re.split("[a-z]", word)[0].lower()  # Without the ending of `MRIs`.
    if capitals in _SPOKEN or capitals in _SHORT_WORDS:
        return False
    return len(capitals) <= 3 or capitals in _SPELT or not _PRONOUNCEABLE.fullmatch(capitals)
