"""Running the graphs that `make_graphs.py` wrote."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ZERO, ONE = 128, 127
"""A value from -1 to 1 is the byte `ZERO + ONE * value`."""
# Without VNNI, x86 adds two products in 16 bits. Weights of 7 bits cannot overflow that.
LARGEST_WEIGHT = 63


def open_session(graph: str, arrays: Mapping[str, NDArray[Any]], keep_memory: bool = True) -> Any:
    """What runs a graph on one thread. With `keep_memory` it holds on to that of its largest call.

    `arrays` replace its initializers, which are packed once. As inputs they would be at each call.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports to its maker.
    import onnxruntime

    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(a) for name, a in arrays.items()}
    options = onnxruntime.SessionOptions()
    for name, value in values.items():
        options.add_initializer(name, value)
    # The optimizer would see only the stand-ins.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every shape.
    options.enable_cpu_mem_arena = keep_memory
    model = Path(__file__).with_name(f"{graph}.onnx").read_bytes()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    session.initializers = values  # It reads their memory, and does not keep them alive.
    return session


def int8_session(graph: str, **linears: tuple[NDArray[Any], Floats]) -> Any:
    """A session with these weights, [input, output], and biases."""
    arrays: dict[str, NDArray[Any]] = {
        "step": np.array(1 / ONE, np.float32),
        "zero": np.array(ZERO, np.uint8),
    }
    for name, (weights, bias) in linears.items():
        scale = (np.abs(weights).max(axis=0).clip(1e-6) / LARGEST_WEIGHT).astype(np.float32)
        arrays[f"{name}_weights"] = np.rint(weights / scale).astype(np.int8, order="C")
        arrays[f"{name}_scale"], arrays[f"{name}_bias"] = scale, bias.copy()
    return open_session(graph, arrays)
