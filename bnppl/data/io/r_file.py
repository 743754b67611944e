"""Reading a data frame from an R file.

rdata parses the file. Only the selected data frame is converted, because rdata's converter fails on
functions and on many attributes, and aligns a time series column by its times.
"""

import bz2
import gzip
import lzma
import re
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import rdata

from bnppl.data.io.options import ReadOptions, select_table
from bnppl.data.io.value_labels import apply_value_labels
from bnppl.data.limits import check_size
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Option

_HEADER_BYTES = 1024
_OPENERS: frozendict[bytes, Any] = frozendict(
    {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
)
# A list with a class, its length, and the length of its first vector, which may be a sequence.
_FIRST_TABLE = re.compile(
    rb"\0\0\x03\x13(.{4})(?:\0.[\0-\x03][\x0a\x0d\x0e\x10](.{4})"
    rb"|\0..\xee.{16}compact_\w+seq.*?\0\0\0\x0e\0\0\0\x03(.{8}))",
    re.DOTALL,
)


def read_r_file(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Read a data frame that R saved, alone or among other objects."""
    if options.sheet is None:
        _check_first_table_size(path)
    # rdata warns about extensions, and about strings whose encoding `_RObject` checks.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            parsed = rdata.parser.parse_file(path)
        except (NotImplementedError, KeyError, ValueError, RecursionError) as error:
            if isinstance(error, NotImplementedError | ValueError) and "Type" not in str(error):
                raise  # not an R file, or a truncated one
            cause = "too many objects" if isinstance(error, RecursionError) else str(error)
            raise InputError(
                "It contains an R object, such as a fitted model, that the rdata library does not "
                f"support ({cause}). In R, save the table alone, with "
                "saveRDS(as.data.frame(x), 'x.rds', version = 2)."
            ) from error
        root = _RObject(parsed.object, options.encoding or parsed.extra.encoding or "utf-8")
        objects = {path.stem: root} if root.is_data_frame else dict(root.list_items())
        frames = {name: item for name, item in objects.items() if item.is_data_frame}
        if not frames:
            raise InputError("It contains no data frame. In R, save as.data.frame(x).")
        return _convert_data_frame(select_table(frames, options.sheet, "data frame"), options)


@dataclass(frozen=True, slots=True)
class _RObject:
    """A node of rdata's parse tree, converted on demand."""

    node: Any
    encoding: str

    @property
    def type_name(self) -> str:
        return str(self.node.info.type.name)

    @property
    def classes(self) -> list[str]:
        return self.get_values("class")

    @property
    def is_data_frame(self) -> bool:
        return self.type_name == "VEC" and "data.frame" in self.classes

    def get_attribute(self, name: str) -> _RObject | None:
        attributes = self.node.attributes
        return dict(replace(self, node=attributes).list_items()).get(name) if attributes else None

    def get_values(self, attribute: str) -> list[Any]:
        item = self.get_attribute(attribute)
        return item.to_array().tolist() if item else []

    def list_items(self) -> Iterator[tuple[str, _RObject]]:
        """Yield the names and elements of a list or a pairlist."""
        if self.type_name == "VEC":
            names = self.get_values("names") or map(str, range(1, len(self.node.value) + 1))
            yield from zip(names, (replace(self, node=n) for n in self.node.value), strict=True)
        node = self.node
        while node.info.type.name == "LIST" and node.tag:
            symbol = node.tag.referenced_object or node.tag
            yield self._decode_string(symbol.value) or "", replace(self, node=node.value[0])
            node = node.value[1]

    def to_array(self) -> Any:
        """Return the elements of a vector, with NA as a masked element, NaN or None."""
        if self.type_name == "STR":
            return np.array([self._decode_string(node) for node in self.node.value], object)
        if self.type_name in ("LGL", "INT", "REAL", "CPLX"):
            return self.node.value
        return np.empty(0, object)

    def _decode_string(self, node: Any) -> str | None:
        text = rdata.conversion.convert_char(node, default_encoding=self.encoding)
        if isinstance(text, bytes):
            raise InputError(
                t"The text {text!r} is not in the encoding {self.encoding}. Pass the one that it "
                t"was saved in, such as {Option('encoding', 'cp1252')}."
            )
        return text


def _check_first_table_size(path: Path) -> None:
    with path.open("rb") as file:
        opener = _OPENERS.get(file.read(2), open)
    with opener(path, "rb") as stream:
        match = _FIRST_TABLE.search(stream.read(_HEADER_BYTES))
    if match:
        row_count = int.from_bytes(match[2]) if match[2] else struct.unpack(">d", match[3])[0]
        check_size(int(row_count), int.from_bytes(match[1]))


def _convert_data_frame(table: _RObject, options: ReadOptions) -> pd.DataFrame:
    columns = [*_convert_columns(name, item, options) for name, item in table.list_items()]
    frame = pd.DataFrame(dict(enumerate(values for _, values in columns)), copy=False)
    frame.columns = pd.Index([name for name, _ in columns])
    row_names = table.get_attribute("row.names")
    if row_names and row_names.type_name == "STR":
        frame.index = pd.Index(row_names.to_array(), dtype="str")
    return frame


def _convert_columns(
    name: str, item: _RObject, options: ReadOptions
) -> Iterator[tuple[str, pd.Series]]:
    """Yield one column, or one for each column of a matrix or a nested data frame."""
    if item.is_data_frame:
        for part, child in item.list_items():
            yield from _convert_columns(f"{name}.{part}", child, options)
    elif "POSIXlt" in item.classes:
        parts = {part: pd.Series(child.to_array()) for part, child in item.list_items()}
        days = {"year": parts["year"] + 1900, "month": parts["mon"] + 1, "day": parts["mday"]}
        seconds = 3600 * parts["hour"] + 60 * parts["min"] + parts["sec"]
        yield name, pd.to_datetime(pd.DataFrame(days)) + pd.to_timedelta(seconds, unit="s")
    elif item.type_name == "VEC":
        yield name, pd.Series([child.to_array().tolist() for _, child in item.list_items()])
    elif len(shape := item.get_values("dim")) > 1 and (width := int(np.prod(shape[1:]))) > 1:
        dimnames = item.get_attribute("dimnames")
        labels = (
            [child.to_array().tolist() for _, child in dimnames.list_items()] if dimnames else []
        )
        suffixes = labels[1] if len(labels) == 2 and labels[1] else range(1, width + 1)
        for suffix, values in zip(suffixes, item.to_array().reshape(width, -1), strict=True):
            yield f"{name}.{suffix}", _convert_vector(values, item, options)
    else:
        yield name, _convert_vector(item.to_array(), item, options)


def _convert_vector(values: Any, item: _RObject, options: ReadOptions) -> pd.Series:
    classes = item.classes
    if "factor" in classes:
        # addNA() makes NA a level. Repeated levels are one level, as in factor(x, labels=).
        levels = ["NA" if level is None else level for level in item.get_values("levels")]
        level_codes, categories = pd.factorize(pd.Index(levels, dtype="str"))
        codes = np.insert(level_codes, 0, -1)[np.ma.filled(values, 0).astype(int)]
        return pd.Series(pd.Categorical.from_codes(codes, categories, "ordered" in classes))
    if "integer64" in classes:  # the bits of an int64, stored in a double
        values = np.ma.masked_equal(values.view(np.int64), np.iinfo(np.int64).min)
    if values.dtype.kind in "bi":
        nullable = pd.arrays.BooleanArray if values.dtype.kind == "b" else pd.arrays.IntegerArray
        series = pd.Series(nullable(np.ma.getdata(values), np.ma.getmaskarray(values)))
    else:
        series = pd.Series(values, dtype="str" if values.dtype == object else None)
    if "Date" in classes or "POSIXct" in classes:
        return pd.to_datetime(series.astype(float), unit="D" if "Date" in classes else "s")
    if "hms" in classes:
        return pd.to_timedelta(series, unit="s")
    # haven keeps SPSS's user-missing values in the data.
    if missing_values := item.get_values("na_values"):
        series = series.mask(series.isin(missing_values))
    if missing_range := item.get_values("na_range"):
        series = series.mask(series.between(*missing_range).fillna(False))
    if codes := item.get_attribute("labels"):
        labels = zip(codes.to_array().tolist(), codes.get_values("names"), strict=False)
        observed = {code: label for code, label in labels if label and pd.notna(code)}
        return apply_value_labels(series, observed, options)
    return series
