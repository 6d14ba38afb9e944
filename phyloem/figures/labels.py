"""Greedy placement of branch labels. Each takes its first free candidate position, or is omitted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from phyloem.figures.canvas import Canvas, Frame, Point, TextStyle
from phyloem.figures.colours import CONNECTOR_COLOUR, HIGHLIGHT_COLOUR, MARK_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from phyloem.figures.dimensions import Dimensions
from phyloem.figures.geometry import TreeGeometry
from phyloem.figures.occupancy import LINE, TEXT, OccupancyGrid

MIN_FONT_SIZE = 9  # the limit for shrinking a label to fit its branch
MUTATION_COLOUR = "#1b4f8f"
LISTED_MUTATION_COUNTS = (6, 4, 3, 2, 1)
MAX_LEADER_FAILURES = 60  # After this many, the page is too full for further searches to be worth their time.
# Offsets (along, across) from an anchor to the nearest end of a label with a leader line, the nearest first.
LEADER_OFFSETS = sorted(
    (
        (along_sign * along, across_sign * across)
        for along in (6, 12, 20, 30, 44, 62, 84, 110)
        for across in (5, 9, 13, 18, 24, 32, 42, 56)
        for along_sign in (1, -1)
        for across_sign in (-1, 1)
    ),
    key=lambda offset: math.hypot(*offset),
)


@dataclass
class Omissions:
    """The nodes whose labels of each kind found no room."""

    support: list[int] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    mutations: list[int] = field(default_factory=list)


def draw_break_symbol(canvas: Canvas, frame: Frame, middle: float, thickness: float) -> None:
    """Draw the two slashes that mark a truncated branch or bar."""
    half_height = thickness / 2 + 2
    canvas.draw_line(frame.to_page(middle - 2), frame.to_page(middle + 2), "#ffffff", thickness + 1)
    for along in (middle - 2.5, middle + 2.5):
        canvas.draw_line(
            frame.to_page(along - 2, half_height), frame.to_page(along + 2, -half_height), TEXT_COLOUR, 1.1
        )


class Labeller:
    def __init__(
        self, dimensions: Dimensions, geometry: TreeGeometry, canvas: Canvas, occupancy: OccupancyGrid
    ) -> None:
        self.chart, self.dimensions, self.geometry = dimensions.chart, dimensions, geometry
        self.canvas, self.occupancy = canvas, occupancy
        self.zoom = dimensions.zoom if dimensions.is_circular else 1
        self.mark_style = TextStyle(round(13 * self.zoom), "#ffffff", bold=True)
        self.leader_failure_count = 0

    def draw_labels(self, background: Canvas) -> Omissions:
        """Place support, marks, notices, mutations, and the labels below and above branches, in this order."""
        branches, font_size, omissions = self.chart.branches, self.dimensions.label_size, Omissions()
        nodes = sorted(range(1, len(branches)), key=lambda node: -branches[node].visible - branches[node].hidden)
        for node in nodes:
            if branches[node].is_truncated:
                middle = self.geometry.lengths[node] / 2
                draw_break_symbol(self.canvas, self.geometry.frames[node], middle, self.dimensions.thickness)
            if branches[node].mark:
                self._highlight_branch(node, background)
        self._draw_node_symbols()
        if not any(self.chart.label_captions) and not any(b.mark or b.notice or b.mutations for b in branches):
            return omissions
        self._cover_tree()
        omissions.support = self._draw_support_texts()
        omissions.marks = [node for node in nodes if branches[node].mark and not self._draw_mark(node)]
        notice_style = TextStyle(font_size, MARK_COLOUR, italic=True)
        for node in nodes:
            if not self._label_branch(node, branches[node].notice, notice_style, -1):
                self._label_branch(node, branches[node].notice, notice_style, 1)
        omissions.mutations = self._draw_mutations([node for node in nodes if branches[node].mutations])
        attempts = [*((size, 0) for size in range(font_size, MIN_FONT_SIZE - 1, -1)), (MIN_FONT_SIZE, 10)]
        for attribute, colour, side in (("label_below", TEXT_COLOUR, 1), ("label_above", MUTED_COLOUR, -1)):
            for node in nodes:
                for size, overhang in attempts:
                    if self._label_branch(
                        node, getattr(branches[node], attribute), TextStyle(size, colour), side, overhang
                    ):
                        break
        return omissions

    def _cover_tree(self) -> None:
        frames, (centre_x, centre_y) = self.geometry.frames, self.dimensions.origin
        for frame, length, children in zip(frames, self.geometry.lengths, self.chart.tree.children, strict=True):
            self.occupancy.cover_box(frame, length / 2, 0, length, self.dimensions.thickness, LINE)
            if not children:
                continue
            first, last = frames[children[0]], frames[children[-1]]
            if self.dimensions.is_circular:
                radius, span = math.hypot(first.x - centre_x, first.y - centre_y), (last.angle - first.angle) % 360
                angles = np.radians(first.angle + np.linspace(0, span, int(radius * span / 40) + 2))
                self.occupancy.cover_points(centre_x + radius * np.cos(angles), centre_y + radius * np.sin(angles))
            else:
                self.occupancy.cover_box(first, 0, (last.y - first.y) / 2, 0, last.y - first.y, LINE)

    def _draw_node_symbols(self) -> None:
        branches, radius = self.chart.branches, min(max(self.dimensions.row_height / 4, 2), 4)
        # Lighter symbols, for weaker support, are drawn last so that no stronger one hides them.
        for colour, node in sorted((branch.symbol_colour, node) for node, branch in enumerate(branches)):
            if colour:
                centre = self.geometry.frames[node].to_page(self.geometry.lengths[node])
                self.canvas.draw_circle(centre, radius, colour, "#000000")
                self.occupancy.cover_box(Frame(*centre), 0, 0, 2 * radius, 2 * radius, LINE)

    def _draw_support_texts(self) -> list[int]:
        """Place the labels of larger clades first, and return the nodes whose label has no room."""
        branches, colour = self.chart.branches, self.dimensions.name_style.colour
        style = TextStyle(min(self.dimensions.label_size, 10), colour, bold=not self.chart.is_plain)
        nodes = [node for node, branch in enumerate(branches) if branch.node_label]
        nodes.sort(key=lambda node: -branches[node].tip_count)
        texts = dict(zip(nodes, style.shorten_names((branches[node].node_label for node in nodes), 160), strict=True))
        has_side_labels = self.chart.has_side_labels
        nodes = [node for node in nodes if not self._label_node(node, texts[node], style, not has_side_labels)]
        if self.dimensions.is_dense:
            return nodes
        return [node for node in nodes if not self._label_with_leader(node, 1, texts[node], style)]

    def _draw_mutations(self, nodes: Sequence[int]) -> list[int]:
        """List as many of each branch's mutations as fit, and return the nodes for which none does."""
        style, unplaced_nodes = TextStyle(min(self.dimensions.label_size, 10), MUTATION_COLOUR), []
        for node in nodes:
            texts = _list_mutation_texts(self.chart.branches[node].mutations)
            if not any(self._label_branch(node, text, style, side, 10) for text in texts for side in (-1, 1)):
                unplaced_nodes.append(node)
        self.leader_failure_count = 0
        return [
            node
            for node in unplaced_nodes
            if not any(
                self._label_with_leader(node, 0.5, text, style)
                for text in _list_mutation_texts(self.chart.branches[node].mutations)[-2:]
            )
        ]

    def _try_draw_text(
        self, frame: Frame, along: float, across: float, text: str, style: TextStyle, width: float
    ) -> bool:
        """Draw `text` centred at (`along`, `across`) of the upright `frame`, if that box is free."""
        upright = frame.make_upright(along)
        if is_free := self.occupancy.is_box_free(upright, 0, across, width + 1, style.size):
            self.occupancy.cover_box(upright, 0, across, width + 1, style.size, TEXT)
            self.occupancy.cover_box(upright, 0, across, width + 9, style.size - 2, LINE)  # padding between labels
            self.canvas.draw_text(*upright.to_page(0, across + 0.3), text, style, 0.5, upright.angle)
        return is_free

    def _get_side_offset(self, node: int, style: TextStyle) -> float:
        return self.dimensions.thickness / 2 + style.size / 2 + 1.6 + 2 * self.chart.branches[node].is_truncated

    def _label_branch(self, node: int, text: str, style: TextStyle, side: int, overhang: float = 0) -> bool:
        """Place `text` above (`side` -1) or below (1) the branch. An inner label may start `overhang` before it."""
        if not text:
            return True
        frame, length, width = self.geometry.frames[node], self.geometry.lengths[node], style.measure_width(text)
        starts = [(length - width) / 2] * (width + 4 <= length) + [length - width - 3, 3] * (width + 12 < length)
        if not self.chart.tree.children[node]:
            starts += [start for start in (3, length / 2, length - 4) if start >= 3 and start + width + 4 > length]
        elif width - overhang <= length < width + 4:
            starts.append(length - width - 2.5)
        across = side * self._get_side_offset(node, style)
        return any(self._try_draw_text(frame, start + width / 2, across, text, style, width) for start in starts)

    def _label_node(self, node: int, text: str, style: TextStyle, allow_beside_branch: bool) -> bool:
        """Place `text` after the node, or with `allow_beside_branch`, above or below the end of its branch."""
        frame, length, width = self.geometry.frames[node], self.geometry.lengths[node], style.measure_width(text)
        gap = 4 + 3 * bool(self.chart.branches[node].symbol_colour)
        after = [(length + gap + width / 2, across) for across in (0, -3, 3, -6, 6)]
        offset = self._get_side_offset(node, style) + 2 * bool(self.chart.branches[node].interval)
        beside = [(length - gap + 1 - width / 2, side * offset) for side in (-1, 1)]
        if not self.chart.tree.children[node]:
            positions = beside * allow_beside_branch
        elif self.chart.is_plain and allow_beside_branch:
            positions = beside[:1] * (width + 4 < length) + after[:1] + beside + after[1:]
        else:
            positions = after + beside * allow_beside_branch
        return any(self._try_draw_text(frame, along, across, text, style, width) for along, across in positions)

    def _label_with_leader(self, node: int, fraction: float, text: str, style: TextStyle) -> bool:
        """Place `text` near the point at `fraction` of the branch, with a line to that point."""
        if self.leader_failure_count >= MAX_LEADER_FAILURES:
            return False
        anchor = self.geometry.frames[node].make_upright(fraction * self.geometry.lengths[node])
        start, width = (anchor.x, anchor.y), style.measure_width(text)
        for along, across in LEADER_OFFSETS:
            centre, end = along + math.copysign(width / 2 + 1.5, along), anchor.to_page(along, across)
            if (
                self.occupancy.is_box_free(anchor, centre, across, width + 1, style.size)
                and not self.occupancy.crosses_text(start, end, 3)
                and self._try_draw_text(anchor, centre, across, text, style, width)
            ):
                self.canvas.draw_line(start, end, CONNECTOR_COLOUR, 0.6)
                self.canvas.draw_circle(start, 1.4, style.colour)
                self.occupancy.cover_segment(start, end)
                return True
        self.leader_failure_count += 1
        return False

    def _highlight_branch(self, node: int, background: Canvas) -> None:
        frame, length = self.geometry.frames[node], self.geometry.lengths[node]
        background.draw_line(
            frame.to_page(-2), frame.to_page(length + 2), HIGHLIGHT_COLOUR, self.dimensions.thickness + 9
        )
        centre = frame.to_page(length / 2)
        for radius, colour in ((6 * self.zoom, "#ffffff"), (4.5 * self.zoom, MARK_COLOUR)):
            self.canvas.draw_circle(centre, radius, colour)
        self.occupancy.cover_box(Frame(*centre), 0, 0, 11 * self.zoom, 11 * self.zoom, TEXT)

    def _draw_mark(self, node: int) -> bool:
        text = self.mark_style.elide_text(self.chart.branches[node].mark, 320 * self.zoom)
        width, height = self.mark_style.measure_width(text) + 12, self.mark_style.size + 6
        anchor = Frame(*self.geometry.frames[node].to_page(self.geometry.lengths[node] / 2))
        for avoid in (LINE | TEXT, TEXT):
            for dx, dy in _generate_mark_offsets(width, height, self.zoom):
                if self.occupancy.is_box_free(anchor, dx, dy, width + 2, height + 2, avoid):
                    x, y = anchor.to_page(dx, dy)
                    end = x + min(max(-dx, 4 - width / 2), width / 2 - 4), y - math.copysign(height / 2, dy)
                    self.occupancy.cover_box(anchor, dx, dy, width + 2, height + 2, TEXT)
                    self.occupancy.cover_segment((anchor.x, anchor.y), end)
                    self.canvas.draw_line((anchor.x, anchor.y), end, MARK_COLOUR, 1.5)
                    self.canvas.draw_box(x - width / 2, y - height / 2, width, height, MARK_COLOUR, 4)
                    self.canvas.draw_text(x, y, text, self.mark_style, 0.5)
                    return True
        return False


def _list_mutation_texts(mutations: Sequence[str]) -> list[str]:
    """Return alternative labels, the longest first. Each ends in the number of mutations that it omits."""
    counts = dict.fromkeys(min(count, len(mutations)) for count in LISTED_MUTATION_COUNTS)
    return [" ".join(mutations[:count]) + f" +{len(mutations) - count}" * (count < len(mutations)) for count in counts]


def _generate_mark_offsets(width: float, height: float, zoom: float) -> Iterator[Point]:
    """Yield candidate offsets of a box's centre from its anchor, the nearest first."""
    across = [sign * (height / 2 + gap * zoom) for gap in (9, 20, 32, 48, 70, 100) for sign in (-1, 1)]
    along = [0.0, *(sign * (width / 2 + gap) for gap in (-width / 4, -8, 12, 40, 80, 130) for sign in (-1, 1))]
    offsets = [(dx, dy) for dx in along for dy in across]
    yield from sorted(offsets, key=lambda offset: math.hypot(max(abs(offset[0]) - width / 2, 0), offset[1]))
