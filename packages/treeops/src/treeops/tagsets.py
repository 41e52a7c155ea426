"""The tags and features that exist: those of Universal Dependencies, and those of a corpus.

A *tagset* is a set of labels such as `upos=NOUN`, `xpos=NN` and `Number=Plur`.
"""

from collections.abc import Iterable, Iterator, Mapping

Features = str | Mapping[str, str | int]
"""`Number=Plur|Person=3`, or the same as a mapping."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# CONJ is UD 1's, and SPACE is spaCy's.
UPOS = _names(
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X CONJ SPACE"
)
PENN = _names("""
    CC CD DT EX FW IN JJ JJR JJS LS MD NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH VB
    VBD VBG VBN VBP VBZ WDT WP WP$ WRB ADD AFX GW HYPH NFP XX -LRB- -RRB- `` '' , . : $ #
""")
UNIVERSAL_FEATURES = {
    "Abbr": _names("Yes"),
    "Animacy": _names("Anim Hum Inan Nhum"),
    "Aspect": _names("Hab Imp Iter Perf Prog Prosp"),
    "Case": _names("""
        Abe Abl Abs Acc Add Ade All Ben Cau Cmp Cns Com Dat Del Dis Ela Equ Erg Ess Gen Ill Ine Ins
        Lat Loc Nom Par Per Sbe Sbl Spl Sub Sup Tem Ter Tra Voc
    """),
    "Clusivity": _names("Ex In"),
    "Definite": _names("Com Cons Def Ind Spec"),
    "Degree": _names("Abs Aug Cmp Dim Equ Pos Sup"),
    "Deixis": _names("Abv Bel Even Med Nvis Prox Remt"),
    "Evident": _names("Fh Nfh"),
    "ExtPos": UPOS,
    "Foreign": _names("Yes"),
    "Gender": _names("Com Fem Masc Neut"),
    "Mood": _names("Adm Cnd Des Imp Ind Int Irr Jus Nec Opt Pot Prp Qot Sub"),
    "Number": _names("Coll Count Dual Grpa Grpl Inv Pauc Plur Ptan Sing Tri"),
    "NumType": _names("Card Dist Frac Mult Ord Range Sets"),
    "Person": _names("0 1 2 3 4"),
    "Polarity": _names("Neg Pos"),
    "Polite": _names("Elev Form Humb Infm"),
    "Poss": _names("Yes"),
    "PronType": _names("Art Dem Emp Exc Ind Int Neg Prs Rcp Rel Tot"),
    "Reflex": _names("Yes"),
    "Tense": _names("Fut Imp Past Pqp Pres"),
    "Typo": _names("Yes"),
    "VerbForm": _names("Conv Fin Gdv Ger Inf Part Sup Vnoun"),
    "Voice": _names("Act Antip Bfoc Cau Dir Inv Lfoc Mid Pass Rcp"),
}
# Widespread features whose values each language settles for itself.
OTHER_FEATURES = _names("""
    AdjType AdpType AdvType Clitic ConjType Connegative DeixisRef Derivation Echo Emph Form
    HebBinyan HebExistential Hyph InfForm InflClass NameType NounClass NounType NumForm NumValue
    PartForm PartType Prefix PrepCase PunctSide PunctType Strength Style Subcat Variant VerbType
""")


def feature_pairs(features: str) -> Iterator[tuple[str, str]]:
    """Each name with each of its values, from a cell such as `Number=Sing|PronType=Int,Rel`."""
    for pair in features.split("|"):
        name, _, values = pair.partition("=")
        if values:
            yield from ((name, value) for value in values.split(","))


def tagset_of(upos: Iterable[str], xpos: Iterable[str], features: Iterable[str]) -> set[str]:
    """The tagset of these cells of CoNLL-U."""
    pairs = [("upos", tag) for tag in upos] + [("xpos", tag) for tag in xpos]
    pairs += (pair for cell in features for pair in feature_pairs(cell))
    return {f"{key}={value}" for key, value in pairs if value != "_"}


def parse_features(features: Features) -> dict[str, str]:
    if not isinstance(features, str):
        return {name: str(value) for name, value in features.items()}
    pairs = (pair.partition("=") for pair in features.split("|") if pair not in ("", "_"))
    return {name: value for name, _, value in pairs}


def format_features(features: Features) -> str:
    pairs = sorted(parse_features(features).items(), key=lambda pair: pair[0].lower())
    return "|".join(f"{name}={value}" for name, value in pairs) or "_"
