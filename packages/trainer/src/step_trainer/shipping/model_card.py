"""The README.md of an export, as the Hugging Face Hub shows it."""

import json
from collections.abc import Mapping

from step_trainer.model.model import Model
from step_trainer.shipping.stock_tokenizer import escaped_characters

_USE = """\
```python
from transformers import {loader}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained({name})
model = {loader}.from_pretrained({name})
inputs = tokenizer(["the cat chased a mouse ."], return_tensors="pt", padding=True)
outputs = model.generate(**inputs){only_new}
print(tokenizer.batch_decode(outputs, skip_special_tokens=True))
```"""

_CITATION = """\
```bibtex
@inproceedings{lindemann2024strengthening,
  title = {Strengthening Structural Inductive Biases by Pre-training to Perform Syntactic
           Transformations},
  author = {Lindemann, Matthias and Koller, Alexander and Titov, Ivan},
  booktitle = {Proceedings of EMNLP},
  year = {2024},
  url = {https://arxiv.org/abs/2407.04543}
}
```"""


def model_card(model: Model, name: str, rules: Mapping[str, str]) -> str:
    card, is_seq2seq = model.card, model.network.config.is_encoder_decoder
    header = ["library_name: transformers", "tags: [step, syntax]"]
    if card.base and "/" in card.base:
        header.append(f"base_model: {json.dumps(card.base)}")
    use = _USE.format(
        loader="AutoModelForSeq2SeqLM" if is_seq2seq else "AutoModelForCausalLM",
        name=json.dumps(name),
        only_new="" if is_seq2seq else '[:, inputs["input_ids"].shape[1] :]',
    )
    lacking = " ".join(c for c in escaped_characters(model) if c.isprintable())
    parts = [
        "\n".join(["---", *header, "---"]),
        f"# {_code(name)}",
        f"Trained with the STEP toolkit from {_code(card.base or 'an unrecorded model')}, "
        "whose licence applies, as do the terms of the training data.",
        "## Use",
        use,
        "The tokenizer adds all that the model needs before and after an input.",
    ]
    if rules:
        parts.append(f"It applies the rules {_code(' '.join(map('='.join, rules.items())))}.")
    if lacking:
        parts.append(
            f"The vocabulary lacks {_code(lacking)}. The tokenizer writes those as numbers, such "
            "as `&#60;`, and restores them in the output. Any other that it lacks is lost."
        )
    for stage in card.stages:
        parts.append("## Pre-training" if stage.command == "pretrain" else "## Fine-tuning")
        parts.append(f"{stage.steps:,} steps on {stage.data}.")
        if stage.scores:
            parts.append(_table("Score", {n: f"{value:.4g}" for n, value in stage.scores.items()}))
        parts.append(_table("Setting", stage.settings))
    return "\n\n".join([*parts, "## Citation", _CITATION]) + "\n"


def _code(text: object) -> str:
    text = " ".join(str(text).split())
    fence = "`" * (1 + text.count("`"))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _table(kind: str, values: Mapping[str, object]) -> str:
    rows = (f"| {_code(name).replace('|', '/')} | {value} |" for name, value in values.items())
    return "\n".join([f"| {kind} | Value |", "| --- | --- |", *rows])
