"""Range checks for groups of hyperparameters, and their dotted names, such as `assigner.max_positives`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from denseface.errors import UsageError
from denseface.models.config import ValidatedConfig, validate_number


@dataclass(frozen=True, kw_only=True)
class Hyperparameters(ValidatedConfig):
    """Base of frozen groups of hyperparameters. A field's type and name decide its valid range.

    An integer is at least 1. A `*_probability` or `*_fraction` is in [0, 1], a `*_size` is positive, and any other
    float is finite and not negative.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                validate_number(field.name, value, minimum=1, is_integer=True)
            elif field.type is float:
                maximum = 1 if field.name.endswith(("_probability", "_fraction")) else math.inf
                validate_number(field.name, value, 0, maximum, exclude_minimum=field.name.endswith("_size"))

    def validate_exclusive_probabilities(self, *names: str) -> None:
        """Raise `UsageError` if the probabilities of these mutually exclusive events sum to more than 1."""
        total = math.fsum(getattr(self, name) for name in names)
        if total > 1:
            raise UsageError(f"{' + '.join(names)} must be <= 1, got {total:g}")


def flatten_settings(config: Any) -> dict[str, Any]:
    """Return every value of a dataclass, and of the dataclasses nested in it, by dotted name."""
    settings: dict[str, Any] = {}
    for field in fields(config):
        value = getattr(config, field.name)
        if is_dataclass(value):
            settings |= {f"{field.name}.{name}": nested for name, nested in flatten_settings(value).items()}
        else:
            settings[field.name] = value
    return settings


def _replace_nested(config: Any, overrides: Mapping[str, Any]) -> Any:
    changes = {}
    for field in fields(config):
        prefix = f"{field.name}."
        nested = {name.removeprefix(prefix): value for name, value in overrides.items() if name.startswith(prefix)}
        if nested:
            changes[field.name] = _replace_nested(getattr(config, field.name), nested)
        elif field.name in overrides:
            changes[field.name] = overrides[field.name]
    return replace(config, **changes)


def replace_settings[Config](config: Config, overrides: Mapping[str, Any]) -> Config:
    """Copy a dataclass with the values of some dotted names replaced. An unknown name raises `UsageError`."""
    names = flatten_settings(config).keys()
    for name in overrides:
        if name not in names:
            group = name.partition(".")[0]
            candidates = [known for known in names if known.startswith(f"{group}.")]
            candidates = candidates or [field.name for field in fields(config)]  # type: ignore[arg-type]
            raise UsageError(f"unknown setting {name!r}; expected one of {', '.join(candidates)}")
    return _replace_nested(config, overrides)
