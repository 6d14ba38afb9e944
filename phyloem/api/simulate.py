"""`phyloem.simulate`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.api.arguments import check_integer
from phyloem.engine.process import Process
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike, resolve_model
from phyloem.formats.partitions import SchemeText, is_scheme
from phyloem.formats.trees import TreeLike, read_tree
from phyloem.results.history import History, Simulation
from phyloem.results.partition_scheme import PartitionScheme
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.codons import expand_codons
from phyloem.sequences.multistate import MULTISTATE
from phyloem.simulation.simulator import interleave_columns, simulate_on_tree
from phyloem.substitution.model import Model
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import Tree

MAX_SIMULATED_LENGTH = 1000.0


def simulate(
    tree: TreeLike, model: ModelLike | PartitionScheme, *, sites: int, history: bool = False, seed: int = 1
) -> Simulation:
    """Simulate an alignment along a tree.

    Parameters
    ----------
    tree : path, Newick text, ete3 tree or Bio.Phylo tree
        A tree with branch lengths in expected substitutions per site.
    model : str or Model
        A model with every value given, such as ``"HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.5}"``, or a fit's model.
        Under +ASC only variable columns are kept.
    sites : int
        The number of columns, or of codons under a codon model.
    history : bool, default False
        Record every substitution and ancestral sequence. This does not affect the alignment.
    seed : int, default 1
        The random seed.

    Returns
    -------
    Simulation
        The `alignment`, and the `history` if it was requested.

    Raises
    ------
    PhyloemError
        If `tree` cannot be read, a branch length is missing or outside 0 to 1000, `model` has a parameter
        without a value, or `sites` or `seed` is out of range.

    Examples
    --------
    >>> import phyloem
    >>> alignment = phyloem.simulate("((a:0.1,b:0.2):0.05,c:0.3);", "K80{4}", sites=100).alignment
    >>> alignment.names, alignment.n_columns
    (('a', 'b', 'c'), 100)
    """
    check_integer("sites", sites, maximum=2**31 - 1)
    check_integer("seed", seed, minimum=0)
    parsed_model, partitions = _read_model(model, sites)
    parsed_tree = read_tree(tree)
    _check_lengths(parsed_tree)
    rows = np.arange(parsed_tree.n_nodes) if history else _assign_state_rows(parsed_tree)
    generator, lengths, parents = np.random.default_rng(seed), np.nan_to_num(parsed_tree.lengths), parsed_tree.parents
    pieces = []
    for partition_model, rate, columns in partitions:
        process = Process.from_model(partition_model, lengths * rate)
        piece = simulate_on_tree(process, parents, rows, len(columns), generator, history, partition_model.ascertained)
        pieces.append(replace(piece, rates=piece.rates * rate))
    evolved = interleave_columns(pieces, [columns for _, _, columns in partitions])
    codes = evolved.states[parsed_tree.tips] if history else evolved.states[: len(parsed_tree.tips)]
    alphabet = partitions[0][0].alphabet
    recorded_history = (
        History(parsed_tree, alphabet, evolved.states, evolved.rates, evolved.changes) if history else None
    )
    alignment = expand_codons(Alignment(parsed_tree.tip_names, codes, alphabet))
    return Simulation(alignment, parsed_tree, parsed_model, int(seed), recorded_history)


def _read_model(
    model: ModelLike | PartitionScheme, site_count: int
) -> tuple[Model | PartitionScheme, list[tuple[Model, float, NDArray[np.int64]]]]:
    """Return the parsed `model`, and each partition's model, rate and columns. A scheme repeats to fill the sites."""
    if not isinstance(model, PartitionScheme) and not is_scheme(model):
        parsed_model = _require_values(model)
        return parsed_model, [(parsed_model, 1.0, np.arange(site_count))]
    text = model.text if isinstance(model, PartitionScheme) else str(model)
    partitions = SchemeText(text).parse_partitions()
    indices = np.repeat(range(len(partitions)), [len(partition.columns) for partition in partitions])
    indices = np.resize(
        indices[np.argsort(np.concatenate([partition.columns for partition in partitions]))], site_count
    )
    models = [_require_values(partition.model) for partition in partitions]
    if len({partition_model.alphabet for partition_model in models}) > 1:
        raise PhyloemError("`model` mixes data types. Simulate each type by itself.")
    rates = [partition.fixed_rate or 1.0 for partition in partitions]
    used = np.unique(indices).tolist()
    return PartitionScheme(text, text), [
        (models[index], rates[index], np.flatnonzero(indices == index)) for index in used
    ]


def _require_values(model: ModelLike | None) -> Model:
    parsed_model = resolve_model(model)
    if parsed_model is None:
        raise PhyloemError("`model` must specify all its values, such as JC or HKY{4}+F{0.3,0.2,0.2,0.3}.")
    if parsed_model.alphabet == MULTISTATE:
        raise PhyloemError(
            f"The model {parsed_model.name} has no number of states. Write MULTI3_MK for three states, JC2 for two, "
            "or give their frequencies, as in ORDERED+F{0.2,0.3,0.5}."
        )
    parsed_model.require_values()
    return parsed_model


def _assign_state_rows(tree: Tree) -> NDArray[np.int64]:
    """Return each node's row in the state buffer. Tips come first; internal nodes of equal depth reuse one row."""
    rows = [len(tree.tips)] * tree.n_nodes
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        rows[node] = rows[parent] + 1
    state_rows = np.array(rows)
    state_rows[tree.tips] = np.arange(len(tree.tips))
    return state_rows


def _check_lengths(tree: Tree) -> None:
    for node in np.flatnonzero(~((tree.lengths[1:] >= 0) & (tree.lengths[1:] <= MAX_SIMULATED_LENGTH)))[:1] + 1:
        length = tree.lengths[node]
        raise PhyloemError(
            f"The tree's branch above {assign_node_names(tree)[node]} has "
            f"{'no length' if np.isnan(length) else f'length {length:g}'}. A simulation needs lengths "
            f"from 0 to {MAX_SIMULATED_LENGTH:g}, in substitutions per site: multiply times by a rate."
        )
