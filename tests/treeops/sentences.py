from treeops import Tree


def sentence(text, words):
    """From words such as `cats/4/nsubj/NOUN/cat/Number=Plur`. The last three parts are optional."""
    rows = [[*word.split("/"), "_", "_", "_"][:6] for word in words.split()]
    forms, heads, relations, upos, lemmas, features = zip(*rows, strict=True)
    columns = {"upos": upos, "features": features, "comments": [f"# text = {text}"]}
    return Tree(forms, map(int, heads), relations, lemmas, **columns)
