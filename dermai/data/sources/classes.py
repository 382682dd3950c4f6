"""From the labels as typed to a data set's classes: --where, --map, one level of diagnosis, and joining sources."""

from collections import Counter
from collections.abc import Callable, Mapping

from dermai.config import Source
from dermai.console import notice
from dermai.data.diagnoses import FULL_NAMES, MALIGNANCY, class_names, code, fold, is_ham10000, malignancy, meaning
from dermai.data.sources.columns import UNKNOWN, Row
from dermai.data.sources.exclusions import exclude
from dermai.data.sources.label_tables import header_key
from dermai.errors import InputError, some_of

MOST_LEFT_OUT = 0.05
"""If more rows than this have no specific diagnosis, an ISIC download is read as benign and malignant."""


def _same(text: str) -> str:
    """Text as it is compared: 1.0 is 1."""
    return fold(text).removesuffix(".0")


def select(rows: list[Row], where: Mapping[str, list[str]]) -> list[Row]:
    for typed, values in where.items():
        column = typed.removesuffix("!")
        cells = [row.cells.get(header_key(column), row.values.get(column)) for row in rows]
        if all(cell is None for cell in cells):
            columns = {name: None for row in rows for name in (*row.cells, *row.values) if name}
            raise InputError(f"--where: there is no column {column!r}. The columns are {', '.join(columns)}.")
        found = Counter(cell or "" for cell in cells)
        normal = code if column == "label" else _same
        if absent := [value for value in values if normal(value) not in map(normal, found)]:
            problem = f"--where: no row has {absent[0]!r} as {column}. It holds {some_of(map(repr, found), 20)}."
            if typed == column and len(absent) == len(values):
                raise InputError(problem)
            notice(problem)
        wanted = set(map(normal, values))
        rows = [
            row for row, cell in zip(rows, cells, strict=True) if (normal(cell or "") in wanted) == (typed == column)
        ]
    if not rows:
        raise InputError("--where leaves no rows.")
    return rows


def rename(rows: list[Row], mapping: Mapping[str, str]) -> None:
    """--map. OLD is a label as typed, a level of the ISIC hierarchy, or a diagnosis that labels fall under."""
    if not mapping:
        return
    new_names = {code(_same(old)): new for old, new in mapping.items()}
    typed = Counter(row.values.get("label", "") for row in rows)
    used = set()
    for row in rows:
        labels = row.levels or (row.values.get("label", ""),)
        keys = [*(code(_same(label)) for label in labels), *filter(None, map(meaning, labels))]
        if (key := next((key for key in keys if key in new_names), None)) is not None:
            row.values["label"] = new_names[key]
            row.values["malignancy"] = malignancy(new_names[key])
            row.levels = ()
            used.add(key)
    if unused := [old for old in mapping if code(_same(old)) not in used]:
        raise InputError(f"--map: no image is labelled {unused[0]!r}. The labels are {some_of(map(repr, typed), 20)}.")


def leave_out(rows: list[Row], is_unwanted: Callable[[Row], bool], reason: str) -> list[Row]:
    if unwanted := Counter(row.values.get("label", "no label") for row in rows if is_unwanted(row)):
        counts = some_of(f"{label} ({count:,})" for label, count in unwanted.most_common())
        exclude(unwanted.total(), f"images {reason}", f": {counts}")
    return [row for row in rows if not is_unwanted(row)]


def settle_labels(rows: list[Row], source: Source, specific: bool) -> list[Row]:
    """Give a source's rows their labels. `specific` keeps each row's own level of the ISIC hierarchy."""
    for row in rows:
        row.values["typed_label"] = row.values.get("label", "")
    selected = select(rows, source.where)
    exclude(len(rows) - len(selected), "images that --where does not select")
    rename(rows, source.map)  # all rows, since it may name a label that --where leaves out
    rows = selected
    rows = leave_out(rows, lambda row: fold(row.values.get("label", "")) in UNKNOWN, "whose label is unknown")
    if source.label_column or any(row.levels for row in rows):
        rows = leave_out(rows, lambda row: "label" not in row.values, "without a diagnosis")
    in_hierarchy = [row for row in rows if row.levels]
    is_unspecific = [len(row.levels) == 1 for row in in_hierarchy]
    is_coarse = not specific and sum(is_unspecific) > MOST_LEFT_OUT * len(rows)
    for row in in_hierarchy:
        known = [meaning(level) for level in row.levels[:-1] if meaning(level) in FULL_NAMES]
        row.values["label"] = (
            row.levels[-1].lower() if is_coarse or len(row.levels) == 1 else next(iter(known), row.levels[0])
        )
    if is_coarse and not all(is_unspecific):
        notice(
            f"{sum(is_unspecific):,} images are labelled only benign or malignant, so those are the classes. "
            "For specific diagnoses, add --label-column diagnosis_3."
        )
    elif not specific and not is_coarse:
        rows = leave_out(rows, lambda row: len(row.levels) == 1, "without a specific diagnosis")
    labelled = [row for row in rows if "label" in row.values]
    names = class_names(
        [row.values["label"] for row in labelled], is_ham10000(row.values["image_id"] for row in labelled)
    )
    for row in labelled:
        row.values["label"] = names[row.values["label"]]
        given = fold(row.values.get("malignancy", ""))
        row.values["malignancy"] = given if given in MALIGNANCY else malignancy(row.values["label"])
    return rows


def join_classes(sources: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Give several sources one set of classes, by what their labels mean."""

    def meant(row: Row) -> str:
        return meaning(row.values.get("label", "")) or fold(row.values.get("label", ""))

    classes = {name: set(map(meant, rows)) for name, rows in sources.items()}
    is_coarse = {name: bool(own & set(MALIGNANCY)) and not own & set(FULL_NAMES) for name, own in classes.items()}
    every_class = set().union(*classes.values())
    typed_classes = {meant(row) for rows in sources.values() for row in rows if not row.levels}
    if any(is_coarse.values()) and every_class & set(FULL_NAMES):
        coarse = ", ".join(name for name in sources if is_coarse[name])
        notice(f"{coarse} is labelled only benign or malignant, so all sources are read that way.")

    def joined(row: Row) -> str:
        if any(is_coarse.values()):
            return row.values.get("malignancy", "") or ("" if row.levels else meant(row))
        if meant(row) in ("ak", "scc") and "akiec" in every_class:  # HAM10000's akiec holds both
            return "akiec"
        is_unspecific = meant(row) in MALIGNANCY or (row.levels and meant(row) not in {*FULL_NAMES, *typed_classes})
        return "" if is_unspecific else meant(row)

    result = {}
    for name, rows in sources.items():
        reason = f"of {name} that fit no class of the joined data (--map gives them one)"
        result[name] = leave_out(rows, lambda row: "label" in row.values and not joined(row), reason)
        renamed = {row.values["label"]: joined(row) for row in result[name] if "label" in row.values}
        if changes := [f"{old} as {new}" for old, new in renamed.items() if fold(old) != new]:
            notice(f"Read {name}'s {some_of(changes, 20)}.")
        for row in result[name]:
            if "label" in row.values:
                row.values["label"] = joined(row)
    _check_classes_overlap({name: {row.values.get("label", "") for row in rows} for name, rows in result.items()})
    return result


def _check_classes_overlap(classes: dict[str, set[str]]) -> None:
    for name, own in classes.items():
        others = set().union(*(labels for other, labels in classes.items() if other != name))
        if len(own) > 1 and not own & others and not all(map(meaning, own | others)):
            raise InputError(
                f"{name}'s classes ({some_of(sorted(own))}) match none of the others' ({some_of(sorted(others))}). "
                "Say what they mean with --map OLD=NEW after that source's --data."
            )
