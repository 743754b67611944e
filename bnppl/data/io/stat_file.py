"""Reading Stata, SPSS and SAS files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
lazy import pyreadstat

from bnppl.data.io.options import ReadOptions
from bnppl.data.io.value_labels import apply_value_labels
from bnppl.data.limits import MAX_CELLS, MAX_ROWS, check_size
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option

_EPOCH, _SPSS_EPOCH = "1960-01-01", "1582-10-14"
# Display formats, each with the NumPy unit of its values, their multiple and their origin. A time
# of day or a duration has no origin. Stata's %ty is a year, and its weeks are 1/52 of a year.
type _TimeFormats = tuple[tuple[str, str, float, str | None], ...]
_STATA_TIMES: _TimeFormats = (
    (r"%-?t?d.*", "D", 1, _EPOCH),
    (r"%-?t[cC].*", "ms", 1, _EPOCH),
    (r"%-?tw.*", "D", 365.25 / 52, _EPOCH),
    (r"%-?tm.*", "M", 1, "1960-01"),
    (r"%-?tq.*", "M", 3, "1960-01"),
    (r"%-?th.*", "M", 6, "1960-01"),
)
_SPSS_TIMES: _TimeFormats = (
    (r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*", "ms", 1000, _SPSS_EPOCH),
    (r"[DM]?TIME[\d.]*", "ms", 1000, None),
)
_SAS_TIMES: _TimeFormats = (
    (r"(DATETIME|DATEAMPM|MDYAMPM|DT|NLDATM|EURDFDT).*", "ms", 1000, _EPOCH),
    (r"(IS|[BE])8601(D[NTXZ]|LX).*", "ms", 1000, _EPOCH),
    (r"(TIME|TOD|HHMM|HOUR|MMSS|NLTIM|(IS|[BE])8601(T|LZ)).*", "ms", 1000, None),
    (r"(DATE|DDMMYY|MMDDYY|MMYY|MONYY|YYMM|YYMON|YYQ|YYWEEK|WEEKDAT|WORDDAT).*", "D", 1, _EPOCH),
    (r"(NLDATE|EURDF|JULIAN|(IS|[BE])8601DA).*", "D", 1, _EPOCH),
    (r"(YEAR|QTRR?|MONTH|MONNAME|WEEK[UVW]|WEEKDAY|DAY|JULDAY|DOWNAME)[\d.]*", "D", 1, _EPOCH),
)
_READERS = frozendict(
    dta=("read_dta", _STATA_TIMES),
    sav=("read_sav", _SPSS_TIMES),
    zsav=("read_sav", _SPSS_TIMES),
    por=("read_por", _SPSS_TIMES),
    sas7bdat=("read_sas7bdat", _SAS_TIMES),
    xpt=("read_xport", _SAS_TIMES),
)


def read_stat_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a Stata, SPSS or SAS file, and apply its display formats and value labels."""
    function_name, time_formats = _READERS[path.suffix.lower()[1:]]
    reader = getattr(pyreadstat, function_name)
    arguments = {"encoding": options.encoding} if options.encoding else {}
    try:
        _, metadata = reader(path, metadataonly=True, output_format="dict", **arguments)
        check_size(metadata.number_rows or 0, metadata.number_columns)
        # The portable formats do not state their number of rows.
        row_limit = min(MAX_ROWS, MAX_CELLS // max(metadata.number_columns, 1)) + 1
        frame, metadata = reader(
            path, disable_datetime_conversion=True, row_limit=row_limit, **arguments
        )
    except (UnicodeError, pyreadstat.ReadstatError) as error:
        if not re.search(r"encoding|character set|codec", str(error)):
            raise
        raise InputError(
            t"Its text is not in the stated encoding ({error}). Pass the one that it was saved "
            t"in, such as {Option('encoding', 'latin1')}."
        ) from error
    columns = {}
    for name, values in frame.items():
        if metadata.readstat_variable_types[name] != "string":
            # An integer column with a missing value has dtype object.
            values = values.astype(float) if values.dtype == object else values
            display_format = metadata.original_variable_types[name] or ""
            values = _convert_times(values, display_format, time_formats)
        if (labels := metadata.variable_value_labels.get(name)) and values.dtype.kind not in "mM":
            is_ordinal = metadata.variable_measure.get(name) == "ordinal"
            values = apply_value_labels(values, labels, options, ordered=is_ordinal)
        columns[name] = values
    return pd.DataFrame(columns, copy=False)


def _convert_times(values: pd.Series, display_format: str, formats: _TimeFormats) -> pd.Series:
    for pattern, unit, multiple, origin in formats:
        if re.fullmatch(pattern, display_format):
            offsets = np.floor(values.to_numpy(float) * multiple + 1e-3).astype(f"m8[{unit}]")
            if origin is None:
                return pd.Series(offsets)
            return pd.Series((np.datetime64(origin) + offsets).astype("M8[ms]"))
    return values
