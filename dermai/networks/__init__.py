"""Building networks in Keras, loading their weights, and writing them as ONNX."""
