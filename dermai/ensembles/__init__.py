"""Calibration, decision rules and ensembles, all fitted on out-of-fold predictions."""
