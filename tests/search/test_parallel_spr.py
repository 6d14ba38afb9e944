import numpy as np
import pytest
from search_helpers import HKY, build_scored_tree, simulate_dataset

from phyloem.search import parallel_spr
from phyloem.search.rate_classes import assign_mean_rates, omit_unlikely_categories
from phyloem.search.spr_context import SprSettings


@pytest.mark.parametrize(
    ("n_threads", "max_spins", "approximation"),
    [(2, 10**12, None), (3, 10**12, omit_unlikely_categories), (2, 10**12, assign_mean_rates), (2, 0, None)],
)
def test_threads_give_bitwise_equal_tree(n_threads, max_spins, approximation, monkeypatch):
    """With `max_spins` 0, each parallel call times out and is repeated serially."""
    monkeypatch.setattr(parallel_spr, "MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(parallel_spr, "MAX_SPINS", max_spins)
    sequences, tree = simulate_dataset(1, 9, 900, mean_length=0.4)
    evaluator, scored_tree = build_scored_tree(sequences, tree, HKY, partitions={"a": "1-200", "b": "201-900"})
    random_moves, results = SprSettings(1, 99.0, -99.0, three_branch_cutoff=np.inf, temperature=1e4), []
    for evaluator.threads_per_search in 1, n_threads:
        with (
            evaluator.acquire_spr_search(np.random.default_rng(0), scored_tree, approximation) as spr_search,
            spr_search.cache_moves(),
        ):
            gains = [spr_search.regraft_subtrees(np.array(edges), random_moves) for edges in ([27, 31], [35], [40])]
            move_cache = spr_search.workspace.move_cache.tolist()
            results.append((gains, move_cache, *(array.tolist() for array in spr_search.tree)))
        if approximation is not assign_mean_rates:
            results[-1] += (spr_search.optimise_lengths([9]).tolist(),)
    assert results[0] == results[1] and results[0][2] != scored_tree.tree.back.tolist()
    assert len(spr_search.parallel_spr.fitch_workspaces) == n_threads
    assert bool(spr_search.parallel_spr.n_serial_calls_left) == (max_spins == 0)
