import numpy as np
import pytest
from search_helpers import HKY, build_scored_tree, get_splits, simulate_dataset

from phyloem.search.move_cache import KEY
from phyloem.search.spr_context import SprSettings
from phyloem.search.strategy import STANDARD_SPR

TIP_COUNT = 30


@pytest.fixture(scope="module")
def dataset():
    sequences, true_tree = simulate_dataset(4, TIP_COUNT, 3000, mean_length=0.1)
    return tuple(sequences), *build_scored_tree(sequences, true_tree, HKY)


def test_each_interchange_has_one_entry(dataset):
    """A round proposes eight moves at each inner branch, which make two trees."""
    _, evaluator, scored_tree = dataset
    settings = SprSettings(shortlist_size=1, max_parsimony_z=-np.inf, max_nni_parsimony_z=1e9, radius=1)
    with evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree) as spr_search:
        spr_search.run_spr_rounds(STANDARD_SPR, min_gain=0.01)
        with spr_search.cache_moves():
            assert spr_search.run_spr_round(settings) == 0
            entry_count = np.count_nonzero(spr_search.workspace.move_cache[:, KEY])
        assert not len(spr_search.workspace.move_cache)
    assert 2 * (TIP_COUNT - 3) - 4 <= entry_count <= 2 * (TIP_COUNT - 3)  # two keys may share a row


@pytest.mark.parametrize("seed", range(3))
def test_cached_rounds_recover_the_optimum_of_a_perturbed_tree(dataset, seed):
    names, evaluator, scored_tree = dataset
    with evaluator.acquire_spr_search(np.random.default_rng(seed), scored_tree) as spr_search:
        spr_search.run_spr_rounds(STANDARD_SPR, min_gain=0.01)
        expected = get_splits(spr_search.tree.to_tree(names))
        with spr_search.cache_moves():
            spr_search.run_spr_round(SprSettings(3, 9.0, 99.0, three_branch_cutoff=4.0, temperature=60.0))
            assert len(get_splits(spr_search.tree.to_tree(names)) - expected) > 3
            spr_search.run_spr_rounds(STANDARD_SPR, min_gain=0.01)
        assert get_splits(spr_search.tree.to_tree(names)) == expected
