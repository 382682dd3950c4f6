"""What the paper claims (Diagnostics 2023, 13, 3159, tables 1, 2, 4, 6 and 10), and which models are its."""

from dermai.config import TUNED
from dermai.inference.saved import SavedModel

METRICS = ("accuracy", "auc", "precision", "recall", "macro_f1", "kappa")
NETWORKS = {
    "tl-resnet101": (0.9410, 0.9697, 0.9428, 0.9407, 0.9406, 0.9251),
    "tl-mobilenet": (0.9473, 0.9748, 0.9501, 0.9484, 0.9482, 0.9348),
    "tl-nasnet_mobile": (0.9493, 0.9755, 0.9508, 0.9488, 0.9485, 0.9352),
    "tl-densenet201": (0.9518, 0.9780, 0.9535, 0.9523, 0.9518, 0.9398),
    "tl-inception_v3": (0.9541, 0.9772, 0.9550, 0.9542, 0.9539, 0.9422),
    "tl-efficientnet_b7": (0.9576, 0.9813, 0.9589, 0.9565, 0.9558, 0.9451),
    "tl-efficientnet_b3": (0.9701, 0.9870, 0.9701, 0.9700, 0.9698, 0.9622),
    "aetl-resnet101": (0.9817, 0.9908, 0.9823, 0.9817, 0.9818, 0.9769),
    "aetl-mobilenet": (0.9821, 0.9919, 0.9824, 0.9821, 0.9821, 0.9774),
    "aetl-nasnet_mobile": (0.9745, 0.9871, 0.9750, 0.9745, 0.9745, 0.9679),
    "aetl-densenet201": (0.9791, 0.9906, 0.9792, 0.9791, 0.9790, 0.9736),
    "aetl-inception_v3": (0.9856, 0.9920, 0.9858, 0.9856, 0.9856, 0.9819),
    "aetl-efficientnet_b7": (0.9896, 0.9916, 0.9816, 0.9804, 0.9805, 0.9753),
    "aetl-efficientnet_b3": (0.9896, 0.9960, 0.9897, 0.9896, 0.9896, 0.9869),
}
# By rule, head and the members' architectures in alphabetical order.
ENSEMBLES = {
    "weighted tl efficientnet_b3 inception_v3 mobilenet": (0.9911, 0.9984, 0.9960, 0.9960, 0.9960, 0.9950),
    "voting tl efficientnet_b7 nasnet_mobile resnet101": (0.9934, 0.9972, 0.9934, 0.9934, 0.9933, 0.9917),
    "voting tl inception_v3 mobilenet resnet101": (0.9958, 0.9981, 0.9958, 0.9958, 0.9958, 0.9948),
    "weighted tl densenet201 efficientnet_b7 mobilenet resnet101": (0.9968, 0.9987, 0.9968, 0.9968, 0.9967, 0.9960),
    "stack tl inception_v3 mobilenet resnet101": (0.9969, 0.9986, 0.9969, 0.9969, 0.9969, 0.9962),
    "stack tl densenet201 nasnet_mobile resnet101": (0.9969, 0.9987, 0.9969, 0.9969, 0.9969, 0.9962),
    "attention aetl inception_v3 mobilenet resnet101": (0.9958, 0.9981, 0.9958, 0.9958, 0.9958, 0.9948),
    "attention aetl inception_v3 mobilenet nasnet_mobile": (0.9949, 0.9977, 0.9949, 0.9949, 0.9949, 0.9936),
    "attention aetl densenet201 efficientnet_b3 efficientnet_b7 inception_v3 mobilenet resnet101": (
        0.9973,
        0.9989,
        0.9973,
        0.9973,
        0.9973,
        0.9967,
    ),
}
LOWEST_FAMILY_ACCURACY, BEST_ACCURACY = 0.9530, 0.9973


def claims(model: SavedModel) -> dict[str, float]:
    """Empty unless the data is HAM10000 and the model is built like one of the paper's, whatever its name."""
    if model.data.source != "ham10000" or model.family == TUNED:
        return {}
    if model.network:
        values = NETWORKS.get(f"{model.family}-{model.settings['architecture']}")
    else:
        heads = {member.family for member in model.members}
        architectures = sorted(member.settings["architecture"] for member in model.members)
        values = ENSEMBLES.get(" ".join([str(model.rule).removeprefix("paper_"), *heads, *architectures]))
    return dict(zip(METRICS, values, strict=True)) if values else {}
