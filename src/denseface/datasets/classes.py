"""Deciding which of a data set's classes are faces."""

from collections.abc import Collection

from denseface.datasets.sample import FACE_CLASS, IGNORE_CLASS, RawDataset
from denseface.errors import LabelError


def normalize_class_name(class_name: str) -> str:
    """Return the form in which class names are compared: without case or surrounding whitespace."""
    return class_name.strip().casefold()


def _infer_face_classes(used: set[str], declared: set[str]) -> set[str]:
    """Return the face classes among the `used` ones, or an empty set if their names leave it open."""
    # Sets of masked faces call their classes "with_mask", "no_mask" and the like.
    if all("mask" in name for name in used):
        return used
    if len(used) == 1 and FACE_CLASS not in declared:
        return used
    if any(FACE_CLASS in name for name in used - {FACE_CLASS}):
        return set()
    return used & {FACE_CLASS}


def select_face_classes(dataset: RawDataset, classes: Collection[str], require_all: bool = False) -> set[str]:
    """Return the normalized names of the classes that are faces.

    Args:
        dataset: A reader's result.
        classes: The user's choice. If empty: the only class, all classes if each names a mask, or else `face`.
        require_all: Whether each of `classes` must exist. One is enough if several data sets share the choice.

    Raises:
        LabelError: The choice is ambiguous, or names a class that does not exist.
    """
    first_locations: dict[str, str] = {}
    for record in dataset.records:
        for annotation in record.annotations:
            first_locations.setdefault(normalize_class_name(annotation.class_name), annotation.location)
    used = first_locations.keys() - {IGNORE_CLASS}
    if not used:
        return set()
    declared = set(map(normalize_class_name, dataset.class_names.values()))
    requested = set(map(normalize_class_name, [classes] if isinstance(classes, str) else classes)) - {""}
    prefix = f"{list(first_locations.values())[-1]}: the classes are {', '.join(sorted(used))}"
    if not requested:
        if inferred := _infer_face_classes(used, declared):
            return inferred
        raise LabelError(f"{prefix}; say which are faces with --classes")
    missing = requested - used - declared if requested & used else requested
    if missing == requested or (missing and require_all):
        raise LabelError(f"{prefix}; none is {' or '.join(sorted(missing))}")
    return requested - missing
