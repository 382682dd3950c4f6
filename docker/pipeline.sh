#!/bin/sh
# Makes a workspace in the current folder if there is none, runs it, and offers its best model to the gate.
set -e
[ -f params.yaml ] || dermai init --preset "${DERMAI_PRESET:-demo}" ${DERMAI_DATA:+--data "$DERMAI_DATA"}
dvc repro
dermai promote || [ $? -eq 1 ]  # a refusal leaves the old champion serving
