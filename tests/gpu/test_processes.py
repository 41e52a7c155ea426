import os
import subprocess
import sys

from step_trainer import load
from step_trainer.cli import main

# A file in the place of torchrun's store, which would listen on every address.
JOINING = """
import os, sys
from torch import distributed
from step_trainer.cli import main
backend, store, *command = sys.argv[1:]
distributed.init_process_group(backend, store, rank=int(os.environ["RANK"]), world_size=2)
status = main(command)
distributed.destroy_process_group()
sys.exit(status)
"""
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def test_two_processes_train_as_one_does(device, offline_t5, offline_data, tmp_path):
    flags = "--max-steps 4 --batch-size 5 --dropout 0 --precision fp32 --eval-instances 2 --device"
    command = ["pretrain", "--data", offline_data, "--model", offline_t5, *flags.split(), device]
    joining = "nccl" if device == "cuda" else "gloo", (tmp_path / "store").as_uri()
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", JOINING, *joining, *command, "--out", tmp_path / "two"],
            # NCCL lets two processes share a card only if it takes them for two hosts.
            env=os.environ | ON_LOOPBACK | {"WORLD_SIZE": "2", "RANK": rank, "NCCL_HOSTID": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert main([*map(str, command), "--out", str(tmp_path / "one")]) == 0

    places = offline_t5, tmp_path / "one", tmp_path / "two"
    start, one, two = (load(place, "cpu").t5.state_dict() for place in places)
    for name, weights in one.items():
        assert (two[name] - weights).norm() <= 1e-2 * (weights - start[name]).norm(), name
