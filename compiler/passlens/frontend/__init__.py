"""From an ONNX file to the IR. Differences between opsets end here."""
