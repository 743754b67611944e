"""This fails if numba changes an internal that `bnppl.utils.struct_pointer` relies on."""

from typing import NamedTuple

import numba
import numpy as np

from bnppl.utils.jit import jit_internal
from bnppl.utils.struct_pointer import StructPointer, get_struct_pointer


class Inner(NamedTuple):
    offset: int
    values: np.ndarray


class Outer(NamedTuple):
    scale: float
    inner: Inner


def test_get_struct_pointer_reads_nested_fields_and_shares_arrays():
    @jit_internal
    def scale_element(record):
        record.inner.values[record.inner.offset] *= record.scale

    record = Outer(2.5, Inner(1, np.array([1.0, 4.0])))
    numba.njit(lambda record: scale_element(get_struct_pointer(record)))(record)
    assert record.inner.values.tolist() == [1, 10]
    assert scale_element.signatures == [(StructPointer(numba.typeof(record)),)]
