from treeops import Tree, to_conllu


def contents(folder):
    """Every file in a folder, with its bytes."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write_trees(path, trees):
    path.write_text("".join(map(to_conllu, trees)), encoding="utf-8")
    return path


def flat(*forms):
    """A sentence whose first word heads all others."""
    return Tree(forms, [0] + [1] * (len(forms) - 1), ["root"] + ["flat"] * (len(forms) - 1))
