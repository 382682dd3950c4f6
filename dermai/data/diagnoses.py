"""The names that people give to common diagnoses. A data set's classes never come from this table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from dermai.console import notice
from dermai.errors import raise_all, some_of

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
# Narrower and related names, in the ISIC Archive's hierarchy and in common use, by the class that they fall under.
_KINDS = {
    "mel": r"([a-z]+ )*melanomas?( [\w .<>=]+)?"
    r"|mm|m[eé]lanome?|lentigo maligna|malignant melanocytic proliferations melanoma",
    "nv": r"([a-z]+ )*(na?ev(us|i)|nævus)( [a-z ]+)?"
    r"|nev|moles?|benign melanocytic proliferations",
    "bkl": r"seborrh?o?eic keratos[ie]s|sek|sk|(solar|senile) lentigo"
    r"|lichen planus like keratosis|lichenoid keratosis|lplk",
    "bcc": r"([a-z]+ )*basal cell carcinomas?( [a-z ]+)?",
    "ak": r"ack|([a-z]+ )*actinic keratos[ie]s( [a-z ]+)?",
    "akiec": r"squamous cell carcinoma in situ( [a-z ]+)?|bowen( ?s)?( disease)?",
    "scc": r"([a-z]+ )*squamous cell carcinomas?( [a-z ]+)?|sccka|keratoacanthoma",
    "df": r"dermatofibroma [a-z ]+",
    "vasc": r"([a-z]+ )*(ha?em)?angiomas?|angiokeratoma|pyogenic granuloma",
    "benign": r"benign( lesions?)?|benigne?|benigno",
    "malignant": r"malignant( lesions?)?|maligne?|maligno",
}
# Words that deny or doubt a diagnosis, or make it another one.
_DOUBT = re.compile(
    r"\b(non|not|no|other|negative|excluded|suspect\w*|suspicious|possibl\w*|probabl\w*|mimic\w*|vs|versus"
    r"|epidermal nevus|sebaceous|becker)\b"
)
MALIGNANCY = ("benign", "malignant")
_MALIGNANT = {"mel", "bcc", "akiec", "ak", "scc", "malignant"}  # as in HAM10000's own papers, akiec counts
# The ISIC Archive's numbers for HAM10000 and for the 2018 challenge's validation and test images.
_HAM10000_IDS = range(24306, 36065)
ISIC_TEST_IDS, ISIC_TEST_IMAGES = range(34524, 36065), 1511
NO_LESION = "ISIC_0035068"  # in the official test truth, but it shows no lesion and the scorer ignores it


def fold(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form that people do not see."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _words(label: str) -> str:
    """Only punctuation between words goes: "melanoma+", "melanoma-" and "melanoma?" are three other labels."""
    return fold(re.sub(rf"\(({'|'.join(FULL_NAMES)})\)|[_/,()'\u2019&]|\b ?- ?\b|\.$", " ", fold(label)))


@lru_cache(4096)
def code(label: str) -> str:
    """The code of a label that is just another spelling of a known diagnosis. Any other label is only folded."""
    words = _words(label)
    known = (name for name, pattern in _PATTERNS.items() if words == name or re.fullmatch(pattern, words))
    return next(known, fold(label))


@lru_cache(4096)
def meaning(label: str) -> str:
    """The code that a label falls under, as "Melanoma in situ" under mel; or benign or malignant; or nothing."""
    if code(label) in FULL_NAMES:
        return code(label)
    words = _words(label)
    if len(words) > 100 or _DOUBT.search(words):
        return ""
    kinds = [name for name, pattern in _KINDS.items() if re.fullmatch(pattern, words)]
    if {"mel", "nv"} <= set(kinds) and not re.search("melanoma (arising )?(in|on|with) ", words):
        return ""  # as in "nevus or melanoma"
    return kinds[0] if kinds else ""


def malignancy(label: str) -> str:
    """Benign or malignant, or nothing if the label is not known."""
    if not meaning(label):
        return ""
    return "malignant" if meaning(label) in _MALIGNANT else "benign"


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
    """The positions of the classes that `names` mean. "melanoma" also means "Melanoma in situ", but not the reverse."""
    wanted = {code(name) for name in names}
    return [index for index, name in enumerate(classes) if wanted & {code(name), meaning(name)}]


def check_class_lists(classes: Sequence[str], critical: Sequence[str], malignant: Sequence[str]) -> None:
    """A known diagnosis may be absent from the data. Any other name that matches no class is a typing error."""
    unknown = [
        f"{key}: {name!r} is not one of {', '.join(classes)}"
        for key, names in {"decision.critical": critical, "evaluate.malignant": malignant}.items()
        for name in names
        if code(name) not in {*FULL_NAMES, "malignant"} and not match_classes([name], classes)
    ]
    raise_all("Mend params.yaml:", unknown)


def warn_if_none_is_critical(classes: Sequence[str], critical: Sequence[str]) -> None:
    if critical and not match_classes(critical, classes):
        example = next((name for name in classes if fold(name) in ("1", "true", "yes")), "NAME")
        notice(
            f"No class is critical, so nothing guards against missing one. The classes are {some_of(classes)}. "
            f"Name the dangerous one with --map '{example}=malignant', or list it in decision.critical."
        )
