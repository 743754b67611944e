"""These fail if PyTensor changes an internal that `pytensor_utils` relies on."""

import numba
import numpy as np
import pytensor.tensor as pt
from scipy import special

from bnppl.families.pytensor_utils import compile_numba_function, compile_numpy_function


def test_compile_numba_function_is_callable_from_compiled_code():
    x, y = pt.vector(), pt.vector()
    function = compile_numba_function([x, y], [x * y])
    call_function = numba.njit(lambda x, y: function(x, y)[0])
    assert call_function(np.array([2.0, 3]), np.array([5.0, 7])).tolist() == [10, 21]


def test_compile_numpy_function_matches_scipy():
    x, values = pt.vector(), np.array([0.2, 0.7])
    function = compile_numpy_function([x], pt.betainc(2.0, 3.0, x))
    np.testing.assert_allclose(function(values), special.betainc(2, 3, values))
