import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st

import bnppl as bn
from bnppl import InputError
from bnppl.data import limits
from bnppl.data.columns import parse_column
from bnppl.data.io.read import read
from tests.shared_data import get_shared_path

PIGS = pd.DataFrame(
    {
        "breed": ["Duroc", "Piétrain", "Duroc", "None", "Duroc", "Piétrain"],
        "weight": [81.5, 1204.25, -3.0, 77.0, 90.5, 64.0],
        "worms": [0, 12, 3, 7, 1, 250],
    }
)
TEXT = PIGS.to_csv(index=False)
BINARY_EXTENSIONS = ["xlsx", "xls", "sav", "por", "sas7bdat", "xpt", "dta", "rds", "parquet"]
CELLS = ["1", "-20", "007", "1.5", "1e3", " 2 ", '"3"', "", "NA", "x", "2024-01-31", "true", "inf"]
HEADER, BODY = TEXT.split("\n", 1)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="pigs.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", ",\n"),
        TEXT.replace(",", " , "),
        TEXT.replace(",", "\t"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", ";").replace(".", ",").replace("1204", "1.204"),
        TEXT.replace("1204.25", '"1,204.25"').replace("-", "\N{MINUS SIGN}"),
        f"{HEADER}\n\n  \n{BODY},,\n\n",
        PIGS.to_csv(index=False, quoting=csv.QUOTE_ALL),
        PIGS.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
        TEXT.encode("cp1252"),
        TEXT.encode("utf-16"),
        f"\N{BYTE ORDER MARK}{TEXT}".replace(",", "\t").encode("utf-16-be"),
        TEXT.replace(",", "|"),
        TEXT.replace(",", " "),
        PIGS.to_string(index=False),
        f"sep=,\n{TEXT}",
        f"sep=:\r\n{TEXT.replace(',', ':')}",
        f"```csv\n{TEXT}```\n",
        f"\n{TEXT}",
        f"Herd survey\n{TEXT}",
        f"Herd survey, 2024\n{TEXT}",
        f"Herd survey,,\n,,\n{TEXT}",
        f"Herd survey\nExported,2024-01-31,\n\n{TEXT}",
        f"# Herd survey; autumn\n# One row per pig\n{TEXT}",
        f"Herd survey, autumn\n\n{TEXT.replace(',', ';').replace('.', ',')}",
    ],
)
def test_read_detects_common_csv_dialects(read_content, content):
    pd.testing.assert_frame_equal(read_content(content), PIGS)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (TEXT.encode("utf-16-le"), "encoding='utf-16-le'", {"encoding": "utf-16-le"}),
        (f"animal,measured,\n{TEXT}", "Column 3 has no name.*skip=1", {"skip": 1}),
        (f"Herd survey\n{BODY}", r"skip=1.*names=", {"skip": 1, "names": list(PIGS)}),
        (f"Herd survey\n{TEXT}Total,,273\n", r"totals.*skip=\[9\]", {"skip": [9]}),
        (f"{TEXT}\nSource: own data\n", r"Row 9.*skip=\[9\]", {"skip": [9]}),
        (f"{HEADER}\n,kg,n\n{BODY}", r"units.*skip=\[2\]", {"skip": [2]}),
        (f"Herd survey, wave 2, final\n{TEXT}", "below a title, pass skip=1", {"skip": 1}),
        (f"{TEXT}Total,,273\n", r"totals.*skip=\[8\]", {"skip": [8]}),
        (f"{TEXT},1514.25,273\n", r"totals.*skip=\[8\]", {"skip": [8]}),
        (f"{TEXT}{HEADER}\n", r"repeated header.*skip=\[8\]", {"skip": [8]}),
        (f"{TEXT}Duroc,3\n", r"Row 8.*2 fields instead of 3.*skip=\[8\]", {"skip": [8]}),
        (f"{TEXT}Duroc,3,5,1\n", r"Row 8.*4 fields instead of 3.*skip=\[8\]", {"skip": [8]}),
        (BODY, "names=", {"names": list(PIGS)}),
    ],
)
def test_read_succeeds_with_option_from_error_message(read_content, content, message, options):
    with pytest.raises(InputError, match=message):
        read_content(content)
    pd.testing.assert_frame_equal(read_content(content, **options), PIGS)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no rows"),
        ("a,b,a\n1,2,3\n", {}, "2 columns have the name 'a'"),
        ("a,,c\n1,2,3\n", {}, "Column 2 has no name"),
        ("yes,no\nyes,no\nyes,no\nno,yes\n", {}, "names="),
        ("a;b\n1.5;1\n2,5;2\n3.5;3\n", {}, "'2,5' in row 3"),
        (TEXT, {"encoding": "ascii"}, "encoding='ascii' does not apply"),
        (TEXT, {"encoding": "ansi-x"}, "unknown encoding"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', {}, "Row 2.*quote"),
        ('a,b\n1,"x\n2,y\n3,z\n', {}, "quote"),
        (TEXT, {"sheet": 1}, "sheet= does not apply"),
        (TEXT, {"names": ["a"]}, "1 names for 3"),
        (TEXT, {"skip": -1}, "skip"),
        (TEXT, {"na": {"worms": 0}}, "every column"),
        (TEXT, {"name": "pigs.json"}, "no known format"),
        *[(TEXT, {"name": f"a.{extension}"}, "is complete") for extension in BINARY_EXTENSIONS],
    ],
)
def test_read_errors_name_the_cause(read_content, content, options, message):
    with pytest.raises(InputError, match=message):
        read_content(content, **options)


@pytest.mark.parametrize(("sep", "decimal"), [",.", ";,", "\t.", "\t,", "|.", " ."])
@pytest.mark.parametrize("name", ["weight, kg", "Q1 'lame' score", 'pipe 5"', "a;b", "a|b, c"])
@pytest.mark.parametrize("width", [2, 3])
def test_read_preserves_punctuation_in_header(read_content, sep, decimal, name, width):
    expected = pd.DataFrame({name: [81.5, 77.25, 60.5], "age": [3, 5, 4], "gain": [0.5, 1.5, 2.5]})
    expected = expected.iloc[:, :width]
    text = expected.to_csv(index=False, sep=sep, decimal=decimal)
    pd.testing.assert_frame_equal(read_content(text), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("breed\nLarge White\nRed Duroc\n", {"breed": ["Large White", "Red Duroc"]}),
        ("main breed\nLarge White\nDuroc\n", {"main breed": ["Large White", "Duroc"]}),
        ("pen\npen 1\npen 2\npen 1\n", {"pen": ["pen 1", "pen 2", "pen 1"]}),
        ("weight\n81,5\n77,25\n60,5\n", {"weight": [81.5, 77.25, 60.5]}),
        ('"weight, kg"\n81.5\n60.5\n', {"weight, kg": [81.5, 60.5]}),
        ("weight, kg\n81.5\n60.5\n", {"weight, kg": [81.5, 60.5]}),
        ("live weight\n81,5\n60,5\n", {"live weight": [81.5, 60.5]}),
        ("weight\n81.5\nNA\n60.5\n", {"weight": [81.5, np.nan, 60.5]}),
    ],
)
def test_read_supports_single_column(read_content, text, expected):
    pd.testing.assert_frame_equal(read_content(text), pd.DataFrame(expected))


@pytest.mark.parametrize(
    "text",
    [
        '"breed" "weight"\n"1" "Large White" 81.5\n"2" "Duroc" NA\n',
        '"breed" "weight"\n"1" "Large White" 81,5\n"2" "Duroc" NA\n',
        '"breed" "weight"\n"1" "Large White" 81.5\n"2" "Duroc" \n',
        "breed\tweight\n1\tLarge White\t81.5\n2\tDuroc\tNA\n",
        '# pigs\n"breed","weight"\n"1","Large White",81.5\n"2","Duroc",NA\n',
    ],
)
def test_read_supports_write_table_row_names(read_content, text):
    expected = pd.DataFrame({"breed": ["Large White", "Duroc"], "weight": [81.5, np.nan]}, [1, 2])
    pd.testing.assert_frame_equal(read_content(text), expected)


@pytest.mark.parametrize("sep", [":", "::", "§"])
def test_read_applies_sep_from_error_message(read_content, sep):
    text = "tags,all:age\na,b:3\nc,d:4\ne,f,g:5\n".replace(":", sep)
    with pytest.raises(InputError, match="sep="):
        read_content(text)
    assert read_content(text, sep=sep)["age"].tolist() == [3, 4, 5]


def test_read_supports_write_table_with_comma_in_every_label(read_content):
    frame = read_content('"owner" "age"\n"1" "Lee, A" 31\n"2" "Roy, B" 45\n')
    assert frame.to_dict("list") == {"owner": ["Lee, A", "Roy, B"], "age": [31, 45]}


def test_read_supports_write_table_escapes_and_single_column(read_content):
    frame = read_content('"note"\n"1" "a \\"b\\" c"\n"2" "d"\n')
    assert frame.to_dict() == {"note": {1: 'a "b" c', 2: "d"}}


@pytest.mark.parametrize("error", ["#NULL!", "#NAME?", "#SPILL!", "#NV", "#¡VALOR!"])
def test_read_masks_spreadsheet_errors(read_content, error):
    frame = read_content(f"breed,weight\nDuroc,{error}\n{error},81.5\n")
    assert frame.isna().to_numpy().tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("encoding", ["cp932", "cp1251"])
def test_read_applies_encoding(read_content, encoding):
    frame = read_content("да、b,c\n1,2\n".encode(encoding, "ignore"), encoding=encoding)
    assert frame.columns[0][:2] == "да"


def test_read_shows_detected_encoding_and_title(read_content):
    frame = read_content(f"Herd survey\n{TEXT}".encode("cp1252"))
    for shown in [bn.Model(frame[["breed", "weight"]]), bn.describe(frame.assign(country="NZ"))]:
        assert "windows-1252" in str(shown) and "'Herd survey'" in str(shown)
    assert not read_content(TEXT).attrs


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("007", "007"), ("98200036412345671", "98200036412345671"), ("1 234", 1234), ("2.5", 2.5)],
)
def test_read_considers_cells_beyond_sample(read_content, cell, expected):
    frame = read_content("a,b\n" + "987,1\n" * 300 + f"{cell},2\n")
    assert frame["a"].iloc[-1] == expected


def test_read_rejects_ambiguous_number_beyond_sample(read_content):
    with pytest.raises(InputError, match="decimal="):
        read_content("a;b\n" + "987;1\n" * 300 + "1.234;2\n")


def test_read_converts_serial_numbers_in_date_column(read_content):
    frame = read_content("visit_date,income,born\n45300,45300,1980\n,45301,1975\n")
    assert frame.iloc[0].tolist() == [pd.Timestamp("2024-01-09"), 45300, 1980]


def test_read_retains_row_of_missing_values(read_content):
    assert len(read_content("a,b\n1.5,2\nNA,NA\n,\n3.5,4\n")) == 3


def test_read_requires_existing_local_file(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="no file"):
        read((tmp_path / "absent.csv").as_uri())


def test_read_enforces_max_rows(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 5)
    with pytest.raises(InputError, match="6 rows, and the limit is 5"):
        read_content(TEXT)


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_read_rejects_ambiguous_decimal_mark(read_content, cell):
    text = f"cells;age\n{cell};1\n987;2\n"
    with pytest.raises(InputError, match="decimal="):
        read_content(text)
    other_mark = ".,".replace(cell[1], "")
    assert read_content(text, decimal=cell[1])["cells"].tolist() == [1.234, 987]
    assert read_content(text, decimal=other_mark)["cells"].tolist() == [1234, 987]
    assert read_content(f"{text}5;2{other_mark}5\n")["cells"].tolist() == [1234, 987, 5]


def test_read_parses_identifiers_missing_values_dates_and_index(read_content):
    frame = read_content(
        ",tag,chip,dose,born\n"
        "a,007,98200036412345671,NA,2020-01-31\n"
        "b,7,98200036412345672,-99.0,\n"
        "c,12,98200036412345673,2,2020-02-01\n",
        na=-99,
    )
    assert frame.index.tolist() == ["a", "b", "c"]
    assert frame["tag"].tolist() == ["007", "7", "12"]
    assert frame["chip"].nunique() == 3
    np.testing.assert_array_equal(frame["dose"], [np.nan, np.nan, 2])
    assert frame["born"].isna().tolist() == [False, True, False]
    assert frame["born"].diff(2).iloc[2] == pd.Timedelta(days=1)


def test_read_resolves_ambiguous_category_with_na_or_keep(read_content):
    text = "region,parity\nEU,1\nNA,2\nAS,3+\n"
    with pytest.raises(InputError, match=r"na=\['NA'\].*keep=\['NA'\]"):
        parse_column("region", read_content(text, na=-99)["region"])
    assert parse_column("region", read_content(text, na="NA")["region"]).levels == ("AS", "EU")
    frame = read_content(text, keep=["NA", "3+"])
    assert parse_column("region", frame["region"]).levels == ("AS", "EU", "NA")
    assert parse_column("parity", frame["parity"]).levels == ("1", "2", "3+")


def test_read_accepts_numeric_header_with_skip_zero(read_content):
    with pytest.raises(InputError, match="skip=0"):
        read_content("7157,672\n0.5,0.25\n")
    assert list(read_content("7157,672\n0.5,0.25\n", skip=0)) == ["7157", "672"]


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zip"])
def test_read_supports_compressed_text(tmp_path, extension):
    PIGS.to_csv(path := tmp_path / f"pigs.CSV.{extension}", index=False)
    pd.testing.assert_frame_equal(read(path), PIGS)


def test_read_requires_single_file_in_zip(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "pigs.zip", "w") as archive:
        archive.writestr("pigs.csv", TEXT)
        archive.writestr("__MACOSX/._pigs.csv", "resource fork")
    pd.testing.assert_frame_equal(read(path), PIGS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("cows.csv", TEXT)
    with pytest.raises(InputError, match="2 files"):
        read(path)


@pytest.mark.parametrize(
    ("extension", "write", "loader"),
    [
        ("csv.gz", pd.DataFrame.to_csv, "bnppl.data.io.text_file.split_regular_text"),
        ("parquet", pd.DataFrame.to_parquet, "pandas.read_parquet"),
        ("xlsx", pd.DataFrame.to_excel, "bnppl.data.io.workbook.find_header"),
        ("dta", pyreadstat.write_dta, "bnppl.data.io.stat_file._convert_times"),
        ("rds", lambda frame, path: rdata.write_rds(path, frame), "rdata.parser.parse_file"),
    ],
)
@pytest.mark.parametrize("unit", ["rows", "columns", "cells"])
def test_read_checks_size_before_loading(tmp_path, monkeypatch, extension, write, loader, unit):
    frame = pd.DataFrame(np.arange(600.0).reshape(100, 6), columns=list("abcdef"))
    write(frame, path := tmp_path / f"large.{extension}")
    monkeypatch.setattr(limits, f"MAX_{unit.upper()}", {"columns": 5}.get(unit, 50))
    monkeypatch.setattr("bnppl.data.io.text_file._BLOCK_BYTES", 1000)
    monkeypatch.setattr(loader, lambda *_, **__: pytest.fail("The table was loaded."))
    with pytest.raises(InputError, match=f"{unit}, and the limit is"):
        read(path)


def test_read_supports_text_of_several_blocks(read_content, monkeypatch):
    monkeypatch.setattr("bnppl.data.io.text_file._BLOCK_BYTES", 60)
    pd.testing.assert_frame_equal(read_content(gzip.compress(TEXT.encode()), "a.gz"), PIGS)


@pytest.mark.parametrize(
    ("extension", "write"),
    [
        ("xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("parquet", lambda frame, path: frame.to_parquet(path)),
        ("dta", pyreadstat.write_dta),
        ("sav", pyreadstat.write_sav),
        ("xpt", pyreadstat.write_xport),
        ("rds", lambda frame, path: rdata.write_rds(path, frame.astype({"breed": object}))),
    ],
)
def test_read_supports_binary_formats(tmp_path, extension, write):
    path = tmp_path / f"pigs.{extension}"
    write(PIGS, path)
    pd.testing.assert_frame_equal(read(path), PIGS, check_dtype=False, check_column_type=False)


def test_read_supports_xls():
    pd.testing.assert_frame_equal(read(Path(__file__).with_name("pigs.xls")), PIGS)


def test_read_supports_spss_portable(tmp_path):
    expected = PIGS.replace("Piétrain", "Pietrain").rename(columns=str.upper)  # format limits
    pyreadstat.write_por(expected, path := tmp_path / "pigs.por")
    pd.testing.assert_frame_equal(read(path), expected, check_dtype=False)


@pytest.mark.parametrize("version", [5, 8])
def test_read_preserves_missing_values_in_sas_xport(tmp_path, version):
    incomplete = PIGS.assign(weight=PIGS["weight"].mask(PIGS["worms"] == 3))
    pyreadstat.write_xport(incomplete, path := tmp_path / "pigs.xpt", file_format_version=version)
    pd.testing.assert_frame_equal(read(path), incomplete, check_dtype=False)


def test_read_selects_sheet(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"dose": [1.234, "2,5"]}).to_excel(book, sheet_name="notes", index=False)
        PIGS.to_excel(book, sheet_name="pigs", index=False)
    with pytest.raises(InputError, match=r"'notes', 'pigs'.*sheet="):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'pigs'"):
        read(path, sheet="pig")
    pd.testing.assert_frame_equal(read(path, sheet="pigs"), PIGS)
    assert read(path, sheet=0)["dose"].tolist() == [1.234, 2.5]


def test_read_applies_value_labels(tmp_path):
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(
        pd.DataFrame({"pain": [3, 1, 2, 1], "smokes": [1, 2, 2, 1], "age": [31, 99, 45, 52]}),
        path,
        variable_value_labels={
            "pain": {1: "slight", 2: "moderate", 3: "bad"},
            "smokes": {1: "Yes", 2: "No"},
            "age": {99: "refused"},
        },
        variable_measure={"pain": "ordinal"},
    )
    frame = read(path)
    pain = parse_column("pain", frame["pain"])
    assert (pain.levels, pain.ordered) == (("slight", "moderate", "bad"), True)
    assert parse_column("smokes", frame["smokes"]).values.tolist() == [1, 0, 0, 1]
    with pytest.raises(InputError, match=r"na=\['refused'\]"):
        parse_column("age", frame["age"])
    age = parse_column("age", read(path, na="refused")["age"])
    np.testing.assert_array_equal(age.values, [31, np.nan, 45, 52])


def test_read_selects_r_data_frame_and_preserves_factors(tmp_path):
    path = tmp_path / "work.RData"
    factor = pd.DataFrame({"size": pd.Categorical(["small", "large"], ["small", "large"])})
    rdata.write_rda(path, {"sizes": factor, "counts": PIGS[["worms"]]})
    with pytest.raises(InputError, match="several data frames"):
        read(path)
    assert parse_column("size", read(path, sheet="sizes")["size"]).levels == ("small", "large")


def test_read_matches_between_rdata_and_csv():
    from_r, from_text = (
        read(get_shared_path(f"data/adg.{extension}")) for extension in ["RData", "csv"]
    )
    pd.testing.assert_frame_equal(from_r, from_text, check_dtype=False, check_exact=True)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_infinity=False),
            st.integers(-(10**14), 10**14),
            st.text("ab é\"',;\t=<\n", max_size=6).map(lambda text: f"x{text}x"),
        ),
        min_size=1,
        max_size=5,
    ),
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_read_round_trips_csv(tmp_path_factory, rows, sep, decimal, quoting, line_end):
    frame = pd.DataFrame(rows, columns=["live weight", "count", "label"])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    written = frame.assign(
        **{"live weight": [repr(x).replace(".", decimal) for x in frame["live weight"]]}
    )
    written.to_csv(path, index=False, sep=sep, quoting=quoting, lineterminator=line_end)
    result = read(path, decimal=decimal)
    pd.testing.assert_frame_equal(result, frame, check_dtype=False, check_exact=True)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(text=st.text('ab10,;."\n -', max_size=30))
def test_read_returns_table_or_specific_error_for_any_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(text)
    try:
        frame = read(path)
    except InputError as error:
        assert "is complete" not in str(error)
    else:
        assert frame.columns.is_unique and 0 < len(frame) <= text.count("\n")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(*[st.sampled_from(CELLS)] * 3).map(";".join), min_size=1, max_size=4),
)
def test_read_fast_path_matches_general_path(tmp_path_factory, rows):
    def read_or_fail(text):
        (path := tmp_path_factory.getbasetemp() / "paths.csv").write_text(text)
        try:
            return read(path).to_csv()
        except InputError as error:
            return error.hint

    text = "a;b;c\n" + "\n".join(rows)
    # An empty row that is not last disables the fast path.
    final_row = "\n4;4;4\n"
    assert read_or_fail(text + final_row) == read_or_fail(f"{text}\n{final_row}")
