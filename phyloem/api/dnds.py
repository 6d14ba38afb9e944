"""`phyloem.estimate_dnds`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from phyloem.api.arguments import NamesLike, check_choice, check_run_options, get_source_name, normalise_names
from phyloem.api.codons import infer_any_tree
from phyloem.api.inputs import read_inputs
from phyloem.callbacks import Progress, ignore_progress
from phyloem.dnds.analysis import GeneAnalysis
from phyloem.dnds.foreground import get_branch_classes, mark_given_tree, mark_inferred_tree
from phyloem.errors import PhyloemError
from phyloem.formats.alignments import AlignmentLike, read_alignment
from phyloem.formats.output import PathLike
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.dnds import TEST_NAMES, DnDs
from phyloem.results.loading import load
from phyloem.substitution.codon_blocks import get_codon_matrix
from phyloem.threads import open_thread_pool
from phyloem.trees.tree import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def normalise_tests(tests: NamesLike | None, foreground: Sequence[str]) -> list[str]:
    """Return the distinct test names in lower case; by default, "gene"."""
    names = list(dict.fromkeys(name.strip().lower() for name in normalise_names(tests))) or ["gene"]
    for name in names:
        check_choice("test", name, TEST_NAMES)
    if foreground and not {"branch", "branch-site"} & set(names):
        raise PhyloemError("`foreground` applies only where `test` is branch or branch-site. Add one of them.")
    return names


def _check_pruned_foreground(tree: Tree, pruned_tree: Tree) -> None:
    if get_branch_classes(tree).any() and not get_branch_classes(pruned_tree).any():
        raise PhyloemError("No foreground branch is left in the tree after pruning it to the sequences of `alignment`.")


def estimate_dnds(
    alignment: AlignmentLike,
    tree: TreeLike | None = None,
    *,
    test: str | Sequence[str] = "gene",
    foreground: str | Sequence[str] = (),
    genetic_code: int | None = None,
    allow_reversed: bool = False,
    format: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    progress: Progress | None = None,
) -> DnDs:
    """Estimate dN/dS along a gene and its tree, and test for positive selection.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        Protein-coding DNA, aligned by codon.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The topology, which may mark foreground branches with ``#1``, ``$1`` or ``{Foreground}``.
        By default, the tree is searched on the nucleotides under GTR+F+G4; its lengths are then fitted to the codons.
    test : str or sequence of str, default "gene"
        "gene" allows for synonymous rate variation and for double and triple changes. "m1a-m2a", "m7-m8", "m8a-m8",
        "branch" and "branch-site" are codeml's. Without a foreground, "branch-site" tests every branch.
    foreground : str or sequence of str, optional
        Each item names a node, or tips with commas between them, and selects the branch above that node or above
        their last common ancestor. This replaces any marks in `tree`.
    genetic_code : int, optional
        An NCBI table number; the standard code by default.
    allow_reversed : bool, default False
        Test sequences that are reverse-complemented relative to the others, instead of refusing them.
    format : str, optional
        Override the file format, which is detected from the content by default.
    threads : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    seed : int, default 1
        The random seed of the tree search.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    DnDs
        The `tests`, the verdict `positive_selection`, and tables of `sites` and `branches`.

    Raises
    ------
    PhyloemError
        If an input cannot be read, `alignment` has an inner stop codon or a partial codon, `test` is unknown, or
        `foreground` names no branch of the tree.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.3,b:0.3):0.2,(c:0.3,d:0.3):0.2,e:0.4);"
    >>> alignment = phyloem.simulate(tree, "M2a{0.6,0.2,0.1,8,2}+FQ", sites=200).alignment
    >>> phyloem.estimate_dnds(alignment, tree, test="m1a-m2a").tests[0]["p_value"] < 0.01
    True
    """
    check_run_options(threads, seed, progress)
    specifications = normalise_names(foreground)
    names, sequences = normalise_tests(test, specifications), read_alignment(alignment, format=format)
    marked_tree = None if tree is None else mark_given_tree(read_tree(tree), specifications, sequences.names)
    dataset, topology, notices = read_inputs(
        sequences, marked_tree, "M0", genetic_code=genetic_code, allow_reversed=allow_reversed
    )
    if dataset.patterns[0].constant_states.any(1).all():
        raise PhyloemError("The sequences of `alignment` do not differ in any codon, so dN/dS is undefined.")
    if marked_tree and topology and {"branch", "branch-site"} & set(names):
        _check_pruned_foreground(marked_tree, topology)
    with open_thread_pool(threads) as mapper:
        if topology is None:
            topology = mark_inferred_tree(
                infer_any_tree(dataset, None, "normal", seed, mapper, None, progress)[1], specifications
            )
        result = GeneAnalysis(dataset, topology, mapper, progress or ignore_progress).run_tests(names)
    settings = {
        "alignment": get_source_name(alignment),
        "tree": get_source_name(tree),
        "foreground": specifications,
        "genetic_code": get_codon_matrix(dataset.models[0]).alphabet.genetic_code,
        "seed": int(seed),
    }
    return replace(result, warnings=notices + result.warnings, settings=settings)


def plot_dnds(result: DnDs | PathLike, path: PathLike | None = None, *, force: bool = False) -> "Figure":
    """Plot dN/dS along the gene, with each codon's probability of positive selection.

    Parameters
    ----------
    result : DnDs or path
        The result of `estimate_dnds`, or its output directory.
    path : path, optional
        A file ending in .svg, .pdf or .png.
    force : bool, default False
        Replace `path` if it exists.

    Returns
    -------
    matplotlib.figure.Figure
        Not registered with pyplot. Notebooks display it.

    Raises
    ------
    PhyloemError
        If `result` has no estimates for sites, or `path` exists without `force`.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a:0.3,b:0.3):0.2,(c:0.3,d:0.3):0.2,e:0.4);"
    >>> alignment = phyloem.simulate(tree, "M2a{0.6,0.2,0.1,8,2}+FQ", sites=50).alignment
    >>> phyloem.plot_dnds(phyloem.estimate_dnds(alignment, tree, test="m1a-m2a")).axes[1].get_xlabel()
    'Codon'
    """
    from phyloem.api.draw import check_figure
    from phyloem.figures.dnds import draw_site_figure
    from phyloem.figures.saving import save_figure

    if path is not None:
        check_figure(path, force=force)
    loaded = result if isinstance(result, DnDs) else load(result)
    if not (isinstance(loaded, DnDs) and loaded.sites):
        raise PhyloemError("`result` has no dN/dS for sites. Run `estimate_dnds` with a `test` other than branch.")
    figure = draw_site_figure(loaded)
    if path is not None:
        save_figure(figure, path)
    return figure
