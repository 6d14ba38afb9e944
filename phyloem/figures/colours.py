"""Colour scales and their legends."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from phyloem.formats.ticks import round_step

PLAIN_COLOUR, TEXT_COLOUR, MUTED_COLOUR = "#000000", "#1a1d23", "#59616d"
RULE_COLOUR, GUIDE_COLOUR, PANEL_COLOUR, INTERVAL_COLOUR = "#c3c9d1", "#e4e7eb", "#f2f3f5", "#b5d3ee"
CONNECTOR_COLOUR, MISSING_COLOUR, VISIBLE_COLOUR, HIDDEN_COLOUR = "#7a828c", "#a9afb8", "#c3c9d1", "#39414d"
MARK_COLOUR, HIGHLIGHT_COLOUR, NEUTRAL_INTERVAL_COLOUR = "#b83c00", "#ffc48a", "#dadde2"
UNSELECTED_COLOUR = "#9a9a9a"
# Reversed viridis without its yellow end, which has too little contrast on white.
GRADIENT_STOPS = ("#9bd93c", "#5ac864", "#2db27d", "#1e9b8a", "#25838e", "#2f6c8e", "#3b528b", "#453581", "#440154")
CATEGORY_COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#7f3c8d", "#3fa7d6", "#8c564b", "#6b8e23", "#d62246",
    "#1b2a6b", "#006d6f",
)  # fmt: skip


@dataclass(frozen=True)
class Legend:
    """`ticks` holds (gradient position from 0 to 1, text) pairs, and `swatches` (colour, text) pairs."""

    caption: str
    ticks: tuple[tuple[float, str], ...] = ()
    swatches: tuple[tuple[str, str], ...] = ()
    has_round_swatches: bool = False


def interpolate_gradient(fraction: float) -> str:
    position = min(max(fraction, 0.0), 1.0) * (len(GRADIENT_STOPS) - 1)
    stop = min(int(position), len(GRADIENT_STOPS) - 2)
    low, high = (bytes.fromhex(colour[1:]) for colour in GRADIENT_STOPS[stop : stop + 2])
    return "#" + bytes(round(a + (b - a) * (position - stop)) for a, b in zip(low, high, strict=True)).hex()


def compute_ticks(low: float, high: float, step_count: int) -> list[float]:
    """Return round values that span `low` to `high` in about `step_count` steps."""
    if high - low <= 1e-9 * max(abs(low), abs(high), 1e-3):
        high = low + max(abs(low), 1.0)
    step = round_step((high - low) / step_count)
    return [step * index for index in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def format_tick(value: float) -> str:
    return f"{value:,.0f}" if 9999 < abs(value) < 1e9 and value == round(value) else f"{value:.8g}"


def colour_numbers(values: Sequence[float | None], caption: str, low: float, high: float) -> tuple[list[str], Legend]:
    ticks = compute_ticks(low, high, 6)
    start, span = ticks[0], ticks[-1] - ticks[0]
    colours = [MISSING_COLOUR if value is None else interpolate_gradient((value - start) / span) for value in values]
    return colours, Legend(caption, ticks=tuple(((tick - start) / span, format_tick(tick)) for tick in ticks))


def colour_categories(
    values: Sequence[str | None], caption: str, palette: Mapping[str, str], first_index: int = 0
) -> tuple[list[str], Legend]:
    """Give each of the most frequent categories its own colour, and all others one shared colour.

    `palette` fixes the colours of some categories. The rest take `CATEGORY_COLOURS` cyclically from `first_index`.
    """
    counts = Counter(value for value in values if value is not None)
    automatic_names = [name for name, _ in counts.most_common() if name not in palette][: len(CATEGORY_COLOURS)]
    colour_by_name = {name: colour for name, colour in palette.items() if name in counts}
    for index, name in enumerate(sorted(automatic_names), first_index):
        colour_by_name[name] = CATEGORY_COLOURS[index % len(CATEGORY_COLOURS)]
    swatches = [(colour, name) for name, colour in sorted(colour_by_name.items())]
    if other_names := [name for name in counts if name not in colour_by_name]:
        swatches.append((TEXT_COLOUR, f"{len(other_names)} more" if other_names[1:] else other_names[0]))
    colours = [MISSING_COLOUR if value is None else colour_by_name.get(value, TEXT_COLOUR) for value in values]
    return colours, Legend(caption, swatches=tuple(swatches))


def lighten_colour(colour: str, opacity: float) -> str:
    """Return the opaque colour that `colour` has at `opacity` on white."""
    return "#" + bytes(round(255 - opacity * (255 - channel)) for channel in bytes.fromhex(colour[1:])).hex()
