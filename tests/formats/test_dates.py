from datetime import date, timedelta

import pytest

from phyloem.formats.dates import format_date, parse_date_ranges

JUNE_13 = 2016 + 164.5 / 366
JUNE = 2016 + 152 / 366, 2016 + 182 / 366


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2016-06-13", "20160613", "13 June 2016", "13/06/2016", "2016-06-13 00:00:00"], (JUNE_13, JUNE_13)),
        (["2016-06-XX", "2016-06", "2016-06-00", "Jun-2016", "06//2016", "2016-06-??"], JUNE),
        (["2016", "2016-XX-XX", "2016-xx-13", "2016-00-00", "//2016"], (2016, 2017)),
        (
            ["2016.25", "2016,25", "2016.2500", "2,016.25", "2.016,25", "2.01625E+03", "\uff12016.25"],
            (2016.25, 2016.25),
        ),
        (["[2016.1:2016.5]", "2016.1-2016.5", "2016.1 to 2016.5", "2016.1..2016.5"], (2016.1, 2016.5)),
        (["2014-2016", "2014/2016", "2014\u20132016", "2014-01 - 2016-12"], (2014, 2017)),
        (["2016-06-13/2016-06-XX", "2016-06-13 to 2016-06", "[2016-06-13, 2016-06]"], (JUNE_13, JUNE[1])),
        (["201X", "201X-XX-XX"], (2010, 2020)),
        (["1-Jan-68"], (1968 + 0.5 / 366,) * 2),
    ],
)
def test_spellings_give_the_same_range(cells, expected):
    (reading,) = parse_date_ranges(cells)
    assert reading == dict.fromkeys(cells, pytest.approx(expected, abs=1e-9))


@pytest.mark.parametrize("cell", ["2016-02-30", "2016-13", "2017-2016", "42534", "12.5", "-3000", "spring", "1e400"])
def test_invalid_date_has_no_reading(cell):
    assert parse_date_ranges([cell]) == [{}]


@pytest.mark.parametrize(
    ("cell", "date_format", "expected"),
    [
        ("06/07/2016", "day-first", "2016-07-06"),
        ("06/07/2016", "month-first", "2016-06-07"),
        ("06.07.2016", "month-first", "2016-06-07"),
        ("16.06.07", "%y.%m.%d", "2016-06-07"),
        ("2016-06-07", "%d/%m/%Y", "2016-06-07"),
        ("42534", "excel", "2016-06-13"),
        ("-3000", "number", "-3000.0"),
    ],
)
def test_format_selects_one_reading(cell, date_format, expected):
    (reading,) = parse_date_ranges([cell], date_format)
    assert format_date(reading[cell][0]) == expected


def test_every_day_survives_a_round_trip():
    days = [(date(2019, 12, 1) + timedelta(offset)).isoformat() for offset in range(450)]
    (reading,) = parse_date_ranges(days)
    assert [format_date(reading[day][0]) for day in days] == days


def test_two_digit_dates_that_cluster_with_the_year_first_are_ambiguous():
    year_first, day_first = ["20-03-14", "20-04-02", "21-01-25"], ["14-03-20", "02-04-20", "25-01-21"]
    (expected,) = parse_date_ranges(["2020-03-14", "2020-04-02", "2021-01-25"])
    assert len(parse_date_ranges(year_first)) == 2
    for readings in parse_date_ranges(day_first), parse_date_ranges(year_first, "year-first"):
        assert [list(reading.values()) for reading in readings] == [list(expected.values())]
