"""From ONNX to the layers of `graph.program`, and to ONNX from arrays and torch."""
