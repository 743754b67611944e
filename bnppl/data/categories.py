"""Category labels: equivalent spellings, event levels and missing-value tokens."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

MISSING_TOKENS = frozenset(
    {"", "nan", "NaN", "NaT", "<NA>"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?", "#SPILL!", "#CALC!"}
    | {"#GETTING_DATA", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#ERROR!"}
    # Excel writes them to a CSV file in its own language.
    | {"#NV", "#WERT!", "#ZAHL!", "#BEZUG!", "#VALEUR!", "#NOMBRE!", "#NOM?", "#NUL!"}
    | {"#N/B", "#DEEL/0!", "#WAARDE!", "#GETAL!", "#VERW!", "#NAAM?", "#LEEG!"}
    | {"#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡NUM!", "#¡REF!", "#¿NOMBRE?", "#¡NULO!"}
    | {"#VALOR!", "#VALORE!", "#NÚM!", "#RIF!", "#NOME?", "#NULO!", "#NULLO!"}
)
"""Machine-written strings that denote a missing value in any column."""

AMBIGUOUS_TOKENS = frozenset({"na", "n/a", "n.a", "nan", "null", ".", "?"})
"""Keys that denote a missing value in numeric or binary columns, but may be a level in others."""

# Spellings of the non-event level, and of the event level.
_BINARY_PAIRS = [
    (set(absent.split()), set(present.split()))
    for absent, present in [
        ("no n false 0", "yes y true 1"),
        ("false f", "true t"),
        ("negative neg -", "positive pos +"),
        ("absent", "present"),
        ("none", "any"),
        ("control", "case"),
        ("healthy", "diseased"),
        ("healthy", "sick"),
        ("alive", "dead"),
        ("survived", "died"),
        ("low", "high"),
        ("female f", "male m"),
        ("nein nee nej nei", "ja"),
        ("non", "oui"),
        ("no não", "si sí sì sim"),
    ]
]
_NEGATION = re.compile(r"(?:not|non|no|un|ab|in)[-_ ]?(.+)")
_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.IGNORECASE)
_BOUNDED_INTEGER = re.compile(r"(<=|>=|[<>≤≥])? ?([0-9]{1,9})( ?\+| or more)?")
_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF])


def normalize_text(text: str) -> str:
    """Apply NFC normalization, remove invisible characters, and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def to_category_key(label: object) -> str:
    """Return the key common to all spellings of `label`. Only genotypes are case-sensitive.

    >>> [to_category_key(label) for label in ["Yes", " yes.", "Aa", "aa"]]
    ['yes', 'yes', 'Aa', 'aa']
    """
    text = normalize_text(unicodedata.normalize("NFKC", str(label)))
    if _GENOTYPE.fullmatch(text):
        return text
    return text.casefold().removesuffix(".") or text


def find_event_keys(keys: Collection[str]) -> set[str]:
    """Return the keys of the event level if `keys` are a known binary pair, else an empty set."""
    key_set = set(keys)
    for absent, present in _BINARY_PAIRS:
        if key_set <= absent | present and key_set & absent:
            return key_set & present
    if len(key_set) == 2:
        return key_set & {match[1] for key in key_set if (match := _NEGATION.fullmatch(key))}
    return set()


def normalize_level(label: object) -> str:
    """Return a key that is equal for all spellings of a level, such as 1, 1.0 and "1"."""
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    return to_category_key(label)


def find_level(levels: Sequence[object], value: object) -> int | None:
    """Return the index of the level that `value` denotes in any spelling, or None.

    >>> find_level([1, 2], "2"), find_level(["yes", "no"], True), find_level([1, 2], True)
    (1, 0, None)
    """
    if value in levels and not isinstance(value, bool | np.bool_):  # since True == 1
        return levels.index(value)
    keys, key = [normalize_level(level) for level in levels], normalize_level(value)
    if key in keys:
        return keys.index(key)
    events = find_event_keys([*keys, key])
    if len(keys) == 2 and find_event_keys(keys) and events:
        return [level_key in events for level_key in keys].index(key in events)
    return None


def to_natural_sort_key(key: str) -> list[str | int]:
    """Return a sort key that orders "pen 2" before "pen 10"."""
    parts = re.split(r"([0-9]{1,18})", key)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def sort_bounded_integers(labels: Collection[object]) -> list[str]:
    """Sort consecutive integers with an open-ended first or last label. Return [] for other labels.

    >>> sort_bounded_integers(["3+", "1", "<1", "2"]), sort_bounded_integers(["<5", "7", "12"])
    (['<1', '1', '2', '3+'], [])
    """
    matches = [isinstance(label, str) and _BOUNDED_INTEGER.fullmatch(label) for label in labels]
    parsed = sorted(
        (int(match[2]) + (match[1] == ">") - (match[1] == "<"), match[0])
        for match in matches
        if match
    )
    if len(parsed) < max(len(labels), 3):
        return []
    numbers, texts = zip(*parsed, strict=True)
    is_consecutive = numbers == tuple(range(numbers[0], numbers[0] + len(numbers)))
    is_bounded = all(map(str.isdigit, texts[1:-1])) and not all(map(str.isdigit, texts))
    return list(texts) if is_consecutive and is_bounded else []
