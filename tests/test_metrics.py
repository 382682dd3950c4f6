import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, wilcoxon
from sklearn import metrics

from dermai.config import Evaluate
from dermai.ensembles.scored import Predictions, Scored
from dermai.evaluation.bootstrap import estimate, estimate_class, estimate_share, lesion_weights
from dermai.evaluation.metrics import measure
from dermai.evaluation.ranking import rank_models
from dermai.evaluation.results import Results
from dermai.evaluation.statistics import comparisons, holm, signed_rank
from dermai.inference.decision import softmax
from dermai.inference.saved import SavedModel
from dermai.report.display import Table, number
from dermai.report.latex import latex


def case(seed, classes, images=200):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), random.integers(classes, size=images - classes)]
    logits = (random.normal(size=(images, classes)) + 1.5 * np.eye(classes)[labels]).round()  # with ties
    probabilities = softmax(logits).round(12)
    return labels, probabilities, (probabilities * np.arange(1, classes + 1)).argmax(1)


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_scikit_learns_under_any_weights(seed, classes):
    labels, probabilities, predicted = case(seed, classes)
    weights = lesion_weights(np.arange(len(labels)) // 2, 2)
    values, truth = measure(labels, probabilities, predicted, weights, malignant=[0]), np.eye(classes)[labels]
    for index, row in enumerate(weights):
        drawn = np.repeat(np.arange(len(labels)), row.astype(int))
        pair, scores = (labels[drawn], predicted[drawn]), (truth[drawn], probabilities[drawn])
        false, true, _ = metrics.roc_curve(truth[drawn, 0], probabilities[drawn, 0], drop_intermediate=False)
        matrices = metrics.multilabel_confusion_matrix(*pair)
        expected = {
            "accuracy": metrics.accuracy_score(*pair),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "precision": metrics.precision_score(*pair, average="macro", zero_division=0),
            "recall": metrics.recall_score(*pair, average="macro"),
            "macro_f1": metrics.f1_score(*pair, average="macro"),
            "kappa": metrics.cohen_kappa_score(*pair),
            "auc": metrics.roc_auc_score(*scores),
            "average_precision": metrics.average_precision_score(*scores),
            "log_loss": metrics.log_loss(pair[0], scores[1]),
            "class_sensitivity": metrics.recall_score(*pair, average=None),
            "class_specificity": matrices[:, 0, 0] / matrices[:, 0].sum(1),
            "class_auc": metrics.roc_auc_score(*scores, average=None),
            "class_average_precision": metrics.average_precision_score(*scores, average=None),
            "specificity_at_95_sensitivity": 1 - false[true >= 0.95].min(),
        }
        assert set(values) == {*expected, "ece"}
        for name, value in expected.items():
            np.testing.assert_allclose(values[name][index], value, atol=1e-7, err_msg=name)


def test_metrics_equal_the_isic_scorers(isic_scorer):
    labels, _, _ = case(0, 7)
    probabilities = softmax(np.random.default_rng(0).normal(size=(len(labels), 7)) + 2 * np.eye(7)[labels])
    tables = (pd.DataFrame(values, columns=list("ABCDEFG")) for values in (np.eye(7)[labels], probabilities))
    official = isic_scorer(*(table.add_prefix("ISIC_", axis=0).to_csv(index_label="image") for table in tables))
    values = measure(labels, probabilities, probabilities.argmax(1))
    assert values["balanced_accuracy"][0] == pytest.approx(official.overall)
    np.testing.assert_allclose(values["class_auc"][0], official.per_category["auc"].astype(float))
    np.testing.assert_allclose(values["class_average_precision"][0], official.per_category["ap"].astype(float))


def test_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0.4, 0.6]] * 4)
    values = measure(np.array([0, 0, 0, 1, 1, 1, 1, 1]), probabilities, probabilities.argmax(1))
    assert values["ece"][0] == pytest.approx((0.15 + 0.4) / 2)


def test_an_absent_class_is_left_out_not_scored_zero():
    values = measure(np.array([0, 1]), np.eye(3)[:2], np.array([0, 1]))
    assert (values["balanced_accuracy"][0], values["auc"][0]) == (1, 1)
    assert np.isnan(values["class_auc"][0, 2])


def test_more_photos_of_the_same_lesions_do_not_narrow_the_interval():
    hits = np.random.default_rng(0).random(200) < 0.8

    def interval(photos):
        weights = lesion_weights(np.repeat(np.arange(200), photos), 500)
        return estimate(weights @ np.repeat(hits, photos) / weights.sum(1))

    assert interval(5) == pytest.approx(interval(1))
    assert interval(1)["high"] - interval(1)["low"] == pytest.approx(3.92 * hits.std() / 200**0.5, rel=0.15)


def test_holm_and_wilcoxon():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.5])), [0.09, 0.04, 0.09, 0.5])
    differences = np.array([1.0, 2, 3, -4, 5, 0])
    assert signed_rank(differences) == pytest.approx({"rank_biserial": 7 / 15, "p": wilcoxon(differences[:5]).pvalue})
    assert signed_rank(np.zeros(5))["p"] == 1


def test_latex_keeps_text_as_text():
    text = latex(Table.of("50%", [{"Class": r"\input{x} & $a_b$", "Score": number(-0.5, -0.6, 0.1)}]))
    assert r"\textbackslash{}input\{x\} \& \$a\_b\$ & \raggedleft $-$0.500\par{\tiny $-$0.600 to 0.100}" in text
    assert r"\caption{50\%}" in text


@pytest.mark.parametrize(("gained", "verdict"), [(60, "supported"), (1, "not supported"), (-60, "not supported")])
def test_a_hypothesis_is_supported_only_by_a_clear_gain(gained, verdict):
    labels = np.arange(400) % 2
    images = pd.DataFrame({"label": labels.astype(str), "group": np.arange(400)})

    def network(family, right):
        predicted = np.where(np.arange(400) < right, labels, 1 - labels)
        held_out = Predictions(np.arange(400), np.eye(2)[predicted], predicted)
        return Scored(SavedModel.model_construct(family=family, backbone="a", classes=["0", "1"]), held_out, held_out)

    roster = {"plain": network("tl", 300), "attentive": network("aetl", 300 + gained)}
    table = comparisons(Results(roster, "val", images, Evaluate(test=False, malignant=[], resamples=200)), list(roster))
    (row,) = table[table["kind"] == "hypothesis"].itertuples()
    assert (row.value, row.verdict) == (pytest.approx(gained / 400), verdict)


def test_recall_does_not_average_in_a_class_that_the_data_lacks():
    values = measure(np.array([0, 0, 1, 1]), np.eye(3)[[0, 2, 1, 1]], np.array([0, 2, 1, 1]))
    assert (values["recall"][0], values["balanced_accuracy"][0], values["precision"][0]) == (0.75, 0.75, 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_calibration_error_of_a_calibrated_model_lies_well_inside_its_interval(seed):
    random = np.random.default_rng(seed)
    probabilities = softmax(2 * random.normal(size=(1000, 4)))
    labels = (probabilities.cumsum(1) > random.random((1000, 1))).argmax(1)
    error = estimate(
        measure(labels, probabilities, probabilities.argmax(1), lesion_weights(np.arange(1000), 300))["ece"]
    )
    assert 0.25 < (error["value"] - error["low"]) / (error["high"] - error["low"]) < 0.75


def test_eight_of_eight_is_not_certain():
    expected = binomtest(8, 8).proportion_ci(method="wilson")
    assert estimate_share(np.ones(100), 8) == pytest.approx({"value": 1, "low": expected.low, "high": 1}, abs=1e-4)


def test_a_lead_within_noise_yields_to_the_better_auc_and_a_clear_lead_does_not():
    labels = np.arange(400) % 2
    images = pd.DataFrame({"label": labels.astype(str), "group": np.arange(400)})

    def network(seed, right, separation):
        random = np.random.default_rng(seed)
        predicted = np.where(random.permutation(400) < right, labels, 1 - labels)
        probabilities = softmax(random.normal(size=(400, 2)) + separation * np.eye(2)[labels])
        held_out = Predictions(np.arange(400), probabilities, predicted)
        return Scored(SavedModel.model_construct(classes=["0", "1"]), held_out, held_out)

    roster = {"lucky": network(0, 322, 1), "behind": network(1, 260, 5), "steady": network(2, 318, 2)}
    results = Results(roster, "val", images, Evaluate(test=False, malignant=[], resamples=200))
    assert rank_models(results) == ["steady", "lucky", "behind"]


def test_a_share_counts_patients_and_not_their_photos():
    labels = np.zeros(40, int)
    values = {"class_sensitivity": np.ones((100, 1))}
    found = estimate_class(values, 0, labels, groups=np.arange(40) // 10)["sensitivity"]
    assert found["low"] == pytest.approx(binomtest(4, 4).proportion_ci(method="wilson").low, abs=1e-4)
