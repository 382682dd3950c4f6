"""`dermai evaluate` and `dermai adapt`."""

import json
import shutil

import cv2
import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import Workspace, write_photos

import dermai
from dermai.ensembles.adaptation import METHODS, LocalData, fit_local, held_out_logits
from dermai.evaluation.outside_labels import model_class
from dermai.evaluation.verdict import Evidence, judge
from dermai.inference.adapted import unit_rows

HAM10000 = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]


@pytest.mark.parametrize(
    ("label", "classes", "expected"),
    [
        ("Melanoma in situ", HAM10000, "mel"),
        ("Atypical Nevus", HAM10000, "nv"),
        ("Squamous cell carcinoma, NOS", HAM10000, "akiec"),
        ("Basal cell carcinoma", ["Benign", "Malignant"], "Malignant"),
        ("nevus", ["Atypical Nevus", "Common Nevus", "Melanoma"], None),
        ("benign", HAM10000, None),
    ],
)
def test_a_label_falls_under_one_class_or_none(label, classes, expected):
    assert model_class(label, classes) == expected


@pytest.mark.parametrize(
    ("sensitivity", "reach", "specificity", "cases", "expected"),
    [
        (0.79, 0.1, 0.88, 50, "holds"),
        (0.68, 0.1, 0.88, 50, "weaker"),
        (0.75, 0.03, 0.88, 900, "weaker"),
        (0.9, 0.1, 0.7, 50, "weaker"),
        (0.15, 0.1, 1.0, 40, "fails"),
        (1.0, 0.1, 0.02, 40, "fails"),
        (0.0, 0.3, 0.9, 8, "fails"),
        (1.0, 0.3, 0.9, 8, "too-few"),
    ],
)
def test_verdicts(sensitivity, reach, specificity, cases, expected):
    values = {"sensitivity": sensitivity, "specificity": specificity, "auc": 0.92}
    scores = {name: {"value": value, "low": value - reach, "high": value + reach} for name, value in values.items()}
    validation = {"sensitivity": 0.8, "specificity": 0.88, "auc": 0.93}
    assert (
        judge([Evidence(name="mel", cases=cases, others=100, scores=scores, validation=validation, floor=0.6)]).word
        == expected
    )


def local_data(seed, images, parent_skill, parent_shift, head_skill):
    random = np.random.default_rng(seed)
    labels = np.arange(images) % 2
    odds = parent_skill * (random.normal(size=images) + parent_skill * (labels - 0.5)) + parent_shift
    inputs = unit_rows(random.normal(size=(images, 30)) + head_skill * np.outer(labels - 0.5, np.eye(30)[0]))
    return LocalData(parent_scores=np.c_[-odds, odds] / 2, inputs=inputs, labels=labels, groups=np.arange(images))


@pytest.mark.parametrize(("clinic", "least"), [((2.5, -5, 0), 0.84), ((0.01, 0, 5), 0.9), ((2.5, 0, 0), 0.86)])
def test_adaptation_uses_the_parent_or_the_embeddings_whichever_knows(clinic, least):
    new = local_data(99, 2000, *clinic)
    fitted = (fit_local(local_data(seed, 40, *clinic), list(METHODS)) for seed in range(5))
    assert np.mean([model.logits(new).argmax(1) == new.labels for model in fitted]) > least


def test_held_out_scores_give_no_credit_for_noise():
    draws = [local_data(seed, 60, 0.01, 0, 0) for seed in range(4)]
    assert np.mean([held_out_logits(data, list(METHODS)).argmax(1) == data.labels for data in draws]) < 0.6


def other_camera(pixels):
    return cv2.convertScaleAbs(pixels, alpha=0.45, beta=120)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Two samples of a clinic whose camera washes lesions out."""
    folder = tmp_path_factory.mktemp("clinic")
    return [write_photos(folder / name, 130, seed, alter=other_camera) for seed, name in ((5, "first"), (6, "second"))]


def relabelled(source, target, names):
    shutil.copytree(source, target)
    pd.read_csv(source / "labels.csv").replace({"label": names}).to_csv(target / "labels.csv", index=False)
    return target


def test_the_verdict_leads_and_stays_with_the_version(workspace, clinic, page, tmp_path):
    named = relabelled(clinic[0], tmp_path / "named", {"mel": "Melanoma in situ", "nv": "Common Nevus"})
    printed = workspace.dermai("evaluate", named, "--model", "tl-a", "--report", tmp_path / "report").stdout
    assert printed.startswith("Verdict: fails. For melanoma")
    assert "Melanoma in situ -> mel" in printed
    result, rows = (
        json.loads((tmp_path / "report/result.json").read_text()),
        pd.read_csv(tmp_path / "report/images.csv"),
    )
    assert result["specificity_mel"] == pytest.approx(np.mean(rows["predicted"][rows["true class"] == "nv"] != "mel"))
    assert sum(result["confusion"]["mel"].values()) == (rows["true class"] == "mel").sum()
    page.goto((tmp_path / "report/index.html").as_uri())
    assert result["reason"] in page.inner_text("#verdict")

    workspace.dermai("promote", "tl-a")
    assert '"verdict": "fails"' in str(workspace.client.get_model_version_by_alias("dermai", "champion").tags)
    workspace.dermai("export", tmp_path / "exported")
    assert "**fails** on named" in (tmp_path / "exported/README.md").read_text()
    with workspace.server("dermai", "serve") as (url, _):
        assert [item["verdict"] for item in httpx.get(f"{url}/health").json()["evaluations"]] == ["fails"]


def test_many_unfamiliar_pictures_get_one_hint(trained, test_images, tmp_path):
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (30, 64, 64, 3), np.uint8)):
        Image.fromarray(noise).save(tmp_path / f"{number}.png")
    for folder, hints in ((tmp_path, 1), (test_images, 0)):
        assert trained.dermai("predict", folder, "--model", "tl-a").stderr.count("`dermai adapt`") == hints


def test_data_labelled_only_benign_or_malignant_is_scored(workspace, clinic, tmp_path):
    model = dermai.load("tl-a", workspace.root)
    coarse = model.evaluate(relabelled(clinic[0], tmp_path / "coarse", {"mel": "Malignant", "nv": "Benign"}))
    assert coarse["confusion"] == model.evaluate(clinic[0])["malignancy"]["confusion"]
    unknown = relabelled(clinic[0], tmp_path / "unknown", {"nv": "psoriasis"})
    assert "'psoriasis'" in workspace.dermai("evaluate", unknown, "--model", "tl-a", code=2).stderr


def test_an_adapted_model_is_better_there_and_is_promoted_and_exported(workspace, clinic, tmp_path):
    workspace.dermai("promote", "tl-a")
    shutil.rmtree(workspace.root / "data/raw")
    result = json.loads(workspace.dermai("adapt", clinic[0], "--name", "ours", "--json").stdout)
    assert result["unchecked"] == ["akiec", "bcc", "bkl", "df", "vasc"]
    assert result["scores"]["balanced_accuracy"]["gain"]["low"] > 0
    parent, adapted = (dermai.load(name, workspace.root) for name in ("tl-a", "ours"))
    before, after = parent.evaluate(clinic[1]), adapted.evaluate(clinic[1])
    assert after["balanced_accuracy"] > max(0.75, before["balanced_accuracy"] + 0.1)
    assert after["unfamiliar_rate"] < 0.1
    assert "nothing is left" in workspace.dermai("evaluate", clinic[0], "--model", "ours", code=2).stderr
    assert workspace.client.get_model_version("dermai-ours", 1).tags["parent"] == "models:/dermai/1"

    workspace.repro()
    assert "ours is now the champion" in workspace.dermai("promote", "ours").stdout
    workspace.dermai("export", tmp_path / "exported")
    assert dermai.load(tmp_path / "exported").predict(clinic[1]).equals(adapted.predict(clinic[1]))
    assert "name of a trained model" in workspace.dermai("adapt", clinic[0], "--name", "voting", code=2).stderr


def test_adapting_to_own_classes_a_sensitivity_and_without_a_workspace(workspace, clinic, tmp_path):
    parent = dermai.load("voting", workspace.root)
    two_way = parent.adapt(clinic[0], map={"mel": "malignant", "nv": "benign"}, name="two-way")
    assert two_way.classes == ["benign", "malignant"]
    assert two_way.evaluate(clinic[1])["auc"] > 0.8

    cautious = parent.adapt(clinic[0], sensitivity=0.9, name="cautious")
    answers, truth = cautious.predict(clinic[0]), pd.read_csv(clinic[0] / "labels.csv")["label"]
    assert answers["mel"].equals(parent.predict(clinic[0])["mel"])
    assert 0.9 <= np.mean(answers["predicted"][truth == "mel"] == "mel") < 1

    alone = Workspace(tmp_path / "alone")
    workspace.dermai("export", alone.root / "given", "--model", "tl-a")
    alone.dermai("adapt", clinic[0], "--model", "given", "--name", "ours", "--map", "mel=odd", "--map", "nv=plain")
    assert "odd" in alone.dermai("predict", next(clinic[1].glob("*.png")), "--model", "ours").stdout


def test_nothing_is_ruled_out_for_an_unusable_photo_and_masks_are_written(trained, test_images, tmp_path):
    image = Image.open(min(test_images.rglob("nv/*.png")))
    image.save(tmp_path / "whole.png")
    image.resize((72, 54)).save(tmp_path / "small.png")
    done = trained.dermai("predict", tmp_path, "--model", "tuned", "--format", "json", "--masks", tmp_path / "masks")
    small, whole = json.loads(done.stdout)
    assert (small["unusable"], len(small["not_ruled_out"]), whole["unusable"]) == ("too small", 7, "")
    mask = np.asarray(Image.open(tmp_path / "masks/whole.mask.png"))
    assert (mask.shape, mask[60, 80], mask[0, 0]) == ((120, 160), 255, 0)
    model = dermai.load("tuned", trained.root)
    joined = model.predict([tmp_path / "small.png", image], lesions=["a", "a"])
    assert joined["mel"][0] == pytest.approx(whole["probabilities"]["mel"], abs=1e-5)
    np.testing.assert_array_equal(model.segment(image)[0], mask > 0)
