"""Inputs that would distort a fit are refused or named."""

from dataclasses import replace

import numpy as np
import pytest
from Bio.Seq import reverse_complement
from simulated_datasets import simulate_dataset

import phyloem
from phyloem import PhyloemError


@pytest.fixture(scope="module")
def dataset():
    return simulate_dataset("K80{4}", 2000, mean_length=0.003)


def get_warnings(sequences, tree, **options):
    return phyloem.fit(sequences, tree, "K80", **options).warnings


def test_ordinary_alignment_has_no_warning(dataset):
    assert not get_warnings(*dataset)


@pytest.mark.parametrize("reverse", [reverse_complement, lambda text: text[::-1]])
def test_reversed_sequences_are_refused_unless_allowed(dataset, reverse):
    sequences, tree = dataset
    sequences = sequences | {name: reverse(sequences[name]) for name in ("t2", "t7")}
    with pytest.raises(PhyloemError, match=r"others: (t2, t7|t7, t2)\..*`allow_reversed`"):
        get_warnings(sequences, tree)
    assert "reverse-complemented" in get_warnings(sequences, tree, allow_reversed=True)[0]


@pytest.mark.parametrize("command", ["distances", "models"])
def test_commands_offer_the_option_that_the_error_names(run, dataset, command):
    sequences = dataset[0] | {"t2": reverse_complement(dataset[0]["t2"])}
    fasta = "".join(f">{name}\n{text}\n" for name, text in sequences.items())
    refused = run(command, "-", "-m", "K80", stdin=fasta)
    assert refused.exit_code == 1 and "--allow-reversed" in refused.stderr
    accepted = run(command, "-", "-m", "K80", "--allow-reversed", stdin=fasta)
    assert accepted.exit_code == 0 and "reverse-complemented" in accepted.stderr and accepted.stdout


def test_sequence_reversed_in_one_partition_is_refused(dataset):
    sequences, tree = dataset
    sequences = sequences | {"t2": sequences["t2"][:1500] + reverse_complement(sequences["t2"][1500:])}
    with pytest.raises(PhyloemError, match=r"others: t2\."):
        get_warnings(sequences, tree, partitions={"first": "1-1500", "second": "1501-2000"})


def test_mostly_missing_sequence_is_named(dataset):
    sequences, tree = dataset
    (warning,) = get_warnings(sequences | {"t3": sequences["t3"][:50].ljust(2000, "N")}, tree)
    assert "mostly gaps" in warning and warning.endswith(": t3.")


def test_disjoint_sequences_are_named_unless_one_overlaps_both_sets(dataset):
    sequences, tree = dataset
    halves = {
        name: text[:1000] + "-" * 1000 if name in ("t1", "t5") else "-" * 1000 + text[1000:]
        for name, text in sequences.items()
    }
    (warning,) = get_warnings(halves, tree)
    assert "share no column" in warning and warning.endswith((": t1, t5.", ": t5, t1."))
    assert not get_warnings(halves | {"t5": sequences["t5"]}, tree)


def test_deviant_composition_and_long_branch_are_named(dataset):
    sequences, tree = dataset
    sequences = sequences | {"t4": sequences["t4"][:600].replace("A", "G").replace("T", "C") + sequences["t4"][600:]}
    composition, length = get_warnings(sequences, tree)
    assert "composition" in composition and composition.endswith(": t4.")
    assert "far longer" in length and length.endswith(": t4.")
    assert get_warnings(sequences, tree, outgroup="t4") == (composition,)


@pytest.mark.parametrize(("factor", "unit"), [(2000, "numbers of mutations"), (300, "times, such as years")])
def test_fixed_lengths_in_another_unit_are_refused(dataset, factor, unit):
    sequences, tree = dataset[0], phyloem.read_tree(dataset[1])
    assert not get_warnings(sequences, tree, fix_lengths=True)
    with pytest.raises(PhyloemError, match=unit):
        get_warnings(sequences, replace(tree, lengths=tree.lengths * factor), fix_lengths=True)


@pytest.mark.parametrize("third_rate", ["", "+BU{0.5}"])
def test_fixed_partition_rates_are_kept(dataset, tmp_path, third_rate):
    (sequences, tree), path = dataset, tmp_path / "parts.txt"
    path.write_text(f"JC+BU{{2}}, a = 1-600\nJC+BU{{1}}, b = 601-1200\nJC{third_rate}, c = 1201-2000\n")
    fit = phyloem.fit(sequences, tree, partitions=path, intervals=True)
    rates = [partition.rate for partition in fit.partitions]
    assert rates[:2] == [2, 1] and fit.parameters == 21 + (not third_rate)
    # The first two partitions share the lengths in the ratio 2 to 1, and a free rate fits the third's count.
    densities = np.array([partition.substitutions.total / partition.sites for partition in fit.partitions])
    assert rates[2] == (0.5 if third_rate else pytest.approx(densities[2] / (densities[:2].sum() / 3), rel=0.02))
    assert fit.intervals.total[0] < fit.substitutions.total < fit.intervals.total[1]
