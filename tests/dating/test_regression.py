"""The linear-time regression against dense generalised least squares."""

import dating_data
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from phyloem.dating.clock_tree import build_clock_tree
from phyloem.dating.regression import ClockRegression


@pytest.mark.parametrize("seed", range(3))
def test_every_root_matches_dense_least_squares(seed):
    rng = np.random.default_rng(seed)
    dates = 10 * rng.random(9)
    source, node_dates = dating_data.simulate_coalescent(rng, dates, 3.0)
    counts, dates = rng.poisson(4 * np.nan_to_num(source.lengths)).astype(float), node_dates[source.tips]
    tree = build_clock_tree(source, counts, np.ones(source.n_nodes), dates, fix_topology=True, keep_root=False)
    is_used = np.arange(9) != 4
    scores = ClockRegression(tree, dates, np.zeros(9), is_used, 0.3).score_roots()
    for node in np.flatnonzero(np.isfinite(scores.chi_squares)):
        rerooted = tree.copy()
        rerooted.reroot(node)
        lengths, variances = ClockRegression(rerooted, dates, np.zeros(9), is_used, 0.3).compute_lengths()
        paths = np.eye(17)
        for child in rerooted.list_preorder()[1:]:
            paths[child] += paths[rerooted.parents[child]]
        paths, side = paths[:9, rerooted.get_branch_nodes()][is_used], paths[:9, rerooted.children[-1, 0]][is_used]
        branches, root_length = rerooted.get_branch_nodes(), lengths[rerooted.children[-1, 0]]
        whitening = np.linalg.inv(np.linalg.cholesky((paths * variances[branches]) @ paths.T + 1e-6 * np.eye(8)))
        design = whitening @ np.column_stack([dates[is_used], np.ones(8), side])
        bounds = [0, -np.inf, 0], [np.inf, np.inf, 2 * root_length + 1e-9]
        expected = lsq_linear(design, whitening @ paths @ lengths[branches], bounds, "bvls")
        assert scores.chi_squares[node] == pytest.approx(2 * expected.cost, rel=1e-5)
        assert scores.rates[node] == pytest.approx(expected.x[0], abs=1e-5)
