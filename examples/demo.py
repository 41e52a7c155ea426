"""From text to a T5 that transforms sentences, in a few minutes: `make demo [CORPUS=FILE]`."""

import json
import shlex
import subprocess
import sys
import textwrap
from hashlib import sha256
from itertools import islice
from pathlib import Path

from step_datagen import Instances, Trees

MODEL = "google-t5/t5-small"
INSTANCES = 6000


def main() -> None:
    corpus = sys.argv[1] if len(sys.argv) > 1 else "examples/sample.txt"
    # Each corpus has a folder of its own, so that a second call resumes.
    changed = Path(corpus).stat().st_mtime_ns if Path(corpus).exists() else 0
    out = "runs/demo-" + sha256(f"{corpus} {changed}".encode()).hexdigest()[:6]
    trees, step, denoise, model = (
        f"{out}/{name}" for name in ("trees", "step", "denoise", "model")
    )

    heading("1. Parse the text")
    run("step-datagen parse --max-sentences 20000", corpus, "--out", trees)

    heading("2. Transform its short sentences at random, and corrupt spans for denoising")
    per_sentence = min(100, max(2, INSTANCES // len(Trees(trees))))
    generate = f"step-datagen generate --tokenizer {MODEL}"
    run(
        f"{generate} --max-words 8 --held-out 0.05 --per-sentence {per_sentence}",
        trees,
        "--out",
        step,
    )
    run(f"{generate} --objective denoise --max-sentences 2000", trees, "--out", denoise)
    run("step-datagen show --limit 3", step)

    heading("3. Pre-train T5, with faster settings than the paper's")
    run(
        f"step-train pretrain --model {MODEL} --max-steps 200 --batch-size 32 "
        "--denoise-batch-size 4 --learning-rate 1e-3 --rule-scale 16 --dropout 0 "
        "--eval-every 40 --eval-instances 192",
        *("--data", step, "--denoise", denoise, "--out", model),
    )

    heading("4. The loss")
    show_losses(Path(model))

    heading("5. The model's output beside the true one")
    show_outputs(Instances(step), model)
    print(
        "The paper trains on 650 times as many instances, so expect mistakes. Try your own:\n"
        f"  echo 'Mary saw a cat .' | .venv/bin/step-train predict --model {model} --rule obj=rev"
    )


def heading(text: str) -> None:
    print(f"\n=== {text} ===\n", flush=True)


def run(command: str, *paths: str) -> None:
    program, *arguments = *command.split(), *paths
    print("$", shlex.join([program, *arguments]), flush=True)
    if status := subprocess.call([Path(sys.executable).with_name(program), *arguments]):
        sys.exit(status)


def show_losses(model: Path) -> None:
    """On held-out sentences, unless the corpus is too small to have any."""
    held_out = model / "held_out.jsonl"
    file = held_out if held_out.exists() else model / "metrics.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    rows = [row for row in rows if row["objective"] == "step"]
    print("step ", "held-out loss" if file == held_out else "training loss")
    for row in rows[:: max(1, len(rows) // 10)]:
        bar = "#" * round(40 * row["loss"] / max(other["loss"] for other in rows))
        print(f"{row['step']:4}  {row['loss']:5.2f} {bar}")


def show_outputs(instances: Instances, folder: str) -> None:
    from step_trainer import load

    model = load(folder)
    split = "dev" if instances.count("dev") else "train"
    most_rules_first = sorted(instances.read(split), key=lambda instance: -len(instance.rule_ids))
    by_sentence = {instance.source: instance for instance in most_rules_first}
    print(f"Sentences of the {split} split, each under its shortest transformation:\n")
    for instance in islice(by_sentence.values(), 6):
        (output,) = model.predict([instance.source], instance.rules, max_tokens=64)
        rules = " ".join(f"{relation}={name}" for relation, name in instance.rules.items())
        rows = {"source": instance.source, "rules": rules, "true": instance.target, "model": output}
        for label, text in rows.items():
            print(textwrap.fill(text, 100, initial_indent=f"{label:8}", subsequent_indent=" " * 8))
        print()


if __name__ == "__main__":
    main()
