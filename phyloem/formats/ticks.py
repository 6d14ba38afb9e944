"""Round numbers and calendar dates, for the ticks of an axis and the boundaries of periods."""

import calendar
import math
from datetime import date, timedelta


def round_step(min_step: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    unit = 10.0 ** math.floor(math.log10(min_step))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= min_step * (1 - 1e-9))


def compute_date_ticks(low: float, high: float, step_count: int) -> list[tuple[float, str]]:
    """Return (decimal year, text) ticks between `low` and `high`, at about `step_count` years, months or days."""
    min_step = max(high - low, 1 / 365) / step_count
    if min_step > 0.5 or not 1 < low <= high < 9999:
        step = round_step(max(min_step, 1))
        return [(index * step, f"{index * step:.0f}") for index in range(math.ceil(low / step), int(high // step) + 1)]
    if min_step > 1 / 24:
        month_step = next(months for months in (1, 2, 3, 6) if months >= 12 * min_step)
        months = [(year, month) for year in range(int(low), int(high) + 1) for month in range(1, 13, month_step)]
        days, text_length = [date(year, month, 1) for year, month in months], len("2020-01")
    else:
        offsets = range(0, 366 * (int(high) - int(low) + 1), math.ceil(365 * min_step))
        days, text_length = [date(int(low), 1, 1) + timedelta(offset) for offset in offsets], len("2020-01-01")
    ticks = [(_to_decimal_year(day), day.isoformat()[:text_length]) for day in days]
    return [(value, text) for value, text in ticks if low <= value <= high]


def _to_decimal_year(day: date) -> float:
    return day.year + (day.timetuple().tm_yday - 1) / (365 + calendar.isleap(day.year))
