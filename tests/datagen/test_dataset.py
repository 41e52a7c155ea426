import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

from step_datagen import GenerateSettings, InstanceDataset, generate


@pytest.fixture(scope="module")
def folder(treebank, tiny_t5, tmp_path_factory):
    out = tmp_path_factory.mktemp("instances")
    generate(
        [treebank] * 20, out, GenerateSettings(tokenizer=str(tiny_t5), held_out=0.1), workers=1
    )
    return out


def epoch(folder, rank, number=0, workers=0, **options):
    dataset = InstanceDataset(
        folder, rank=rank, world_size=7, to_tensor=torch.from_numpy, **options
    )
    dataset.set_epoch(number)
    return [
        (
            tuple(
                zip(
                    *(
                        batch[name][row][mask].tolist()
                        for name in ("relation_ids", "operation_ids")
                    ),
                    strict=True,
                )
            ),
            tuple(batch["input_ids"][row][batch["attention_mask"][row] == 1].tolist()),
            tuple(labels[labels != -100].tolist()),
        )
        for batch in DataLoader(dataset, 8, num_workers=workers, collate_fn=dataset.collate)
        for row, (labels, mask) in enumerate(
            zip(batch["labels"], batch["rule_mask"] == 1, strict=True)
        )
    ]


def test_workers_and_ranks_see_each_instance_once_an_epoch(folder):
    stored = InstanceDataset(folder).instances.read("train")
    expected = Counter((i.rule_ids, tuple(i.source_ids), tuple(i.target_ids)) for i in stored)
    for number in 0, 1:
        shares = [epoch(folder, rank, number) for rank in range(7)]
        assert Counter(row for share in shares for row in share) == expected
    assert epoch(folder, 3, 1, workers=2) == shares[3] != epoch(folder, 3, 0)
    assert expected.total() % 7
    assert {len(epoch(folder, rank, drop_last=True)) for rank in range(7)} == {
        expected.total() // 7
    }


def test_it_imports_no_torch_and_can_be_pickled(folder):
    script = (
        "import pickle, sys; from step_datagen import InstanceDataset;"
        "first = InstanceDataset(sys.argv[1]); first[0]; data = pickle.loads(pickle.dumps(first));"
        "assert data.collate([data[0]])['labels'].tolist() == [first[0].target_ids];"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, folder], check=True)
