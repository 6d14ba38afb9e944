"""Export of a chart as an ete3 tree and style, for custom layouts."""

import os
import sys
from typing import Any

from ete3 import DynamicItemFace, TextFace, add_face_to_node

from phyloem.figures.canvas import DEFAULT_FONT_FAMILY, start_qt
from phyloem.figures.chart import DEFAULT_PAGE_WIDTH, Chart
from phyloem.figures.colours import CONNECTOR_COLOUR
from phyloem.figures.columns import Row
from phyloem.figures.geometry import create_bare_style
from phyloem.figures.legends import draw_footer
from phyloem.formats.ticks import round_step


def build_styled_tree(chart: Chart, rows: list[Row]) -> tuple[Any, Any]:
    """Return the ete3 root and `TreeStyle`. `rows[i]` holds the features of node `i` of `chart.tree`."""
    start_qt(offscreen=sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    root, style = chart.tree.to_ete3(), create_bare_style()
    for node, branch, row in zip(root.traverse("preorder"), chart.branches, [{}, *rows[1:]], strict=True):
        node.add_features(**{key: value for key, value in row.items() if key != "parent"}, colour=branch.colour)
        node.img_style.update(size=0, vt_line_color=CONNECTOR_COLOUR, vt_line_width=1, hz_line_width=3)
        node.img_style.update(hz_line_color=branch.colour, hz_line_type=int(branch.is_truncated))
    style.layout_fn, style.show_scale = _add_tip_name, True
    style.scale, style.min_leaf_separation = 700 / chart.depth, 16
    style.scale_length = round_step(chart.depth / 12)
    style.margin_left = style.margin_right = style.margin_top = style.margin_bottom = 26
    style.legend.add_face(
        DynamicItemFace(lambda _: draw_footer(chart, [], DEFAULT_PAGE_WIDTH, labelled=False)), column=0
    )
    style.legend_position = 3
    return root, style


def _add_tip_name(node: Any) -> None:
    if node.is_leaf():
        face = TextFace(node.name, ftype=DEFAULT_FONT_FAMILY, fsize=9)
        face.margin_left = 5
        add_face_to_node(face, node, 0)
