import numpy as np
import pytest
from outbreak_data import simulate_outbreak

import phyloem
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.placement.search import compute_placement_support, search_tree
from phyloem.trees.edit import build_tree, prune_tree


def collect_splits(tree):
    names = frozenset(tree.tip_names)
    clades = (names.intersection(tree.names[node : tree.clade_ends[node]]) for node in range(1, tree.n_nodes))
    return {frozenset([clade, names - clade]) for clade in clades}


def build_sequences(**columns_by_name):
    """Return 1,000 columns of A for each name, with C in the listed columns and N in the negated ones."""
    return {
        name: "".join("C" if column in columns else "N" if -column in columns else "A" for column in range(1, 1001))
        for name, columns in columns_by_name.items()
    }


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_search_recovers_the_true_polytomies(seed):
    _, sequences, tree = simulate_outbreak(seed, missing_fraction=0)
    assert collect_splits(search_tree(read_sparse_alignment(sequences, None), None)) == collect_splits(tree)


def test_search_repairs_a_shuffled_start():
    _, sequences, tree = simulate_outbreak(4, missing_fraction=0)
    names = np.array(tree.names, object)
    names[tree.tips] = np.random.default_rng(0).permutation(names[tree.tips])
    result = search_tree(read_sparse_alignment(sequences, None), build_tree(tree.parents, tree.lengths, names))
    assert collect_splits(result) == collect_splits(tree)


def test_search_with_missing_data_is_as_likely_as_the_true_tree():
    _, sequences, tree = simulate_outbreak(5, 200, missing_fraction=0.8)
    searched, true = (phyloem.fit(sequences, start, "HKY", mutations=True) for start in (None, tree))
    assert searched.settings["search"] == "placement"
    assert searched.log_likelihood > true.log_likelihood - 0.05


def test_new_samples_are_added_without_changing_the_tree():
    _, sequences, tree = simulate_outbreak(6, missing_fraction=0)
    start = prune_tree(tree, list(sequences)[:45])
    result = search_tree(read_sparse_alignment(sequences, None), start, keeps_start=True)
    assert collect_splits(result) == collect_splits(tree)
    wrong = phyloem.read_tree("((a,c),(b,d),e);")
    alignment = read_sparse_alignment(build_sequences(a=[1], b=[1], c=[], d=[], e=[2], f=[2]), None)
    expected = phyloem.read_tree("((a,c),(b,d),(e,f));")
    assert collect_splits(search_tree(alignment, wrong, keeps_start=True)) == collect_splits(expected)


def test_tips_that_are_missing_at_each_others_mutations_are_joined():
    sequences = build_sequences(a=[1, -2], b=[-1, 2], c=[3], d=[], e=[])
    result = search_tree(read_sparse_alignment(sequences, None), None)
    assert collect_splits(result) == collect_splits(phyloem.read_tree("((a,b),c,d,e);"))


def test_support_is_divided_between_equally_good_positions():
    sequences = build_sequences(a=[1], b=[1], c=[2], d=[2], e=[1, 2, 3], f=[1, 2, 3], g=[], h=[], i=[4], j=[4])
    tree = phyloem.read_tree("((a,b,(e,f)tied),(c,d),(i,j)certain,g,h);")
    support = compute_placement_support(read_sparse_alignment(sequences, None), tree)
    assert (support[tree.names.index("tied")], support[tree.names.index("certain")]) == (50, 100)


@pytest.mark.parametrize(("model", "expected_count"), [(None, 1), ("GTR+F", 2)])
def test_hypermutable_columns_count_less_if_the_model_has_site_rates(model, expected_count):
    """The query shares the rare mutation in column 1 with a, and two that recur in 20 other clades with b."""
    columns = {
        f"t{index}_{tip}": [100 + index, *[[], [], [], [2], [3]][tip]] for index in range(20) for tip in range(5)
    }
    columns |= {"a": [1], "a2": [1], "b": [2, 3], "b2": [2, 3], "query": [1, 2, 3]}
    sequences = {name: text + "CGT" * 1000 for name, text in build_sequences(**columns).items()}
    fit = phyloem.fit(sequences, model=model, search="placement", mutations=True)
    assert fit.mutations.changes.column.count(1) == expected_count
