"""The scores by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bnppl.scores.conjugate import CRITERIA, K2, BDeu, BDs, BGe
from bnppl.scores.regression import Aic, Bic, Laplace, Nuts
from bnppl.scores.score import Score
from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_names

SCORES: Mapping[str, Score] = frozendict(
    (score.name, score)
    for score in (Laplace(), Nuts(), Bic(), Aic(), BDeu(), BDs(), K2(), BGe(), *CRITERIA)
)


def resolve_score(score: object) -> Score:
    """Return the `Score` for a name, for a mapping from `Score.serialize`, or for itself.

    >>> resolve_score("bds"), resolve_score({"name": "bdeu", "iss": 10})
    (BDs(iss=1.0), BDeu(iss=10.0))
    """
    if isinstance(score, Score):
        return score
    settings: dict[str, Any] = dict(score) if isinstance(score, Mapping) else {"name": score}
    check_names([name := settings.pop("name", None)], SCORES, where="score", kind="score")
    if known := SCORES[name].list_settings():
        check_names(settings, known, where=f"score {name!r}", kind="setting")
    elif settings:
        raise InputError(f"The score {name!r} has no settings. Remove {min(settings)!r}.")
    return replace(SCORES[name], **settings)
