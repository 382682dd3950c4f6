"""Times DermAI against plain Keras and timm. See README.md in this folder."""
