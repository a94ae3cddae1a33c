"""Opens PyTorch models by exporting them to ONNX. PyTorch itself runs only in the scripts, in the user's Python."""
