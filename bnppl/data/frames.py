"""Conversion of polars and Arrow tables to pandas."""

from typing import Any

import pandas as pd
lazy import narwhals as nw
lazy import pyarrow as pa

from bnppl.utils.errors import InputError


def to_pandas(data: Any) -> Any:
    """Convert a data frame of any library, with dictionaries as categories. Return others as is.

    >>> to_pandas(pa.table({"breed": pa.array(["b", "a"]).dictionary_encode()}))["breed"].dtype.name
    'category'
    """
    if not isinstance(data, pd.DataFrame):
        try:
            frame = nw.from_native(data, pass_through=True, allow_series=True)
        except nw.exceptions.DuplicateError as error:
            raise InputError(f"Rename the table's duplicate columns. {error}") from None
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        return frame.to_pandas() if isinstance(frame, nw.DataFrame) else data
    frame = data.copy(deep=False)
    for index, dtype in enumerate(data.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            frame.isetitem(index, pa.array(data.iloc[:, index]).to_pandas().array)
    return frame
