import numpy as np
import pytest
from search_helpers import HKY, build_scored_tree, get_split, get_splits, simulate_dataset

import phyloem
from phyloem.search.interchanges import iterate_interchanges, list_crossed_edges
from phyloem.support.distant_trees import DistantTreeSearch


def test_search_without_branch_reports_lost_splits_and_exact_gain():
    sequences, _ = simulate_dataset(7, 14, 200)
    evaluator, scored_tree = build_scored_tree(sequences, phyloem.fit(sequences, model=HKY, search="fast").tree, HKY)
    tree, splits = scored_tree.tree, get_splits(scored_tree.tree.to_tree(evaluator.names))
    rooted_tree = tree.to_tree(evaluator.names)
    zero_length_splits = {get_split(rooted_tree, node) for node in np.flatnonzero(rooted_tree.lengths <= 1e-4)}
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree) as spr_search:
        neighbours, search = list(iterate_interchanges(spr_search)), DistantTreeSearch(spr_search)
        assert len(neighbours) == 2 * len(splits)
        for neighbour in neighbours:
            branch_id = tree.get_branch_id(list_crossed_edges(tree, neighbour)[0])
            start = tree.copy_with_spr_move(neighbour.pruned_edge, neighbour.path[0])
            removed_branches, result, (pattern_gains, _) = search.optimise_without_branch(branch_id, start)
            lost_splits = splits - get_splits(result.to_tree(evaluator.names))
            assert splits - get_splits(start.to_tree(evaluator.names)) <= lost_splits
            assert branch_id in removed_branches and len(removed_branches) <= len(lost_splits)
            # The control tree may resolve a zero-length branch in another way; it has all other splits.
            removed_lengths = tree.lengths[removed_branches]
            assert np.count_nonzero(removed_lengths > 1e-4) == len(lost_splits - zero_length_splits)
            exact_tree = evaluator.refit_tree(result, scored_tree.parameters, optimise_models=False)
            gain = exact_tree.log_likelihood - scored_tree.log_likelihood
            assert pattern_gains @ spr_search.pattern_weights == pytest.approx(gain, abs=0.3, rel=0.05)


def test_branch_that_distant_optimum_lacks_is_not_highly_supported(shared):
    """A bootstrap with a search for each replicate gives 60 and 66 to two branches whose neighbours give 97."""
    fit = phyloem.fit(shared / "data/ds1_27.fasta", model="GTR+G4", support=True)
    supports = [branch.support for branch in fit.branches if "support" in branch]
    assert sum(support["alrt"] > 98 and 50 < support["bootstrap"] < 80 for support in supports) >= 2
