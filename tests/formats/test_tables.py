import datetime
import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from alignment_files import write_input

from phyloem import PhyloemError
from phyloem.formats.matching import find_name_indices
from phyloem.formats.tables import read_table, read_table_unless_alignment

CLEAN = "id,size,kind\na,1.5,red\nb,1200.25,blue\nc,NA,\n"
EQUIVALENT_FILES = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted commas": 'id,size,kind\na,"1,5",red\nb,"1200,25",blue\nc,,\n',
    "thousands": 'id,size,kind\na,1.5,red\nb,"1,200.25",blue\nc,#N/A,NA\n',
    "german thousands": "id;size;kind\na;1,5;red\nb;1.200,25;blue\nc;-;\n",
    "title": "Growth, 2024; all plots,,\n,,\n" + CLEAN,
    "bare title": "Growth trial\nSite: north\n\n" + CLEAN,
    "comments": "# made by hand, in May, indoors\n" + CLEAN + "# end\n",
    "blank rows and columns": ",id,size,,kind,\n,a,1.5,,red,\n,,,,,\n\n,b,1200.25,,blue,\n,c,,,,\n",
    "padding": "id , size , kind\n a , 1.5 , red\nb, 1200.25, blue \nc\n",
    "spaces": "id size    kind\na  1.5     red\nb  1200.25 blue\nc  NA      NA\n",
    "repeated header": CLEAN.replace("b,", "id,size,kind\nb,"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "units": CLEAN.replace("a,1.5", ",kg,(colour)\na,1.5"),
    "summary rows": CLEAN + "Total,1201.75,\nMean,600.9,\n",
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
}


@pytest.fixture
def write_table(tmp_path):
    return lambda content: write_input(tmp_path, content, "table.csv")


def assert_clean_table(table):
    assert table.names == ("id", "size", "kind")
    assert table.get_text("id") == ["a", "b", "c"]
    assert table.get_text("KIND") == ["red", "blue", None]
    np.testing.assert_array_equal(table.get_numbers("size"), [1.5, 1200.25, np.nan])
    assert table.is_numeric("size") and not table.is_numeric("kind")


@pytest.mark.parametrize("required_columns", [(), ("id",)])
@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_table(write_table, name, required_columns):
    assert_clean_table(read_table(write_table(EQUIVALENT_FILES[name]), required_columns=required_columns))


def test_gzip_frames_dicts_and_records_give_the_same_table(write_table):
    frame = pd.read_csv(write_table(CLEAN))
    sources = [frame, frame.set_index("id"), frame.convert_dtypes(), frame.to_dict("list"), frame.to_dict("records")]
    for source in [*sources, write_table(gzip.compress(CLEAN.encode()))]:
        assert_clean_table(read_table(source))


def test_identifiers_keep_their_spelling(write_table):
    assert read_table(write_table("id,x\n007,1\n1.10,2\n")).get_text("id") == ["007", "1.10"]
    assert read_table({"id": [1.0, 2.0]}).get_text("id") == ["1", "2"]
    assert read_table({"id": [2**60 + 1]}).get_text("id") == [str(2**60 + 1)]
    assert not read_table(write_table("id,x\n1_1,1\n1_2,2\n")).is_numeric("id")


def test_row_names_from_r_do_not_shift_the_columns(write_table):
    for text in ('"x"\t"y"\n"1"\t5\t6\n"2"\t7\t8\n', '"","x","y"\n"1",5,6\n"2",7,8\n'):
        assert read_table(write_table(text)).get_numbers("x").tolist() == [5, 7]


@pytest.mark.parametrize("values", [("1.5", "2", "3"), ("long", "short", "long"), ("present", "null", "present")])
@pytest.mark.parametrize(
    ("header", "delimiter"), [('"","tail"', ","), ('"tail"', "\t"), ("tail", " "), ("My data\nname,tail", ",")]
)
def test_one_column_with_row_names_keeps_its_header(write_table, header, delimiter, values):
    table = read_table(
        write_table(header + "".join(f"\n{name}{delimiter}{value}" for name, value in zip("abc", values, strict=True)))
    )
    assert table.get_text(table.names[0]) == list("abc") and table.get_text("tail") == list(values)


def test_row_numbers_do_not_match_numbered_tips(write_table):
    def match_tips(cells):
        return find_name_indices(["1", "2", "3"], cells)

    text = '"","sample","host"\n"1",3,"bat"\n"2",1,"cow"\n"3",2,"cow"\n'
    assert read_table(write_table(text)).find_identifier_column(match_tips) == ("sample", [1, 2, 0])
    with pytest.raises(PhyloemError, match="both 'rank' and 'sample'"):
        read_table(write_table(text.replace('""', "rank"))).find_identifier_column(match_tips)


def test_other_columns_resolve_an_ambiguous_decimal_mark(write_table):
    assert read_table(write_table("x;y\n1.004;0,5\n118;2\n")).get_numbers("x").tolist() == [1004, 118]
    assert read_table(write_table("x;y\n1,004;0,5\n118;2\n")).get_numbers("x").tolist() == [1.004, 118]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,x\n", "no rows"),
        ("id,y\na,1\n", "no column 'x'. Choose from 'id', 'y'"),
        ("id,x,x\na,1,2\n", "2 columns called 'x'"),
        ("id,x\na,1\n\nb,2,5\nc,3\n", "line 4: more cells"),
        ("id,x\na,1\nb,2 kg\n", "line 3: '2 kg' in the column 'x' is not a number"),
        ("id,x\na,1\nb,inf\n", "line 3: 'inf'"),
        ("id;x\na;1,5\nb;2.5\n", "line 3: '2.5'"),
        ('id,x\na,950\nb,"1,234"\n', "line 3: '1,234'.*thousands"),
        ('id,x\n"a,1\nb,2\n', "line 2: a quote is never closed"),
        ('id,x,note\na,1,\nb,2,"5 cm\nc,3,\n', "line 3: a quote is never closed"),
        (">a\nACGT\n", "holds sequences"),
        (b"id,x\n\x81,1\n", "line 2: the text is not UTF-8"),
        (b"PK\x03\x04", "Excel"),
    ],
)
def test_error_names_location_and_cause(write_table, text, message):
    with pytest.raises(PhyloemError, match=message):
        read_table(write_table(text), required_columns=["x"]).get_numbers("x")


@pytest.mark.parametrize("source", [3, {"a": [1, 2], "b": [1]}, {"a": 1}, {}])
def test_invalid_object_is_rejected(source):
    with pytest.raises(PhyloemError):
        read_table(source)


def test_names_in_an_unnamed_index_become_the_first_column():
    frame = pytest.importorskip("pandas").DataFrame({"mass": [1.5, 2.5]}, index=["cat", "dog"])
    named = frame.rename_axis("index")
    assert repr(read_table(frame)) == repr(read_table(named)) != repr(read_table(frame.reset_index(drop=True)))


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_spreadsheet_gives_the_sheet_with_the_required_columns(tmp_path):
    rows = [["Growth trial"], [], ["id", "size", "kind"], ["a", 1.5, "red"], ["b", 1200.25, "blue"], ["c", "#N/A"]]
    assert_clean_table(read_table(write_workbook(tmp_path / "table.txt", data=rows)))
    path = write_workbook(tmp_path / "table.xlsx", notes=[["author", "year"], ["me", 2020]], data=rows)
    assert_clean_table(read_table_unless_alignment(path, required_columns=["id"]))
    assert_clean_table(read_table(path))
    assert read_table(path, required_columns=["author"]).get_text("year") == ["2020"]


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    path = write_workbook(tmp_path / "table.xlsx", data=[["id", "diet"], ["a", "seed"], ["b"], ["c"]])
    workbook = openpyxl.load_workbook(path)
    workbook["data"].merge_cells("B2:B3")
    workbook.save(path)
    assert read_table(path).get_text("diet") == ["seed", "seed", None]


def test_opendocument_spreadsheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in ("id", "a"))
    with zipfile.ZipFile(tmp_path / "table.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{rows}</table:table>')
    assert read_table(tmp_path / "table.ods").get_text("id") == ["a"]


def test_spreadsheet_cell_types_are_preserved(tmp_path):
    rows = [["id", "x", "y", "date"], [7, 1.004, "0,5", datetime.date(2021, 7, 2)], [8, 118, "#DIV/0!", None]]
    table = read_table(write_workbook(tmp_path / "table.xlsx", data=rows))
    assert table.get_text("id") == ["7", "8"] and table.get_numbers("x").tolist() == [1.004, 118]
    np.testing.assert_array_equal(table.get_dates("date"), [2021.5, np.nan])
    with pytest.raises(PhyloemError, match="row 3: '#DIV/0!' in the column 'y'"):
        table.get_numbers("y")


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "Err:502", "#####"])
def test_spreadsheet_error_is_not_a_category(write_table, error):
    table = read_table(write_table(f"id,mass,colour\na,1,#FF0000\nb,{error},#1\n"))
    assert table.get_categories("colour") == ["#FF0000", "#1"]
    assert table.find_identifier_column(lambda cells: find_name_indices(["b"], cells)) == ("id", [1])
    with pytest.raises(PhyloemError, match="line 3: .* in the column 'mass' is a spreadsheet error"):
        table.get_categories("mass")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["OMNIVORE", "omnivore", "omnivore", "NA", "seed"], ["omnivore", "omnivore", "omnivore", None, "seed"]),
        (["fore\u0302t", "forêt", "Dry  forest", "dry\u00a0forest"], ["forêt", "forêt", "Dry  forest", "Dry  forest"]),
        (["M", "m", "F"], ["M", "M", "F"]),
        (["seed", "seed."], ["seed", "seed"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["AABB", "AaBb", "aabb"], ["AABB", "AaBb", "aabb"]),
        (["A", "a"], ["A", "a"]),
    ],
)
def test_category_spellings_are_merged_except_for_alleles(cells, expected):
    assert read_table({"x": cells}).get_categories("x") == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["2021-07-02", "2021-01-13"],
        ["2021/7/2", "2021-01-13T10:00:00"],
        ["02/07/2021", "13/01/2021"],
        ["7/2/21", "1/13/21"],
        ["2.7.2021", "13.01.2021"],
        ["2-Jul-2021", "January 13, 2021"],
        ["2021-XX-XX", "13-Jan-21"],
        ["2021", "2021.01.13"],
    ],
)
def test_dates_become_decimal_years(cells):
    table = read_table({"date": [*cells, "?"]})
    assert table.is_date("date")
    np.testing.assert_allclose(table.get_dates("date"), [2021.5, 2021 + 12.5 / 365, np.nan], rtol=1e-12)


@pytest.mark.parametrize("cells", [["2020", "2021"], ["4.3.10", "4.1.12"], ["2020.5", "2021.1"], ["May", "B.1.1.7"]])
def test_numbers_and_lineages_are_not_dates(cells):
    assert not read_table({"x": cells}).is_date("x")


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["01/01/2024", "01/02/2024"], "row 2: .*day or the month first"), (["2024-02-30"], "row 1: .*is not a date")],
)
def test_ambiguous_or_invalid_date_is_rejected(cells, message):
    with pytest.raises(PhyloemError, match=message):
        read_table({"date": cells}).get_dates("date")
