"""The saved format, and all that turns a picture into an answer. Nothing here imports Keras."""
