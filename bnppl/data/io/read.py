"""Reading a table from a file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import pandas as pd
lazy import pyarrow.parquet as pq

from bnppl.data.categories import to_natural_sort_key
from bnppl.data.columns import check_table
from bnppl.data.io.options import ReadOptions
from bnppl.data.io.r_file import read_r_file
from bnppl.data.io.stat_file import read_stat_file
from bnppl.data.io.text_file import read_text_file
from bnppl.data.io.value_labels import convert_numeric_factor
from bnppl.data.io.workbook import read_workbook
from bnppl.data.limits import check_size
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option
from bnppl.utils.validation import check_count

type _Reader = Callable[[Path, ReadOptions], pd.DataFrame]


def _read_parquet(path: Path, _: ReadOptions) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        check_size(file.metadata.num_rows, len(file.schema_arrow))
    return pd.read_parquet(path)


# For each file format: its reader, its extensions, and its options besides `na` and `keep`.
_FORMATS: frozendict[str, tuple[_Reader, str, str]] = frozendict(
    {
        "text": (
            read_text_file,
            ".csv .tsv .tab .psv .txt .dat .gz .bz2 .xz .zip",
            "sep decimal encoding skip names",
        ),
        "Excel": (read_workbook, ".xlsx .xlsm .xlsb .xls .ods", "decimal skip names sheet"),
        "Parquet": (_read_parquet, ".parquet .pq", ""),
        "Stata": (read_stat_file, ".dta", "encoding"),
        "SPSS": (read_stat_file, ".sav .zsav", "encoding"),
        "SPSS portable": (read_stat_file, ".por", ""),
        "SAS": (read_stat_file, ".sas7bdat .xpt", "encoding"),
        "R": (read_r_file, ".rdata .rda .rds", "encoding sheet"),
    }
)


def read(
    path: str | PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    na: str | float | Sequence[str | float] | None = None,
    keep: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a table from a CSV, TSV, Excel, Parquet, Stata, SPSS, SAS or R file.

    Most files need no option. An ambiguous file raises an `InputError` that names the option
    which resolves the ambiguity.

    Parameters
    ----------
    path : str or path
        A local file. Its extension determines the format.
    sep : str, optional
        The field separator of a text file.
    decimal : {".", ","}, optional
        The decimal mark, where it cannot be inferred.
    encoding : str, optional
        Such as ``"cp1251"``. By default text is UTF-8, UTF-16 or Windows-1252.
    skip : int or list of int, optional
        The number of rows above the header, or the rows to skip, numbered from 1.
    names : list of str, optional
        The columns' names, for a file that has no header.
    sheet : str or int, optional
        A workbook's sheet or an R file's data frame, by name or by position from 0. Hidden
        sheets have no position.
    na : str, number or list, optional
        Additional missing-value codes, such as ``-99``.
    keep : str or list of str, optional
        Strings to treat as levels, although they resemble a missing value or an invalid number:
        "NA" for North America, or "3+" beside 1 and 2.

    Returns
    -------
    DataFrame
        ``attrs["read_notes"]`` lists what was inferred about the file, such as its encoding.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "pigs.csv"
    >>> _ = path.write_text("breed;weight\\nDuroc;81,5\\nLandrace;n/a\\n")
    >>> read(path)
          breed  weight
    0     Duroc    81.5
    1  Landrace     NaN
    """
    file = _resolve_local_file(path)
    passed = {"sep": sep, "decimal": decimal, "encoding": encoding}
    file_format = _detect_format(file, passed | {"skip": skip, "names": names, "sheet": sheet})
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}. Pass '.' or ','.")
    if isinstance(names, str):
        raise InputError(f"names is {names!r}. Pass a list, with a name for each column.")
    skipped, na_codes, kept = _list_skipped_rows(skip), _to_strings(na), _to_strings(keep)
    options = ReadOptions(sep, decimal, encoding, skipped, names, sheet, na_codes, kept)
    try:
        frame = _FORMATS[file_format][0](file, options)
        check_table(frame)
    except InputError as error:
        raise InputError(t"Cannot read {file.name!r}. {error}") from None
    except ImportError, MemoryError:
        raise
    except Exception as error:  # each library raises different exceptions for a corrupt file
        raise InputError(
            f"Cannot read {file.name!r} as {file_format} ({error}). "
            "Check that the file is complete, and that its extension and the options are correct."
        ) from error
    _apply_na_and_keep(frame, options)
    return frame


def _resolve_local_file(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass the name of a file.")
    # pandas would interpret some relative paths as URLs.
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        hint = "Download it first" if "://" in str(path) else "Check its name and directory"
        raise InputError(f"There is no file {str(path)!r} on this computer. {hint}.")
    if not file.stat().st_size:
        raise InputError(f"Cannot read {file.name!r}. It is empty.")
    return file


def _detect_format(file: Path, options: dict[str, object]) -> str:
    for file_format, (_, extensions, allowed) in _FORMATS.items():
        if file.suffix.lower() in extensions.split():
            for option, value in options.items():
                if value is not None and option not in allowed.split():
                    raise InputError(
                        t"{Option(option)} does not apply to {file_format} files. Remove it."
                    )
            return file_format
    known = " ".join(extensions for _, extensions, _ in _FORMATS.values())
    raise InputError(f"The extension of {file.name!r} names no known format. Use one of {known}.")


def _to_strings(values: object) -> list[str]:
    if isinstance(values, Mapping):
        raise InputError("na and keep apply to every column. Pass a list of values.")
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [str(value) for value in values]
    return [] if values is None else [str(values)]


def _list_skipped_rows(skip: int | Sequence[int] | None) -> list[int] | None:
    if skip is None:
        return None
    if isinstance(skip, Iterable):
        return sorted({check_count(number, name="A row in skip") for number in skip})
    return list(range(1, check_count(skip, name="skip", minimum=0) + 1))


def _apply_na_and_keep(frame: pd.DataFrame, options: ReadOptions) -> None:
    """Mask the values in `na`, and make the string columns with a value in `keep` categorical."""
    missing_values = options.list_missing_values()
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            levels = dtype.categories
            labels = levels[levels.isin(missing_values) | levels.astype(str).isin(options.na)]
            factor = frame[name].cat.remove_categories(labels)
            is_kept = levels.astype(str).isin(options.keep).any()
            frame[name] = (
                factor
                if is_kept
                else convert_numeric_factor(factor, had_missing_label=not labels.empty)
            )
            continue
        if missing_values and (is_missing := frame[name].isin(missing_values)).any():
            frame[name] = frame[name].mask(is_missing)
        if (
            options.keep
            and isinstance(dtype, pd.StringDtype)
            and frame[name].isin(options.keep).any()
        ):
            order = sorted(frame[name].dropna().unique(), key=to_natural_sort_key)
            frame[name] = frame[name].astype(pd.CategoricalDtype(order))
