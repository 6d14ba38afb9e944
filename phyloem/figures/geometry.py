"""Layout and drawing of the branches by ete3."""

# PyQt5's type stubs do not declare enum members on their enclosing class.
# mypy: disable-error-code="attr-defined"

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from ete3 import TreeStyle
from ete3.treeview.qt4_render import render
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QPen

from phyloem.figures.canvas import Frame, create_pen
from phyloem.figures.colours import CONNECTOR_COLOUR
from phyloem.figures.dimensions import ARC_DEGREES, START_DEGREES, Dimensions

DASHES = (1.5, 1.0)


@dataclass(frozen=True)
class TreeGeometry:
    """`item` is ete3's graphics item. `frames` and `lengths` give each branch's start and length on the page."""

    item: Any
    frames: list[Frame]
    lengths: list[float]


def create_bare_style() -> TreeStyle:
    """Return a `TreeStyle` without ete3's tip names and scale bar."""
    style = TreeStyle()
    style.layout_fn = lambda node: None
    style.show_leaf_name = style.show_scale = False
    return style


def draw_branches(dimensions: Dimensions) -> TreeGeometry:
    """Draw the tree with its top left corner, or its centre if circular, at `dimensions.origin`."""
    chart, origin, thickness = dimensions.chart, dimensions.origin, dimensions.thickness
    circular, style, root = dimensions.is_circular, create_bare_style(), chart.tree.to_ete3()
    style.scale, style.min_leaf_separation = dimensions.scale, 0 if circular else dimensions.row_height
    if circular:
        style.mode, style.allow_face_overlap, style.arc_span = "c", True, ARC_DEGREES
        style.arc_start = START_DEGREES + ARC_DEGREES / dimensions.row_count / 2
    nodes, root.dist = list(root.traverse("preorder")), dimensions.root_position / dimensions.scale
    # ete3 gives every tip one row, so a collapsed clade gets an invisible tip for each of its rows.
    placeholders = [
        node.add_child(dist=0)
        for node, branch in zip(nodes, chart.branches, strict=True)
        for _ in range(branch.row_count if branch.row_count > 1 else 0)
    ]
    for node in nodes + placeholders:
        node.img_style["size"] = 0
    # ete3 stretches branches to make room for thick lines, so set the pens after the layout.
    item, items, faces = render(root, style)
    item.keep = items, faces  # Qt holds no reference to these Python wrappers
    anchor = items[root].content.mapToScene(0, items[root].center if circular else 0)
    item.moveBy(origin[0] - anchor.x(), origin[1] - anchor.y())
    for placeholder in placeholders:
        items[placeholder].content.hide()
    frames = []
    for node, branch in zip(nodes, chart.branches, strict=True):
        node_item = items[node]
        line = node_item.static_items[2 if node.children else 1]  # after the connector and ete3's padding line
        line.setPen(create_pen(branch.colour, thickness, DASHES if branch.notice else ()))
        line.setVisible(node.dist > 0 and node is not root)
        if node.children:
            colour, width = (
                (branch.colour, thickness) if chart.is_plain else (CONNECTOR_COLOUR, min(1.3, 0.7 * thickness))
            )
            node_item.vt_line.setPen(_create_connector_pen(colour, width))
            node_item.vt_line.setVisible(branch.row_count == 1)
        for unused_item in (node_item.extra_branch_line, *node_item.movable_items):
            unused_item.hide()
        start = node_item.content.mapToScene(0, node_item.center)
        frames.append(Frame(start.x(), start.y(), math.fmod(node_item.rotation, 360) if circular else 0.0))
    return TreeGeometry(item, frames, [items[node].branch_length for node in nodes])


@cache
def _create_connector_pen(colour: str, width: float) -> QPen:
    pen = QPen(create_pen(colour, width))
    pen.setCapStyle(Qt.SquareCap)
    return pen
