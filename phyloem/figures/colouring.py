"""The colours of a chart's branches, tips and strips, with their legends."""

from dataclasses import dataclass, field, replace

from phyloem.errors import PhyloemError
from phyloem.figures.arrangement import ArrangedTree
from phyloem.figures.chart import Strip
from phyloem.figures.colours import (
    MISSING_COLOUR,
    PLAIN_COLOUR,
    Legend,
    colour_categories,
    colour_numbers,
    lighten_colour,
)
from phyloem.figures.columns import (
    PROBABILITY_SUFFIX,
    Row,
    find_column,
    format_cell,
    get_caption,
    list_columns,
    match_column,
)
from phyloem.figures.metadata import Metadata, colour_dates
from phyloem.figures.options import FigureOptions

MIN_STATE_PROBABILITY, UNCERTAIN_OPACITY = 0.8, 0.4


@dataclass
class Colouring:
    """Each list of colours has one entry for each node; `tip_colours` is empty if tips are not coloured.

    root_colour : of the root's state, if the branches show a trait; otherwise ""
    """

    branch_colours: list[str]
    tip_colours: list[str] = field(default_factory=list)
    root_colour: str = ""
    has_coloured_names: bool = False
    strips: list[Strip] = field(default_factory=list)
    legends: list[tuple[str, Legend]] = field(default_factory=list)


def read_metadata(arranged: ArrangedTree, options: FigureOptions) -> Metadata | None:
    """Read `options.metadata`, or raise if it is absent and an option names one of its columns."""
    columns_by_option = {
        "tip_colour": [options.tip_colour] if options.tip_colour else [],
        "tip_label": [options.tip_label] if options.tip_label else [],
        "strips": options.strips,
        "heatmap": options.heatmap,
    }
    if options.metadata is not None:
        columns = [column for columns in columns_by_option.values() for column in columns]
        return Metadata(options.metadata, arranged.tree, options.palette, columns)
    for name, option_columns in columns_by_option.items():
        if option_columns:
            raise PhyloemError(f"`{name}` needs a table with the column {option_columns[0]!r}. Give it as `metadata`.")
    return None


def colour_chart(
    arranged: ArrangedTree, options: FigureOptions, metadata: Metadata | None, *, colour_branches: bool
) -> Colouring:
    """Apply `colour`, `tip_colour`, `strips` and `heatmap`."""
    colouring = Colouring([PLAIN_COLOUR] * arranged.tree.n_nodes)
    presentation = arranged.data.presentation
    branch_column = options.colour or (
        presentation.colour_column if presentation else "hidden_share" * arranged.data.has_counts
    )
    tip_column = options.tip_colour
    is_from_metadata = bool(
        metadata
        and options.colour
        and not match_column(options.colour, list_columns(arranged.rows))
        and metadata.table.find_column(options.colour)
    )
    if colour_branches and branch_column and not is_from_metadata:
        colouring.branch_colours, legend = _colour_by_column(arranged.rows, branch_column, options, metadata)
        colouring.legends.append(("Branch colour", legend))
        if presentation:
            _show_state_probabilities(colouring, arranged.rows, find_column(branch_column, list_columns(arranged.rows)))
    if metadata is None:
        return colouring
    metadata.used_colour_count = sum(len(legend.swatches) for _, legend in colouring.legends)
    if not (tip_column or is_from_metadata or options.tip_label or options.strips or options.heatmap):
        if len(metadata.value_columns) != 1:
            listed = ", ".join(metadata.value_columns[:12]) or "it has none but the names"
            raise PhyloemError(
                f"Say which column of {metadata.table.source_name} colours the tips, with `tip_colour`: {listed}."
            )
        tip_column = metadata.value_columns[0]

    # A column that serves several options has one scale and one legend.
    uses = [("Branch colour", branch_column)] * (is_from_metadata and colour_branches)
    uses += [("Tip colour", tip_column)] if tip_column else []
    uses += [("Strip", column) for column in options.strips]
    colours_by_column: dict[str, list[str]] = {}
    for heading, name in uses:
        column = metadata.table.require_column(name)
        if column not in colours_by_column:
            (colours_by_column[column],), legend = metadata.colour_nodes([column])
            if heading == "Branch colour" and not legend.ticks:
                swatches = [swatch for swatch in legend.swatches if swatch[0] != MISSING_COLOUR]
                text = "mixed" if len(swatches) == len(legend.swatches) else "mixed or no value"
                legend = replace(legend, swatches=(*swatches, (MISSING_COLOUR, text)))
            colouring.legends.append((column, replace(legend, caption="")) if heading == "Strip" else (heading, legend))
        if heading == "Branch colour":
            colouring.branch_colours = colours_by_column[column]
        elif heading == "Tip colour":
            colouring.tip_colours = colours_by_column[column]
            # Gradient colours have too little contrast for text.
            colouring.has_coloured_names = not colouring.legends[-1][1].ticks
        else:
            colouring.strips.append(Strip(column, colours_by_column[column], starts_group=True))
    if options.heatmap:
        heatmap_colours, legend = metadata.colour_nodes(options.heatmap, prefer_gradient=True)
        for index, (name, colours) in enumerate(zip(options.heatmap, heatmap_colours, strict=True)):
            colouring.strips.append(Strip(metadata.table.require_column(name), colours, starts_group=not index))
        colouring.legends.append(("Heat map", legend))
    return colouring


def _show_state_probabilities(colouring: Colouring, rows: list[Row], column: str) -> None:
    """If `column` is a trait, lighten the branches whose state is uncertain, and give the tips their colours too."""
    if (probability_column := column + PROBABILITY_SUFFIX) not in rows[-1]:
        return
    colours = [
        colour if row.get(probability_column, 0) >= MIN_STATE_PROBABILITY else lighten_colour(colour, UNCERTAIN_OPACITY)
        for colour, row in zip(colouring.branch_colours, rows, strict=True)
    ]
    if colours != colouring.branch_colours:
        heading, legend = colouring.legends[-1]
        colouring.legends[-1] = (
            heading,
            replace(legend, caption=f"{legend.caption}; pale if under {MIN_STATE_PROBABILITY:.0%}"),
        )
    colouring.branch_colours = colouring.tip_colours = colours
    colouring.root_colour = colours[0]


def _colour_by_column(
    rows: list[Row], name: str, options: FigureOptions, metadata: Metadata | None
) -> tuple[list[str], Legend]:
    column = find_column(name, [*list_columns(rows), *(metadata.value_columns if metadata else ())])
    caption = get_caption(column)
    caption = caption[0].upper() + caption[1:] if caption[1:2].islower() else caption
    values = [None if row.get("saturated") is True else row.get(column) for row in rows]
    if any(isinstance(row.get(column), bool | str | tuple) for row in rows):
        # The root has no branch, so its name is not a category.
        texts = [format_cell(row, column, 0) or None for row in rows]
        return colour_categories([None if column == "node" else texts[0], *texts[1:]], caption, options.palette)
    numbers = [value for value in values if value is not None]
    if column == "date" and numbers:
        return colour_dates(values, caption, min(numbers), max(numbers))
    return colour_numbers(values, caption, min([0.0, *numbers]), max([float(column == "hidden_share"), *numbers]))
