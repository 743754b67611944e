import zipfile

import openpyxl
import pandas as pd
import pytest

from bnppl import InputError
from bnppl.data.io.read import read

ROWS = [["farm", "weight", "lame"], ["A", 81.5, "no"], [None, 77.0, "yes"], ["B", 60.5, "no"]]
EXPECTED = pd.DataFrame(
    {"farm": ["A", "A", "B"], "weight": [81.5, 77.0, 60.5], "lame": ["no", "yes", "no"]}
)


def create_book(top=0, left=0):
    book = openpyxl.Workbook()
    for row_index, row in enumerate(ROWS, top + 1):
        for column_index, value in enumerate(row, left + 1):
            book.active.cell(row_index, column_index, value)
    book.active.merge_cells(None, top + 2, left + 1, top + 3, left + 1)
    return book


@pytest.fixture
def read_book(tmp_path):
    def read_book(book, **options):
        book.save(path := tmp_path / "book.xlsx")
        return read(path, **options)

    return read_book


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 0), (3, 2)])
def test_read_fills_merged_cells(read_book, top, left):
    pd.testing.assert_frame_equal(read_book(create_book(top, left)), EXPECTED)


def test_read_skips_merged_title(read_book):
    book = create_book(top=2)
    book.active["A1"] = "Herd survey"
    book.active.merge_cells("A1:C2")
    pd.testing.assert_frame_equal(read_book(book), EXPECTED)


def test_read_supports_merged_header_with_skip(read_book):
    book = create_book(top=1)
    book.active["A1"], book.active["B1"] = "farm", "measured"
    book.active.merge_cells("A1:A2")
    book.active.merge_cells("B1:C1")
    with pytest.raises(InputError, match="skip=1"):
        read_book(book)
    pd.testing.assert_frame_equal(read_book(book, skip=1), EXPECTED)


def test_read_fills_merged_cells_in_ods(tmp_path):
    def format_cell(value, attributes=""):
        content = f'office:value-type="string"><text:p>{value}</text:p>'
        return f"<table:table-cell {attributes} {content}</table:table-cell>"

    cells = [[format_cell(value) for value in row] for row in ROWS]
    cells[1][0] = format_cell("A", 'table:number-rows-spanned="2"')
    cells[2][0] = "<table:covered-table-cell/>"
    rows = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in cells)
    empty = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ["office", "table", "text"]
    )
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><table:table table:name='pigs'>{empty}{rows}"
            "</table:table></office:document-content>",
        )
    pd.testing.assert_frame_equal(read(path), EXPECTED)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_read_ignores_hidden_sheet_unless_named(read_book, state):
    book = create_book()
    hidden = book.create_sheet("old", 0)
    for row in [["dose"], *([0.5],) * 30]:
        hidden.append(row)
    book.active, hidden.sheet_state = 1, state
    for options in [{}, {"sheet": 0}]:
        pd.testing.assert_frame_equal(read_book(book, **options), EXPECTED)
    assert list(read_book(book, sheet="old")) == ["dose"]


@pytest.mark.parametrize("reference", ["Z1048576", "XFD1048576", "XFD5000"])
def test_read_names_distant_cell(read_book, reference):
    book = create_book()
    book.active[reference] = " "
    with pytest.raises(InputError, match=f"extends to {reference}. Delete"):
        read_book(book)
    book.active[reference] = None
    book.active[reference].number_format = "0.00"
    pd.testing.assert_frame_equal(read_book(book), EXPECTED)


def test_read_ignores_nearby_space_and_other_sheets(read_book):
    book = create_book()
    book.active["H500"] = " "
    book.create_sheet("notes")["XFD1048576"] = "end"
    pd.testing.assert_frame_equal(read_book(book, sheet=0), EXPECTED)
