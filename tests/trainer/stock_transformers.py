"""Runs an export as its model card says, in a process that cannot import our packages."""

import inspect
import json
import subprocess
import sys

import transformers

_SCRIPT = """
import json, sys
sys.modules.update(dict.fromkeys(["treeops", "step_datagen", "step_trainer", "step_eval"]))
import transformers
{function}
json.dump([run_here(*call[:2], **call[2]) for call in json.load(sys.stdin)], sys.stdout)
"""


def run_exports(calls):
    """The outputs of each (folder, texts, options of `generate`)."""
    given = json.dumps(calls, default=str)
    command = [sys.executable, "-c", _SCRIPT.format(function=inspect.getsource(run_here))]
    ended = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(ended.stdout)


def run_export(folder, texts, **options):
    return run_exports([(folder, texts, options)])[0]


def run_here(folder, texts, **options):
    """`run_export` without the start of another process."""
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(texts, return_tensors="pt", padding=True)
    outputs = loader.from_pretrained(folder).generate(**inputs, **options)
    outputs = outputs if is_seq2seq else outputs[:, inputs["input_ids"].shape[1] :]
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)
