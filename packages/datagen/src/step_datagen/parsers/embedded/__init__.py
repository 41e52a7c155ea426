"""The embedded English parser: a BiLSTM with a biaffine arc scorer, run by ONNX Runtime."""
