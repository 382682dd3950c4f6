"""Times DermAI against Keras, timm and ONNX Runtime. See README.md in this folder."""
