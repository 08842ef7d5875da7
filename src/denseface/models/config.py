"""Frozen configurations whose fields are checked for type and range."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from denseface.errors import UsageError


def bounded_field(default: Any, minimum: float, maximum: float = math.inf, *, exclude_minimum: bool = False) -> Any:
    """Declare a numeric field of a `ValidatedConfig` with its valid range, which includes both ends by default."""
    return field(default=default, metadata={"range": (minimum, maximum, exclude_minimum)})


def choice_field(default: str, *choices: str) -> Any:
    """Declare a string field of a `ValidatedConfig` whose value must be `default` or one of `choices`."""
    return field(default=default, metadata={"choices": (default, *choices)})


def validate_number(
    name: str,
    value: object,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    exclude_minimum: bool = False,
    is_integer: bool = False,
) -> Any:
    """Return `value` as a Python int or float. NumPy scalars are numbers; booleans, NaN and infinity are not.

    Raises:
        UsageError: `value` has another type or is out of range. The message names the parameter `name`.
    """
    if isinstance(value, numbers.Integral if is_integer else numbers.Real) and not isinstance(value, bool):
        number = int(float(value)) if is_integer else float(value)
        is_above_minimum = number > minimum if exclude_minimum else number >= minimum
        if math.isfinite(number) and is_above_minimum and number <= maximum:
            return number
    expected = "an integer" if is_integer else "a number"
    if maximum < math.inf:
        expected += f" in {'(' if exclude_minimum else '['}{minimum:g}, {maximum:g}]"
    elif minimum > -math.inf:
        expected += f" {'>' if exclude_minimum else '>='} {minimum:g}"
    raise UsageError(f"{name} must be {expected}, got {value!r}")


def _validate_field(declaration: Field[Any], value: Any) -> Any:
    name = declaration.name
    if declaration.type is bool:
        if not isinstance(value, bool | np.bool_):
            raise UsageError(f"{name} must be true or false, got {value!r}")
        return bool(value)
    if declaration.type in (int, float):
        minimum, maximum, exclude_minimum = declaration.metadata.get("range", (-math.inf, math.inf, False))
        is_integer = declaration.type is int
        return validate_number(name, value, minimum, maximum, exclude_minimum=exclude_minimum, is_integer=is_integer)
    choices = declaration.metadata.get("choices")
    if choices and value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if declaration.type is str and not isinstance(value, str):
        raise UsageError(f"{name} must be a string, got {value!r}")
    return value


@dataclass(frozen=True, kw_only=True)
class ValidatedConfig:
    """Base of frozen dataclasses whose bool, int, float and str fields are checked on construction."""

    def __post_init__(self) -> None:
        for declaration in fields(self):
            object.__setattr__(self, declaration.name, _validate_field(declaration, getattr(self, declaration.name)))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build the configuration from stored settings. A missing setting takes its default."""
        return cls().with_overrides(settings)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with some fields replaced. An unknown name raises `UsageError`."""
        names = [declaration.name for declaration in fields(self)]
        for name in overrides:
            if name not in names:
                raise UsageError(f"unknown setting {name!r}; expected one of {', '.join(names)}")
        return replace(self, **overrides)

    def to_settings(self) -> dict[str, Any]:
        """Return the fields by name, as `card.json` stores them."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class InferenceConfig(ValidatedConfig):
    """The postprocessing settings of every method. Field names are the stored keys and the `--set` keys.

    Attributes:
        merge: The NMS method: "max" keeps the best box of a cluster, and "avg" averages its boxes.
        overlap: The IoU threshold of NMS.
        within: For "avg", the minimum ratio of a box's score to the best score of its cluster.
        inside: The maximum fraction of a box's area that may lie inside a higher-scoring box.
    """

    merge: str = choice_field("max", "avg")
    overlap: float = bounded_field(0.45, 0, 1)
    within: float = bounded_field(0.9, 0, 1)
    inside: float = bounded_field(0.75, 0, 1)

    def get_min_candidate_score(self, threshold: float) -> float:
        """Return the lowest score at which a candidate can affect a detection that scores `threshold` or more."""
        return threshold * self.within if self.merge == "avg" else threshold


@dataclass(frozen=True, kw_only=True)
class CascadeConfig(InferenceConfig):
    """The cascade's settings.

    Attributes:
        first_weight: The proposal score's exponent in the geometric mean with the refinement score.
            At 1, the refinement stage is not run.
        lowest_score: The score threshold of the proposal stage.
    """

    first_weight: float = bounded_field(0.5, 0, 1)
    lowest_score: float = bounded_field(0.06, 0, 1)
