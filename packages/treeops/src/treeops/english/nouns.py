"""The plurals of English nouns, from lemmas in lower case."""

import re

from treeops.english.spelling import with_s, word_pairs
from treeops.tagsets import word_set

# These hold at the end of any word too: `grandchildren`, `bookshelves`.
_IRREGULAR_ENDS = word_pairs("""
    child:children foot:feet tooth:teeth goose:geese mouse:mice man:men calf:calves half:halves
    elf:elves knife:knives wife:wives leaf:leaves loaf:loaves sheaf:sheaves thief:thieves
    wolf:wolves scarf:scarves wharf:wharves hoof:hooves life:lives person:people
    sheep:sheep deer:deer fish:fish craft:craft fowl:fowl sis:ses zoon:zoa coccus:cocci
""")
# These only look so.
_REGULAR = word_set("""
    ataman brahman caiman cayman craft desman doberman dolman firman german handicraft hetman human
    inhuman lowlife mongoose needlecraft nonhuman norman oklahoman ottoman pullman roman shaman
    subhuman superhuman talisman tenderfoot turkoman walkman woodcraft alabaman bigfoot
    chairperson
""")
_IRREGULAR = word_pairs("""
    ox:oxen louse:lice woodlouse:woodlice booklouse:booklice passerby:passersby alga:algae
    alumna:alumnae larva:larvae minutia:minutiae nebula:nebulae pupa:pupae vertebra:vertebrae
    supernova:supernovae lacuna:lacunae papilla:papillae alumnus:alumni alveolus:alveoli
    bacillus:bacilli bronchus:bronchi cactus:cacti calculus:calculi embolus:emboli fungus:fungi
    glomerulus:glomeruli gyrus:gyri locus:loci magus:magi meniscus:menisci modulus:moduli
    nucleus:nuclei papyrus:papyri radius:radii stimulus:stimuli sulcus:sulci syllabus:syllabi
    terminus:termini thalamus:thalami thrombus:thrombi villus:villi corpus:corpora genus:genera
    addendum:addenda atrium:atria bacterium:bacteria cilium:cilia consortium:consortia
    curriculum:curricula datum:data desideratum:desiderata diverticulum:diverticula erratum:errata
    flagellum:flagella maximum:maxima medium:media memorandum:memoranda millennium:millennia
    minimum:minima optimum:optima ovum:ova phylum:phyla quantum:quanta septum:septa spectrum:spectra
    stratum:strata symposium:symposia automaton:automata criterion:criteria ganglion:ganglia
    mitochondrion:mitochondria phenomenon:phenomena polyhedron:polyhedra taxon:taxa
    appendix:appendices axis:axes prophylaxis:prophylaxes cervix:cervices codex:codices
    cortex:cortices helix:helices matrix:matrices testis:testes vertex:vertices vortex:vortices
    foramen:foramina chateau:chateaux tableau:tableaux kibbutz:kibbutzim madame:mesdames
    monsieur:messieurs graffito:graffiti labium:labia chili:chilies chilli:chillies standby:standbys
    layby:laybys flyby:flybys
""")
_SINGULARS = {
    plural: singular
    for singular, plural in (_IRREGULAR | _IRREGULAR_ENDS).items()
    if singular not in (plural, "datum", "medium", "zoon") and not plural.endswith("s")
}
_UNCHANGED = word_set("""
    barracks biceps bison bream carp chassis cod corps crossroads elk gallows grouse haddock halibut
    headquarters hertz mackerel means moose offspring plaice precis rendezvous salmon samurai series
    species squid subspecies swine triceps trout yen yuan miniseries kilohertz megahertz gigahertz
    cm kg km mcg mg ml mm mph rpm dice
    chinese japanese portuguese swiss vietnamese lebanese sioux
""")
_PLURAL_WITHOUT_S = word_set("""
    cattle clergy data livestock media people personnel police poultry vermin townsfolk gentry
""")
_WITHOUT_PLURAL = word_set("""
    academia activism advertising advice agility agriculture aluminum aluminium anger apparel
    applause asparagus assistance attire authenticity aviation bacon baggage biodiversity blame
    bliss broccoli cannabis capitalism cardboard cash chaos charisma chess childcare clothing
    cocaine commerce compassion conduct counseling counselling countryside courage craftsmanship
    creativity cutlery daylight debris dentistry despair diabetes dirt disgust disrespect
    electricity elegance empathy engineering envy equipment etiquette evidence fame feedback flesh
    foliage footage fun furniture garbage golf governance gratitude greed health healthcare heroin
    herpes hockey homework honesty horsepower hospitality housework humility hunger hygiene
    ignorance information innocence jazz jewellery jewelry journalism junk knowledge laughter
    legislation legitimacy leisure literacy lithium luck luggage lumber machinery maintenance
    mankind marijuana marketing measles merchandise misconduct multimedia mumps music neglect
    negligence news nicotine nostalgia nutrition oatmeal obedience obesity optimism overtime oxygen
    paperwork parenting parking patience peace permanence persistence petrol plenty poetry popcorn
    pork potassium poverty prestige privacy produce professionalism progress propaganda prosperity
    publicity publishing rabies relevance research resilience retail revenge rubbish sanitation
    scenery shopping slavery smoking soccer spaghetti spinach stuff sunshine sushi swimming tennis
    titanium tourism traffic transportation trash turmoil unemployment upholstery violence warfare
    warmth wealth weather welfare wildlife nightlife workmanship wrestling yoga
""")
_ENDING_WITHOUT_PLURAL = re.compile("...(?:ness|ware|wear|itis)$")
_COUNTABLE_IN_NESS = word_set("""
    agribusiness business eyewitness fastness harness highness illness kindness likeness lioness
    baroness deaconess governess sickness thickness weakness wilderness witness
""")
# Singulars that end as plurals do.
_SINGULAR_IN_S = word_set("""
    alias atlas bias canvas christmas cosmos gas lens pancreas rhinoceros summons thermos yes
""")
_LOOKS_PLURAL = re.compile(r"..[^sui]s$|(?:menu|guru|ski|taxi|eau)s$")

_ORDINARY_NOUN = re.compile(
    "(?:ity|ety|tory|tary|rary|stry|[ln]ogy|[nr][ae]cy|ency|omy|academy|army|company|country|county"
    "|diary|family|gallery|lady|party|treaty|child|woman|(?:english|french|irish|dutch|chair|congress)man)$"
)

_PREPOSITIONS = word_set("at by de in of on to")
_PARTICLES = word_set("about away by down in off on out over through up")
_ADJECTIVES_AFTER = word_set("apparent designate elect general laureate martial public royal")
# A verb with a particle, as in `cover-ups`, that looks like an agent, as in `runners-up`.
_VERBS_IN_ER = word_set("cover enter lawyer power sober butter cheer layer")
_RANKS = word_set("brigadier lieutenant major")
_PLURAL_AT_THE_END = word_set("""
    face-to-face four-by-four free-for-all jack-in-the-box one-on-one stick-in-the-mud two-by-four
    will-of-the-wisp
""")


def plural(lemma: str) -> str:
    if lemma in _IRREGULAR:
        return _IRREGULAR[lemma]
    if lemma in _UNCHANGED or not has_both_numbers(lemma):
        return lemma
    if lemma not in _REGULAR:
        for ending, new in _IRREGULAR_ENDS.items():
            if lemma.endswith(ending):
                return lemma.removesuffix(ending) + new
    return with_s(lemma)


def plural_of_name(lemma: str) -> str:
    """`Kennedys`, `Joneses` and `Goodmans`. An ordinary noun in a name keeps its own plural."""
    if _ORDINARY_NOUN.search(lemma):
        return plural(lemma)
    return lemma + ("es" if re.search("(?:[sxz]|[cs]h)$", lemma) else "s")


def singular(lemma: str) -> str:
    """Lemmatizers leave some plurals as they are."""
    return _SINGULARS.get(lemma, lemma)


def has_both_numbers(lemma: str) -> bool:
    """Not so `clothes`, `1990s` and `furniture`."""
    if lemma in _UNCHANGED or lemma in _SINGULAR_IN_S:
        return True
    is_plural = lemma in _PLURAL_WITHOUT_S or lemma in _SINGULARS or _LOOKS_PLURAL.search(lemma)
    is_mass = _ENDING_WITHOUT_PLURAL.search(lemma) and lemma not in _COUNTABLE_IN_NESS
    return not (is_plural or is_mass or lemma in _WITHOUT_PLURAL)


def has_one_form(lemma: str) -> bool:
    """For both numbers, as `sheep` has."""
    return lemma in _UNCHANGED or _IRREGULAR_ENDS.get(lemma) == lemma


def head_of_compound(parts: list[str]) -> int:
    """Which part takes the plural: the first in `fathers-in-law`, the last in `check-ins`."""
    first, last = parts[0], parts[-1]
    if len(parts) == 2:
        is_agent = first.endswith(("er", "ing")) and first not in _VERBS_IN_ER
        if (last in _PARTICLES and is_agent) or (last in _ADJECTIVES_AFTER and first not in _RANKS):
            return 0
    for place in range(1, len(parts) - 1):
        if parts[place] in _PREPOSITIONS and "-".join(parts) not in _PLURAL_AT_THE_END:
            return place - 1
    return len(parts) - 1
