"""Turns out-of-fold outputs into finished models. Whatever is fitted here is scored by cross-fitting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import Decision
from dermai.data.diagnoses import match_classes
from dermai.data.split import TEST_FOLD, number_classes, stratified_group_split
from dermai.ensembles.calibration import fit_calibration, fit_decision, fit_set_thresholds, validation_scores
from dermai.ensembles.scored import Predictions, Scored, shared_rows
from dermai.inference.decision import calibrate, decide
from dermai.inference.rules import Parameters, find_rule
from dermai.inference.saved import Calibration, SavedModel
from dermai.training.trained import HeldOutLogits

BLOCKS = 5

RuleFitter = Callable[[np.ndarray, np.ndarray], Parameters]
"""From members' probabilities and labels to a rule's parameters."""


@dataclass(frozen=True, kw_only=True)
class Calibrated:
    """All that is fitted on a model's held-out logits, and the predictions that follow from it."""

    classes: list[str]
    calibration: Calibration
    decision_weights: list[float]
    set_thresholds: list[float]
    coverage: float
    validation: dict[str, float]
    val: Predictions
    test: Predictions

    def as_model(self, **description: Any) -> Scored:
        """`description` gives the other fields of a `SavedModel`."""
        fitted = {name: value for name, value in vars(self).items() if name in SavedModel.model_fields}
        return Scored(SavedModel(**fitted, **description), self.val, self.test)


class Builder:
    """Logits are images x fold models x classes, and `rows` are ascending row numbers of the split."""

    def __init__(self, split: pd.DataFrame, decision: Decision) -> None:
        self.split = split
        self.decision = decision
        self.classes, self.labels = number_classes(split)
        self.critical = match_classes(decision.critical, self.classes)

    def cross_fit(self, rows: np.ndarray, logits_fitted_on: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        """`logits_fitted_on` fits whatever the model needs on a mask of `rows`, and gives logits for them all."""
        labels = self.labels[rows]
        blocks = stratified_group_split(self.split["group"].to_numpy()[rows], labels, [1] * BLOCKS, seed=0)
        probabilities = np.zeros((len(rows), len(self.classes)))
        predicted = np.zeros(len(rows), int)
        for block in np.unique(blocks):
            held_out = blocks == block
            logits = logits_fitted_on(~held_out)
            calibration, weights = self._fit(logits[~held_out], rows[~held_out])
            probabilities[held_out] = calibrate(calibration, logits[held_out])
            predicted[held_out] = decide(weights, probabilities[held_out])
        return Predictions(rows, probabilities, predicted)

    def finish(self, val: Predictions, logits: np.ndarray, test_logits: np.ndarray) -> Calibrated:
        labels = self.labels[val.rows]
        calibration, weights = self._fit(logits, val.rows)
        test = calibrate(calibration, test_logits)
        return Calibrated(
            classes=self.classes,
            calibration=calibration,
            decision_weights=weights,
            set_thresholds=fit_set_thresholds(val.probabilities, labels, self.decision, self.critical),
            coverage=self.decision.coverage,
            validation=self._validation_scores(val),
            val=val,
            test=Predictions(np.flatnonzero(self.split["fold"] == TEST_FOLD), test, decide(weights, test)),
        )

    def _fit(self, logits: np.ndarray, rows: np.ndarray) -> tuple[Calibration, list[float]]:
        labels = self.labels[rows]
        calibration = fit_calibration(logits[:, 0].astype(float), labels)
        return calibration, fit_decision(calibrate(calibration, logits), labels, self.decision, self.critical)

    def _validation_scores(self, val: Predictions) -> dict[str, float]:
        """With `unraised_` in front, what they would be without the extra weight of the critical classes."""
        labels = self.labels[val.rows]
        scores = validation_scores(self.classes, labels, val.probabilities, val.predicted)
        plain_weights = fit_decision(val.probabilities, labels, self.decision, critical=[])
        plain = validation_scores(self.classes, labels, val.probabilities, decide(plain_weights, val.probabilities))
        names = [
            f"{metric}_{self.classes[index]}" for index in self.critical for metric in ("sensitivity", "specificity")
        ]
        return scores | {f"unraised_{name}": plain[name] for name in ("accuracy", *names) if name in plain}

    def network(self, logits: HeldOutLogits) -> Calibrated:
        out_of_fold = logits.val[:, None]
        return self.finish(self.cross_fit(logits.rows, lambda _: out_of_fold), out_of_fold, logits.test)

    def ensemble(self, name: str, family: str, rule_name: str, members: Sequence[Scored], fit: RuleFitter) -> Scored:
        rule = find_rule(rule_name)
        rows = shared_rows(members)
        labels = self.labels[rows]
        inputs = np.stack([member.val.on(rows).probabilities for member in members], axis=1)
        test_inputs = np.stack([member.test.probabilities for member in members], axis=1)
        val = self.cross_fit(rows, lambda mask: rule.logits(fit(inputs[mask], labels[mask]), inputs))
        parameters = dict(fit(inputs, labels))
        calibrated = self.finish(val, rule.logits(parameters, inputs), rule.logits(parameters, test_inputs))
        kept = [member.model for member in members]
        if rule.searched:  # a member without weight need not run when the model predicts
            kept = [model for model, weight in zip(kept, parameters["weights"], strict=True) if weight > 0]
            parameters["weights"] = [weight for weight in parameters["weights"] if weight > 0]
        settings = {"rule": rule_name, "members": ", ".join(model.name for model in kept)}
        return calibrated.as_model(
            name=name,
            family=family,
            settings=settings | self.decision.model_dump(),
            data=kept[0].data,
            screening=kept[0].screening,
            members=kept,
            rule=rule_name,
            rule_parameters=parameters,
        )
