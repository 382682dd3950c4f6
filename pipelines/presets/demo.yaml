# dermai init --preset demo && dvc repro
# Generated pictures and random weights: no download, a few minutes on two cores. Its scores mean nothing.
# A preset holds what differs from ../params.yaml, which is this one.
preset: demo
