"""The forms of English verbs other than `be`, from lemmas in lower case."""

from treeops.english.spelling import with_e_ending, with_ing, with_s, word_pairs
from treeops.tagsets import word_set

# The lemma, the past and the participle. The last is left out if it is the past.
_PARADIGMS = """
    arise arose arisen, awake awoke awoken, bear bore borne, beat beat beaten, begin began begun,
    bend bent, beseech besought, bet bet, bid bid, bind bound, bite bit bitten, bleed bled,
    blow blew blown, break broke broken, breed bred, bring brought, build built, burst burst,
    buy bought, cast cast, catch caught, choose chose chosen, cling clung, come came come,
    cost cost, creep crept, cut cut, deal dealt, dig dug, do did done, draw drew drawn,
    drink drank drunk, drive drove driven, dwell dwelt, eat ate eaten, fall fell fallen, feed fed,
    feel felt, fight fought, find found, flee fled, fling flung, fly flew flown,
    forbid forbade forbidden, forget forgot forgotten, beget begot begotten,
    forsake forsook forsaken, freeze froze frozen, get got, give gave given, go went gone,
    grind ground, grow grew grown, hang hung, have had, hear heard, hew hewed hewn, hide hid hidden,
    hit hit, hold held, hurt hurt, keep kept, kneel knelt, know knew known, lay laid, lead led,
    leave left, lend lent, let let, lie lay lain, light lit, lose lost, make made, mean meant,
    meet met, mow mowed mown, pay paid, prove proved proven, put put, quit quit, read read,
    rend rent, rid rid, ride rode ridden, ring rang rung, rise rose risen, run ran run, say said,
    see saw seen, seek sought, sell sold, send sent, set set, sew sewed sewn, shake shook shaken,
    shear sheared shorn, shed shed, shine shone, shoe shod, shoot shot, show showed shown,
    shrink shrank shrunk, shut shut, sing sang sung, sink sank sunk, sit sat, slay slew slain,
    sleep slept, slide slid, sling slung, slink slunk, slit slit, smite smote smitten,
    sow sowed sown, speak spoke spoken, speed sped, spend spent, spin spun, spit spat, split split,
    spread spread, spring sprang sprung, stand stood, steal stole stolen, stick stuck, sting stung,
    stink stank stunk, strew strewed strewn, stride strode stridden, strike struck, string strung,
    strive strove striven, swear swore sworn, sweep swept, swell swelled swollen, swim swam swum,
    swing swung, take took taken, teach taught, tear tore torn, tell told, think thought,
    throw threw thrown, thrust thrust, tread trod trodden, wake woke woken, wear wore worn,
    weave wove woven, weep wept, win won, wind wound, wring wrung, write wrote written
"""
_IRREGULAR = {
    lemma: (forms[0], forms[-1]) for lemma, *forms in map(str.split, _PARADIGMS.split(","))
}
_PARTICIPLES = {participle for _, participle in _IRREGULAR.values()} | {"been", "gotten"}
# A verb that is one of these and an irregular verb inflects like that verb: `overpaid`.
_FIRST_PARTS = word_set("""
    air baby back be book bottle brain breast broad brow by co copy counter cross day down drip
    eaves finger flood fly for force fore free frost gain gas ghost green ham hand hard heart home
    house in inter jail jay joy lip live mis multi narrow news off on out over para par photo pin
    pod pre proof quick re self shop short side sight simul sky sleep soft sooth spell spoon spot
    sub sun super tele test time trouble type un under uni up way web wire with
""")
_LONGEST_START = 14
# These only look so.
_REGULAR = word_set("""
    behave belay belie interleave misbehave parlay relay reprove retread
""")
MODALS = word_set("could may might must ought shall should would")
"""`can` and `will` are ordinary verbs too."""
_THIRD_PERSON = word_pairs("do:does go:goes have:has")


def past(lemma: str) -> str:
    return _past_forms(lemma)[0]


def past_participle(lemma: str) -> str:
    return _past_forms(lemma)[1]


def third_person(lemma: str) -> str:
    start, verb = _parts(lemma)
    return start + _THIRD_PERSON[verb] if verb in _THIRD_PERSON else with_s(lemma)


def gerund(lemma: str) -> str:
    start, verb = _parts(lemma)
    return start + with_ing(verb)


def has_one_past_form(lemma: str) -> bool:
    """Whether a past in `ed`, such as `lied` or `hanged`, is the participle too. Not `showed`."""
    finite, participle = _past_forms(lemma)
    return finite == participle or not finite.endswith("ed")


def looks_like_a_participle(form: str) -> bool:
    return form in _PARTICIPLES or (form.endswith("ed") and not form.endswith("eed"))


def _past_forms(lemma: str) -> tuple[str, str]:
    start, verb = _parts(lemma)
    if verb in _IRREGULAR:
        finite, participle = _IRREGULAR[verb]
        return start + finite, start + participle
    regular = with_e_ending(lemma, "ed")
    return regular, regular


def _parts(lemma: str) -> tuple[str, str]:
    """Its prefixes and the irregular verb after them. Any other verb is left whole."""
    if lemma not in _IRREGULAR and lemma not in _REGULAR:
        for cut in range(2, min(len(lemma) - 1, _LONGEST_START)):
            start, verb = lemma[:cut], lemma[cut:]
            if verb in _IRREGULAR and _is_prefixes(start):
                return start, verb
    return "", lemma


def _is_prefixes(start: str) -> bool:
    """One or two, as in `misunderstand`."""
    return start in _FIRST_PARTS or any(
        start[:cut] in _FIRST_PARTS and start[cut:] in _FIRST_PARTS for cut in range(len(start))
    )
