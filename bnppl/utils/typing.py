"""Type aliases for common signatures."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | np.random.SeedSequence | None

type ParentSets = NDArray[np.int16]
"""Node indices along the last axis, ascending and then padded with -1."""


type Scorer = Callable[[int, ParentSets], Floats]
"""Maps a child and rows of its parent sets to one value for each row."""
