"""How an ending joins its word: `stopped`, `tries`, `baking`. All words are in lower case."""

import re

from treeops.tagsets import word_set


def word_pairs(text: str) -> dict[str, str]:
    """From a list such as `foot:feet goose:geese`."""
    pairs = (pair.partition(":") for pair in text.split())
    return {word: other for word, _, other in pairs}


_CONSONANT_Y = re.compile(r"(?:[^aeiou]|qu)y$")
_SIBILANT = re.compile("(?:[sxz]|[cs]h)$")
_CH_AS_K = re.compile(
    "(?:stomach|epoch|eunuch|tech|mech|psych|czech|tych|stich|(?:mon|tri|olig|hier|tetr)arch"
    "|^loch|^mach)$"
)
_TAKES_OES = word_set("""
    buffalo cargo dingo domino echo embargo go grotto hero lingo mango mosquito motto negro potato
    superhero antihero tomato tornado torpedo veto volcano
""")

# One vowel letter and one consonant. The u of `quit` is no vowel, and the y of `gyp` is one.
_SHORT_END = re.compile("(?:(?:^|[^aeiou]|qu)[aeiou]|[^aeiou]y)[bdfgklmnprstvz]$")
_ONE_SYLLABLE = re.compile("(?:[^aeiouy]*(?:qu)?|y)[aeiouy][^aeiouy]")
# In a longer word it doubles if the last syllable has a stress, which spelling does not show.
# Before these consonants there nearly always is one, as in `debug` and `kidnap`, except as listed.
_USUALLY_STRESSED = "bdfgkpvz"
_UNSTRESSED_ENDS = tuple(
    word_set("""
        ballad bishop catalog chirrup dialog fillip gallop gossip hiccup kayak method ollop
        pod salad scallop syrup topaz velop wallop worship
        cid gid lid mid nid pid quid rrid sid tid vid ked ged ned ted
    """)
)
# Before l, m, n, r, s and t there usually is none, as in `edit` and `offer`. These have one.
_STRESSED_ENDS = tuple(
    word_set("""
        annul appal cabal compel control corral dispel distil enrol enthral excel expel extol fulfil
        impel instal instil patrol propel rebel repel
        bedim cram drum gram jam scam scrum skim slam slim spam strum swim trim
        begin gun japan plan run scan skin span spin stun suntan
        abhor blur concur confer debar defer demur deter disbar disinter incur infer occur prefer
        recur refer reinter spur stir transfer
        degas nonplus outgas
        abet abut acquit admit allot babysit beget besot blot chat commit cut fit forget format
        housesit intermit knit knot manumit outwit permit plot put rebut regret remit set shot shut
        slot spit split spot squat submit transmit trot
    """)
)
_STRESSED_WORDS = word_set("""
    aver costar emit inter omit reban reemit rehem rehit relet repin repot resit revet rewet rewin
""")
_NEVER_DOUBLING = word_set("""
    ballot benefit bus closet comfit corset cosset discomfit gusset ok profit russet
""")
# What follows one of these is a word of its own, as in `unpin` and `outman`.
_PREFIXED = re.compile("(?:under|un|out|over|mis|sub|up)(.{3,20})")
_KEEPS_E = re.compile("(?:[eoy]e|^(?:singe|swinge|tinge|whinge))$")


def with_s(word: str) -> str:
    if _CONSONANT_Y.search(word):
        return word[:-1] + "ies"
    if word.endswith("z") and doubles(word):
        return word + "zes"
    if (_SIBILANT.search(word) and not _CH_AS_K.search(word)) or word in _TAKES_OES:
        return word + "es"
    return word + "s"


def with_e_ending(word: str, ending: str) -> str:
    """For `ed`, `er` and `est`."""
    if word.endswith("e"):
        return word + ending[1:]
    if _CONSONANT_Y.search(word):
        return word[:-1] + "i" + ending
    return _before_vowel(word) + ending


def with_ing(word: str) -> str:
    if word.endswith("ie"):
        return word[:-2] + "ying"
    if word.endswith("e") and len(word) > 2 and not _KEEPS_E.search(word):
        return word[:-1] + "ing"
    return _before_vowel(word) + "ing"


def doubles(word: str) -> bool:
    """Whether its last consonant doubles before a vowel."""
    if not _SHORT_END.search(word):
        return False
    if word in _NEVER_DOUBLING:
        return False
    if _ONE_SYLLABLE.fullmatch(word) or word in _STRESSED_WORDS:
        return True
    if prefixed := _PREFIXED.fullmatch(word):
        return doubles(prefixed[1])
    if word[-1] in _USUALLY_STRESSED:
        return not word.endswith(_UNSTRESSED_ENDS)
    return word.endswith(_STRESSED_ENDS)


def _before_vowel(word: str) -> str:
    if re.search("[^aeiou][aiou]c$|ouac$", word):
        return word + "k"
    return word + word[-1] if doubles(word) else word
