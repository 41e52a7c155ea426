"""Other libraries' sentences as the arguments of `Tree`. None of them is imported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from treeops.errors import TreeError

_NO_SPACE = "SpaceAfter=No"
_COLUMNS = "forms", "lemmas", "upos", "xpos", "features", "heads", "relations"
_UNPARSED = "the sentence is not parsed; use a pipeline with a parser"


def from_spacy(sentence: Iterable[Any]) -> dict[str, Any]:
    tokens = list(sentence)
    words = [token for token in tokens if not token.text.isspace()]
    if not all(word.dep_ for word in words):
        raise TreeError(_UNPARSED)
    numbers = {word.i: number for number, word in enumerate(words, 1)}
    heads = []
    for number, word in enumerate(words, 1):
        head = word.head
        for _ in tokens:  # Bounded, in case the whitespace tokens form a cycle.
            if not head.text.isspace() or head.head.i == head.i:
                break
            head = head.head
        if word.head.i == word.i or head.text.isspace():
            heads.append(0)
        elif head.i in numbers:
            heads.append(numbers[head.i])
        else:
            raise TreeError(f"the head of word {number} lies outside the sentence", number)
    joined = (not getattr(word, "whitespace_", " ") and word.i + 1 in numbers for word in words)
    return {
        "forms": [word.text for word in words],
        "heads": heads,
        "relations": [w.dep_ if head else "root" for w, head in zip(words, heads, strict=True)],
        "lemmas": [word.lemma_.strip() for word in words],
        "upos": [getattr(word, "pos_", "") for word in words],
        "xpos": [getattr(word, "tag_", "") for word in words],
        "features": [str(getattr(word, "morph", "")) for word in words],
        "misc": [_NO_SPACE * is_joined for is_joined in joined],
    }


def from_stanza(sentence: Any) -> dict[str, Any]:
    words, misc, multiwords = sentence.words, list[str](), []
    for token in sentence.tokens:
        spacing = _NO_SPACE * (token.spaces_after == "")
        if len(token.words) > 1:
            multiwords.append(
                (len(misc) + 1, len(misc) + len(token.words), token.text, spacing or "_")
            )
        misc += [spacing] if len(token.words) == 1 else [""] * len(token.words)
    rows = [(w.text, w.lemma, w.upos, w.xpos, w.feats, w.head, w.deprel) for w in words]
    return _parsed(rows, misc, multiwords, {"text": sentence.text})


def from_conllu(sentence: Any) -> dict[str, Any]:
    words = [token for token in sentence if isinstance(token["id"], int)]
    ranges = (t for t in sentence if not isinstance(t["id"], int) and t["id"][1] == "-")
    multiwords = [(*t["id"][::2], t["form"], _pairs(t.get("misc"))) for t in ranges]
    keys = "form", "lemma", "upos", "xpos", "feats", "head", "deprel"
    rows = [[_pairs(w.get(key)) if key == "feats" else w.get(key) for key in keys] for w in words]
    return _parsed(rows, [_pairs(w.get("misc")) for w in words], multiwords, sentence.metadata)


def from_udapi(root: Any) -> dict[str, Any]:
    words = root.descendants
    tokens = sorted(root.multiword_tokens, key=lambda token: token.words[0].ord)
    multiwords = [(t.words[0].ord, t.words[-1].ord, t.form, str(t.misc)) for t in tokens]
    rows = [(w.form, w.lemma, w.upos, w.xpos, str(w.feats), w.parent.ord, w.deprel) for w in words]
    return _parsed(rows, [str(word.misc) for word in words], multiwords, {"text": root.text})


def _parsed(
    rows: Sequence[Sequence[Any]],
    misc: list[str],
    multiwords: list[Any],
    metadata: Mapping[str, str | None],
) -> dict[str, Any]:
    """Each word's row has the `_COLUMNS`."""
    columns: dict[str, Any] = {name: [row[n] for row in rows] for n, name in enumerate(_COLUMNS)}
    if None in columns["heads"] or {None, "_"} & {*columns["relations"]}:
        raise TreeError(_UNPARSED)
    lines = (f"# {key} = {value}" for key, value in metadata.items() if value)
    comments = [" ".join(line.splitlines()) for line in lines if "global.columns" not in line]
    return columns | {"misc": misc, "multiwords": multiwords, "comments": comments}


def _pairs(values: Mapping[str, str | None] | None) -> str:
    pairs = (f"{key}={value}" if value else key for key, value in (values or {}).items())
    return "|".join(pairs) or "_"
