"""Turns out-of-fold outputs into finished models. Whatever is fitted here is scored by cross-fitting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dermai.config import Decision
from dermai.data.diagnoses import match_classes
from dermai.data.split import TEST_FOLD, deal, number_classes
from dermai.ensembles.calibration import fit_calibration, fit_decision, fit_set_thresholds
from dermai.ensembles.decision import calibrate, decide
from dermai.ensembles.rules import Parameters, combine
from dermai.ensembles.scored import Predictions, Scored, shared_rows
from dermai.models.saved import Calibration, SavedModel

BLOCKS = 5

RuleFitter = Callable[[np.ndarray, np.ndarray], Parameters]


class Builder:
    def __init__(self, split: pd.DataFrame, decision: Decision) -> None:
        self.split, self.decision = split, decision
        self.classes, self.labels = number_classes(split)

    def cross_fit(self, rows: np.ndarray, logits_fitted_on: Callable[[np.ndarray], np.ndarray]) -> Predictions:
        """`logits_fitted_on` fits whatever the model needs on a mask of `rows`, and gives logits for them all."""
        labels = self.labels[rows]
        blocks = deal(self.split["group"].to_numpy()[rows], labels, [1] * BLOCKS, seed=0)
        probabilities, predicted = np.zeros((len(rows), len(self.classes))), np.zeros(len(rows), int)
        for block in np.unique(blocks):
            held_out = blocks == block
            logits = logits_fitted_on(~held_out)
            calibration, weights = self._fit(logits[~held_out], labels[~held_out])
            probabilities[held_out] = calibrate(calibration, logits[held_out])
            predicted[held_out] = decide(weights, probabilities[held_out])
        return Predictions(rows, probabilities, predicted)

    def _finish(
        self, val: Predictions, logits: np.ndarray, test_logits: np.ndarray
    ) -> tuple[dict[str, Any], Predictions, Predictions]:
        """The fitted fields of a saved model, and its validation and test predictions."""
        labels = self.labels[val.rows]
        calibration, weights = self._fit(logits, labels)
        test = calibrate(calibration, test_logits)
        hits = pd.Series(val.predicted == labels)
        sensitivities = hits.groupby(np.array(self.classes)[labels]).mean()
        fields = {
            "classes": self.classes,
            "calibration": calibration,
            "decision_weights": weights,
            "set_thresholds": fit_set_thresholds(val.probabilities, labels, self.decision.coverage),
            "coverage": self.decision.coverage,
            "validation": {"images": len(labels), "accuracy": hits.mean(), "balanced_accuracy": sensitivities.mean()}
            | sensitivities.add_prefix("sensitivity_").to_dict(),
        }
        test_rows = np.flatnonzero(self.split["fold"] == TEST_FOLD)
        return fields, val, Predictions(test_rows, test, decide(weights, test))

    def _fit(self, logits: np.ndarray, labels: np.ndarray) -> tuple[Calibration, list[float]]:
        calibration = fit_calibration(logits[:, 0].astype(float), labels)
        critical = match_classes(self.decision.critical, self.classes)
        return calibration, fit_decision(calibrate(calibration, logits), labels, self.decision, critical)

    def network(
        self, rows: np.ndarray, logits: np.ndarray, test_logits: np.ndarray
    ) -> tuple[dict[str, Any], Predictions, Predictions]:
        return self._finish(self.cross_fit(rows, lambda _: logits[:, None]), logits[:, None], test_logits)

    def ensemble(self, name: str, family: str, rule: str, members: Sequence[Scored], fit_rule: RuleFitter) -> Scored:
        rows = shared_rows(members)
        inputs = np.stack([member.val.on(rows).probabilities for member in members], axis=1)
        test_inputs = np.stack([member.test.probabilities for member in members], axis=1)
        labels = self.labels[rows]
        val = self.cross_fit(rows, lambda mask: combine(rule, fit_rule(inputs[mask], labels[mask]), inputs))
        parameters = dict(fit_rule(inputs, labels))
        logits, test_logits = (combine(rule, parameters, values) for values in (inputs, test_inputs))
        fields, val, test = self._finish(val, logits, test_logits)
        kept = [member.model for member in members]
        if rule == "weighted":  # a member without weight need not run when the model predicts
            kept = [model for model, weight in zip(kept, parameters["weights"], strict=True) if weight > 0]
            parameters["weights"] = [weight for weight in parameters["weights"] if weight > 0]
        settings = {"rule": rule, "members": ", ".join(model.name for model in kept)} | self.decision.model_dump()
        model = SavedModel(
            name=name,
            family=family,
            settings=settings,
            data=kept[0].data,
            members=kept,
            rule=rule,
            rule_parameters=parameters,
            **fields,
        )
        return Scored(model, val, test)
