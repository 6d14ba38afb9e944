"""Drawing and measuring of SVG figures, and fits with synthetic trees."""

import logging
import math
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import ImageFont

import phyloem
from phyloem.figures.colours import (
    CONNECTOR_COLOUR,
    GUIDE_COLOUR,
    HIGHLIGHT_COLOUR,
    INTERVAL_COLOUR,
    NEUTRAL_INTERVAL_COLOUR,
    RULE_COLOUR,
)
from phyloem.results.record import Record
from phyloem.trees.edit import build_tree

SVG = "{http://www.w3.org/2000/svg}"
MARKUP_NAME = '<b>&"x'
BACKGROUND_COLOURS = (
    RULE_COLOUR,
    GUIDE_COLOUR,
    CONNECTOR_COLOUR,
    HIGHLIGHT_COLOUR,
    INTERVAL_COLOUR,
    NEUTRAL_INTERVAL_COLOUR,
)
_retained_pages = []  # Destroying a Qt scene can crash.


@cache
def load_font(style):
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVuSans{style}.ttf"), 1000)


class ParsedSvg:
    """The elements of a figure, in page coordinates.

    texts : (text, corners of its glyphs); fills, font_sizes : by text
    lines : (end points, colour, width), without connectors
    shapes : (points, fill colour) of polygons; circles : (centre, fill colour)
    """

    def __init__(self, svg):
        root = ElementTree.fromstring(svg)
        self.size = [float(value) for value in root.get("viewBox").split()[2:]]
        self.svg, self.width_mm = svg, float(root.get("width").removesuffix("mm"))
        self.texts, self.lines, self.shapes, self.circles, self.fills, self.font_sizes = [], [], [], [], {}, {}
        for group in root.find(f"{SVG}g"):
            matrix = np.array(group.get("transform")[7:-1].split(","), float).reshape(3, 2)
            for text in group.iter(f"{SVG}text"):
                style = "-Bold" * (text.get("font-weight") != "400") + "-Oblique" * (text.get("font-style") != "normal")
                box = np.array(load_font(style).getbbox(text.text, anchor="ls")) * float(text.get("font-size")) / 1000
                left, top, right, bottom = box + [float(text.get(axis)) for axis in "xyxy"]
                corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
                self.texts.append((text.text, corners @ matrix[:2] + matrix[2]))
                self.fills[text.text], self.font_sizes[text.text] = text.get("fill"), float(text.get("font-size"))
            for path in group.iter(f"{SVG}path"):
                if group.get("fill") != "none":
                    points = np.array(re.findall(r"([-+.\de]+),([-+.\de]+)", path.get("d")), float)
                    self.shapes.append((points @ matrix[:2] + matrix[2], group.get("fill")))
            for circle in (*group.iter(f"{SVG}circle"), *group.iter(f"{SVG}ellipse")):
                centre = np.array([circle.get("cx"), circle.get("cy")], float)
                self.circles.append((centre @ matrix[:2] + matrix[2], group.get("fill")))
            for line in group.iter(f"{SVG}polyline") if group.get("stroke-linecap") != "square" else ():
                ends = np.array([point.split(",") for point in line.get("points").split()], float)
                self.lines.append((ends @ matrix[:2] + matrix[2], group.get("stroke"), group.get("stroke-width")))
        self.words = [text for text, _ in self.texts]

    @property
    def branches(self):
        """The lines of the branches, which follow those of the background and share one width."""
        drawn = [line for line in self.lines if line[1] not in BACKGROUND_COLOURS]
        return drawn[: next((index for index, line in enumerate(drawn) if line[2] != drawn[0][2]), None)]

    def get_centre(self, text):
        return next(corners.mean(0) for word, corners in self.texts if word == text)

    def sort_by_row(self, names):
        return sorted(names, key=lambda name: self.get_centre(name)[1])

    def measure_lengths(self):
        """Return the sorted branch lengths, measured with the figure's own scale bar."""
        text, corners = next(entry for entry in self.texts if re.fullmatch(r"[\d.]+ substitutions per \w+", entry[0]))
        level = [ends for ends, *_ in self.lines if ends[0, 1] == ends[1, 1] and ends[0, 1] < corners[0, 1]]
        bar = min(level, key=lambda ends: math.dist(ends[0], corners[0]))
        return sorted(math.dist(*ends) / math.dist(*bar) * float(text.split()[0]) for ends, *_ in self.branches)

    def assert_no_overlaps(self):
        boxes = np.array([corners for _, corners in self.texts])
        points = np.concatenate([*boxes, *(ends for ends, *_ in self.lines)])
        assert points.min() > 0 and (points.max(0) < self.size).all()
        assert [(self.words[a], self.words[b]) for a, b in find_intersections(boxes, boxes) if a < b] == []
        strips = []
        for ends, _, width in self.branches:
            side = (ends[1] - ends[0])[::-1] * (1, -1) / max(math.dist(*ends), 1e-9) * float(width) / 2
            strips += [[ends[0] - side, ends[1] - side, ends[1] + side, ends[0] + side]] * bool(side.any())
        assert [self.words[a] for a, _ in find_intersections(boxes, np.array(strips))] == []


def find_intersections(first, second):
    """Yield the index pairs of rectangles that no axis separates."""
    near = ((first.min(1)[:, None] < second.max(1)) & (first.max(1)[:, None] > second.min(1))).all(2)
    for a, b in np.argwhere(near):
        axes = np.concatenate([np.diff(first[a, :3], axis=0), np.diff(second[b, :3], axis=0)]).T
        one, other = first[a] @ axes, second[b] @ axes
        if ((one.min(0) < other.max(0)) & (one.max(0) > other.min(0))).all():
            yield a, b


def _start_worker():
    sys.modules["scipy.stats"] = None  # optional for ete3, and slow to import
    from phyloem.figures.canvas import start_qt

    start_qt(offscreen=True)


def _export_figure(chart, file_format, dpi):
    from phyloem.figures.page import Page

    _retained_pages.append(page := Page(chart))
    return page.export_figure(file_format, dpi), page.log_records


@cache
def _get_worker():
    return ProcessPoolExecutor(1, get_context("spawn"), _start_worker)


def _render_in_worker(build_chart, file_format, dpi=None):
    content, log_records = _get_worker().submit(_export_figure, build_chart(), file_format, dpi).result()
    for level, message in log_records:
        logging.getLogger("phyloem").log(level, message)
    return content


@contextmanager
def reuse_qt_process():
    """Draw all figures in one Qt process, because starting one takes longer than most figures."""
    with (
        patch("phyloem.figures.report.render_chart", _render_in_worker),
        patch("phyloem.figures.worker.render_chart", _render_in_worker),
    ):
        yield


def draw_svg(source, **options):
    with reuse_qt_process():
        return ParsedSvg(phyloem.draw(source, **options).svg)


def build_random_tree(tip_count, names=(), ladder=False):
    rng, parents, tips = np.random.default_rng(tip_count), [-1, 0, 0], [1, 2]
    while len(tips) < tip_count:
        parents += [tips.pop(-1 if ladder else rng.integers(len(tips)))] * 2
        tips += [len(parents) - 2, len(parents) - 1]
    labels = [f"node{node}" for node in range(len(parents))]
    for index, tip in enumerate(tips):
        labels[tip] = names[index] if index < len(names) else f"tip {index}"
    return build_tree(parents, rng.uniform(0.01, 0.2, len(parents)), labels)


def with_random_tree(fit, tip_count, names=(), ladder=False):
    """Return `fit` with a random tree in place of its own."""
    tree = build_random_tree(tip_count, names, ladder)
    branches = [
        Record(node=name, parent=tree.names[parent], length=length, sites=900, saturated=False, total=900 * length)
        for name, parent, length in zip(tree.names[1:], tree.parents[1:], tree.lengths[1:].tolist(), strict=True)
    ]
    for row in branches:
        row.update(visible=row.total * (1 - row.length), hidden=row.total * row.length)
    return replace(fit, tree=tree, branches=tuple(branches), sequences=tip_count, rooted=True)


def with_branch_values(fit, node, **values):
    branches = tuple(Record(row | values) if row.node == node else row for row in fit.branches)
    lengths = np.array([np.nan, *(row.length for row in branches)])
    return replace(fit, branches=branches, tree=replace(fit.tree, lengths=lengths))


def with_support(fit):
    inner = {row.parent for row in fit.branches}
    support = {"support": {"alrt": 98.2, "bootstrap": 100.0}}
    return replace(fit, branches=tuple(Record(row | support) if row.node in inner else row for row in fit.branches))


def assert_to_scale(drawn, lengths):
    lengths = sorted(length for length in lengths if length > 0)
    assert drawn.measure_lengths() == pytest.approx(lengths, abs=1e-4 * max(lengths))
