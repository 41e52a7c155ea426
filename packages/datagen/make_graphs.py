"""Writes the ONNX graphs of the embedded parser and of decoding. It needs `pip install onnx`.

They are stored, since importing `onnx` takes a second. Every weight in them is a stand-in, which
`sessions.py` replaces by name. No value has a shape, so they fit a model of any width.
"""

from pathlib import Path

import onnx

FOLDER = Path(__file__).parent / "src/step_datagen/graphs"
GATES = "enter", "forget", "show", "candidate"
HEADER = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
BYTE_SCALE = "float step = {0}, uint8 zero = {0}"


def weights_of(name: str) -> str:
    return f"int8 {name}_weights = {{0}}, float {name}_scale = {{0}}, float {name}_bias = {{0}}"


def linear(name: str, inputs: str) -> str:
    arguments = f'{inputs}, {name}_weights, step, {name}_scale, zero, "", {name}_bias'
    return f"{name} = com.microsoft.MatMulIntegerToFloat({arguments})"


LINEAR = f"""
    linear (uint8[] states) => (float[] outputs) <{BYTE_SCALE}, {weights_of("outputs")}> {{
        {linear("outputs", "states")}
    }}
"""
PRODUCT = """
    product (float[] inputs) => (float[] outputs) <float weights = {0}> {
        outputs = com.microsoft.FusedMatMul<transB = 1>(inputs, weights)
    }
"""
LSTM_STEP = f"""
    lstm_step (uint8[] inputs, uint8[] hidden, float[] cells)
    => (uint8[] next_hidden, float[] next_cells)
    <{BYTE_SCALE}, {", ".join(map(weights_of, GATES))}> {{
        sources = Concat<axis = 1>(inputs, hidden)
        {" ".join(linear(gate, "sources") for gate in GATES)}
        enter_gate = Sigmoid(enter)
        forget_gate = Sigmoid(forget)
        show_gate = Sigmoid(show)
        news = Tanh(candidate)
        kept = Mul(forget_gate, cells)
        added = Mul(enter_gate, news)
        next_cells = Add(kept, added)
        squashed = Tanh(next_cells)
        outputs = Mul(show_gate, squashed)
        next_hidden = QuantizeLinear(outputs, step, zero)
    }}
"""

if __name__ == "__main__":
    for graph in LINEAR, PRODUCT, LSTM_STEP:
        model = onnx.parser.parse_model(HEADER + graph)
        onnx.save(model, FOLDER / f"{model.graph.name}.onnx")
