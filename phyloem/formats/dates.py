"""Calendar dates in table cells, as decimal years."""

import math
import re
from calendar import isleap, monthrange
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date, datetime, timedelta

from phyloem.formats.cells import normalise_text

_TIME_OF_DAY = re.compile(r"[T ]\s*\d\d?:\d\d.*")
# Nextstrain's 2016-03-XX
_UNKNOWN_FIELDS = re.compile(r"(?i)(?:(?<=^\d{4})|(?<=^\d{4}[-/]\d\d))[-/](?:XX|\?\?|00)(?:[-/](?:XX|\?\?|\d\d))?$")
_SEPARATORS = re.compile(r"[-/., ]+")
_DATE_FIELDS = re.compile(r"(?i)(?:\d{1,4}|[a-z]{3})(?:\s+(?:\d{1,4}|[a-z]{3})){0,2}")
# These formats have one reading. "%b" is the first three letters of an English month.
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%Y %m", "%b %Y", "%m %Y", "%Y")
_DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
_ORDERED_FORMATS = {"day-first": _DAY_FIRST_FORMATS, "month-first": _MONTH_FIRST_FORMATS, "year-first": ("%y %m %d",)}
NAMED_FORMATS = (*_ORDERED_FORMATS, "excel", "number")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?")
_FORMATTED_YEAR = re.compile(r"[12]([,. '])\d{3}(?!\1)[.,]\d+|[12][.,]\d{4,}E\+?0?3")
_RANGE_SEPARATOR = re.compile(r"\s+(?:TO|-)\s+|\s*(?:\.\.|--|[-/:;,\u2013\u2014])\s*")
_EXCEL_EPOCH = datetime(1899, 12, 30)

# The first and the last decimal year that a date may mean. A single day is its midpoint.
DateRange = tuple[float, float]


def parse_dates(cells: Collection[str]) -> list[dict[str, float]]:
    """Return the decimal year of each cell that is a date, for each field order that parses the most cells.

    There are several results if day-first and month-first order are both possible and disagree, or if cells such as
    20-03-14 are closer together with the year first.
    """
    readings = _list_readings(cells, _parse_calendar_date)
    return [{cell: (low + high) / 2 for cell, (low, high) in reading.items()} for reading in readings]


def parse_date_ranges(cells: Collection[str], date_format: str | None = None) -> list[dict[str, DateRange]]:
    """Like `parse_dates`, but also for decimal years and ranges, and keeping the span of an incomplete date.

    date_format : one of `NAMED_FORMATS`, or a `strptime` format. Cells with only one reading need not follow it.
    """
    if date_format is None:
        return _list_readings(cells, _parse_date_range)
    ordered_formats = _ORDERED_FORMATS.get(date_format, ())
    return [{cell: span for cell in cells if (span := _parse_date_range(cell, ordered_formats, date_format))}]


def format_date(decimal_year: float) -> str:
    """Return the ISO date of the day that contains `decimal_year`, or a number outside the years 1 to 9999."""
    year = math.floor(decimal_year)
    if not 1 <= year <= 9999:
        return f"{decimal_year:.1f}"
    return (date(year, 1, 1) + timedelta(int((decimal_year - year) * (365 + isleap(year))))).isoformat()


def _list_readings(
    cells: Collection[str], parse: Callable[[str, tuple[str, ...]], DateRange | None]
) -> list[dict[str, DateRange]]:
    day_first, month_first, year_first = (
        {cell: value for cell in cells if (value := parse(cell, formats)) is not None}
        for formats in _ORDERED_FORMATS.values()
    )
    readings = [day_first, month_first]
    if len(day_first) != len(month_first) or day_first == month_first:
        readings = [max(readings, key=len)]
    # Most two-digit dates can be read with the year first, but the days then scatter them over decades.
    if year_first and year_first.keys() == readings[0].keys():
        spans = [max(reading.values())[1] - min(reading.values())[0] for reading in (year_first, *readings)]
        readings += [year_first] * (spans[0] < min(spans[1:]))
    return readings


def _parse_date_range(cell: str, ordered_formats: tuple[str, ...], date_format: str = "") -> DateRange | None:
    text = normalise_text(cell).upper().strip("[]() ")
    if len(text) > 80:
        return None
    if span := _parse_single_date(text, ordered_formats, date_format):
        return span
    for separator in _RANGE_SEPARATOR.finditer(text):
        first = _parse_single_date(text[: separator.start()], ordered_formats, date_format)
        last = first and _parse_single_date(text[separator.end() :], ordered_formats, date_format)
        if first and last and (first[0] < last[1] or first == last):
            return first[0], last[1]
    return None


def _parse_single_date(text: str, ordered_formats: tuple[str, ...], date_format: str) -> DateRange | None:
    if "%" in date_format:
        with suppress(ValueError, re.error):
            return _convert_to_range(datetime.strptime(text, date_format), date_format)
    if _FORMATTED_YEAR.fullmatch(text):  # a spreadsheet's number format: 2,016.45 or 2.01645E+03
        digits = re.sub(r"\D", "", text.partition("E")[0])
        text = f"{digits[:4]}.{digits[4:]}"
    if _NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
        if date_format == "number" or re.fullmatch(r"\d{4}[.,]\d+", text):
            return number, number
        if date_format == "excel" and 10_000 <= number < 100_000:
            return _convert_to_range(_EXCEL_EPOCH + timedelta(number), "%d")
        text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text)
    if match := re.fullmatch(r"(?i)(\d\d\d?)(X+)(?:-XX){0,2}", text):  # 201X is a decade
        start = int(match[1]) * (span := 10.0 ** len(match[2]))
        return (start, start + span) if len(match[1] + match[2]) == 4 else None
    return _parse_calendar_date(text, ordered_formats, date_format in _ORDERED_FORMATS)


def _parse_calendar_date(cell: str, ordered_formats: tuple[str, ...], is_order_given: bool = False) -> DateRange | None:
    """Return the day, month or year that `cell` names."""
    text = _UNKNOWN_FIELDS.sub("", _TIME_OF_DAY.sub("", cell))
    if not 4 <= len(text) <= 30 or not re.search(r"\d\d", text) or re.fullmatch(r"\d+\.\d+|-\d+", text):
        return None
    formats = _UNAMBIGUOUS_FORMATS + ordered_formats
    if re.fullmatch(r"\d\d?\.\d\d?\.\d{4}", text):  # dates with dots are day-first by convention
        formats = ordered_formats if is_order_given else _DAY_FIRST_FORMATS
    elif re.fullmatch(r"[\d.]+", text):  # a lineage such as 4.3.10 is no date
        formats = ("%Y %m %d", "%Y")
    text = re.sub(r"(?i)\b([a-z]{3})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b", r"\1", text)
    text = _SEPARATORS.sub(" ", text).strip()
    if not _DATE_FIELDS.fullmatch(text):  # strptime is slow to reject a column of identifiers
        return None
    for format in formats:
        with suppress(ValueError):
            return _convert_to_range(datetime.strptime(text, format), format)
    return None


def _convert_to_range(start: datetime, format: str) -> DateRange:
    if "%y" in format and start.year > date.today().year:  # strptime reads 68 as 2068
        start = start.replace(year=start.year - 100)
    n_year_days, first_day = 365 + isleap(start.year), start.timetuple().tm_yday - 1
    if re.search("%[dj]", format):
        return (midpoint := start.year + (first_day + 0.5) / n_year_days), midpoint
    n_days = monthrange(start.year, start.month)[1] if re.search("%[mbB]", format) else n_year_days
    return start.year + first_day / n_year_days, start.year + (first_day + n_days) / n_year_days
