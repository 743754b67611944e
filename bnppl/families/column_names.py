"""What the name of an integer column implies about its values."""

import re
from enum import Enum, auto


class NameKind(Enum):
    UNKNOWN = auto()
    IDENTIFIER = auto()
    NOMINAL = auto()
    GRADE = auto()
    COUNT = auto()
    MEASUREMENT = auto()


_CLUSTERS = (
    "farm|herd|flock|holding|pen|batch|litter|site|clinic|practice|hospital|cent(re|er)|village"
    "|household|cluster|subj(ect)?|patient|participant|person|individual|respondent"
    "|animal|cow|sire|dam|firm"
)
# These also name quantities: `school` may be years of schooling, and `family` its size.
_AMBIGUOUS_CLUSTERS = "school|class|family|child|student|plot|block|group|unit|case"
_NUMBER = "(id|no|nr|num|number|code)"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Matched against the result of `normalize_name`. The first match applies.
_PATTERNS = frozendict(
    {
        NameKind.IDENTIFIER: rf"(^| )(id|tag|eartag)$|^id( |$)|^({_CLUSTERS})( ?{_NUMBER})?$"
        rf"|^({_AMBIGUOUS_CLUSTERS}) ?(id|no|nr|code)$",
        NameKind.COUNT: r"^(n|num|number|no|nb) |^n?(kids|children)|(^| )(counts?|visits|deaths)$",
        NameKind.GRADE: r"(score|grade|stage|scale|rating|severity|level|rank)$"
        r"|^(score|grade|stage)( |$)",
        NameKind.NOMINAL: r"(code|type|fips|zip|race|region)$|(^| )(breed|diet|sector|state"
        r"|ethnic(ity)?"
        r"|country|county|district|province|occupation|industry|religion|marital( status)?"
        r"|species|colou?r|origin|brand|cause|season)$",
        NameKind.MEASUREMENT: r"^(age|educ|year|time)|^t$|(^| )(age|ed|edu|education|schooling"
        r"|years?|yrs?|months|weeks?|days?|hours?|time|period|wave|visit|trend|dose|size|length"
        r"|weight|height)( |$)",
    }
)


def normalize_name(name: str) -> str:
    """Return the words of `name` in lower case, joined by spaces."""
    return " ".join(_WORD.findall(name)).lower()


def classify_name(name: str) -> NameKind:
    """Return the kind of value that `name` implies.

    >>> [classify_name(name).name for name in ["cowID", "lesion_score2", "herd_size", "x"]]
    ['IDENTIFIER', 'GRADE', 'MEASUREMENT', 'UNKNOWN']
    """
    words = normalize_name(name)
    return next((k for k, regex in _PATTERNS.items() if re.search(regex, words)), NameKind.UNKNOWN)


def is_cluster_name(name: str) -> bool:
    """Return whether `name` may be that of a cluster, such as a farm or a school."""
    words = normalize_name(name)
    return bool(re.fullmatch(rf"({_CLUSTERS}|school)s?( ?({_NUMBER}|name))?", words))
