import numpy as np
import pytest
from scipy.special import xlogy

from phyloem import read_tree
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.placement.crossover import TreeSnapshot, cross_trees
from phyloem.placement.search import PlacementSearch


def start_search(seed):
    """Return a search of sequences with much homoplasy and missing data, whose trees differ from round to round."""
    rng, genomes = np.random.default_rng(seed), [np.zeros(1000, int)]
    for _ in range(120):
        genomes.append(genomes[rng.integers(len(genomes))].copy())
        genomes[-1][rng.integers(40, size=2)] = rng.integers(4, size=2)
    sequences = {
        f"t{index}": ("N" * rng.integers(15) + "".join("ACGT"[base] for base in genome[15:]))[::-1].ljust(
            1000, "ACGT"[genome[0]]
        )
        for index, genome in enumerate(genomes[40:])
    }
    search = PlacementSearch(read_sparse_alignment(sequences, None), has_site_rates=False)
    search.update_costs()
    search.move_nodes(search.list_new_tips(), np.zeros(1), collapses=True)
    search.update_costs()
    return search, rng


def compute_cost(search, tree):
    """Return the cost of `tree`, after checking that its mutations lead from the reference to every sequence."""
    parents, changes = TreeSnapshot.from_tree(tree)
    alignment = search.alignment
    for tip, codes in enumerate(alignment.to_dense().codes[:, alignment.variable_columns]):
        path, genome = [tip], search.query.reference.copy()
        while path[-1] != search.root:
            path.append(parents[path[-1]])
            assert len(path) <= len(parents)
        for node in reversed(path):
            _, sites, old, new = changes[changes[:, 0] == node].T
            assert (genome[sites] == old).all()
            genome[sites] = new
        assert (genome == codes)[codes < 4].all()
    nodes, _, old, new = changes[changes[:, 0] != search.root].T
    counts = np.bincount(nodes)
    return search.scores.base_costs[old, 1 << new].sum() - xlogy(counts, counts).sum()


@pytest.mark.parametrize("seed", range(4))
def test_crossover_gives_a_valid_tree_that_is_no_worse_than_the_first(seed):
    search, rng = start_search(seed)
    for _ in range(10):
        first = search.restore_snapshot(TreeSnapshot.from_tree(search.tree))
        search.run_round(1.5, rng)
        snapshot, gain = cross_trees(first, search.tree, search.scores)
        first_cost, cost = (compute_cost(search, tree) for tree in (first, search.restore_snapshot(snapshot)))
        assert gain > -1e-3 and cost < first_cost - gain + 1e-3


def test_crossover_takes_the_correct_part_of_each_tree():
    columns_by_name = {"a": [1, 2], "b": [1, 2], "c": [1], "d": [3, 4], "e": [3, 4], "f": [3]}
    columns_by_name |= {name: [] for name in "ghijk"}
    sequences = {
        name: "".join("AC"[column in columns] for column in range(1000)) for name, columns in columns_by_name.items()
    }
    searches = [PlacementSearch(read_sparse_alignment(sequences, None), has_site_rates=False) for _ in range(2)]
    for search, clades in zip(searches, ["((a,b),c),(d,e,f)", "(a,b,c),((d,e),f)"], strict=True):
        search.load_tree(read_tree(f"({clades},g,h,i,j,k);"))
        search.update_costs()
    assert [len(TreeSnapshot.from_tree(search.tree).changes) for search in searches] == [5, 5]
    assert len(cross_trees(searches[0].tree, searches[1].tree, searches[0].scores)[0].changes) == 4


@pytest.mark.parametrize("seed", range(4))
def test_reassignment_lowers_the_cost(seed):
    search, rng = start_search(seed)
    search.run_round(2.0, rng)
    cost = compute_cost(search, search.tree)
    search.reassign_bases(np.zeros(1), rng)
    assert compute_cost(search, search.tree) < cost
