"""The content of a tree figure, as picklable values for the Qt subprocess."""

from dataclasses import dataclass
from typing import NamedTuple

from phyloem.figures.colours import Legend, compute_ticks, format_tick
from phyloem.formats.ticks import compute_date_ticks
from phyloem.trees.tree import Tree

MAX_PIXELS, DEFAULT_PIXELS = 400e6, 12e6  # PNG size: the limit, and the target without `dpi`
MM_PER_INCH, DEFAULT_WIDTH = 25.4, 180.0  # millimetres
DEFAULT_PAGE_WIDTH = 1000  # page units
PRINT_NAME_SIZE = 12  # With `font_size`, tip names are this many page units high.


@dataclass(frozen=True)
class TextTable:
    """A small table. `header_rows` holds the indices of the rows that name the cells below them."""

    heading: str
    rows: list[list[str]]
    header_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class BranchStyle:
    """The appearance of one node and of the branch above it.

    symbol_colour : of the circle that shows the node's support, or the root's state; "" for no circle
    is_truncated : whether the branch is drawn shorter than its length
    notice : the reason why its counts are omitted, or ""
    interval : the limits of the node's date, as distances from the node
    tip_count : in the node's clade. Where it exceeds 1 at a tip of the chart, the clade is collapsed.
    triangle_length, row_count : the size of a collapsed clade, in units of branch length and in rows
    """

    colour: str
    label_above: str = ""
    label_below: str = ""
    node_label: str = ""
    symbol_colour: str = ""
    mutations: tuple[str, ...] = ()
    mark: str = ""
    is_truncated: bool = False
    notice: str = ""
    visible: float = 0.0
    hidden: float = 0.0
    hidden_percent: float | None = None
    interval: tuple[float, float] | None = None
    tip_count: int = 1
    triangle_length: float = 0.0
    row_count: int = 1


class Strip(NamedTuple):
    """A column of cells beside the tips. `colours` has one entry for each node."""

    heading: str
    colours: list[str]
    starts_group: bool


class TimeAxis(NamedTuple):
    """A node's time is `root_time` plus its depth on a calendar axis, and minus its depth on an axis of ages."""

    root_time: float
    is_calendar: bool

    def compute_ticks(self, min_depth: float, max_depth: float, step_count: int) -> list[tuple[float, str]]:
        """Return (depth, text) pairs for round times, at about `step_count` steps."""
        sign = 1 if self.is_calendar else -1
        low, high = sorted(self.root_time + sign * depth for depth in (min_depth, max_depth))
        if self.is_calendar:
            ticks = compute_date_ticks(low, high, step_count)
        else:
            times, tolerance = compute_ticks(low, high, step_count), 1e-3 * (high - low)
            ticks = [(time, format_tick(time)) for time in times if low - tolerance <= time <= high + tolerance]
        return [(sign * (time - self.root_time), text) for time, text in ticks]


class PageSettings(NamedTuple):
    """The options of `phyloem.draw` with these names."""

    font: str | None = None
    font_size: float | None = None
    italic: bool = False
    width: float | None = None
    height: float | None = None

    @property
    def mm_per_unit(self) -> float:
        """The size of a page unit, unless `width` without `font_size` scales the figure."""
        return self.font_size * MM_PER_INCH / 72 / PRINT_NAME_SIZE if self.font_size else 0.18

    @property
    def page_width(self) -> float:
        """In page units: the exact width if `is_width_fixed`, and otherwise the minimum."""
        return (self.width or DEFAULT_WIDTH) / self.mm_per_unit if self.font_size else DEFAULT_PAGE_WIDTH

    @property
    def is_width_fixed(self) -> bool:
        return bool(self.font_size and self.width)


@dataclass(frozen=True)
class Chart:
    """A tree figure.

    tree : with the drawn lengths and tip names; a collapsed clade is one tip
    branches : one for each node, including the root
    parts : the members of `PARTS` that are drawn
    label_captions : for the labels above a branch, at its node and below it; "" where there are none
    legends : (heading, legend) pairs
    tip_colours : one for each node, or empty. Names are coloured too if `has_coloured_names`.
    clade_labels, clade_shades : by node
    reports_omissions : whether a note lists the labels that found no room
    may_align_names : whether the part "guides" may be added to make room for support
    """

    tree: Tree
    depth: float
    branches: list[BranchStyle]
    layout: str
    is_plain: bool
    parts: frozenset[str]
    page: PageSettings
    title: str
    subtitle: str
    length_unit: str
    time_axis: TimeAxis | None
    label_captions: tuple[str, str, str]
    legends: list[tuple[str, Legend]]
    tip_colours: list[str]
    has_coloured_names: bool
    strips: list[Strip]
    clade_labels: dict[int, str]
    clade_shades: dict[int, str]
    model_summary: TextTable | None
    model_tables: list[TextTable]
    notes: list[str]
    reports_omissions: bool
    may_align_names: bool

    @property
    def has_side_labels(self) -> bool:
        """Whether labels or mutations are drawn above or below the branches."""
        return any(self.label_captions[::2]) or any(branch.mutations for branch in self.branches)
