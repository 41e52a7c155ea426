"""What a masked pass costs against greedy decoding, and whether memory follows the instances."""

import subprocess
import sys
import time
from itertools import islice

import pytest
import torch
import transformers

import step_trainer
from step_datagen import read_trees
from step_eval.heads.probing.instances import InstanceMaker
from step_eval.heads.probing.probe import Probe
from step_trainer import FinetuneSettings, finetune
from step_trainer.data.examples import EncodedExample
from tests.eval.heads.step_models import untrained_step_model
from tests.trainer.small_models import embed_padded

INSTANCES, BATCH, LIMIT = 96, 32, 180
ROUNDS = 3  # The best counts, on every side.
# Not getrusage, whose peak starts at that of the parent process.
PEAK = """
import re, sys
from step_eval.cli import main
assert main(sys.argv[1:]) == 0
print(re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1])
"""


def generate(model, examples):
    outputs = []
    for start in range(0, len(examples), BATCH):
        inputs, real = embed_padded(model, examples[start : start + BATCH])
        rows = model.t5.generate(inputs_embeds=inputs, attention_mask=real, max_new_tokens=LIMIT)
        outputs += [[token for token in row if token] for row in rows.tolist()]
    return outputs


def timed(function, *arguments, **options):
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def test_teacher_forcing_equals_and_beats_decoding(benchmark, ewt_train):
    trees = list(islice(read_trees(ewt_train), 0, 12_000, 40))
    start = untrained_step_model(step_trainer.load("google-t5/t5-small"), trees)
    maker = InstanceMaker(start)
    instances = filter(None, (maker.make(tree, {"amod": "bracket-3"}) for tree in trees))
    pairs = [(" ".join(instance.tree.forms), instance.output) for instance in instances]
    # Tuned briefly, so that outputs end by themselves, and some are right and some wrong.
    model = finetune(start, pairs[INSTANCES:], FinetuneSettings(epochs=1, learning_rate=1e-3))
    examples = [EncodedExample((), *map(model.codec.encode, pair)) for pair in pairs[:INSTANCES]]
    probe = Probe(model)

    def teacher_forced():
        right = {}
        for batch in probe.batches(examples):
            exact = [own.exact for own in probe.score(batch)]
            right.update(zip(batch, exact, strict=True))
        return [right[number] for number in range(len(examples))]

    ours = benchmark.pedantic(teacher_forced, rounds=ROUNDS)
    seconds = benchmark.stats["min"]
    print(f"\nteacher forcing: {seconds:.1f} s, {sum(ours)} of {len(ours)} right")
    assert 0 < sum(ours) < len(ours)
    decoders = {
        "transformers' generate": (timed(generate, model, examples), 3),
        "Model.predict_ids": (
            timed(model.predict_ids, examples, max_tokens=LIMIT),
            1.5,
        ),
    }
    for name, ((outputs, yardstick), target) in decoders.items():
        assert ours == [ids == e.target_ids for ids, e in zip(outputs, examples, strict=True)]
        benchmark.extra_info[name] = yardstick / seconds
        print(f"{name}: {yardstick:.1f} s, {yardstick / seconds:.2f} times as long")
        assert yardstick / seconds >= target


@pytest.fixture(scope="module")
def many_heads(ewt_train, tmp_path_factory):
    """t5-small's 48 encoder heads, but narrow. Their attention takes 0.3 MB an instance."""
    folder = tmp_path_factory.mktemp("many-heads")
    sizes = {"d_model": 16, "d_kv": 2, "d_ff": 16, "num_layers": 4, "num_decoder_layers": 1}
    config = transformers.T5Config(num_heads=12, decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder / "t5")
    transformers.AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder / "t5")
    model = untrained_step_model(step_trainer.load(folder / "t5"), read_trees(ewt_train))
    model.save(folder / "model")
    return folder / "model"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("command", "most"), [("find", 5000), ("mask --heads all", 2500)])
def test_memory_does_not_follow_the_instances(
    benchmark, many_heads, ewt_train, tmp_path, command, most
):
    def peak_megabytes(limit):
        flags = f"--limit {limit} --json".split()
        paths = ["--model", many_heads, "--trees", ewt_train, "--out", tmp_path / str(limit)]
        arguments = [sys.executable, "-c", PEAK, "heads", *command.split(), *flags, *paths]
        printed = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
        return int(printed.split()[-1]) / 1024

    few = peak_megabytes(most // 10)
    many = benchmark.pedantic(peak_megabytes, (most,), rounds=1)
    print(f"\n{command}: {few:.0f} MB for {most // 10} instances, {many:.0f} MB for {most}")
    assert many / few <= 1.1
