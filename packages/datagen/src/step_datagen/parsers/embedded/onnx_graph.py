"""A small graph for ONNX Runtime.

It writes ONNX's protocol buffer itself; the numbers are those of the fields in onnx.proto.
Importing `onnx` takes a second. A stored graph would take its weights as inputs, to fit parsers of
any width, and ONNX Runtime then packs them anew for each word: that slows the LSTM by 6% in a full
batch, and by 70% on a single sentence.
"""

import os
from typing import Any

import numpy as np

CONTRIB = "com.microsoft"

_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3}
_IR_VERSION, _OPERATOR_SETS = 8, {"": 17, CONTRIB: 1}
_INTEGER_ATTRIBUTE = 2


class Graph:
    """Values are known by their names. `inputs` gives each input's element type."""

    def __init__(self, **inputs: str) -> None:
        self._fields: list[tuple[int, bytes | str]] = [(2, "graph")]
        for name, kind in inputs.items():
            tensor_type = _message((1, _message((1, _ELEMENT_TYPES[kind]))))
            self._fields.append((11, _message((1, name), (2, tensor_type))))

    def add(self, operator: str, *inputs: str, domain: str = "", **attributes: int) -> str:
        name = f"value{len(self._fields)}"
        given = (_message((1, k), (3, v), (20, _INTEGER_ATTRIBUTE)) for k, v in attributes.items())
        edges = _message(*((1, each) for each in inputs), (2, name))
        kind = _message((4, operator), *((5, each) for each in given), (7, domain))
        self._fields.append((1, edges + kind))
        return name

    def constant(self, value: Any) -> str:
        name, array = f"value{len(self._fields)}", np.asarray(value)
        shape, kind = ((1, size) for size in array.shape), _ELEMENT_TYPES[array.dtype.name]
        self._fields.append((5, _message(*shape, (2, kind), (8, name), (9, array.tobytes()))))
        return name

    def session(self, *outputs: str) -> Any:
        """What runs the graph, on one thread."""
        # Otherwise its official builds report to their maker.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        graph = _message(*self._fields, *((12, _message((1, name))) for name in outputs))
        sets = ((8, _message((1, name), (2, number))) for name, number in _OPERATOR_SETS.items())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # It would keep a plan for every shape.
        model = _message((1, _IR_VERSION), (7, graph), *sets)
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
