"""Public functions for tree figures, plots and the HTML report."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phyloem.errors import PhyloemError
from phyloem.figures.options import OPTION_NAMES, FigureOptions, build_options, convert_option
from phyloem.formats.output import PathLike, check_output_file, write_atomically, write_text
from phyloem.results.output_directory import OutputDirectory
from phyloem.results.registry import RESULT_CLASSES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from phyloem.figures.chart import Chart
    from phyloem.results.fit import Fit

Texts = str | Sequence[str]
CladeTexts = Texts | Mapping[Any, str]


@dataclass(frozen=True, repr=False)
class Drawing:
    """A tree figure that notebooks display. `svg` is its SVG text."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<Drawing: {len(self.svg):,} characters of SVG>"


def check_figure(path: PathLike, *, force: bool, inputs: Iterable[object] = ()) -> None:
    """Raise if `path` has an unknown extension or must not be written. Call it before long computations."""
    if Path(path).suffix.lower() not in (".svg", ".pdf", ".png"):
        raise PhyloemError(f"Cannot draw {path}: its extension names no known format. End it in .svg, .pdf or .png.")
    check_output_file(path, force=force, inputs=inputs)


def _track_figure(fit: object, path: PathLike) -> AbstractContextManager[None]:
    """If `fit` names a saved fit and `path` is inside its directory, list `path` in that directory's manifest."""
    if not isinstance(fit, str | os.PathLike):
        return nullcontext()
    source = Path(fit)
    directory = source.parent if source.name in RESULT_CLASSES else source
    return OutputDirectory(directory).track_file(path) if os.path.isdir(directory) else nullcontext()  # noqa: PTH112


def draw(
    fit: Any,
    path: PathLike | None = None,
    *,
    force: bool = False,
    config: PathLike | None = None,
    style: str | None = None,
    layout: str | None = None,
    hide: Texts | None = None,
    show: Texts | None = None,
    root: str | None = None,
    outgroup: Texts | None = None,
    ladderise: str | None = None,
    collapse: CladeTexts | None = None,
    clades: CladeTexts | None = None,
    shade: CladeTexts | None = None,
    marks: CladeTexts | None = None,
    support: Texts | None = None,
    min_support: float | Sequence[float] | str | None = None,
    support_style: str | None = None,
    colour: str | None = None,
    labels: Texts | None = None,
    mutations: bool | None = None,
    metadata: Any = None,
    tip_colour: str | None = None,
    tip_label: str | None = None,
    rename: Any = None,
    strips: Texts | None = None,
    heatmap: Texts | None = None,
    palette: Mapping[str, str] | None = None,
    title: str | None = None,
    length_unit: str | None = None,
    max_length: float | None = None,
    font: str | PathLike | None = None,
    font_size: float | None = None,
    italic: bool | None = None,
    width: float | str | None = None,
    height: float | None = None,
    dpi: float | None = None,
) -> Drawing | None:
    """Draw a tree with its branches to scale, and for a fit, its hidden substitutions and its model.

    A *clade* is a node's name, or tip names separated by commas for their common ancestor in the drawn tree.
    An option left at None takes its value from `config`, or else its default.

    Parameters
    ----------
    fit : result, tree or path
        A result that has a tree, or its output directory; a `Tree`, an ete3 or Bio.Phylo tree; or Newick or NEXUS,
        as a file or as text. A tree's attributes and ``[&key=value]`` annotations are columns of its branches.
    path : path, optional
        A file ending in .svg, .pdf or .png.
    force : bool, default False
        Replace `path` if it exists.
    config : path, optional
        A TOML file whose keys are the options below.
    style : {"auto", "annotated", "plain"}
        "plain" has black branches, names, support and a scale bar. "auto" is plain for a bare tree.
    layout : {"auto", "rectangular", "compact", "circular"}
        "auto" is rectangular up to 60 tips, and compact up to 200 or on a time axis.
    hide, show : sequence of str, optional
        Parts to omit from the style or add to it: "title", "lengths", "counts", "support", "colours", "names",
        "guides", "bars", "shares", "scale", "intervals", "legends", "model" and "notes".
    root : {"input", "midpoint"}
        The default, "input", is the root of the tree and of its tables.
    outgroup : sequence of str, optional
        Root on the branch above these tips, or above this node.
    ladderise : {"auto", "large-first", "small-first", "none"}
        The order of sister clades. "auto" is "large-first" if the tree is rerooted, unrooted and from a search,
        or the result of `infer_time_tree` or `reconstruct_traits`.
    collapse : sequence or dict, optional
        Clades to draw as triangles; in a dict, with their names.
    clades : dict, optional
        A label for each clade that is to get a bracket.
    shade : sequence or dict, optional
        Clades to shade; in a dict, with their colours.
    marks : dict, optional
        A short text for each clade whose branch is to be highlighted. The default is the result's `marks`,
        except in the plain style.
    support : sequence of str, optional
        The columns to show as support. The default is all support columns, or else the input tree's labels.
    min_support : float or sequence of float, optional
        Show support only where every value reaches this percentage, or its own. At most 1 means a proportion.
    support_style : {"text", "symbols"}
        Symbols are black from 95%, grey from 70% and otherwise white, by a node's lowest value.
    colour : str, default "hidden_share" or the first trait
        The column of the branches, or else of `metadata`, that colours the branches.
    labels : sequence of str, optional
        Up to two columns of the branches, written above and below each; "counts" is "total (hidden)".
        The default is ``("length", "counts")`` in the annotated rectangular figure. ``()`` hides support too.
    mutations : bool, default False
        Write each branch's mutations in place of its length and counts. A fit needs `ancestors` or `mutations`.
    metadata : path, data frame or dict of columns, optional
        A table in which one column holds the tips' names.
    tip_colour, tip_label : str, optional
        The columns of `metadata` that colour and name the tips.
    rename : dict, path or data frame, optional
        New tip names by old name, or a table with these two columns. Other options use the old names.
    strips, heatmap : sequence of str, optional
        Columns of `metadata` to draw beside the tips: each with its own colours, or all on one scale.
    palette : dict, optional
        A CSS colour name or "#rrggbb" for each category that is not to get an automatic colour.
    title : str, optional
        "" omits it.
    length_unit : str, optional
        The unit on the scale bar.
    max_length : float, optional
        Cut longer branches to this length, and mark the cut.
    font : str or path, default "DejaVu Sans"
        An installed font family, or a .ttf or .otf file.
    font_size : float, optional
        Of tip names, in points. With it, the figure is laid out for `width`; without, it is scaled to `width`.
    italic : bool, optional
        Of tip names. The default is true if most are binomials.
    width : float, "single" or "double", optional
        In millimetres; or one or two journal columns, 85 or 175 mm with a default `font_size` of 7.
        The default is 180, or more for a large tree or long names.
    height : float, optional
        Of the tree without its title and legends, in millimetres. With it, `font_size` defaults to 7.
    dpi : float, optional
        Of a PNG. The default is 300, or less for a very large figure.

    Returns
    -------
    Drawing or None
        Without a path, the figure, which a notebook shows.

    Raises
    ------
    PhyloemError
        If an option is invalid, `path` exists without `force`, or Qt cannot be loaded.

    Examples
    --------
    >>> import phyloem
    >>> drawing = phyloem.draw("((a:1,b:2)95:1,(c:2,d:1)60:1);", min_support=70, clades={"a,b": "ingroup"})
    >>> ">95<" in drawing.svg, ">60<" in drawing.svg
    (True, False)
    """
    arguments = dict(locals())
    options = build_options({name: arguments[name] for name in OPTION_NAMES}, config)
    if path is not None:
        check_figure(path, force=force, inputs=[fit, config, options.metadata, options.rename])
    from phyloem.figures.worker import render_chart

    def build_chart() -> "Chart":
        from phyloem.figures.arrangement import arrange_tree
        from phyloem.figures.compose import compose_chart
        from phyloem.figures.source import load_tree_data

        return compose_chart(arrange_tree(load_tree_data(fit, with_mutations=options.mutations), options), options)

    if path is None:
        return Drawing(render_chart(build_chart, "svg").decode())
    content = render_chart(build_chart, Path(path).suffix[1:].lower(), options.dpi)
    with _track_figure(fit, path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return None


def report(fit: Any, path: PathLike, *, force: bool = False, command: str | None = None) -> None:
    """Write the HTML report, with its interactive tree. It needs no other file and no network.

    Parameters
    ----------
    fit : result, tree or path
        As in `draw`. The report of a tree without a fit has only the tree and the branch table.
    path : path
        The HTML file.
    force : bool, default False
        Replace `path` if it exists.
    command : str, optional
        The command that produced `fit`, quoted under Methods.

    Returns
    -------
    None

    Raises
    ------
    PhyloemError
        If `fit` cannot be loaded, or `path` exists without `force`.

    Examples
    --------
    >>> import phyloem
    >>> fit = phyloem.fit("data/brown.fasta", "data/brown.nwk", "HKY")
    >>> phyloem.report(fit, "brown.html")
    """
    check_output_file(path, force=force, inputs=[fit])
    from phyloem.figures.report import build_report_page
    from phyloem.figures.source import load_tree_data

    page = build_report_page(load_tree_data(fit, with_mutations=True), command)
    with _track_figure(fit, path):
        write_text(path, page)


def plot(
    fit: Any,
    kind: str = "saturation",
    path: PathLike | None = None,
    *,
    force: bool = False,
    width: float | str | None = None,
    dpi: float | None = None,
) -> "Figure":
    """Plot a result with matplotlib.

    Parameters
    ----------
    fit : result or path
        A result, or its output directory.
    kind : {"saturation", "rates", "sites", "convergence", "root-to-tip", "transitions"}
        The first four are for a fit: "sites" needs ``per_site=True``, and "convergence" ``trace=True``.
        "root-to-tip" is for a dated tree, and "transitions" for any result with traits.
    path : path, optional
        A file ending in .svg, .pdf or .png.
    force : bool, default False
        Replace `path` if it exists.
    width : float, "single" or "double", optional
        In millimetres, or in journal columns as in `draw`. The text is scaled too.
    dpi : float, optional
        The resolution of a PNG.

    Returns
    -------
    matplotlib.figure.Figure
        Not registered with pyplot. Notebooks display it.

    Raises
    ------
    PhyloemError
        If `kind` is unknown, `fit` lacks the data for it, or `path` exists without `force`.

    Examples
    --------
    >>> import phyloem
    >>> fit = phyloem.fit("data/brown.fasta", "data/brown.nwk", "HKY")
    >>> phyloem.plot(fit, "saturation").axes[0].get_xlabel()
    'Expected substitutions per site'
    """
    if path is not None:
        check_figure(path, force=force)
    width_mm, dpi = (
        None if value is None else convert_option(name, value) for name, value in (("width", width), ("dpi", dpi))
    )
    from phyloem.figures.outbreak_plots import OUTBREAK_PLOTS
    from phyloem.figures.plots import PLOTS
    from phyloem.figures.saving import save_figure, scale_figure
    from phyloem.figures.source import load_fit, load_result

    if kind not in PLOTS | OUTBREAK_PLOTS:
        raise PhyloemError(f"There is no plot {kind!r}. Choose from {', '.join(PLOTS | OUTBREAK_PLOTS)}.")
    figure = PLOTS[kind](load_fit(fit)) if kind in PLOTS else OUTBREAK_PLOTS[kind](load_result(fit))
    if width_mm:
        scale_figure(figure, width_mm)
    if path is not None:
        with _track_figure(fit, path):
            save_figure(figure, path, dpi)
    return figure


def ete3_tree(fit: "Fit | PathLike", *, colour: str = "hidden_share") -> tuple[Any, Any]:
    """Return the tree and a style for rendering with ete3. This starts Qt in the calling process.

    Parameters
    ----------
    fit : Fit or path
        A fit, or its output directory.
    colour : str
        The column that colours the branches, as in `draw`.

    Returns
    -------
    tree : ete3.Tree
        Rooted as in `draw`. Each node but the root has its branch's columns as features (`length`,
        `total`, `hidden`, `hidden_share`...). `dist` is the length as drawn: a stub, if saturated.
    style : ete3.TreeStyle
        With the tips' names, a scale bar, the colour bar and the model's panel.

    Raises
    ------
    PhyloemError
        If `colour` is not a column, or Qt cannot be imported.

    Examples
    --------
    >>> import phyloem
    >>> fit = phyloem.fit("data/brown.fasta", "data/brown.nwk", "HKY")
    >>> tree, style = phyloem.ete3_tree(fit)
    >>> len(tree)
    5
    """
    from phyloem.figures.arrangement import arrange_tree
    from phyloem.figures.compose import compose_chart
    from phyloem.figures.source import load_fit, load_tree_data
    from phyloem.figures.worker import create_qt_error

    options = FigureOptions(colour=colour)
    arranged = arrange_tree(load_tree_data(load_fit(fit)), options)
    chart = compose_chart(arranged, options)
    try:
        from phyloem.figures.ete3_export import build_styled_tree
    except ImportError as error:
        raise create_qt_error(error) from error
    return build_styled_tree(chart, arranged.rows)
