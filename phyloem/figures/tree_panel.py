"""The tree panel: branches, tip names, strips, clades and the length axis."""

import math
from itertools import groupby

from phyloem.figures.canvas import Canvas, Frame, Point, TextStyle
from phyloem.figures.chart import TimeAxis
from phyloem.figures.colours import (
    CONNECTOR_COLOUR,
    GUIDE_COLOUR,
    INTERVAL_COLOUR,
    NEUTRAL_INTERVAL_COLOUR,
    RULE_COLOUR,
    lighten_colour,
)
from phyloem.figures.count_bars import CountBars
from phyloem.figures.dimensions import ARC_DEGREES, CELL_WIDTH, Dimensions
from phyloem.figures.geometry import draw_branches
from phyloem.figures.labels import Labeller
from phyloem.figures.occupancy import LINE, TEXT, OccupancyGrid
from phyloem.formats.ticks import round_step

STRIP_HEADING_STYLE, MAX_STRIP_HEADING_WIDTH = TextStyle(11), 120
SHADE_OPACITY, TRIANGLE_OPACITY = 0.16, 0.2


class TreePanel:
    """Draws a chart's tree below the y coordinate `top`, on construction.

    Attributes
    ----------
    background, geometry, foreground : the graphics items, from back to front
    bottom : the y coordinate below the panel and its axes
    omissions : the labels that found no room
    """

    def __init__(self, dimensions: Dimensions, top: float) -> None:
        chart = self.chart = dimensions.chart
        self.dimensions = dimensions
        self.background, self.foreground = Canvas(), Canvas()
        if dimensions.is_circular:
            dimensions.origin = dimensions.width / 2, top + dimensions.outer_radius
            tree_bottom, right = top + 2 * dimensions.outer_radius, dimensions.width - 4
            self._draw_circular_strip_headings()
        else:
            top = self._draw_rectangular_strip_headings(top + 8)
            dimensions.origin = dimensions.margin, top
            tree_bottom = top + dimensions.row_height * dimensions.row_count + 4
            right = (
                dimensions.margin
                + (dimensions.tree_end if dimensions.are_names_aligned else dimensions.strip_start)
                - 3
            )
        self.geometry = draw_branches(dimensions)
        self.occupancy = OccupancyGrid((2, top - 8, right, tree_bottom + 2))
        if dimensions.is_circular:
            self.occupancy.cover_outside(dimensions.origin, dimensions.tree_end - 1)
        self._draw_shades()
        has_scale = "scale" in chart.parts
        if has_scale and chart.time_axis:
            self._draw_time_axis(chart.time_axis, tree_bottom)
        elif has_scale:
            self._draw_scale_bar(tree_bottom + 12 * dimensions.zoom)
        self._draw_intervals()
        for tip in dimensions.tips:
            self._draw_tip(tip)
        self._draw_strips()
        self._draw_clade_labels()
        CountBars(dimensions, self.foreground).draw_counts(tree_bottom)
        self.omissions = Labeller(dimensions, self.geometry, self.foreground, self.occupancy).draw_labels(
            self.background
        )
        self.bottom = tree_bottom + (48 if has_scale or "bars" in chart.parts else 12) * dimensions.zoom

    def _trace_rows(self, start_row: float, end_row: float, position: float) -> list[Point]:
        """Return the points of the line or arc at `position` from `start_row` to `end_row`."""
        dimensions = self.dimensions
        degrees = abs(end_row - start_row) / dimensions.row_count * ARC_DEGREES
        step_count = max(1, math.ceil(degrees)) if dimensions.is_circular else 1
        rows = (start_row + (end_row - start_row) * step / step_count for step in range(step_count + 1))
        return [dimensions.get_row_frame(row).to_page(position) for row in rows]

    def _trace_block(self, start_row: float, end_row: float, start: float, end: float) -> list[Point]:
        return self._trace_rows(start_row, end_row, start) + self._trace_rows(end_row, start_row, end)

    def _draw_tip(self, tip: int) -> None:
        dimensions, branch = self.dimensions, self.chart.branches[tip]
        frame, tip_end = dimensions.get_row_frame(sum(dimensions.get_row_range(tip)) / 2), dimensions.get_tip_end(tip)
        if branch.tip_count > 1:
            self._draw_triangle(tip, frame)
        start = dimensions.name_start if dimensions.are_names_aligned else tip_end + 5
        style = dimensions.name_style._replace(italic=dimensions.name_style.italic and branch.tip_count == 1)
        if self.chart.tip_colours:
            colour, height = self.chart.tip_colours[tip], min(11, dimensions.row_height * branch.row_count)
            self.foreground.draw_line(frame.to_page(start), frame.to_page(start + 11), colour, height)
            style = style._replace(colour=colour) if self.chart.has_coloured_names else style
        if not dimensions.are_names_aligned:
            width = dimensions.swatch_width + dimensions.name_widths.get(tip, 0)
            self.occupancy.cover_box(frame, start + width / 2, 0, width + 4, style.size, TEXT)
        if tip not in dimensions.names:
            return
        upright = frame.make_upright(start + dimensions.swatch_width)
        is_flipped = upright.angle != frame.angle
        self.foreground.draw_text(upright.x, upright.y, dimensions.names[tip], style, is_flipped, upright.angle)
        has_guide = "guides" in self.chart.parts or (self.chart.is_plain and dimensions.are_names_aligned)
        if has_guide and dimensions.tree_end - tip_end > 12:
            # Hundreds of dotted radial lines would cause moire.
            is_solid = dimensions.is_circular and len(dimensions.tips) > 150
            pen = (GUIDE_COLOUR, 0.7) if is_solid else (RULE_COLOUR, 0.9, (1.6, 3.2))
            self.background.draw_line(frame.to_page(tip_end + 3), frame.to_page(dimensions.tree_end - 5), *pen)

    def _draw_triangle(self, tip: int, frame: Frame) -> None:
        dimensions, branch = self.dimensions, self.chart.branches[tip]
        (start_row, end_row), apex = dimensions.get_row_range(tip), dimensions.get_position(dimensions.depths[tip])
        length = max(branch.triangle_length * dimensions.scale, 3)
        corners = [dimensions.get_row_frame(row).to_page(apex + length) for row in (start_row + 0.2, end_row - 0.2)]
        fill = lighten_colour(branch.colour, TRIANGLE_OPACITY)
        self.background.draw_polygon(
            [frame.to_page(apex), *corners], fill, branch.colour, min(dimensions.thickness, 1.4)
        )
        base = math.dist(*corners)
        for step in range(8):
            self.occupancy.cover_box(
                frame, apex + length * (step + 0.5) / 8, 0, length / 8, base * (step + 1) / 8, LINE
            )

    def _draw_intervals(self) -> None:
        height = min(max(self.dimensions.row_height / 2, 2.5), 8)
        # Blue bars would be confused with the pale colours of uncertain states.
        colour = NEUTRAL_INTERVAL_COLOUR if self.chart.tip_colours else INTERVAL_COLOUR
        for frame, length, branch in zip(self.geometry.frames, self.geometry.lengths, self.chart.branches, strict=True):
            if branch.interval:
                start, end = (length + limit * self.dimensions.scale for limit in branch.interval)
                self.background.draw_line(frame.to_page(start), frame.to_page(end), colour, height)

    def _draw_shades(self) -> None:
        dimensions = self.dimensions
        end = dimensions.clade_start if dimensions.is_circular else dimensions.strip_start
        for node, colour in sorted(self.chart.clade_shades.items()):
            start = dimensions.get_position(dimensions.depths[node]) - (self.geometry.lengths[node] / 2 if node else 0)
            points = self._trace_block(*dimensions.get_row_range(node), start, end + 4)
            self.background.draw_polygon(points, lighten_colour(colour, SHADE_OPACITY))

    def _draw_strips(self) -> None:
        dimensions = self.dimensions
        for strip, offset in zip(self.chart.strips, dimensions.cell_starts, strict=True):
            start = dimensions.strip_start + offset
            for colour, group in groupby(dimensions.tips, strip.colours.__getitem__):
                tips = list(group)
                rows = dimensions.start_rows[tips[0]], dimensions.get_row_range(tips[-1])[1]
                self.foreground.draw_polygon(self._trace_block(*rows, start, start + CELL_WIDTH - 1), colour)

    def _draw_rectangular_strip_headings(self, top: float) -> float:
        """Draw vertical headings from `top` down, and return the y coordinate of the first row."""
        dimensions, style = self.dimensions, STRIP_HEADING_STYLE
        headings = style.shorten_names((strip.heading for strip in self.chart.strips), MAX_STRIP_HEADING_WIDTH)
        top += max(map(style.measure_width, headings), default=0)
        for heading, offset in zip(headings, dimensions.cell_starts, strict=True):
            x = dimensions.margin + dimensions.strip_start + offset + CELL_WIDTH / 2
            self.foreground.draw_text(x, top - 5, heading, style, angle=270)
        return top

    def _draw_circular_strip_headings(self) -> None:
        dimensions, style = self.dimensions, STRIP_HEADING_STYLE
        gap_width = math.radians(360 - ARC_DEGREES) * dimensions.strip_start - 6
        headings = style.shorten_names((strip.heading for strip in self.chart.strips), gap_width)
        for heading, offset in zip(headings, dimensions.cell_starts, strict=True):
            x, y = dimensions.origin
            self.foreground.draw_text(x, y - dimensions.strip_start - offset - CELL_WIDTH / 2, heading, style, 0.5)

    def _draw_clade_labels(self) -> None:
        dimensions = self.dimensions
        next_rows: dict[float, float] = {}  # by column, the first row at which a label clears the previous one
        for node, text in sorted(dimensions.clade_labels.items()):
            start_row, end_row = dimensions.get_row_range(node)
            position = dimensions.clade_start + dimensions.bracket_offsets[node]
            style = dimensions.clade_style._replace(
                colour=self.chart.clade_shades.get(node, dimensions.clade_style.colour)
            )
            self.foreground.draw_polyline(self._trace_rows(start_row + 0.12, end_row - 0.12, position), style.colour, 2)
            row = (start_row + end_row) / 2
            if node in dimensions.lengthwise_labels:
                frame = dimensions.get_row_frame(row)
                upright = Frame(*frame.to_page(position + 5 + style.size / 2), frame.angle + 270).make_upright(0)
                self.foreground.draw_text(upright.x, upright.y, text, style, 0.5, upright.angle)
                continue
            row = max(row, next_rows.get(position, 0))
            next_rows[position] = row + (style.size + 1) / dimensions.row_height
            frame = dimensions.get_row_frame(row)
            upright = frame.make_upright(position + 6)
            self.foreground.draw_text(upright.x, upright.y, text, style, upright.angle != frame.angle, upright.angle)

    def _draw_scale_bar(self, y: float) -> None:
        dimensions, zoom, colour = self.dimensions, self.dimensions.zoom, self.dimensions.name_style.colour
        length = round_step(self.chart.depth / 12)
        start, end = dimensions.margin, dimensions.margin + length * dimensions.scale
        self.foreground.draw_line((start, y), (end, y), colour, 1.2 * zoom)
        for x in (start, end):
            self.foreground.draw_line((x, y - 3.5 * zoom), (x, y + 3.5 * zoom), colour, 1.2 * zoom)
        text = f"{length:.12f}".rstrip("0").rstrip(".") if length > 1e-9 else f"{length:g}"
        style = TextStyle(round(12 * zoom), colour)
        text = style.elide_text(f"{text} {self.chart.length_unit}".strip(), 0.9 * dimensions.width)
        self.foreground.draw_text(start, y + 17 * zoom, text, style)

    def _draw_time_axis(self, axis: TimeAxis, bottom: float) -> None:
        dimensions = self.dimensions
        start, end = dimensions.get_position(dimensions.min_depth), dimensions.get_position(dimensions.max_depth)
        step_count = min(max(int((end - start) / (45 if dimensions.is_circular else 75)), 2), 10)
        style, (x, y) = TextStyle(11, dimensions.name_style.colour), dimensions.origin
        for depth, text in axis.compute_ticks(dimensions.min_depth, dimensions.max_depth, step_count):
            position = dimensions.get_position(depth)
            self.background.draw_polyline(self._trace_rows(0, dimensions.row_count, position), GUIDE_COLOUR, 0.8)
            if dimensions.is_circular:
                if style.measure_width(text) < math.radians(360 - ARC_DEGREES) * position:
                    self.foreground.draw_text(x, y - position, text, style, 0.5)
                    self.occupancy.cover_box(Frame(x, y - position), 0, 0, style.measure_width(text), style.size, TEXT)
            else:
                self.foreground.draw_line(
                    (x + position, bottom + 6), (x + position, bottom + 10), CONNECTOR_COLOUR, 0.8
                )
                half_width = style.measure_width(text) / 2
                centre = min(max(x + position, half_width + 2), dimensions.width - half_width - 2)
                self.foreground.draw_text(centre, bottom + 19, text, style, 0.5)
        if not dimensions.is_circular:
            self.foreground.draw_line((x + start, bottom + 6), (x + end, bottom + 6), CONNECTOR_COLOUR, 0.8)
            if not axis.is_calendar:
                caption = f"Age ({self.chart.length_unit})" if self.chart.length_unit else "Age"
                self.foreground.draw_text(x + (start + end) / 2, bottom + 35, caption, style._replace(size=12), 0.5)
