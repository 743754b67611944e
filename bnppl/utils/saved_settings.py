"""How to interpret the settings that a result stores. Reading them imports no model code."""

from collections.abc import Callable, Mapping
from typing import Any

IMPLIED_SETTINGS: dict[str, Any] = {
    "terms": "linear",
    "orientation": "likelihood",
    "events": {},
}
"""For each setting that format 1 lacks, the serialised value that its results were computed with.

List a new setting here even if that value is its default, or earlier checkpoints will not resume.
"""

# What "default" meant in the results that have no `terms`.
_FIXED_DEFAULT_PRIORS = {
    "slope": 2.5,
    "intercept": 2.5,
    "sigma": 1.0,
    "group_sigma": 1.0,
    "dispersion": 1.0,
    "autoscale": True,
}

MODEL_CLASS_LOADERS: dict[str, Callable[[], Any]] = {}
"""For each key that marks the settings of a `Model` subclass, a function that returns the class."""


def add_implied_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    if "terms" not in settings and settings.get("priors") == "default":
        settings = {**settings, "priors": dict(_FIXED_DEFAULT_PRIORS)}
    return {**IMPLIED_SETTINGS, **settings}


def remove_implied_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as format 1 stored them, so that their hash does not change."""
    stored = dict(item for item in settings.items() if item not in IMPLIED_SETTINGS.items())
    if "terms" in stored or stored.get("priors") == "default":
        return stored | {"terms": settings["terms"]}
    return stored | {"priors": "default"} if stored["priors"] == _FIXED_DEFAULT_PRIORS else stored
