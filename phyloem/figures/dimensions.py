"""The sizes of a tree panel's rows and columns, in page units."""

import math
from itertools import accumulate

from phyloem.errors import PhyloemError
from phyloem.figures.canvas import Frame, TextStyle
from phyloem.figures.chart import DEFAULT_PAGE_WIDTH, PRINT_NAME_SIZE, Chart
from phyloem.figures.colours import PLAIN_COLOUR, TEXT_COLOUR
from phyloem.trees.clades import compute_depths

ARC_DEGREES = 348  # the remaining gap holds the axis of the bars
START_DEGREES = 270 + (360 - ARC_DEGREES) / 2
MARGIN_FRACTION = 0.026
BAR_WIDTH, SHARE_WIDTH, SWATCH_WIDTH = 130, 48, 16
CELL_WIDTH, STRIP_GAP, BRACKET_WIDTH = 14, 5, 16
MIN_TREE_WIDTH, MIN_FIXED_TREE_WIDTH = 560, 60
# Beyond these limits, in page units and tips, rows are compressed and some names are omitted.
MAX_HEIGHT, MAX_CIRCULAR_NAMES = 26_000, 600


class Dimensions:
    """The layout of a chart. Positions are distances along a row from `origin`: the left edge, or the centre.

    Rectangular rows hold the tree, names, strips, clade labels and bars, in this order.
    Circular rows hold the tree, bars, strips, names and clade labels.

    scale : page units per unit of branch length
    root_position, tree_end : where the root lies, and where the space for branches ends
    zoom : the magnification of the header and footer
    """

    bar_start: float
    bar_width: float
    clade_start: float
    name_start: float
    root_position: float
    row_height: float
    scale: float
    strip_start: float
    tree_end: float
    width: float

    def __init__(self, chart: Chart, row_factor: float = 1) -> None:
        """`row_factor` multiplies the automatic height of rectangular rows."""
        self.chart, self.is_circular, self.origin = chart, chart.layout == "circular", (0.0, 0.0)
        self.tips: list[int] = chart.tree.tips.tolist()
        row_counts = [
            0 if children else branch.row_count
            for branch, children in zip(chart.branches, chart.tree.children, strict=True)
        ]
        # The clade of `node` covers the rows from `start_rows[node]` to `start_rows[clade_ends[node]]`.
        self.start_rows = [0, *accumulate(row_counts)]
        self.row_count = self.start_rows[-1]
        self.depths = compute_depths(chart.tree)
        self.name_style = self._choose_name_style()
        self.clade_style = TextStyle(self.name_style.size + 1, self.name_style.colour, bold=True)
        self.swatch_width = SWATCH_WIDTH * bool(chart.tip_colours)
        self.cell_starts = list(
            accumulate(
                STRIP_GAP * strip.starts_group + CELL_WIDTH * bool(index) for index, strip in enumerate(chart.strips)
            )
        )
        self.strip_width = self.cell_starts[-1] + CELL_WIDTH if chart.strips else 0
        interval_limits = [
            depth + limit
            for depth, branch in zip(self.depths, chart.branches, strict=True)
            for limit in branch.interval or ()
        ]
        self.min_depth, self.max_depth = min([0.0, *interval_limits]), max([chart.depth, *interval_limits])
        self.names: dict[int, str] = {}
        if self.is_circular:
            self._fit_circular()
        else:
            self._fit_rectangular(row_factor)
        self.margin = MARGIN_FRACTION * self.width
        self.zoom = 1.0 if chart.page.font_size else self.width / DEFAULT_PAGE_WIDTH
        self.label_size = 11 if chart.layout == "rectangular" or self.row_count <= 30 or chart.page.font_size else 9
        if chart.is_plain:
            is_coloured = any(branch.colour != PLAIN_COLOUR for branch in chart.branches)
            self.thickness = min(max(self.row_height / 6, 0.8), 2.2 if is_coloured else 1.4)
        else:
            self.thickness = min(max(self.row_height / 6, 1.1), 2.6 if self.is_circular else 4)

    @property
    def is_dense(self) -> bool:
        """Whether rows are lower than names, so that only some tips are named."""
        return self.row_height < self.name_style.size + 1.5

    @property
    def are_names_aligned(self) -> bool:
        return self.is_circular or self.is_dense or "guides" in self.chart.parts

    def get_row_frame(self, row: float) -> Frame:
        """Return the frame that runs from `origin` along `row`. The centre of the first row is 0.5."""
        x, y = self.origin
        if self.is_circular:
            return Frame(x, y, (START_DEGREES + ARC_DEGREES * row / self.row_count) % 360)
        return Frame(x, y + row * self.row_height)

    def get_row_range(self, node: int) -> tuple[int, int]:
        return self.start_rows[node], self.start_rows[self.chart.tree.clade_ends[node]]

    def get_position(self, depth: float) -> float:
        return self.root_position + depth * self.scale

    def get_tip_end(self, tip: int) -> float:
        """Return the position at which the branch of `tip`, its triangle and its interval end."""
        return self.get_position(self._get_tip_depth(tip))

    def _get_tip_depth(self, tip: int) -> float:
        branch = self.chart.branches[tip]
        return self.depths[tip] + max(branch.triangle_length, branch.interval[1] if branch.interval else 0)

    def _choose_name_style(self) -> TextStyle:
        chart, count = self.chart, self.row_count
        if chart.page.font_size:
            size = PRINT_NAME_SIZE
        elif self.is_circular:
            size = 13 if count <= 150 else 10 if count <= MAX_CIRCULAR_NAMES else 11
        else:
            size = 10 if chart.layout == "compact" else 14 if count <= 30 else 13
        colour = PLAIN_COLOUR if chart.is_plain else TEXT_COLOUR
        return TextStyle(size, colour, italic=chart.page.italic)

    def _set_names(self, max_width: float) -> None:
        """Name the tips that `row_height` has room for, by priority: marked, collapsed, truncated, most hidden."""
        branches, named_tips = self.chart.branches, self.tips
        if self.is_dense:
            min_gap, named_tips = math.ceil(2 * (self.name_style.size + 1.5) / self.row_height), []
            is_blocked = bytearray(2 * self.row_count + min_gap)  # by half rows
            priorities = {
                tip: (bool(branch.mark), branch.tip_count, branch.is_truncated, branch.hidden)
                for tip, branch in ((tip, branches[tip]) for tip in self.tips)
            }
            for tip in sorted(self.tips, key=priorities.__getitem__, reverse=True):
                centre = 2 * self.start_rows[tip] + branches[tip].row_count
                if not is_blocked[centre]:
                    named_tips.append(tip)
                    start, end = max(0, centre - min_gap + 1), centre + min_gap
                    is_blocked[start:end] = b"\1" * (end - start)
        named_tips = named_tips if "names" in self.chart.parts else []
        texts = self.name_style.shorten_names((self.chart.tree.names[tip] for tip in named_tips), max_width)
        self.names = dict(zip(named_tips, texts, strict=True))
        self.name_widths = {tip: self.name_style.measure_width(text) for tip, text in self.names.items()}
        self.name_width = self.swatch_width + max(self.name_widths.values(), default=0)

    def _set_clade_labels(self, max_width: float) -> float:
        """Put each label in a column beyond those of the clades it contains. Return the total width."""
        labels, clade_ends = self.chart.clade_labels, self.chart.tree.clade_ends
        self.clade_labels = dict(zip(labels, self.clade_style.shorten_names(labels.values(), max_width), strict=True))
        self.lengthwise_labels: set[int] = set()  # those that run along their bracket
        levels: dict[int, int] = {}
        for node in sorted(labels, reverse=True):
            levels[node] = max((level + 1 for inner, level in levels.items() if inner < clade_ends[node]), default=0)
        level_widths = [0.0] * (max(levels.values(), default=-1) + 1)
        widths = {node: self.clade_style.measure_width(text) for node, text in self.clade_labels.items()}
        if self.is_circular or self.chart.page.is_width_fixed:
            heights = {node: self.row_height * len(range(*self.get_row_range(node))) for node in labels}
            long_nodes = {node for node in labels if widths[node] + 6 > heights[node]}
            # One label that must run across its bracket sets the width of its column, so all in it do the same.
            wide_levels = {levels[node] for node in long_nodes}
            self.lengthwise_labels = {node for node in labels if levels[node] not in wide_levels}
        for node in labels:
            width = self.clade_style.size if node in self.lengthwise_labels else widths[node]
            level_widths[levels[node]] = max(level_widths[levels[node]], width + BRACKET_WIDTH)
        self.bracket_offsets = {node: sum(level_widths[:level]) + 9 for node, level in levels.items()}
        return sum(level_widths)

    def _fit_rectangular(self, row_factor: float) -> None:
        chart, page, count, size = self.chart, self.chart.page, self.row_count, self.name_style.size
        has_side_labels = chart.has_side_labels
        if chart.layout == "compact":
            row_height = max(size + 3, min(20, 900 / count))
        elif has_side_labels or chart.parts & {"bars", "shares"}:
            row_height = max(32, min(52, 0.9 * page.page_width / count))
        else:
            row_height = max(size + 7, min(40, 0.4 * page.page_width / count))
        height = page.height / page.mm_per_unit if page.height else min(row_factor * row_height * count, MAX_HEIGHT)
        self.row_height = height / count
        self.bar_width = BAR_WIDTH * ("bars" in chart.parts)
        count_width = self.bar_width + SHARE_WIDTH * ("shares" in chart.parts)
        count_width += 24 * bool(count_width)
        clade_width = self._set_clade_labels(0.2 * page.page_width)
        track_width = self.strip_width + clade_width + count_width
        free_width = page.page_width * (1 - 2 * MARGIN_FRACTION) - track_width
        self._set_names(min(48 * size, 0.55 * free_width) if page.is_width_fixed else 48 * size)
        self.tree_end = free_width - self.name_width
        if page.is_width_fixed:
            self._check_tree_width(self.tree_end)
        else:
            self.tree_end = max(self.tree_end, MIN_TREE_WIDTH * min(1, page.page_width / DEFAULT_PAGE_WIDTH))
        self.name_start, self.strip_start = self.tree_end, self.tree_end + self.name_width
        self.clade_start = self.strip_start + self.strip_width
        self.bar_start = self.clade_start + clade_width + 24
        self.width = (self.strip_start + track_width) / (1 - 2 * MARGIN_FRACTION)
        # Leave room for the first tick label of a time axis.
        left_padding = 14 * bool(chart.time_axis)
        if self.are_names_aligned:
            branch_width = self.tree_end - left_padding - (38 if has_side_labels else 14)
            self.scale = branch_width / (self.max_depth - self.min_depth)
        else:
            # Each name follows its own tip, so a long name limits the scale only by the depth of that tip.
            branch_width = self.strip_start - left_padding - self.swatch_width - 6
            limits = [(branch_width - self.name_widths.get(tip, 0), self._get_tip_depth(tip)) for tip in self.tips]
            limits.append((branch_width, self.max_depth))
            self.scale = min(width / (depth - self.min_depth) for width, depth in limits if depth > self.min_depth)
        self.root_position = left_padding - self.min_depth * self.scale

    def _fit_circular(self) -> None:
        chart, page, count, size = self.chart, self.chart.page, self.row_count, self.name_style.size
        arc = math.radians(ARC_DEGREES)
        if page.is_width_fixed:
            outer_radius, max_name_width = page.page_width * (0.5 - MARGIN_FRACTION), 0.2 * page.page_width
            longest_name = max(chart.tree.tip_names, key=self.name_style.measure_width) * ("names" in chart.parts)
            name_width = self.swatch_width + min(max_name_width, self.name_style.measure_width(longest_name))
            self.row_height = (outer_radius - name_width) * arc / count
            clade_width = self._set_clade_labels(0.15 * page.page_width)
            self.name_start = outer_radius - name_width - clade_width
            self.row_height = self.name_start * arc / count
            self._set_names(max_name_width)
        else:
            min_radius = max(400, count * (size + 1.6) / arc) if count <= MAX_CIRCULAR_NAMES else 720
            self.name_start = min_radius + self.strip_width
            self.row_height = self.name_start * arc / count
            clade_width = self._set_clade_labels(0.2 * page.page_width)
            self._set_names(48 * size)
        self.strip_start = self.name_start - self.strip_width - 8 + 3 * bool(chart.strips)
        self.bar_width = 0.13 * self.name_start * ("bars" in chart.parts)
        self.bar_start = self.tree_end = self.strip_start - self.bar_width
        self.clade_start = self.name_start + self.name_width
        self.outer_radius = self.clade_start + clade_width + 6
        self._check_tree_width(self.tree_end)
        self.width = page.page_width
        if not page.is_width_fixed:
            self.width = max(self.width, 2 * self.outer_radius / (1 - 2 * MARGIN_FRACTION))
        # Offset the root from the centre, where the first connectors would overlap.
        inner_radius = self.tree_end * min(0.12 + count / 5000, 0.36)
        self.scale = (self.tree_end - inner_radius - 8) / (self.max_depth - self.min_depth)
        self.root_position = inner_radius - self.min_depth * self.scale

    def _check_tree_width(self, tree_width: float) -> None:
        if tree_width < MIN_FIXED_TREE_WIDTH:
            page = self.chart.page
            raise PhyloemError(
                f"A width of {page.width:g} mm leaves no room for the tree beside text of {page.font_size:g} points. "
                "Raise `width`, lower `font_size`, or draw fewer columns beside the tips."
            )
