import numpy as np
import pandas as pd
import pytest

from dermai.config import Decision, Tune
from dermai.ensembles.building import Builder
from dermai.ensembles.calibration import fit_calibration, fit_decision, fit_set_thresholds
from dermai.ensembles.tuning import search, trial_weights
from dermai.errors import InputError
from dermai.inference.decision import calibrate, decide, not_ruled_out, softmax
from dermai.inference.rules import RULES, find_rule, fit_attention, fit_stack

SHARES = np.array([0.8, 0.15, 0.05])
DECISION = Decision(prior_power=0.5, critical=[], critical_sensitivity=0.7, coverage=0.9)


def sample(seed, images=4000, skill=1.5):
    """Labels, and the logits of a model that was trained on balanced classes."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, images, p=SHARES)
    return labels, skill * (random.normal(size=(images, 3)) + skill * np.eye(3)[labels])


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_attention_is_softmax_voting(seed):
    members = softmax(np.random.default_rng(seed).normal(size=(50, 4, 7)))
    np.testing.assert_allclose(RULES["paper_attention"].shares({}, members), 1 / 7)
    np.testing.assert_allclose(RULES["paper_attention"].logits({}, members), RULES["voting"].logits({}, members))


def test_an_unknown_rule_is_an_error_and_not_a_vote():
    with pytest.raises(InputError, match="'median' is not one of voting"):
        find_rule("median")


def test_calibration_restores_the_class_mix_and_the_temperature():
    labels, logits = sample(0)
    calibration = fit_calibration(3 * logits, labels)
    assert calibration.temperature == pytest.approx(3, rel=0.1)
    np.testing.assert_allclose(calibrate(calibration, 3 * sample(1)[1][:, None]).mean(0), SHARES, atol=0.02)


def test_the_decision_rule_does_not_hide_a_critical_class():
    labels, logits = sample(0, skill=1.2)
    probabilities = softmax(logits + np.log(SHARES))
    found = [
        np.mean(decide(weights, probabilities[labels == 1]) == 1)
        for weights in ([1, 1, 1], *(fit_decision(probabilities, labels, DECISION, critical) for critical in ([], [1])))
    ]
    assert found[0] < found[1] < 0.7 <= found[2] < 0.73


def test_sets_cover_each_class_and_keep_one_with_too_few_examples():
    (labels, logits), (new_labels, new_logits) = sample(0), sample(1)
    thresholds, probabilities = fit_set_thresholds(softmax(logits), labels, DECISION, []), softmax(new_logits)
    sets = not_ruled_out(thresholds, probabilities, probabilities.argmax(1))
    np.testing.assert_allclose([sets[new_labels == index, index].mean() for index in range(3)], 0.9, atol=0.05)
    few = np.r_[np.flatnonzero(labels < 2), np.flatnonzero(labels == 2)[:8]]
    assert fit_set_thresholds(softmax(logits[few]), labels[few], DECISION, [])[2] == 0


def test_attention_learns_whom_to_trust_on_which_image():
    random = np.random.default_rng(0)
    labels, expert = random.integers(3, size=1000), random.integers(2, size=1000)
    members = softmax(random.normal(size=(1000, 2, 3)) + 6 * np.eye(2)[expert][..., None] * np.eye(3)[labels][:, None])
    weights = RULES["attention"].shares(fit_attention(members, labels), members)
    assert weights[np.arange(1000), expert].mean() > 0.9


@pytest.mark.parametrize("classes", [2, 3])
def test_a_stack_learns_to_reverse_a_member(classes):
    labels = np.arange(300) % classes
    members = softmax(-3 * np.eye(classes)[labels])[:, None]
    assert (RULES["stack"].logits(fit_stack(members, labels), members)[:, 0].argmax(1) == labels).all()


def test_optuna_drops_a_useless_member_and_repeats_itself():
    labels, logits = sample(0, 1000)
    members, names = softmax(np.stack([logits + np.log(SHARES), 3 * sample(1, 1000)[1]], axis=1)), ["good", "noise"]
    first, second = (
        search(members, labels, names, Tune(trials=15, seed=0), prior_power=0.5, choose=True) for _ in range(2)
    )
    assert trial_weights(first.best_params, names)[0] > 0.95
    assert [trial.params for trial in first.trials] == [trial.params for trial in second.trials]


def test_cross_fitting_gives_a_memorising_ensemble_no_credit():
    labels = np.arange(600) % 3
    builder = Builder(pd.DataFrame({"label": labels.astype(str), "group": np.arange(600), "fold": 0}), DECISION)
    noise = np.random.default_rng(0).normal(size=(600, 1, 3))

    def memorise(mask):
        return noise + 9 * (np.eye(3)[labels] * mask[:, None])[:, None]

    assert np.mean(builder.cross_fit(np.arange(600), memorise).predicted == labels) < 0.4


@pytest.mark.parametrize("goal", [0.95, 0.99])
def test_a_high_sensitivity_is_met_on_new_cases_however_weak_the_model(goal):
    (labels, logits), (new_labels, new_logits) = sample(0, 20000, skill=0.7), sample(1, 20000, skill=0.7)
    asked = DECISION.model_copy(update={"critical_sensitivity": goal})
    weights = fit_decision(softmax(logits + np.log(SHARES)), labels, asked, [2])
    assert np.mean(decide(weights, softmax(new_logits + np.log(SHARES)))[new_labels == 2] == 2) == pytest.approx(
        goal, abs=0.02
    )


def test_a_critical_class_stays_in_the_set_at_a_stricter_level():
    labels, logits = sample(0)
    probabilities = softmax(logits)
    thresholds = fit_set_thresholds(probabilities, labels, DECISION, critical=[1])
    kept = [np.mean(probabilities[labels == index, index] >= thresholds[index]) for index in (0, 1)]
    assert kept == pytest.approx([0.9, 0.99], abs=0.003)
