"""The bars of visible and hidden substitutions beside the tips, their axis, and the column of hidden shares."""

from phyloem.figures.canvas import Canvas, Frame, TextStyle
from phyloem.figures.colours import (
    CONNECTOR_COLOUR,
    HIDDEN_COLOUR,
    MUTED_COLOUR,
    VISIBLE_COLOUR,
    compute_ticks,
    format_tick,
)
from phyloem.figures.dimensions import Dimensions
from phyloem.figures.labels import draw_break_symbol
from phyloem.formats.ticks import round_step

RING_LEGEND_WIDTH = 212


class CountBars:
    """Draws the parts "bars" and "shares". A collapsed clade has neither."""

    def __init__(self, dimensions: Dimensions, canvas: Canvas) -> None:
        self.chart, self.dimensions, self.canvas = dimensions.chart, dimensions, canvas
        self.tips = [tip for tip in dimensions.tips if self.chart.branches[tip].tip_count == 1]
        uncut_branches = [branch for tip in self.tips if not (branch := self.chart.branches[tip]).is_truncated]
        self.max_count = max([1.0, *(branch.visible + branch.hidden for branch in uncut_branches)])
        self.share_decimals = int(all((branch.hidden_percent or 0) < 9.95 for branch in uncut_branches))

    def draw_counts(self, bottom: float) -> None:
        """Draw the parts that the chart has. `bottom` is the y coordinate of the tree's lower edge."""
        if "bars" in self.chart.parts:
            for tip in self.tips:
                self._draw_bar(tip)
            if self.dimensions.is_circular:
                self._draw_circular_axis(bottom)
            else:
                self._draw_rectangular_axis(bottom)
        if "shares" in self.chart.parts and not self.dimensions.is_circular:
            self._draw_shares()

    def _draw_bar(self, tip: int) -> None:
        dimensions, branch = self.dimensions, self.chart.branches[tip]
        frame, start = dimensions.get_row_frame(dimensions.start_rows[tip] + 0.5), dimensions.bar_start
        if branch.notice:
            if not dimensions.is_circular and (tip in dimensions.names or not dimensions.is_dense):
                style = TextStyle(min(12, dimensions.name_style.size), MUTED_COLOUR, italic=True)
                self.canvas.draw_text(*frame.to_page(start + 5), branch.notice, style)
            return
        height = min(15, (0.7 if dimensions.row_height > 4 else 0.9) * dimensions.row_height)
        total = branch.visible + branch.hidden
        ends = [
            start + dimensions.bar_width * count / max(self.max_count, total) for count in (0, branch.visible, total)
        ]
        for begin, end, colour in zip(ends, ends[1:], (VISIBLE_COLOUR, HIDDEN_COLOUR), strict=False):
            if end - begin > 0.02:
                self.canvas.draw_line(frame.to_page(begin), frame.to_page(end), colour, height)
        if total > self.max_count:
            draw_break_symbol(self.canvas, frame, start + 0.85 * dimensions.bar_width, height)

    def _draw_shares(self) -> None:
        dimensions = self.dimensions
        right, top = dimensions.width - dimensions.margin, dimensions.origin[1]
        self.canvas.draw_text(right, top - 27, "hidden", TextStyle(11, MUTED_COLOUR), 1)
        self.canvas.draw_text(right, top - 13, "share", TextStyle(11, MUTED_COLOUR), 1)
        for tip in self.tips:
            if tip in dimensions.names or not dimensions.is_dense:
                percent = self.chart.branches[tip].hidden_percent
                y = dimensions.get_row_frame(dimensions.start_rows[tip] + 0.5).y
                text = "\u2013" if percent is None else f"{percent:.{self.share_decimals}f}%"
                self.canvas.draw_text(right, y, text, TextStyle(min(12, dimensions.name_style.size)), 1)

    def _compute_ticks(self, step_count: int) -> list[float]:
        ticks = [tick for tick in compute_ticks(0, self.max_count, step_count) if tick <= self.max_count * (1 + 1e-9)]
        return ticks if len(ticks) > 1 else [0, round_step(self.max_count / 5)]

    def _draw_rectangular_axis(self, bottom: float) -> None:
        canvas, width = self.canvas, self.dimensions.bar_width
        x, top = self.dimensions.margin + self.dimensions.bar_start, self.dimensions.origin[1]
        canvas.draw_text(x, top - 32, "Tip branches", TextStyle(12, bold=True))
        self._draw_legend(x, top - 13, 1)
        canvas.draw_line((x, top - 3), (x, bottom), CONNECTOR_COLOUR, 0.8)
        canvas.draw_line((x, bottom), (x + width, bottom), CONNECTOR_COLOUR, 0.8)
        for tick in self._compute_ticks(5 if self.max_count < 1000 else 3 if self.max_count < 1e5 else 2):
            tick_x = x + width * tick / self.max_count
            canvas.draw_line((tick_x, bottom), (tick_x, bottom + 4), CONNECTOR_COLOUR, 0.8)
            canvas.draw_text(tick_x, bottom + 13, format_tick(tick), TextStyle(10, MUTED_COLOUR), 0.5)
        canvas.draw_text(x + width / 2, bottom + 29, "Expected substitutions", TextStyle(12), 0.5)

    def _draw_circular_axis(self, bottom: float) -> None:
        canvas, dimensions, zoom = self.canvas, self.dimensions, self.dimensions.zoom
        frame, start, width = Frame(*dimensions.origin, 270), dimensions.bar_start, dimensions.bar_width
        style = TextStyle(dimensions.name_style.size, MUTED_COLOUR)
        canvas.draw_line(frame.to_page(start, -14), frame.to_page(start + width, -14), CONNECTOR_COLOUR, 0.8)
        for tick in self._compute_ticks(3 if width > 45 else 1):
            along = start + width * tick / self.max_count
            canvas.draw_line(frame.to_page(along, -14), frame.to_page(along, -10), CONNECTOR_COLOUR, 0.8)
            canvas.draw_text(*frame.to_page(along, -7), format_tick(tick), style)
        x = dimensions.width - dimensions.margin - RING_LEGEND_WIDTH * zoom
        canvas.draw_text(x, bottom + 12 * zoom, "Ring: substitutions on tip branches", TextStyle(round(12 * zoom)))
        self._draw_legend(x, bottom + 30 * zoom, zoom)

    def _draw_legend(self, x: float, y: float, zoom: float) -> None:
        for offset, colour, text in ((0, VISIBLE_COLOUR, "visible"), (62, HIDDEN_COLOUR, "hidden")):
            self.canvas.draw_box(x + offset * zoom, y - 5 * zoom, 10 * zoom, 10 * zoom, colour)
            self.canvas.draw_text(x + (offset + 14) * zoom, y, text, TextStyle(round(11 * zoom)))
