"""The names that people give to common diagnoses. A data set's classes never come from this table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dermai.errors import raise_all

FULL_NAMES = {
    "akiec": "Actinic keratosis / intraepithelial carcinoma",
    "bcc": "Basal cell carcinoma",
    "bkl": "Benign keratosis",
    "df": "Dermatofibroma",
    "mel": "Melanoma",
    "nv": "Melanocytic nevus",
    "vasc": "Vascular lesion",
    "ak": "Actinic keratosis",
    "scc": "Squamous cell carcinoma",
}
_PATTERNS = {
    "akiec": r"(actinic keratos[ie]s (and |or )?)?"
    r"(intraepithelial carcinomae?( bowen ?s disease)?|bowen ?s disease( intraepithelial carcinoma)?)",
    "bcc": r"basal cell carcinomas?",
    "bkl": r"(pigmented )?benign keratos[ie]s( like( lesions?)?)?",
    "df": r"dermatofibromas?",
    "mel": r"melanomas?( nos)?",
    "nv": r"(melanocytic )?na?ev(us|i)",
    "vasc": r"vascular( (skin )?lesions?)?|benign soft tissue proliferations vascular",
    "ak": r"(solar or )?actinic keratos[ie]s",
    "scc": r"squamous cell carcinomas?( nos)?",
}
# The ISIC Archive's numbers for HAM10000 and for the 2018 challenge's validation and test images.
_HAM10000_IDS = range(24306, 36065)
ISIC_TEST_IDS, ISIC_TEST_IMAGES = range(34524, 36065), 1511
NO_LESION = "ISIC_0035068"  # in the official test truth, but it shows no lesion and the scorer ignores it


def fold(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form that people do not see."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def code(label: str) -> str:
    """A known diagnosis's code. Any other label is just folded."""
    # Only punctuation between words goes: "melanoma+", "melanoma-" and "melanoma?" are three other labels.
    words = fold(re.sub(rf"\(({'|'.join(FULL_NAMES)})\)|[_/,()'\u2019&]|\b ?- ?\b|\.$", " ", fold(label)))
    known = (name for name, pattern in _PATTERNS.items() if words == name or re.fullmatch(pattern, words))
    return next(known, fold(label))


def full_name(label: str) -> str:
    return FULL_NAMES.get(label, label)


def isic_number(image_id: str) -> int:
    match = re.fullmatch(r"ISIC_(\d{7})", image_id, re.IGNORECASE)
    return int(match[1]) if match else -1


def is_ham10000(image_ids: Iterable[str]) -> bool:
    return all(isic_number(image_id) in _HAM10000_IDS for image_id in image_ids)


def class_names(labels: Sequence[str], ham10000: bool) -> dict[str, str]:
    """One name for each way of typing a class: codes if all are known, else the commonest spelling."""
    spellings = Counter(labels)
    codes = {label: code(label) for label in spellings}
    if not set(codes.values()) <= set(FULL_NAMES):
        commonest = {codes[label]: label for label in sorted(spellings, key=lambda text: (spellings[text], text))}
        return {label: commonest[codes[label]] for label in spellings}
    # HAM10000's akiec holds actinic keratoses and squamous cell carcinomas; other sets keep them apart.
    merged = ("ak", "scc") if ham10000 else () if "scc" in codes.values() else ("ak",)
    return {label: "akiec" if name in merged else name for label, name in codes.items()}


def match_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The positions of the classes that `names` mean."""
    wanted = {code(name) for name in names}
    return [index for index, name in enumerate(classes) if code(name) in wanted]


def check_class_lists(classes: Sequence[str], lists: Mapping[str, Sequence[str]]) -> None:
    """A known diagnosis may be absent from the data. Any other name that matches no class is a typing error."""
    unknown = [
        f"{key}: {name!r} is not one of {', '.join(classes)}"
        for key, names in lists.items()
        for name in names
        if code(name) not in {*FULL_NAMES, "malignant"} and not match_classes([name], classes)
    ]
    raise_all("Mend params.yaml:", unknown)
