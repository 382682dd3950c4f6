"""`dermai export FILE.onnx`: a whole model, from a photo's pixels to its answer, as one ONNX file."""
