"""The inference runtime and its fast path."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import SHARED, Workspace, needs_shared, require_hub, settings

from dermai.data.generated import sample_inputs
from dermai.evaluation.metrics import HEADLINE
from dermai.inference.runtime import HAS_BFLOAT16, Session
from dermai.inference.saved import OUTPUTS
from dermai.networks.export import export_trunk
from dermai.networks.onnx_graph import to_onnx
from dermai.networks.trunk import build_trunk


def test_openvinos_telemetry_is_never_imported(tmp_path):
    code = "import sys, dermai.inference.predictor; print(*sys.modules)"
    modules = Workspace(tmp_path).run("python", "-c", code).stdout.split()
    assert "openvino" in modules
    assert [name for name in modules if "telemetry" in name] == []


def test_threads_that_make_the_first_inference_together_do_not_deadlock(tmp_path):
    (tmp_path / "trunk.onnx").write_bytes(to_onnx(build_trunk(settings())))
    code = """
import pathlib, sys, threading, numpy
from concurrent.futures import ThreadPoolExecutor
from dermai.inference.runtime import Session

session, together = Session(pathlib.Path("trunk.onnx")), threading.Barrier(16)
compiled, idle = session.compile(["pooled"])
idle += [compiled.create_infer_request() for _ in range(16)]
image = numpy.zeros((1, 32, 32, 3), "float32")
sys.setswitchinterval(1e-6)
work = lambda _: (together.wait(), session.run(["pooled"], input=image))
print(len(list(ThreadPoolExecutor(16).map(work, range(16)))))
"""
    for _ in range(5):
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60, check=True)
        assert int(done.stdout) == 16


def test_only_a_marked_file_runs_in_half_precision_and_only_where_the_processor_can():
    trunk, images = build_trunk(settings()), sample_inputs(32, 4)
    full, marked = to_onnx(trunk), to_onnx(trunk, half=True)
    assert export_trunk(trunk, settings()).content == full
    sessions = Session(full), Session(marked, exact=True), Session(marked)
    plain, exact, fast = (session.run_images(OUTPUTS, images)["pooled"] for session in sessions)
    np.testing.assert_array_equal(exact, plain)
    np.testing.assert_allclose(fast, plain, atol=0.05)
    assert (fast != plain).any() == HAS_BFLOAT16


@pytest.mark.skipif(not HAS_BFLOAT16, reason="needs a processor with bfloat16")
@pytest.mark.slow
@needs_shared
def test_bfloat16_moves_no_figure_past_its_noise_and_its_models_serve_in_float32(tmp_path):
    require_hub()
    labels = pd.read_csv(SHARED / "ham10000/HAM10000_metadata.csv").groupby("dx").head(200)
    (tmp_path / "images").mkdir()
    for path in (SHARED / "ham10000").glob("*/*.jpg"):
        if path.stem in labels["image_id"].to_numpy():
            shutil.copy(path, tmp_path / "images")
    labels.to_csv(tmp_path / "images/labels.csv", index=False)
    half, full = Workspace(tmp_path / "half"), Workspace(tmp_path / "full", DERMAI_BFLOAT16="0")
    for workspace in (half, full):
        workspace.dermai("init", "--preset", "best", "--data", tmp_path / "images")
        backbones = {"efficientnet_b0": {"weights": "hub", "input_size": 112}}
        workspace.set({"backbones": backbones, "ensembles": {}, "split.find_duplicates": False, "train.views": 256})
        workspace.repro()
    fast, exact = (item.table("reports/leaderboard.csv").set_index("model").loc["tuned"] for item in (half, full))
    assert fast["auc"] != exact["auc"]
    noise = full.table("reports/tables/intervals.csv").set_index(["model", "metric"]).loc["tuned"]
    for name in HEADLINE:
        assert noise["low"][name] < fast[name] < noise["high"][name]

    images, scored = half.save_images(tmp_path / "test", "test"), half.table("reports/predictions/tuned.csv")
    for precision, tolerance in (("1", 1e-3), ("0", 0.03)):
        arguments = "predict", images, "--model", "tuned", "--format", "csv", "--explain", tmp_path / "maps"
        (half.root / "served.csv").write_text(Workspace(half.root, DERMAI_BFLOAT16=precision).dermai(*arguments).stdout)
        served = half.table("served.csv").set_index("image").rename(lambda path: path.split("/")[-1][:-4])
        change = served.loc[scored["image_id"], scored.columns[3:]].to_numpy() - scored.iloc[:, 3:].to_numpy()
        assert np.abs(change).max(1).mean() < tolerance
