"""Small graphs for ONNX Runtime, whose matrix products are fast on one core."""
