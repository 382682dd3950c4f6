# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["timm>=1.0", "onnx", "pandas", "pillow", "scikit-learn"]
# ///
"""The timm peer: channels last, bfloat16 where it is faster, and an allocator that keeps freed memory."""

import csv
import ctypes
import json
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torchvision.transforms import functional

MODELS = {
    "resnet101": "resnet101",
    "mobilenet": "mobilenetv1_100",
    "densenet201": "densenet201.tv_in1k",
    "inception_v3": "inception_v3.tv_in1k",
    "efficientnet_b0": "tf_efficientnet_b0.ns_jft_in1k",
    "efficientnet_b3": "tf_efficientnet_b3.ns_jft_in1k",
    "efficientnet_b7": "tf_efficientnet_b7",
    "efficientnetv2_s": "tf_efficientnetv2_s.in21k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "convnext_tiny": "convnext_tiny.fb_in22k",
    "dinov2_small": "vit_small_patch14_reg4_dinov2.lvd142m",
    # DermAI takes these from Transformers' repositories, which timm cannot read. They run with random weights.
    "dinov2_large": "vit_large_patch14_dinov2",
    "dinov2_base": "vit_base_patch14_dinov2",
    "vit_base": "vit_base_patch16_224",
}
BATCH = 32
CLASSES = 7
HALF = torch.cpu._is_avx512_bf16_supported()

if platform.libc_ver()[0] == "glibc":
    for option, value in ((-1, 2**30), (-4, 0), (-8, 1)):  # M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX
        ctypes.CDLL(None).mallopt(option, value)


def pictures(files: list, size: int, model: torch.nn.Module) -> torch.Tensor:
    def read(path: Path) -> torch.Tensor:
        square = functional.center_crop(functional.resize(Image.open(path), [size]), [size, size])
        return functional.normalize(functional.to_tensor(square), *map(model.pretrained_cfg.get, ("mean", "std")))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.stack(list(pool.map(read, files))).contiguous(memory_format=torch.channels_last)


def create(backbone: str, size: int, pretrained: bool = True, **options: object) -> torch.nn.Module:
    name = MODELS[backbone]
    if name.startswith("vit"):
        options["img_size"] = size
    model = timm.create_model(name, pretrained=pretrained and "." in name, **options)
    return model.to(memory_format=torch.channels_last)


def apply(model: torch.nn.Module, files: list, size: int) -> np.ndarray:
    kind = torch.bfloat16 if HALF else torch.float32
    model = model.eval().to(kind)
    outputs = []
    with torch.inference_mode():
        for start in range(0, len(files), 256):
            outputs += map(model, pictures(files[start : start + 256], size, model).to(kind).split(8))
    return torch.cat(outputs).float().numpy()


def features(counts: dict[str, int], random: list[str], size: int) -> dict[str, float]:
    files = sorted(Path("images").iterdir())
    rates = {}
    for name in counts.keys() & MODELS.keys():
        model = create(name, size, name not in random, num_classes=0)
        for chosen in (files[:8], files[-counts[name] :]):  # the first pass warms up
            start = time.perf_counter()
            apply(model, chosen, size)
        rates[name] = counts[name] / (time.perf_counter() - start)
    return rates


def read_labels() -> tuple[list[str], np.ndarray, np.ndarray]:
    """The files, their classes as numbers, and whether each is held out."""
    rows = pd.read_csv("labels.csv")
    files = [f"images/{name}.jpg" for name in rows["image_id"]]
    return files, pd.factorize(rows["label"], sort=True)[0], (rows["split"] == "test").to_numpy()


def scores(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score

    return {
        "balanced_accuracy": balanced_accuracy_score(truth, probabilities.argmax(1)),
        "auc": roc_auc_score(np.eye(CLASSES)[truth], probabilities),
    }


def probe(backbone: str, size: int) -> dict[str, float]:
    """Logistic regression on frozen features, with its penalty chosen by cross-validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import StandardScaler

    files, labels, held_out = read_labels()
    values = apply(create(backbone, size, num_classes=0), files, size)
    values = StandardScaler().fit(values[~held_out]).transform(values)
    regression = LogisticRegression(class_weight="balanced", max_iter=300)
    search = GridSearchCV(regression, {"C": [0.001, 0.01, 0.1]}, scoring="balanced_accuracy", cv=3)
    return scores(labels[held_out], search.fit(values[~held_out], labels[~held_out]).predict_proba(values[held_out]))


def fine_tune(backbone: str, size: int, epochs: int) -> dict[str, float]:
    """The whole network, with AdamW, a warm-up and a cosine, flips and mild class weights."""
    torch.manual_seed(0)
    files, numbers, held_out = read_labels()
    model = create(backbone, size, num_classes=CLASSES)
    pixels = pictures(files, size, model)
    labels = torch.tensor(numbers)
    training = torch.tensor(np.flatnonzero(~held_out))
    head = list(model.get_classifier().parameters())
    body = [item for item in model.parameters() if all(item is not own for own in head)]
    rates = [3e-5 if "dino" in backbone else 1e-3, 1e-3]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": head}], fused=True)
    steps = epochs * -(-len(training) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, steps, pct_start=0.1, cycle_momentum=False)
    loss = torch.nn.CrossEntropyLoss(torch.bincount(labels[training]) ** -0.5)
    for _ in range(epochs):
        for batch in training[torch.randperm(len(training))].split(BATCH):
            flipped = pixels[batch].flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])
            with torch.autocast("cpu", enabled=HALF):
                value = loss(model(flipped), labels[batch])
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            schedule.step()
    with torch.inference_mode(), torch.autocast("cpu", enabled=HALF):
        logits = torch.cat([model.eval()(batch) for batch in pixels[torch.tensor(held_out)].split(BATCH)])
    return scores(numbers[held_out], logits.float().softmax(1).numpy())


def save(backbone: str, size: int) -> None:
    """The file that the ONNX Runtime peer serves."""
    model = torch.nn.Sequential(create(backbone, size, num_classes=CLASSES), torch.nn.Softmax(1)).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, size, size),), f"{backbone}.onnx", input_names=["input"], dynamo=False)


def predict(path: str, backbone: str, size: int) -> None:
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [path]
    answers = torch.tensor(apply(create(backbone, size, num_classes=CLASSES), files, size)).softmax(1).tolist()
    csv.writer(sys.stdout).writerows([file, *row] for file, row in zip(files, answers, strict=True))


print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
