"""Runs an export as its model card says, in a process that cannot import our packages."""

import json
import subprocess
import sys

_SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(["treeops", "step_datagen", "step_trainer", "step_eval"]))
import transformers
results = []
for folder, texts, options in json.load(sys.stdin):
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    outputs = loader.from_pretrained(folder).generate(**inputs, **options)
    outputs = outputs if is_seq2seq else outputs[:, inputs["input_ids"].shape[1] :]
    results.append(tokenizer.batch_decode(outputs, skip_special_tokens=True))
json.dump(results, sys.stdout)
"""


def run_exports(calls):
    """The outputs of each (folder, texts, options of `generate`)."""
    given = json.dumps(calls, default=str)
    command = [sys.executable, "-c", _SCRIPT]
    ended = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(ended.stdout)


def run_export(folder, texts, **options):
    return run_exports([(folder, texts, options)])[0]
