"""Limits of the lengths and counts of individual branches."""

import json

import numpy as np
import pytest

import phyloem
from phyloem.intervals import fit_intervals


def test_zero_length_limit_follows_rule_of_three():
    sequence = "ACGT" * 250
    fit = phyloem.fit(dict.fromkeys("abc", sequence), "(a,b,c);", "JC", intervals=True)
    for branch in fit.branches:
        assert branch.length_interval == pytest.approx([0, 3 / 1000], rel=0.05)
        assert branch.total_interval[0] == 0 and branch.total_interval[1] < 1


def test_limits_of_saturated_empty_and_unidentifiable_branches():
    rng = np.random.default_rng(0)
    sequences = phyloem.simulate("(a:0.1,b:0);", "JC", sites=300).alignment.to_dict()
    sequences |= {"c": "".join(rng.permutation(list(sequences["a"]))), "d": "-" * 300}
    fit = phyloem.fit(sequences, "(a,b,c,d);", "JC", intervals=True)
    a, b, c, d = fit.branches
    assert c.saturated and c.length_interval[1] == 100 and c.hidden_interval[1] is None
    assert d.total_interval == [0, 0]
    # Only the sum of the lengths of a and b is identifiable.
    assert min(a.length_interval[1], b.length_interval[1]) > 0.08
    assert fit.intervals.total[1] < 60 and "1 branch is too long" in fit.saturation.text
    json.dumps(fit.to_dict(), allow_nan=False)


def test_approximate_length_limits_match_profiles(monkeypatch, data):
    def compute_widths(max_profiles):
        monkeypatch.setattr(fit_intervals, "MAX_PROFILES", max_profiles)
        fit = phyloem.fit(data / "primates.fasta", data / "primates.nwk", "HKY+G4", intervals=True)
        return np.diff([branch.length_interval for branch in fit.branches]).ravel()

    monkeypatch.setattr(
        "phyloem.intervals.branch_limits.select_correlated_branches",
        lambda covariance: np.flatnonzero(covariance.curvature),
    )
    assert compute_widths(0) == pytest.approx(compute_widths(100), rel=0.1)
