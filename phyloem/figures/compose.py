"""Conversion of an arranged tree and the drawing options to a `Chart`."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.figures.arrangement import ArrangedTree, resolve_assignments
from phyloem.figures.chart import BranchStyle, Chart, PageSettings, TextTable, TimeAxis
from phyloem.figures.colouring import colour_chart, read_metadata
from phyloem.figures.colours import CATEGORY_COLOURS
from phyloem.figures.columns import Row, find_column, format_cell, get_caption, list_columns
from phyloem.figures.metadata import read_new_names
from phyloem.figures.model_panel import build_model_summary, build_model_tables
from phyloem.figures.options import PARTS, FigureOptions, convert_colour
from phyloem.figures.source import TreeData
from phyloem.figures.support import SupportLabels, build_support_labels
from phyloem.formats.ticks import round_step
from phyloem.results.fit_summary import has_negligible_hidden_share
from phyloem.trees.clades import compute_depths, count_tips, describe_clade
from phyloem.trees.tree import Tree

MAX_RECTANGULAR_TIPS, MAX_COMPACT_TIPS = 60, 200  # the largest tip counts for which each layout is the default
DATED_TREE_HEIGHT = 200.0  # millimetres, above `MAX_COMPACT_TIPS`
MIN_PAGE_WIDTH_FOR_BARS = 700  # page units
PLAIN_PARTS = frozenset({"names", "support", "scale", "intervals", "legends"})
SUBTITLE = "Hidden substitutions are those beyond the differences between the two ends of a branch."

_ROOTING_TEXTS = {"input": "", "midpoint": "drawn from its midpoint", "outgroup": "drawn from the outgroup"}
_BINOMIAL = re.compile(r"[A-Z][a-z]*\.?([ _][a-z]{3,}){1,2}")
_logger = logging.getLogger("phyloem")


def compose_chart(arranged: ArrangedTree, options: FigureOptions) -> Chart:
    """Apply all `options` but those of `arrange_tree`."""
    data, tree, rows = arranged.data, arranged.tree, arranged.rows
    is_plain = options.style == "plain" or (options.style == "auto" and not (data.has_counts or data.presentation))
    page = PageSettings(options.font, options.font_size, False, options.width, options.height)
    parts = _resolve_parts(arranged, options, page, is_plain)
    collapsed_labels = resolve_assignments(tree, options.collapse, "collapse")
    visible_nodes = _list_visible_nodes(tree, collapsed_labels)
    leaf_count = sum(node in collapsed_labels or not tree.children[node] for node in visible_nodes)
    depths = compute_depths(tree)
    time_axis = _find_time_axis(arranged, depths)
    layout = _resolve_layout(options, leaf_count)
    if options.layout == "auto" and layout == "circular" and time_axis:  # dates are easier to read on a straight axis
        layout, page = "compact", page._replace(height=DATED_TREE_HEIGHT)
    label_columns = _resolve_label_columns(options, parts, layout, rows)
    metadata = read_metadata(arranged, options)
    colouring = colour_chart(arranged, options, metadata, colour_branches="colours" in parts)
    # Without any label columns, `labels` hides the support too.
    if "support" in parts and (options.labels is None or any(label_columns) or "support" in options.show):
        support = build_support_labels(arranged, options)
    else:
        support = SupportLabels([""] * len(rows), [""] * len(rows), "", None)
    branches = _style_branches(arranged, options, colouring.branch_colours, label_columns, support, max(depths), parts)
    if arranged.rooting == "input":  # a new root has no reconstructed state
        branches[0] = replace(branches[0], symbol_colour=colouring.root_colour)
    if time_axis and "intervals" in parts:
        for node, row in enumerate(rows):
            branches[node] = replace(branches[node], interval=_get_interval(row, depths[node], time_axis))
        # The interval of a node often extends beyond its tips, where their names would be.
        parts |= {"guides"} - set(options.hide) if any(branch.interval for branch in branches) else set()

    new_names = metadata.get_tip_texts(options.tip_label) if metadata and options.tip_label else {}
    new_names |= {} if options.rename is None else read_new_names(options.rename, tree)
    names = [new_names.get(node, name) for node, name in enumerate(tree.names)]
    renamed_tree = replace(tree, names=tuple(names))
    binomial_count = sum(bool(_BINOMIAL.fullmatch(name)) for name in renamed_tree.tip_names)
    page = page._replace(italic=2 * binomial_count > len(tree.tips) if options.italic is None else options.italic)
    for node, label in collapsed_labels.items():
        branch, end = branches[node], tree.clade_ends[node]
        names[node] = f"{label or describe_clade(renamed_tree, node)} ({branch.tip_count:,})"
        row_count = max(2 + (branch.tip_count >= 30), leaf_count // 100)
        branches[node] = replace(branch, triangle_length=max(depths[node:end]) - depths[node], row_count=row_count)
    if options.max_length is None and arranged.has_lengths and not time_axis:
        _suggest_max_length(tree)

    new_indices = {node: index for index, node in enumerate(visible_nodes)}
    parents = np.array([new_indices.get(parent, -1) for parent in tree.parents[visible_nodes].tolist()])
    clade_shades = {
        node: convert_colour(colour, "shade") if colour else CATEGORY_COLOURS[index % len(CATEGORY_COLOURS)]
        for index, (node, colour) in enumerate(resolve_assignments(tree, options.shade, "shade").items())
    }
    clade_labels = resolve_assignments(tree, options.clades, "clades")
    is_little_hidden = bool(data.fit and has_negligible_hidden_share(data.fit))
    subject = "Mutations" if is_little_hidden else "Hidden substitutions"
    title = f"{subject} on a tree of {len(tree.tips):,} sequences" * (data.has_counts and not is_plain)
    title = data.presentation.title if data.presentation and not is_plain else title
    title = (title if options.title is None else options.title) * ("title" in parts)
    tables = _build_tables(data) if "model" in parts else []
    legends = colouring.legends + ([("Support", support.legend)] if support.legend else [])
    _check_visible({"marks": list(_resolve_marks(arranged, options))}, new_indices, tree)
    _check_visible({"clades": list(clade_labels), "shade": list(clade_shades)}, new_indices, tree)
    return Chart(
        tree=Tree(parents, tree.lengths[visible_nodes], tuple(names[node] for node in visible_nodes)),
        depth=max(depths) or 1.0,
        branches=[branches[node] for node in visible_nodes],
        layout=layout,
        is_plain=is_plain,
        parts=parts,
        page=page,
        title=title,
        subtitle=SUBTITLE * bool(title and data.has_counts and not is_plain),
        length_unit=data.length_unit if options.length_unit is None else options.length_unit,
        time_axis=time_axis,
        label_captions=(get_caption(label_columns[0]), support.caption, get_caption(label_columns[1])),
        legends=legends if "legends" in parts else [],
        tip_colours=[colouring.tip_colours[node] for node in visible_nodes] if colouring.tip_colours else [],
        has_coloured_names=colouring.has_coloured_names,
        strips=[strip._replace(colours=[strip.colours[node] for node in visible_nodes]) for strip in colouring.strips],
        clade_labels={new_indices[node]: label or tree.names[node] for node, label in clade_labels.items()},
        clade_shades={new_indices[node]: colour for node, colour in clade_shades.items()},
        model_summary=tables[0] if tables else None,
        model_tables=tables[1:],
        notes=_build_notes(arranged, options, branches) if "notes" in parts else [],
        reports_omissions="notes" not in options.hide,
        may_align_names="guides" not in options.hide,
    )


def _build_tables(data: TreeData) -> list[TextTable]:
    """Return the summary of the footer's panel, then its other tables."""
    if data.fit:
        return [build_model_summary(data.fit), *build_model_tables(data.fit)]
    return data.presentation.tables if data.presentation else []


def _resolve_parts(
    arranged: ArrangedTree, options: FigureOptions, page: PageSettings, is_plain: bool
) -> frozenset[str]:
    parts = set(PLAIN_PARTS if is_plain else PARTS)
    if page.page_width < MIN_PAGE_WIDTH_FOR_BARS:
        parts -= {"bars", "shares"}
    if options.mutations or arranged.data.presentation:
        parts -= {"lengths", "counts"}
    implied_parts = {"title": options.title, "colours": options.colour, "guides": options.strips or options.heatmap}
    parts |= {part for part, value in implied_parts.items() if value} | set(options.show)
    unavailable_parts = set() if arranged.data.has_counts else {"counts", "bars", "shares"}
    unavailable_parts |= set() if arranged.has_lengths else {"lengths", "scale"}
    unavailable_parts |= set() if arranged.data.fit or arranged.data.presentation else {"model"}
    if requested_parts := unavailable_parts & set(options.show):
        raise PhyloemError(f"`show` cannot add {min(requested_parts)!r}: the tree has no values for that part.")
    return frozenset(parts - unavailable_parts - set(options.hide))


def _resolve_layout(options: FigureOptions, leaf_count: int) -> str:
    if options.layout != "auto":
        return options.layout
    if leaf_count <= (MAX_COMPACT_TIPS if options.mutations else MAX_RECTANGULAR_TIPS):
        return "rectangular"
    return "compact" if leaf_count <= MAX_COMPACT_TIPS or options.height else "circular"


def _list_visible_nodes(tree: Tree, collapsed_labels: dict[int, str]) -> list[int]:
    """Return the nodes that lie inside no collapsed clade."""
    is_visible = np.ones(tree.n_nodes, bool)
    for node in collapsed_labels:
        if tree.clade_ends[node] - node == tree.n_nodes or not tree.children[node]:
            extent = "the whole tree" if tree.children[node] else f"the single tip {tree.names[node]!r}"
            raise PhyloemError(f"`collapse` names {extent}. Name an inner node other than the root.")
        is_visible[node + 1 : tree.clade_ends[node]] = False
    return np.flatnonzero(is_visible).tolist()


def _check_visible(nodes_by_option: dict[str, list[int]], visible_nodes: dict[int, int], tree: Tree) -> None:
    for name, nodes in nodes_by_option.items():
        if hidden_nodes := [node for node in nodes if node not in visible_nodes]:
            raise PhyloemError(
                f"`{name}` names {tree.names[hidden_nodes[0]]!r}, which is inside a clade of `collapse`."
            )


def _resolve_label_columns(options: FigureOptions, parts: frozenset[str], layout: str, rows: list[Row]) -> list[str]:
    """Return the columns of the labels above and below a branch; "" where there is none."""
    if options.labels is None:
        shown_parts = parts if layout == "rectangular" else parts & set(options.show)
        return ["length" * ("lengths" in shown_parts), "counts" * ("counts" in shown_parts)]
    if len(options.labels) > 2:
        raise PhyloemError(f"A branch has room for two labels, above and below; `labels` has {len(options.labels)}.")
    columns = list_columns(rows)
    columns += ["counts"] * ("hidden" in columns) + ["none"]
    return [*(column for name in options.labels if (column := find_column(name, columns)) != "none"), "", ""][:2]


def _resolve_marks(arranged: ArrangedTree, options: FigureOptions) -> dict[int, str]:
    """Return the mark of each node. A node's name selects the branch that has this name in the tables."""
    assignments = options.marks or tuple(arranged.data.marks.items()) * (options.style != "plain")
    tree, tip_names = arranged.tree, set(arranged.tree.tip_names)
    names = list(tree.names)
    for node, row in enumerate(arranged.rows):
        if tree.children[node]:
            # A new root can put an inner node on a tip's branch, whose name must still select the tip.
            is_selectable = node not in (0, arranged.unlabelled_node) and row["node"] not in tip_names
            names[node] = row["node"] if is_selectable else ""
    marks = resolve_assignments(replace(tree, names=tuple(names)), assignments, "marks")
    if 0 in marks:
        raise PhyloemError("`marks` names the root, which has no branch. Name another node.")
    return {node: text or "*" for node, text in marks.items()}


def _style_branches(
    arranged: ArrangedTree,
    options: FigureOptions,
    colours: list[str],
    label_columns: Sequence[str],
    support: SupportLabels,
    depth: float,
    parts: frozenset[str],
) -> list[BranchStyle]:
    if options.mutations and not arranged.data.has_mutations:
        raise PhyloemError("`mutations` needs the changes on each branch. Fit again with `ancestors` or `mutations`.")
    marks, tip_counts = _resolve_marks(arranged, options), count_tips(arranged.tree)
    decimals = min(8, max(3 if depth < 100 else 0, 2 - math.floor(math.log10(depth or 1))))
    branches = [BranchStyle(colours[0], tip_count=tip_counts[0])]
    for node, row in enumerate(arranged.rows[1:], 1):
        is_saturated, is_labelled = row.get("saturated") is True, node != arranged.unlabelled_node
        notice = "saturated" if is_saturated else "no data" if row.get("sites") == 0 else ""
        above, below = (
            format_cell(row, column, decimals) if column and is_labelled and not notice else ""
            for column in label_columns
        )
        branch = BranchStyle(
            colours[node],
            label_above=above,
            label_below=below,
            node_label=support.texts[node],
            symbol_colour=support.symbols[node],
            mutations=row.get("mutations", ()) if options.mutations and is_labelled else (),
            mark=marks.get(node, "outlier" * (row.get("outlier") is True and "notes" in parts)),
            is_truncated=is_saturated or row.get("length", 0) > (options.max_length or math.inf),
            notice=notice,
            visible=row["visible"] if arranged.data.has_counts else 0.0,
            hidden=row["hidden"] if arranged.data.has_counts else 0.0,
            hidden_percent=None if notice else row.get("hidden_share"),
            tip_count=tip_counts[node],
        )
        branches.append(branch)
    return branches


def _find_time_axis(arranged: ArrangedTree, depths: list[float]) -> TimeAxis | None:
    """Return an axis if the root and another node have a `date` or a `height` that agrees with the drawn depths."""
    for column, sign in (("date", 1), ("height", -1)):
        times = {
            node: row[column] for node, row in enumerate(arranged.rows) if isinstance(row.get(column), float | int)
        }
        if arranged.has_lengths and 0 in times and len(times) > 1:
            root_times = [time - sign * depths[node] for node, time in times.items()]
            # Summary trees store means of the heights, which need not equal those of their branch lengths.
            if max(root_times) - min(root_times) <= 0.05 * max(depths) + 0.011 * (column == "date"):
                deepest_node = max(times, key=depths.__getitem__)
                return TimeAxis(times[deepest_node] - sign * depths[deepest_node], is_calendar=sign > 0)
            _logger.warning("The nodes' %ss disagree with the drawn branch lengths, so there is no time axis.", column)
    return None


def _get_interval(row: Row, depth: float, axis: TimeAxis) -> tuple[float, float] | None:
    column, sign = ("date", 1) if axis.is_calendar else ("height", -1)
    low, high = row.get(f"{column}_low"), row.get(f"{column}_high")
    if low is None or high is None:
        return None
    start, end = sorted(sign * (limit - axis.root_time) - depth for limit in (low, high))
    return (start, end) if end - start > 1e-6 * depth else None


def _suggest_max_length(tree: Tree) -> None:
    lengths = np.sort(tree.lengths[1:])
    typical_length = lengths[max(0, len(lengths) - 2 - len(lengths) // 100)]
    max_length = round_step(2 * typical_length) if typical_length > 1e-5 else math.inf
    truncated_tree = replace(tree, lengths=np.minimum(tree.lengths, max_length))
    if max(compute_depths(truncated_tree)) < max(compute_depths(tree)) / 2:
        _logger.info(
            "Long branches compress the rest of the figure. Draw with `max_length=%g` to cut them.", max_length
        )


def _build_notes(arranged: ArrangedTree, options: FigureOptions, branches: list[BranchStyle]) -> list[str]:
    fit = arranged.data.fit
    notes = ["Counts are expectations, summed over all sites."] * arranged.data.has_counts
    rooting = _ROOTING_TEXTS[arranged.rooting]
    if fit and not fit.rooted:
        notes.append(f"The tree is unrooted{', and ' * bool(rooting)}{rooting}.")
    elif rooting:
        notes.append(f"The tree is {rooting}.")
    if arranged.unlabelled_node:
        notes.append("The root's two branches are labelled as one.")
    if arranged.has_lengths:
        is_any_truncated = any(branch.is_truncated for branch in branches)
        notes.append(f"Branches are to scale{', except those cut by //' * is_any_truncated}.")
    if any(branch.notice == "saturated" for branch in branches):
        notes.append("Saturated branches have no upper bound on their length, and are left out of the totals.")
    if options.min_support:
        notes.append(f"Support below {'/'.join(f'{value:g}' for value in options.min_support)}% is not shown.")
    if options.collapse:
        notes.append("A triangle is a collapsed clade, and reaches its farthest tip.")
    if options.mutations:
        notes.append("Mutations run away from the drawn root; +N counts those not listed.")
    if any(branch.interval for branch in branches):
        notes.append(f"Bars at nodes are the {'95% ' * bool(arranged.data.presentation)}intervals of their dates.")
    if branches[0].symbol_colour:
        notes.append("The circle shows the root's state.")
    if fit and not fit.converged:
        notes.append("The fit did not converge.")
    return notes
