"""From text to a T5 that transforms sentences, in a few minutes: `make demo [CORPUS=FILE]`."""

import shlex
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from random import Random

from step_datagen import Trees, split_of
from treeops import Tree, transform

MODEL = "google-t5/t5-small"
TEXT = "examples/short-sentences.txt"
OPERATIONS = "rev", "bracket", "ignore-dep"
STEPS, MOST_WORDS, HELD_OUT, TESTS = 300, 8, 0.08, 100


def main() -> None:
    texts = [TEXT, *sys.argv[1:]]
    out = "runs/demo"
    if corpora := texts[1:]:
        # Each corpus has a folder of its own, so that a second call resumes.
        changed = [Path(text).stat().st_mtime_ns if Path(text).exists() else 0 for text in corpora]
        out += f"-{sha256(repr((texts, changed)).encode()).hexdigest()[:6]}"
    trees, model = f"{out}/trees", f"{out}/model"
    print(
        f"This is a small task: sentences of up to {MOST_WORDS} words, and {len(OPERATIONS)} of "
        f"the paper's 14 operations ({', '.join(OPERATIONS)})."
    )

    heading("1. Parse the text")
    run("step-datagen parse --max-sentences 20000", *texts, "--out", trees)

    heading("2. Transform its trees at random, and pre-train T5 to do the same")
    run(
        f"step-train pretrain --model {MODEL} --recipe fast --max-steps {STEPS} --batch-size 16 "
        f"--max-words {MOST_WORDS} --held-out {HELD_OUT} --eval-instances 0",
        *(word for name in OPERATIONS for word in ("--operation", name)),
        *("--trees", trees, "--out", model),
    )

    heading("3. Sentences that it has never seen, each with one or two rules")
    show_test(model, [tree for tree in Trees(trees) if is_held_out(tree)])

    heading("4. The tutorial's example, which should give: Mary saw ( obj cat a )")
    predict = f"step-train predict --model {model} --rule obj=bracket --rule det=rev"
    run(predict, given="Mary saw a cat")


def heading(text: str) -> None:
    print(f"\n=== {text} ===\n", flush=True)


def run(command: str, *more: str, given: str = "") -> None:
    program, *arguments = *command.split(), *more
    path = Path(sys.executable).with_name(program)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    pipe = f"echo {shlex.quote(given)} | " if given else ""
    print(f"$ {pipe}{shlex.join([str(shown), *arguments])}", flush=True)
    if status := subprocess.run([path, *arguments], input=given.encode()).returncode:
        sys.exit(status)


def is_held_out(tree: Tree) -> bool:
    return 2 <= len(tree) <= MOST_WORDS and split_of(tree.forms, HELD_OUT) != "train"


def show_test(folder: str, trees: list[Tree]) -> None:
    """Every rule is for a relation that its sentence has, so copying is never enough."""
    from step_trainer import load

    model, random, right = load(folder), Random(0), 0
    random.shuffle(trees)
    for number in range(TESTS):
        tree = trees[number % len(trees)]
        relations = sorted(set(tree.relations) - {"root"})
        chosen = random.sample(relations, min(len(relations), 1 + number % 2))
        rules = {relation: random.choice(OPERATIONS) for relation in chosen}
        source, target = " ".join(tree.forms), " ".join(transform(tree, rules))
        (output,) = model.predict([source], rules, max_tokens=64)
        right += output == target
        if number < 6:
            print(f"{source}   +   {' '.join(map('='.join, rules.items()))}")
            print(f"    {output}   ({'right' if output == target else f'should be: {target}'})")
    print(f"\n{right} of {TESTS} are exactly right.")


if __name__ == "__main__":
    main()
