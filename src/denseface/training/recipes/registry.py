"""The named recipe presets, and the settings that a run resolves for one."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from denseface.errors import ModelError, UsageError
from denseface.models.architecture import ARCHITECTURES
from denseface.models.metadata import ModelMetadata
from denseface.training.hyperparameters import replace_settings
from denseface.training.recipes import averaging, cascade, dcf, ddfd, distillation
from denseface.training.recipes.base import Recipe

# The first preset of a method builds the networks that load that method's weights.
PRESETS: dict[str, Recipe] = {
    **cascade.PRESETS,
    **distillation.PRESETS,
    **averaging.PRESETS,
    **dcf.PRESETS,
    **ddfd.PRESETS,
}


def _get_inherited_settings(preset: Any, start: ModelMetadata) -> dict[str, Any]:
    """Return the settings that `preset` takes from its starting model: none of those that define the preset."""
    defaults = type(preset)()
    stored = dict(start.provenance[-1].get("recipe_settings", {})) if start.provenance else {}
    if start.architecture:
        names = [name for name, architecture in ARCHITECTURES.items() if architecture == start.architecture]
        if not names:
            raise ModelError(
                f"the model's architecture must be one of {', '.join(ARCHITECTURES)}, got {start.architecture}"
            )
        stored["architecture"] = names[0]
    return {
        field.name: stored[field.name]
        for field in fields(preset)
        if field.name in stored
        and not field.metadata.get("per_run")
        and getattr(preset, field.name) == getattr(defaults, field.name)
    }


def resolve_recipe(name: str, start: ModelMetadata | None, overrides: Mapping[str, Any]) -> Recipe:
    """Return the preset `name`, with the settings that it inherits from `start`, and then with `overrides`."""
    if name not in PRESETS:
        raise UsageError(f"unknown recipe {name!r}; expected one of {', '.join(PRESETS)}")
    preset = PRESETS[name]
    if start and start.method != preset.create_metadata().method:
        raise UsageError(f"the {name} recipe cannot start from a {start.method} model")
    inherited = _get_inherited_settings(preset, start) if start else {}
    return replace_settings(preset, {**inherited, **overrides})


def resolve_model_recipe(metadata: ModelMetadata) -> Recipe:
    """Return a recipe whose networks match a model's weights."""
    for name, preset in PRESETS.items():
        if preset.create_metadata().method == metadata.method:
            return resolve_recipe(name, metadata, {})
    raise ModelError(f"no recipe trains a model of method {metadata.method!r}")
