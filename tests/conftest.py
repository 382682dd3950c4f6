import io
import shutil
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TINY, Workspace, make_split

from dermai.data.copies import COLUMNS, draw_copies, plan_copies
from dermai.data.generated import generate
from dermai.data.images import encode_jpeg
from dermai.data.pack import Pack, write_pack
from dermai.training.task import Task

ODD_NAMES = {"nv": "=1+1 & 100% <b>$a_b$</b>", "mel": "Mélanome 黑/\\{x}"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that needs a whole `dvc repro` is an integration test, unless it is slow."""
    for item in items:
        if {"trained", "own"} & set(item.fixturenames) and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.integration)
            item.add_marker(pytest.mark.shared_workspace)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Every kind of model, on generated data. Tests that change anything take `workspace`."""
    workspace = Workspace(tmp_path_factory.mktemp("trained") / "a folder")
    workspace.dermai("init")
    networks = ["tl-a", "aetl-a", "tl-b"]
    workspace.set(
        {
            "data.generated_lesions": 240,
            "augment.per_class": 30,
            "split.find_duplicates": False,
            "backbones": {
                "a": TINY,
                "b": TINY | {"mode": "finetune", "heads": ["tl"], "epochs": 2, "folds": 2, "stages": 1},
            },
            "ensembles": {
                rule: {"rule": rule, "members": networks}
                for rule in ("voting", "weighted", "stack", "attention", "paper_attention")
            },
            "tune.trials": 12,
            "evaluate.resamples": 200,
            "promote.sensitivity_floor": 0.3,
            "train.views": 64,
            "studies.leakage": {"backbones": ["a"], "input_size": 32, "per_class": None, "seeds": 2, "epochs": 25},
            "studies.training_size.folds": [2, 3],
        }
    )
    workspace.commit()
    workspace.repro()
    workspace.commit()
    return workspace


@pytest.fixture
def workspace(trained, tmp_path):
    return trained.copy(tmp_path / "copy")


@pytest.fixture(scope="session")
def packs(tmp_path_factory):
    """Generated images, their copies and their split, made without the pipeline."""
    folder = tmp_path_factory.mktemp("packs")
    images = [(row, encode_jpeg(pixels)) for row, pixels in generate(240)]
    write_pack(folder / "raw", images, ["image_id", "lesion_id", "label"])
    raw = Pack(folder / "raw")
    split = make_split(raw.manifest, 0.2, 3, 0)
    planned = plan_copies(split[split["part"] == "train"], 30, seed=0)
    write_pack(folder / "copies", draw_copies(planned, raw, 64, seed=0), COLUMNS)
    return raw, Pack(folder / "copies"), split


@pytest.fixture
def task(packs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raw, copies, split = packs
    return Task.of_folds(raw, copies, split, [(split["fold"] == fold).to_numpy() for fold in range(2)])


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """A user's own data: two classes with awkward names, an Excel sheet, and patients."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "photos").mkdir()
    rows = []
    for row, pixels in generate(150, seed=1):
        if row["label"] in ODD_NAMES:
            name = f"photo {len(rows)}.png"
            Image.fromarray(pixels).save(folder / "photos" / name)
            patient = int(row["lesion_id"][-6:]) // 2
            rows.append({"File name": name, "Diagnosis": ODD_NAMES[row["label"]], "Patient ID": patient})
    with pd.ExcelWriter(folder / "labels.xlsx") as writer:
        pd.DataFrame(rows).to_excel(writer, index=False)
        for cell in writer.book.active["B"]:
            cell.data_type = "s"
    workspace = Workspace(folder / "workspace")
    workspace.dermai("init", "--preset", "demo", "--data", folder / "photos", "--labels", folder / "labels.xlsx")
    workspace.set(
        {
            "backbones": {"a": TINY | {"pooling": "moments", "views": 40}},
            "ensembles": {"stack": {"rule": "stack", "members": ["tl-a", "aetl-a"]}},
            "decision.critical": [ODD_NAMES["mel"]],
            "tune.trials": 5,
            "evaluate.resamples": 100,
        }
    )
    workspace.repro()
    return workspace


@pytest.fixture(scope="session")
def test_images(trained, tmp_path_factory):
    return trained.save_images(tmp_path_factory.mktemp("images"), "test")


@pytest.fixture(scope="module")
def served(trained, tmp_path_factory):
    workspace = trained.copy(tmp_path_factory.mktemp("served") / "copy")
    workspace.set({"promote.sensitivity_floor": 0.0, "promote.margin": 1.0})
    workspace.dermai("promote", "attention")
    with workspace.server("dermai", "serve") as (url, process):
        yield workspace, url, process


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error or a request to another machine."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)

    def stay_local(route):
        local = route.request.url.startswith(("http://127.0.0.1:", "file:"))
        route.continue_() if local else (faults.append(route.request.url), route.abort())

    page.route("**/*", stay_local)
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def isic_scorer(monkeypatch):
    """The official scorer. Its last release for Python 3.11 uses names that pandas and NumPy have since changed."""
    monkeypatch.setitem(sys.modules, "zipfile_deflate64", zipfile)
    from isic_challenge_scoring import ClassificationMetric, ClassificationScore

    monkeypatch.setattr(pd.DataFrame, "applymap", pd.DataFrame.map, raising=False)
    monkeypatch.setattr(np, "trapz", np.trapezoid, raising=False)
    return lambda truth, submission: ClassificationScore.from_stream(
        io.StringIO(truth), io.StringIO(submission), ClassificationMetric.BALANCED_ACCURACY
    )
