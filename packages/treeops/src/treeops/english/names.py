"""English adjectives and nouns that have a capital wherever they stand, such as `Korean`."""

import re

from treeops.tagsets import word_set

# Most words with such an ending are made from a name: `Victorian`, `Chilean`, `Kafkaesque`.
_FROM_A_NAME = re.compile("...(?:[ie]an|ese|esque)$")
_PROFESSION_OR_CREED = re.compile("(?<!phoen)ician$|(?<!bulg)(?<!hung)(?<!bav)arian$")
_COMMON = word_set("""
    amphibian avian barbarian bohemian boolean burlesque caesarean cerulean cesarean cetacean cheese
    circadian civilian clean comedian crustacean custodian demean diocese draconian equestrian glean
    grotesque guardian herculean historian lesbian mammalian manganese median meridian obese
    obsidian ocean pedestrian picaresque picturesque plebeian protean quotidian reptilian ruffian
    simian soybean statuesque subterranean theologian thespian unclean utopian dystopian legalese
""")
_PROPER = word_set("""
    afghan african afrikaans alaskan american amish andorran anglican anglo angolan arab arabic
    aramaic argentine aryan atlantic aztec azerbaijani bahraini balkan baltic bangladeshi baptist
    basque bedouin bengali berber breton brit british briton buddhism buddhist byzantine cajun
    calvinist catalan catholic catholicism celtic chechen cherokee christianity croat cuban cypriot
    cyrillic czech dane danish dominican dutch dutchman elizabethan emirati english englishman
    episcopal farsi filipino finn finnish flemish franciscan french frenchman gaelic gallic german
    germanic gothic greek guatemalan hebrew hellenic hellenistic hindi hindu hinduism hispanic
    homeric honduran icelandic inca incan inuit iraqi irish irishman islam islamic islamist israeli
    jamaican jesuit jew jewish judaism kashmiri kazakh kenyan khmer kurd kurdish kuwaiti latin
    latina latino leninist libyan londoner lutheran malay maoist maori marxism marxist mayan
    methodist mexican moldovan mongol mormon moroccan mozambican muslim napoleonic navajo nazi
    nepali nicaraguan nordic norman norse olympic omani ottoman pakistani paraguayan pashtun
    philippine presbyterian protestant punjabi qatari quaker republican roman rwandan salvadoran
    samoan sanskrit saudi saxon scot scots scottish semitic serb shia shiite sikh slav slavic slovak
    slovene socratic somali soviet spaniard spanish spartan stalinist sufi sunni swahili swede
    swedish swiss tamil taoist texan thai tibetan tory trojan tudor turk turkish tuscan ugandan urdu
    uruguayan uzbek venezuelan viking welsh yemeni yiddish zionist zulu monday tuesday wednesday
    thursday friday saturday sunday january february april june july september october november
    december christmas easter halloween
""")
_PROPER_AS_ADJECTIVES = word_set("polish")
_STARTING_A_NAME = word_set("""
    central east eastern federal great holy international middle national new north northern royal
    south southern supreme united west western
""")


def is_proper(form: str, lemma: str, upos: str) -> bool:
    if upos not in ("ADJ", "NOUN", "_"):
        return False
    first = form.lower().partition("-")[0]
    if len(first) == 1 and upos == "NOUN":  # X-ray, T cells
        return True
    if upos == "ADJ" and first in _PROPER_AS_ADJECTIVES:
        return True
    return any(map(_is_from_a_name, (first, first.removesuffix("s"), lemma.lower())))


def can_start_a_name(form: str) -> bool:
    """As in `New York` and `United Airlines`, which parsers tag as an adjective and a name."""
    return form.lower() in _STARTING_A_NAME


def _is_from_a_name(word: str) -> bool:
    if word in _PROPER:
        return True
    is_common = word in _COMMON or _PROFESSION_OR_CREED.search(word)
    return bool(_FROM_A_NAME.search(word)) and not is_common
