"""The order of the leaderboard, whose first model a bare `dermai promote` takes."""

import pandas as pd

from dermai.evaluation.bootstrap import estimate
from dermai.evaluation.results import Results
from dermai.scores import confusion, label_metrics

DIGITS = 6  # as many as the leaderboard keeps


def rank_models(validation: Results) -> list[str]:
    """Best first. The models within noise of the highest balanced accuracy lead, in the order of their AUC.

    Balanced accuracy turns on a few cases of the rarest classes, so a small lead in it is mostly luck. AUC uses every
    probability, and is steadier. The other models follow by balanced accuracy. A tie goes to fewer networks.
    """
    resampled = {}
    for name, item in validation.predictions.items():
        counts = confusion(validation.labels, item.predicted, len(validation.classes), validation.weights)
        resampled[name] = label_metrics(counts)["balanced_accuracy"]
    highest = max(resampled.values(), key=lambda values: values[0])
    rows = []
    for name, values in resampled.items():
        is_behind = estimate(highest - values)["low"] > 0
        score = values[0] if is_behind else validation.measure(name)["auc"][0]
        networks = len(validation.roster[name].model.networks)
        rows.append({"is_behind": is_behind, "loss": -round(score, DIGITS), "networks": networks, "name": name})
    return list(pd.DataFrame(rows).sort_values(["is_behind", "loss", "networks", "name"])["name"])
