# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["timm>=1.0", "pillow", "pandas"]
# ///
"""The timm peer: channels last, bfloat16 where it is faster, and an allocator that keeps freed memory."""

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
    # DermAI takes these from Transformers' repositories, which timm cannot read. They run with random weights.
    "dinov2_small": "vit_small_patch14_dinov2",
    "dinov2_base": "vit_base_patch14_dinov2",
    "vit_base": "vit_base_patch16_224",
}
BATCH = 32
VALIDATION_IMAGES = 32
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


def features(counts: dict[str, int], random: list[str], size: int) -> dict[str, float]:
    files, rates = sorted(Path("images").iterdir()), {}
    for name in counts.keys() & MODELS.keys():
        options = {"img_size": size} if MODELS[name].startswith("vit") else {"pretrained": name not in random}
        model = timm.create_model(MODELS[name], num_classes=0, **options).eval().to(memory_format=torch.channels_last)
        model = model.to(kind := torch.bfloat16 if HALF else torch.float32)
        with torch.inference_mode():
            for chosen in (files[:16], files[-counts[name] :]):  # the first pass warms up
                start = time.perf_counter()
                for batch in pictures(chosen, size, model).to(kind).split(8):
                    model(batch)
        rates[name] = counts[name] / (time.perf_counter() - start)
    return rates


def fine_tune(backbone: str, size: int, epochs: int, top_only: bool = False, images: int = 0) -> dict[str, float]:
    """With `images`, it times the best epoch on that many. Otherwise it trains on all and scores the held-out part."""
    torch.manual_seed(0)
    rows = pd.read_csv("labels.csv")[: images + VALIDATION_IMAGES if images else None]
    held_out = torch.tensor(rows.index >= images if images else (rows["split"] == "test").to_numpy())
    model = timm.create_model(MODELS[backbone], pretrained=True, num_classes=7, drop_rate=0.2)
    model = model.to(memory_format=torch.channels_last)
    pixels = pictures([f"images/{name}.jpg" for name in rows["image_id"]], size, model)
    labels, training = torch.tensor(pd.factorize(rows["label"], sort=True)[0]), torch.where(~held_out)[0]
    frozen = torch.nn.ModuleList()
    if top_only:
        frozen.extend(
            [model.conv_stem, model.bn1, *model.blocks[:5], model.blocks[5][0].conv_pw, model.blocks[5][0].bn1]
        )
    frozen.requires_grad_(False)
    optimizer = torch.optim.AdamW([item for item in model.parameters() if item.requires_grad], 0.001, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(training) // BATCH))
    loss = torch.nn.CrossEntropyLoss(torch.bincount(labels[training], minlength=7).clamp(min=1) ** -0.5)
    ends = []
    for epoch in range(epochs):
        model.train()
        frozen.eval()
        for batch in training[torch.randperm(len(training))].split(BATCH):
            flipped = pixels[batch].flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])
            with torch.autocast("cpu", enabled=HALF and "efficientnet" not in backbone):  # slower if depthwise
                value = loss(model(flipped), labels[batch])
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            schedule.step()
        if images or epoch == epochs - 1:
            with torch.inference_mode():
                predicted = torch.cat([model.eval()(batch).argmax(1) for batch in pixels[held_out].split(BATCH)])
        ends.append(time.perf_counter())
    truth = labels[held_out]
    recalls = [(predicted[truth == label] == label).float().mean().item() for label in truth.unique()]
    return {"rate": len(training) / np.diff(ends).min(), "balanced_accuracy": float(np.mean(recalls))}


print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
