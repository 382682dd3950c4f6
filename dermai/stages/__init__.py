"""One module per DVC stage. Each has a `run` that reads files, computes and writes files."""
