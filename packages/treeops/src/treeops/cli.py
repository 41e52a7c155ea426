"""The `treeops` command."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from treeops.conditions import checked_file
from treeops.conllu import parse_conllu, read_conllu, to_conllu, without_cr
from treeops.edited import Edited
from treeops.errors import TreeopsError, suggestion
from treeops.evaluation import Evaluator, transform
from treeops.explanation import explain, table
from treeops.linearization import linearize
from treeops.operation import DIALECTS, Operation, operations, read_operations
from treeops.ordering import CLAUSE_ORDERS
from treeops.patterns import is_pattern, parse_pattern, parse_rules, words_by_pattern
from treeops.relations import is_misspelt, is_standard
from treeops.rewriting import rewrite, to_svg
from treeops.tagsets import tagset_of
from treeops.tree import Tree
from treeops.unfolding import unfold

_EXAMPLE = Tree(
    forms=["Mary", "saw", "a", "cat"],
    heads=[2, 0, 4, 2],
    relations=["nsubj", "root", "det", "obj"],
    lemmas=["Mary", "see", "a", "cat"],
)
_FILE = "CoNLL-U, plain or .gz; - for standard input"
_RULE = "such as obj=rev, 'nmod:*=bracket' or 'obj[upos=PRON]=rev'; other edges get concat"
_ORDER = "of subject, verb and object, before any rule (default: as it is)"
_SENTENCE = "which one, from 1 (default: 1)"
_PICTURE = "default: the alignment if there is a rule or an order, and otherwise the tree"
_DIALECT = "the operations as in the paper, or as in its released code (default: paper)"
_OPERATIONS = "your own operations, as name = template lines"


class _Once(argparse.Action):
    """A flag that holds one value, and refuses a second."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        flags: argparse.Namespace,
        value: Any,
        option: str | None = None,
    ) -> None:
        if (first := vars(flags).setdefault(f"first_{self.dest}", value)) != value:
            parser.error(f"{option} is given twice, as {first} and {value}; keep one")
        setattr(flags, self.dest, value)


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        flags.run(flags)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TreeopsError, OSError) as error:
        print(f"treeops: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="treeops", description="Transform dependency trees.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, run: Callable[..., None]) -> argparse.ArgumentParser:
        summary = run.__doc__
        command = commands.add_parser(name, allow_abbrev=False, help=summary, description=summary)
        command.register("action", None, _Once)
        command.set_defaults(run=run)
        return command

    apply, explain = add_command("apply", _apply), add_command("explain", _explain)
    draw, listing = add_command("draw", _draw), add_command("operations", _list_operations)
    for command in apply, explain, draw, add_command("linearize", _linearize):
        command.add_argument("file", metavar="FILE", help=_FILE)
    for command in apply, explain, draw:
        command.add_argument(
            "--rule", action="append", default=[], metavar="PATTERN=OP", help=_RULE
        )
    for command in apply, draw:
        command.add_argument("--order", choices=CLAUSE_ORDERS, help=_ORDER)
    for command in explain, draw:
        command.add_argument("--sentence", type=int, default=1, metavar="N", help=_SENTENCE)
    apply.add_argument("--detokenize", action="store_true", help="natural text, not spaced words")
    output = apply.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="`words` and their `alignment`")
    output.add_argument("--conllu", action="store_true", help="trees, as CoNLL-U")
    draw.add_argument("--picture", choices=("tree", "unfolded", "alignment"), help=_PICTURE)
    for command in apply, explain, draw, listing:
        command.add_argument("--dialect", choices=DIALECTS, default="paper", help=_DIALECT)
        command.add_argument(
            "--operations-file", action="append", default=[], metavar="FILE", help=_OPERATIONS
        )
    return parser


def _apply(flags: argparse.Namespace) -> None:
    """Print each sentence, transformed, on one line."""
    rules = _rules(flags)
    names = {text: operation.name for text, operation in rules.items()}
    evaluator = Evaluator(str, " ".join, rules.values())
    is_plain = not (flags.order or flags.detokenize or flags.json or flags.conllu)
    seen: set[str] = set()
    for number, tree in enumerate(_trees_for_rules(flags.file, rules), 1):
        try:
            if is_plain:
                print(evaluator.evaluate(unfold(tree), names))
            else:
                print(_shown(rewrite(tree, rules, order=flags.order, dialect=flags.dialect), flags))
        except TreeopsError as error:
            raise TreeopsError(f"{flags.file}, sentence {number}: {error}") from None
        seen.update(tree.relations)
        if not seen.issuperset(rules):
            seen.update(_rules_that_apply(tree, rules))
    _warn_of_idle_rules(rules, seen)


def _shown(rewritten: Edited, flags: argparse.Namespace) -> str:
    if flags.conllu:
        return to_conllu(rewritten.to_tree(repaired=flags.detokenize))[:-1]
    if flags.json:
        row = {"words": rewritten.words, "alignment": rewritten.alignment}
        return json.dumps(row | ({"text": rewritten.text} if flags.detokenize else {}))
    return rewritten.text if flags.detokenize else " ".join(rewritten.words)


def _explain(flags: argparse.Namespace) -> None:
    """Show one sentence's dependency tree, its unfolded tree and each partial result."""
    rules = _rules(flags)
    tree = _chosen_tree(flags, rules)
    print(explain(tree, rules))
    relations = [text for text in rules if not is_pattern(text)]
    _warn_of_idle_rules(relations, {*tree.relations, *_rules_that_apply(tree, rules)})


def _draw(flags: argparse.Namespace) -> None:
    """Print one sentence's tree, unfolded tree or alignment as SVG."""
    rules = _rules(flags)
    rewritten = rewrite(_chosen_tree(flags, rules), rules, order=flags.order, dialect=flags.dialect)
    picture = flags.picture or ("alignment" if flags.rule or flags.order else "tree")
    if picture == "alignment":
        print(to_svg(rewritten))
    else:
        print(to_svg(rewritten.to_tree() if picture == "tree" else unfold(rewritten.to_tree())))


def _chosen_tree(flags: argparse.Namespace, rules: Iterable[str]) -> Tree:
    count = 0
    for count, tree in enumerate(_trees_for_rules(flags.file, rules), 1):
        if count == flags.sentence:
            return tree
    raise TreeopsError(f"{flags.file} has no sentence {flags.sentence}; it has {count}")


def _list_operations(flags: argparse.Namespace) -> None:
    """List the operations, each with its template and an example."""
    rows = [
        (name, operation.template, " ".join(transform(_EXAMPLE, {"obj": operation}, flags.dialect)))
        for name, operation in _operations(flags).items()
    ]
    print(table([("OPERATION", "TEMPLATE", 'ON THE obj OF "Mary saw a cat"'), *rows]))


def _linearize(flags: argparse.Namespace) -> None:
    """Print each sentence's dependency tree in brackets, on one line."""
    for tree in _trees(flags.file):
        print(" ".join(linearize(tree)))


def _operations(flags: argparse.Namespace) -> dict[str, Operation]:
    known = {operation.name: operation for operation in operations(flags.dialect)}
    for path in flags.operations_file:
        for operation in read_operations(path):
            if known.setdefault(operation.name, operation) != operation:
                raise TreeopsError(f"{path}: an earlier file has {operation.name!r}; rename one")
    return known


def _rules(flags: argparse.Namespace) -> dict[str, Operation]:
    known = _operations(flags)
    return {text: known[name] for text, name in parse_rules(flags.rule, known.values()).items()}


def _trees_for_rules(file: str, rules: Iterable[str]) -> Iterator[Tree]:
    patterns = [parse_pattern(text) for text in rules]
    conditions = [condition for pattern in patterns for condition in pattern.conditions]
    trees = checked_file(conditions, _trees(file), "standard input" if file == "-" else file)
    # A later sentence may have a relation of the file's own. If none does, the command says so.
    unusual = [p.relation.removesuffix(":*") for p in patterns if not is_standard(p.relation)]
    if allowed := tagset_of((), (), (), unusual):
        return (replace(tree, tagset=allowed | tree.tagset) for tree in trees)
    return trees


def _rules_that_apply(tree: Tree, rules: Iterable[str]) -> list[str]:
    chosen = words_by_pattern(tree, rules)
    return [text for text, words in chosen.items() if any(tree.heads[word] for word in words)]


def _trees(file: str) -> Iterator[Tree]:
    if file != "-":
        return read_conllu(file)
    lines = io.TextIOWrapper(
        sys.stdin.buffer, encoding="utf-8-sig", errors="surrogateescape", newline="\n"
    )
    return parse_conllu(without_cr(lines), "standard input")


def _warn_of_idle_rules(relations: Iterable[str], seen: set[str]) -> None:
    for relation in relations:
        if relation not in seen and is_pattern(relation):
            problem = f"the pattern {relation!r} never matches."
        elif relation not in seen:
            problem = f"the relation {relation!r} never occurs.{suggestion(relation, sorted(seen))}"
            if is_misspelt(relation, seen):
                raise TreeopsError(problem)
        elif relation == "root":
            problem = "the root has no head, so its rule does nothing."
        else:
            continue
        print(f"treeops: warning: {problem}", file=sys.stderr)
