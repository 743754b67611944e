"""Links whose direction the data and the constraints leave open."""

from collections.abc import Mapping
from typing import Any

CONFIDENT_DIRECTION = 0.9
"""The minimum ratio of edge to link probability at which a direction counts as known."""


def is_direction_open(edge: Mapping[Any, Any]) -> bool:
    """Return whether `edge`, the more probable direction of its link, is not confident."""
    if "probability" not in edge or "link_probability" not in edge:
        return False
    return bool(edge["probability"] < CONFIDENT_DIRECTION * edge["link_probability"])
