from datetime import date, datetime

import numpy as np
import pytest

from phyloem import PhyloemError
from phyloem.dating.sample_dates import read_name_dates, read_table_dates
from phyloem.formats.dates import format_date
from phyloem.formats.tables import read_table

DAYS = ["2016-06-13", "2015-01-02", "2017-12-30"]


def format_starts(ranges):
    return [None if np.isnan(low) else format_date(low) for low, _ in ranges]


@pytest.mark.parametrize(
    "template",
    [
        "hCoV-19/USA/CA-{number}/{0:%Y}|EPI_ISL_4{number}|{0:%Y-%m-%d}",
        "A/Texas/{number}/{0:%Y}|CY1|{0:%m/%d/%Y}|USA|H3N2/1-1409",
        "s{number}_{0:%Y_%m_%d}_lane1",
        "s{number}-{0:%Y-%m-%d}",
        "{0:%d-%b-%Y}@s{number}",
        "s{number} {0:%Y%m%d}",
    ],
)
def test_names_give_their_most_precise_date(template):
    names = [template.format(date.fromisoformat(day), number=1990 + index) for index, day in enumerate(DAYS)]
    ranges, warnings = read_name_dates([*names, "reference"], None, None)
    assert format_starts(ranges) == [*DAYS, None]
    assert "reference" in warnings[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b_17", "c"], "have no dates"),
        (["a|01/02/2016", "b|03/04/2016"], "day or the month first"),
        (["a|2016-01-01|2016-03-01", "b|2017-01-01|2017-05-01"], "could be the date"),
        (["a/1977/2009", "b/1999/2011"], "could be the date"),
    ],
)
def test_unclear_names_are_refused(names, message):
    with pytest.raises(PhyloemError, match=message):
        read_name_dates(names, None, None)


def test_pattern_selects_the_field():
    assert read_name_dates(["a/1977/2009", "b/1999/2011"], r"/(\d+)$", None)[0].tolist() == [[2009, 2010], [2011, 2012]]


def test_spreadsheet_date_cells_are_read(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    cells = [date(2016, 6, 13), datetime(2015, 1, 2, 14, 30), "2017-12-30", 2016, 2016.5, None]
    for row in [("Strain", "Date"), *zip("abcdef", cells, strict=True)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "dates.xlsx")
    ranges, _ = read_table_dates(read_table(tmp_path / "dates.xlsx"), "date", list("abcdef"), None)
    assert format_starts(ranges) == [*DAYS, "2016-01-01", "2016-07-02", None]


def test_only_rows_of_the_sequences_are_read():
    table = read_table({"name": list("xbaac"), "date": ["spring", "XXXX-XX-XX", DAYS[0], DAYS[0], "not collected"]})
    ranges, warnings = read_table_dates(table, "date", list("abcd"), None)
    assert format_starts(ranges) == [DAYS[0], None, None, None]
    assert warnings == ["The table has no row for 1 sequence(s), whose dates are estimated: d."]


@pytest.mark.parametrize(
    ("names", "cells", "message"),
    [
        ("ab", ["01/02/2016", "03/04/2016"], "row 1: .*day or the month first"),
        ("ab", ["13/02/2016", "02/13/2016"], "row 1: .*day or the month first"),
        ("ab", ["2016-01-01", "2016-02-30"], "row 2: .*not a date"),
        ("ab", ["42534", "42600"], "excel"),
        ("aa", ["2016", "2017"], "another date"),
        ("xy", ["2016", "2017"], "holds sequence names"),
    ],
)
def test_unclear_table_is_refused(names, cells, message):
    with pytest.raises(PhyloemError, match=message):
        read_table_dates(read_table({"name": list(names), "date": cells}), "date", ["a", "b"], None)
