import xml.etree.ElementTree as ET

import numpy as np
import pytest
from conftest import ODD_NAMES

from dermai.evaluation.paper import claims
from dermai.inference.saved import read_model


@pytest.mark.parametrize("width", [1280, 375])
def test_the_report_opens_offline_and_fits_the_screen(trained, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((trained.root / "reports/index.html").as_uri())
    assert trained.table("reports/leaderboard.csv")["model"][0] in page.inner_text(".answer")
    assert "generated pictures" in page.inner_text(".warning")
    assert page.locator("#hypothesis tbody tr").count() == 3
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_leaderboard_sorts(trained, page):
    page.goto((trained.root / "reports/index.html").as_uri())
    for descending in (True, False):
        page.click("#leaderboard th:has-text('AUC') button")
        values = page.eval_on_selector_all("#leaderboard td:nth-child(5)", "cells => cells.map(c => +c.dataset.value)")
        assert values == sorted(trained.table("reports/leaderboard.csv")["auc"], reverse=descending)


def test_class_names_stay_text(own, page):
    page.goto((own.root / "reports/index.html").as_uri())
    assert page.locator("#classes td:first-child").all_inner_texts() == sorted(ODD_NAMES.values())
    assert r"=1+1 \& 100\% \textless{}b" in (own.root / "reports/publication/classes.tex").read_text()
    assert "\n'=1+1" in (own.root / "reports/publication/classes.csv").read_text()
    assert "=1+1 & 100% <b>$a_b$</b>" in "".join(
        ET.parse(own.root / "reports/figures/best_roc.svg").getroot().itertext()
    )


def test_hypotheses_and_reliability_follow_from_the_predictions(trained):
    board = trained.table("reports/leaderboard.csv").set_index("model")
    means, scores = board.groupby("family")["balanced_accuracy"].mean(), board["balanced_accuracy"]
    hypotheses = trained.table("reports/tables/comparisons.csv").query("kind == 'hypothesis'")
    expected = [means["ebdl"] - means["tl"], scores["aetl-a"] - scores["tl-a"], means["aeebdl"] - means["aetl"]]
    np.testing.assert_allclose(hypotheses["value"], expected, atol=1e-5)
    verdicts = np.where(hypotheses["deciding_low"] > 0, "supported", "not supported")
    assert hypotheses["verdict"].tolist() == verdicts.tolist()
    assert (hypotheses["deciding_low"] < hypotheses["low"]).all()
    reliability = trained.table("reports/tables/reliability.csv").set_index("family")["value"]
    assert reliability["TL"] == pytest.approx(100 * board.query("family == 'tl'")["accuracy"].mean(), abs=1e-3)
    rates = trained.table("reports/tables/misclassification.csv")["misclassification_rate"]
    assert reliability["All"] == pytest.approx(100 * (1 - rates.mean()), abs=1e-3)


def test_subgroups_add_up(trained):
    groups = trained.table("reports/tables/subgroups.csv").query("metric == 'accuracy'")
    images = len(trained.table("reports/predictions/tuned.csv"))
    assert groups.groupby("by")["images"].sum().to_dict() == {"age": images, "sex": images}


def test_the_papers_claims_need_its_data_and_its_model(trained):
    model = read_model(trained.root / "models/networks/tl-a.json")
    real = model.model_copy(update={"data": model.data.model_copy(update={"source": "ham10000"})})
    papers = {"settings": {"architecture": "densenet201"}}
    assert claims(real) == claims(model.model_copy(update=papers)) == {}
    assert claims(real.model_copy(update=papers))["accuracy"] == 0.9518
