import re
import shutil
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest
from conftest import ODD_NAMES

from dermai.evaluation.paper import claims
from dermai.evaluation.statistics import deciding_interval
from dermai.inference.saved import read_model
from dermai.report.display import Table, number
from dermai.report.latex import latex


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
        page.locator("#leaderboard").get_by_text("AUC", exact=True).click()
        values = page.eval_on_selector_all("#leaderboard td:nth-child(6)", "cells => cells.map(c => +c.dataset.value)")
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
    assert (hypotheses["deciding_low"] <= hypotheses["low"]).all()
    assert hypotheses["deciding_low"].iloc[0] < hypotheses["low"].iloc[0]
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


def test_a_users_own_report_opens_with_their_data_and_not_the_paper(own, page):
    page.goto((own.root / "reports/index.html").as_uri())
    assert f"{len(own.table('data/split.csv'))} images" in page.inner_text("#opening")
    assert "cross-validation" in page.inner_text(".answer")
    assert page.locator(".cards div").first.inner_text().startswith(f"{ODD_NAMES['mel']}: sensitivity")
    best = own.table("reports/leaderboard.csv").iloc[0]
    assert f"Balanced accuracy\n{best['val_balanced_accuracy']:.3f}" in page.inner_text(".cards")
    assert "noise" in page.inner_text("#lead")
    assert page.locator("#hypothesis, #experiments").count() == 0
    assert page.locator("#tripod tbody tr").count() == 27
    wrong = own.table("reports/tables/misclassification.csv").query("misclassification_rate > 0")
    assert page.locator(".gallery figure").count() == min(18, wrong["lesion_id"].nunique())


def test_links_lead_somewhere_and_rows_keep_their_names_on_a_phone(trained, page):
    page.set_viewport_size({"width": 375, "height": 800})
    page.goto((trained.root / "reports/index.html").as_uri())
    for link in page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))"):
        assert page.locator(link).count() == 1 if link.startswith("#") else (trained.root / "reports" / link).is_file()
    name = page.locator("#leaderboard td").first
    before = name.bounding_box()["x"]
    assert page.eval_on_selector("#leaderboard", "table => table.parentElement.scrollLeft = 200") == 200
    assert name.bounding_box()["x"] == before


def test_clinical_tables_follow_from_the_predictions(trained):
    answers = trained.table(f"reports/predictions/{trained.table('reports/leaderboard.csv')['model'][0]}.csv")
    is_case = answers["label"] == "mel"
    is_called = answers["predicted"] == "mel"
    values = trained.table("reports/tables/predictive_values.csv")
    own = values[np.isclose(values["prevalence"], is_case.mean(), atol=1e-5)].set_index("metric")["value"]
    assert own.to_dict() == pytest.approx(
        {"ppv": is_case[is_called].mean(), "npv": 1 - is_case[~is_called].mean()}, 1e-4
    )
    curve = trained.table("reports/tables/decision_curves.csv").set_index("threshold")
    acted = answers["mel"] >= 0.2
    benefit = (acted & is_case).mean() - (acted & ~is_case).mean() / 4
    assert curve.loc[0.2, "by_model"] == pytest.approx(benefit, abs=1e-5)
    by_sex = trained.table("reports/tables/critical_subgroups.csv").query("by == 'sex' and metric == 'sensitivity'")
    assert (by_sex["value"] * by_sex["cases"]).sum() == pytest.approx((is_case & is_called).sum(), abs=1e-3)
    cohort = trained.table("reports/tables/cohort.csv")
    assert set(cohort.groupby("by")["test"].sum()) == {len(answers)}


def test_intervals_are_numbers_in_csv():
    table = Table.of("", [{"Name": "a", "Gain": number(-0.1, -0.2, 0.3, "+.3f")}, {"Name": "b", "Gain": None}])
    expected = {"Name": ["a", "b"], "Gain": [-0.1, None], "Gain, low": [-0.2, None], "Gain, high": [0.3, None]}
    pd.testing.assert_frame_equal(table.frame(), pd.DataFrame(expected))


def test_a_gain_that_training_alone_could_give_is_not_supported():
    gain = np.r_[0.014, np.random.default_rng(0).normal(0.014, 0.003, 2000)]
    assert deciding_interval(gain, [0.013, 0.014, 0.015] * 2, 6, 6)[0] > 0
    assert deciding_interval(gain, [-0.006, 0.014, 0.034] * 2, 6, 6)[0] < 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_latex_tables_compile_and_fit_the_page(trained, tmp_path):
    record = {"Name": "WWW_" * 20, "Odd": "=1+1 & 100% <b>$a_b$</b> [x]", "Text": "some words " * 30}
    record |= {f"Measurement {index}": number(-0.5, -0.6, -0.4, "+.3f") for index in range(12)}
    tables = [path.read_text() for path in (trained.root / "reports/publication").glob("*.tex")]
    body = "\\clearpage\n".join([*tables, latex(Table.of("Long and wide.", [record] * 60))])
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{body}\\end{{document}}\n")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True, check=True)
    assert re.findall("Overfull.*|Float too large.*", (tmp_path / "all.log").read_text("latin-1")) == []
