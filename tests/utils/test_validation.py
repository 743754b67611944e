import numpy as np
import pytest

from bnppl.utils.errors import InputError
from bnppl.utils.validation import check_number


@pytest.mark.parametrize("value", [0, -1, np.inf, np.nan, True, "1", None])
def test_check_number_rejects_all_but_finite_positive_numbers(value):
    with pytest.raises(InputError, match=r"noise is .*\. Pass a number above 0\."):
        check_number(value, name="noise")


def test_check_number_accepts_bounds_only_if_closed():
    bounds = {"name": "x", "minimum": 1, "maximum": 2}
    assert [check_number(x, **bounds, closed=True) for x in (1, np.float32(2))] == [1, 2]
    with pytest.raises(InputError, match="above 1 and below 2"):
        check_number(2, **bounds)
