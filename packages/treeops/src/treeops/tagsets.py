"""The tags and features that exist: those of Universal Dependencies, and those of a corpus.

A *tagset* is a set of labels such as `upos=NOUN`, `xpos=NN`, `Number=Plur` and `relation=obj`.
"""

from collections.abc import Iterable, Iterator, Mapping

Features = str | Mapping[str, str | int]
"""`Number=Plur|Person=3`, or the same as a mapping."""

RELATION = "relation"


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# CONJ is UD 1's, and SPACE is spaCy's.
UPOS = word_set(
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X CONJ SPACE"
)
PENN = word_set("""
    CC CD DT EX FW IN JJ JJR JJS LS MD NN NNS NNP NNPS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH VB
    VBD VBG VBN VBP VBZ WDT WP WP$ WRB ADD AFX GW HYPH NFP XX -LRB- -RRB- `` '' , . : $ #
""")
UNIVERSAL_FEATURES = {
    "Abbr": word_set("Yes"),
    "Animacy": word_set("Anim Hum Inan Nhum"),
    "Aspect": word_set("Hab Imp Iter Perf Prog Prosp"),
    "Case": word_set("""
        Abe Abl Abs Acc Add Ade All Ben Cau Cmp Cns Com Dat Del Dis Ela Equ Erg Ess Gen Ill Ine Ins
        Lat Loc Nom Par Per Sbe Sbl Spl Sub Sup Tem Ter Tra Voc
    """),
    "Clusivity": word_set("Ex In"),
    "Definite": word_set("Com Cons Def Ind Spec"),
    "Degree": word_set("Abs Aug Cmp Dim Equ Pos Sup"),
    "Deixis": word_set("Abv Bel Even Med Nvis Prox Remt"),
    "Evident": word_set("Fh Nfh"),
    "ExtPos": UPOS,
    "Foreign": word_set("Yes"),
    "Gender": word_set("Com Fem Masc Neut"),
    "Mood": word_set("Adm Cnd Des Imp Ind Int Irr Jus Nec Opt Pot Prp Qot Sub"),
    "Number": word_set("Coll Count Dual Grpa Grpl Inv Pauc Plur Ptan Sing Tri"),
    "NumType": word_set("Card Dist Frac Mult Ord Range Sets"),
    "Person": word_set("0 1 2 3 4"),
    "Polarity": word_set("Neg Pos"),
    "Polite": word_set("Elev Form Humb Infm"),
    "Poss": word_set("Yes"),
    "PronType": word_set("Art Dem Emp Exc Ind Int Neg Prs Rcp Rel Tot"),
    "Reflex": word_set("Yes"),
    "Tense": word_set("Fut Imp Past Pqp Pres"),
    "Typo": word_set("Yes"),
    "VerbForm": word_set("Conv Fin Gdv Ger Inf Part Sup Vnoun"),
    "Voice": word_set("Act Antip Bfoc Cau Dir Inv Lfoc Mid Pass Rcp"),
}
# Widespread features whose values each language settles for itself.
OTHER_FEATURES = word_set("""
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


def tagset_of(
    upos: Iterable[str], xpos: Iterable[str], features: Iterable[str], relations: Iterable[str] = ()
) -> set[str]:
    """The tagset of these cells of CoNLL-U."""
    pairs = [("upos", tag) for tag in upos] + [("xpos", tag) for tag in xpos]
    pairs += ((RELATION, relation) for relation in relations)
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
