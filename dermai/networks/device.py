"""Says which device trains, and why a GPU that is present does not."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from dermai.inference.runtime import HAS_BFLOAT16
from dermai.networks.framework import BACKEND, GPUS
from dermai.parallel import CORES

_LIST_GPUS = {
    "tensorflow": "import tensorflow; tensorflow.config.list_physical_devices('GPU')",
    "jax": "import jax; jax.devices('gpu')",
    "torch": "import torch; torch.cuda.init()",
}


def describe_device() -> str:
    if GPUS:
        return f"Training on the GPU {GPUS[0]}, with {BACKEND}."
    precision = "bfloat16" if HAS_BFLOAT16 else "float32"
    text = f"Training on the processor: {CORES} cores, {precision}."
    if card := _installed_card():
        text += f" The GPU {card} is not used: {_why_unused()}"
    return text


def _installed_card() -> str:
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
        if match := re.search(r"GPU \d+: ([^(\n]+)", listing):
            return match[1].strip()
    return "at /dev/nvidia0" if Path("/dev/nvidia0").exists() else ""


def _why_unused() -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it."
    advice = "Check its driver."
    if not (find_spec("nvidia") and find_spec("nvidia.cudnn")):
        advice = "Install CUDA's libraries: for TensorFlow, DermAI's `cuda` extra (`uv run --extra cuda`)."
    # The back end is silenced here and looks for GPUs only once, so a new process asks again.
    loud = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    probe = subprocess.run(
        [sys.executable, "-c", _LIST_GPUS[BACKEND]], env=loud, capture_output=True, text=True, check=False
    )
    messages = [line.rpartition("] ")[2] for line in probe.stderr.splitlines() if re.search("(?i)cuda|gpu", line)]
    return "\n  ".join([f"{BACKEND} cannot reach it. {advice}", *list(dict.fromkeys(messages))[-3:]])
