"""Intervals for the counts of the whole tree and of each partition."""

from dataclasses import replace

import numpy as np
import pytest
from history_study import study

import phyloem
from phyloem.api.histories import restore_fitted_tree
from phyloem.estimation.partitioned_likelihood import ParameterVector
from phyloem.intervals.profile_likelihood import ProfileLikelihood
from phyloem.intervals.total_counts import compute_total_intervals, find_total_limits


def test_unbounded_count_has_no_upper_limit():
    fit = phyloem.fit({"a": "ACGT" * 50, "b": "ACGT" * 35 + "CATG" * 15}, "(a,b);", "JC+G4", intervals=True)
    assert fit.intervals.hidden[1] is None and "at least" in fit.summary()


def test_large_tree_total_is_profiled_in_under_45_sweeps():
    tree = study.draw_random_tree(np.random.default_rng(1), 1000, 0.02)
    alignment = phyloem.simulate(tree, "K80{4}+G4{0.5}", sites=500).alignment
    fitted = restore_fitted_tree(phyloem.fit(alignment, tree, "K80+G4"), alignment)
    find_total_limits(
        ProfileLikelihood(ParameterVector(fitted.problem, fitted.parameters), np.zeros(fitted.topology.n_nodes, bool))
    )
    assert fitted.problem.sweeps < 45


def test_saturation_text_names_unbounded_partition(monkeypatch, data):
    monkeypatch.setattr("phyloem.intervals.fit_intervals.MAX_PROFILES", 0)  # the totals do not depend on those profiles
    inputs, partitions = (data / "primates.fasta", data / "primates.nwk"), {"most": "1-18,20-898", "tiny": "19"}
    fit = phyloem.fit(*inputs, "GTR+F+G4", partitions=partitions, intervals=True)
    assert fit.intervals.total[1] is None and "in the partition 'tiny'" in fit.saturation.text


def test_fixed_lengths_constrain_partition_intervals(data):
    inputs = data / "primates.fasta", data / "primates.nwk", "HKY+G4"
    fit = phyloem.fit(*inputs, partitions=data / "primates.partitions", fix_lengths=True, intervals=True)
    widths = [np.ptp(result.intervals.total) for result in (fit, *fit.partitions)]
    assert max(widths) < 1.25 * widths[0]


def test_lower_limit_is_found_on_flat_likelihood_ridge(data):
    rows = phyloem.read_alignment(data / "primates.fasta").to_dict()
    rows = {name: text[792:894] for name, text in rows.items() if name != "M_sylvanus"}
    options = {"model": "GTR+F+G4", "partitions": {f"p{i}": f"{i}-102\\3" for i in (1, 2, 3)}}
    fit = phyloem.fit(rows, data / "primates.nwk", **options)
    fitted = restore_fitted_tree(fit, rows)
    profile = ProfileLikelihood(ParameterVector(fitted.problem, fitted.parameters), fitted.parameters.lengths > 50)
    (intervals,), (low, _) = compute_total_intervals(profile, [], {})
    lengths = fitted.topology.scatter_values(profile.parameter_vector.unpack_parameters(low).lengths)
    short_tree_fit = phyloem.fit(rows, replace(fit.tree, lengths=lengths), fix_lengths=True, **options)
    assert short_tree_fit.log_likelihood > fit.log_likelihood - 2
    assert (
        intervals.total[0] < short_tree_fit.unsaturated_substitutions.total < fit.unsaturated_substitutions.total / 10
    )


@pytest.mark.parametrize("fix_lengths", [False, True])
def test_fixed_partition_rates_have_no_uncertainty(tmp_path, fix_lengths):
    tree, path = "((a:0.1,b:0.15):0.05,(c:0.05,d:0.2):0.08,e:0.15);", tmp_path / "partitions.txt"
    alignment = phyloem.simulate(tree, "JC", sites=2000).alignment

    def fit_partitions(first_model, second_model):
        path.write_text(f"{first_model}, first = 1-1000\n{second_model}, second = 1001-2000\n")
        return phyloem.fit(alignment, tree, partitions=path, fix_lengths=fix_lengths, intervals=True)

    for model in "JC", "K80":
        partitions = fit_partitions(f"{model}+BU{{1}}", f"{model}+BU{{2}}").partitions
        assert [partition.intervals.rate for partition in partitions] == [[1, 1], [2, 2]]
    fit = fit_partitions("JC+BU{1}", "JC")
    assert fit.partitions[0].intervals.rate == [1, 1]
    refits = [fit_partitions("JC+BU{1}", f"JC+BU{{{limit}}}") for limit in fit.partitions[1].intervals.rate]
    assert [fit.log_likelihood - refit.log_likelihood for refit in refits] == pytest.approx([1.92] * 2, abs=0.15)
