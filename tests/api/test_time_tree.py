import json
import pickle
from dataclasses import replace

import dating_data
import numpy as np
import pytest

import phyloem
from phyloem import PhyloemError
from phyloem.results.auspice import format_auspice_json
from phyloem.trees.edit import build_tree
from phyloem.trees.splits import list_clades


@pytest.fixture(scope="module")
def sample():
    return dating_data.simulate_set(1, tip_count=30, rate=4e-3)


def infer(sample, dates=None, **options):
    options = {"tree": sample.topology, "threads": 1} | options
    return phyloem.infer_time_tree(sample.sequences, sample.dates | (dates or {}), **options)


@pytest.fixture(scope="module")
def result(sample):
    return infer(sample)


def get_row(result, name):
    return result.nodes[result.tree.names.index(name)]


def is_within(value, interval):
    return interval[0] <= value <= interval[1]


def list_root_sides(tree, names):
    return {list_clades(tree, names)[child] for child in tree.children[0]}


def test_recovers_the_rate_root_and_dates(sample, result):
    assert (result.clock, result.outliers, result.warnings) == ("strict", (), ())
    assert is_within(sample.rate, result.clock_rate_interval)
    assert result.clock_rate_interval[1] < 1.6 * result.clock_rate_interval[0]
    assert is_within(sample.node_dates[0], result.root_date_interval)
    assert list_root_sides(result.tree, list(sample.dates)) == list_root_sides(sample.tree, list(sample.dates))
    expected = sample.node_dates[dating_data.find_common_ancestors(result.tree, sample.tree)]
    assert np.abs(expected - [row.date for row in result.nodes]).mean() < 0.15
    assert all(get_row(result, name).date == pytest.approx(date) for name, date in sample.dates.items())


def test_rate_variation_selects_the_relaxed_clock():
    sample = dating_data.simulate_set(2, rate=4e-3, rate_variation=0.6)
    relaxed, strict = infer(sample), infer(sample, clock="strict", keep_outliers=True)
    assert relaxed.clock == "relaxed" and is_within(0.6, relaxed.rate_variation_interval)
    assert strict.rate_variation == 0 and np.ptp(strict.clock_rate_interval) < np.ptp(relaxed.clock_rate_interval)


@pytest.mark.parametrize("error", [-6, 6, -100, 90])
def test_wrong_dates_are_named_and_estimated(sample, error):
    result = infer(sample, {name: sample.dates[name] + error for name in ("t3", "t20")})
    assert sorted(result.outliers) == ["t20", "t3"] and "t20" in result.warnings[0] and "t3" in result.summary()
    assert get_row(result, "t3").date == pytest.approx(sample.dates["t3"], abs=1.5)
    assert result.clock_rate == pytest.approx(sample.rate, rel=0.2)


def test_wrong_date_is_found_although_its_sibling_becomes_a_suspect():
    sample = dating_data.simulate_set(1, tip_count=30)
    assert infer(sample, {"t23": sample.dates["t23"] + 3}).outliers == ("t23",)


def test_missing_and_incomplete_dates_are_estimated(sample):
    year = int(sample.dates["t2"])
    result = infer(sample, {"t1": None, "t2": f"{year}-XX-XX"})
    assert get_row(result, "t1").given_date is None
    assert get_row(result, "t1").date == pytest.approx(sample.dates["t1"], abs=1.5)
    low, high = get_row(result, "t2").date_interval
    assert year <= low < high <= year + 1


def test_many_undated_samples_do_not_stretch_the_tree(sample):
    result = infer(sample, dict.fromkeys(list(sample.dates)[3:]), clock_rate=sample.rate)
    assert result.root_date == pytest.approx(sample.node_dates[0], abs=3)


def test_dates_without_signal_are_refused_unless_the_rate_is_given():
    sample = dating_data.simulate_set(3, tip_count=20, span=0.01)
    for dates in {}, dict.fromkeys(sample.dates, "2020"), dict.fromkeys(sample.dates, "2020-01-01"):
        with pytest.raises(PhyloemError, match="no temporal signal.*clock_rate"):
            infer(sample, dates)
    fixed = infer(sample, dict.fromkeys(sample.dates, "2020-01-01"), clock_rate=sample.rate)
    assert fixed.clock_rate_interval == [sample.rate] * 2 and is_within(sample.node_dates[0], fixed.root_date_interval)
    uncertain = infer(sample, clock_rate=sample.rate, clock_rate_sd=sample.rate / 4)
    assert uncertain.clock_rate_interval == pytest.approx([0.62 * sample.rate, 1.62 * sample.rate], rel=0.15)


def test_given_root_is_kept(sample):
    names = list(sample.dates)
    kept = infer(sample, keep_root=True, keep_outliers=True, clock_rate=sample.rate)
    assert list_root_sides(kept.tree, names) == list_root_sides(phyloem.read_tree(sample.topology), names)
    rooted = infer(sample, outgroup="t5", keep_outliers=True, clock_rate=sample.rate)
    assert get_row(rooted, "t5").parent == rooted.tree.names[0]


@pytest.mark.parametrize(("seed", "is_inferred"), [(4, False), (5, True), (6, True)])
def test_mutations_lead_from_one_root_sequence_to_every_tip(seed, is_inferred):
    sample = dating_data.simulate_set(seed, tip_count=20, rate=5e-4, size=1.0)
    result = infer(sample, tree=None if is_inferred else sample.topology, clock_rate=sample.rate)
    sequences = {name: list(text) for name, text in sample.sequences.items()}
    assert sum(len(row.mutations) for row in result.nodes) > 10
    for row in result.nodes[:0:-1]:
        sequence = list(sequences[row.node])
        for change in row.mutations:
            assert sequence[int(change[1:-1]) - 1] == change[-1]
            sequence[int(change[1:-1]) - 1] = change[0]
        assert sequences.setdefault(row.parent, sequence) == sequence


def test_result_survives_saving_and_pickling(sample, result, tmp_path):
    result.save(tmp_path)
    for other in phyloem.load(tmp_path), pickle.loads(pickle.dumps(result)), infer(sample, threads=2):
        assert json.loads(other.to_json()) | {"tree": ""} == json.loads(result.to_json()) | {"tree": ""}
        np.testing.assert_allclose(other.tree.lengths, result.tree.lengths, atol=1e-9)
    np.testing.assert_allclose(phyloem.read_tree(tmp_path / "timetree.nex").lengths, result.tree.lengths, atol=1e-9)


def test_auspice_json_of_a_deep_tree_needs_no_recursion(result):
    tree = build_tree([-1, *(node - node % 2 for node in range(4000))], np.ones(4001), list(map(str, range(4001))))
    text = "".join(format_auspice_json(tree, [result.nodes[1]] * 4001, (), 2000))
    assert text.count('"children"') == 2000 and text.count("{") == text.count("}")


def test_maple_file_gives_the_same_dates(sample, result, tmp_path):
    reference = sample.sequences["t0"]
    lines = [">reference", reference]
    for name, text in sample.sequences.items():
        lines += [f">{name}", *(f"{base}\t{index + 1}" for index, base in enumerate(text) if base != reference[index])]
    (tmp_path / "genomes.maple").write_text("\n".join(lines))
    other = infer(sample._replace(sequences=tmp_path / "genomes.maple"))
    assert other.clock_rate == pytest.approx(result.clock_rate, rel=0.05)
    assert other.root_date == pytest.approx(result.root_date, abs=0.3)


def test_proteins_are_dated(sample):
    tree = replace(sample.tree, lengths=sample.tree.lengths * 0.01)
    result = infer(sample._replace(sequences=phyloem.simulate(tree, "LG", sites=400).alignment), model="LG")
    assert is_within(0.01, result.clock_rate_interval)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clock_rate": -1}, "must be positive"),
        ({"clock_rate": float("nan")}, "must be positive"),
        ({"clock_rate_sd": 1e-4}, "requires `clock_rate`"),
        ({"clock": "loose"}, "must be one of"),
        ({"date_format": "dd/mm/yyyy"}, "a pattern with a year"),
        ({"date_pattern": "("}, "not a regular expression"),
        ({"trait": "country"}, "no column 'country'"),
        ({"tree": None, "keep_root": True}, "require `tree`"),
    ],
)
def test_invalid_option_is_refused(sample, options, message):
    with pytest.raises(PhyloemError, match=message):
        infer(sample, **options)


def test_table_without_dates_names_both_remedies(sample):
    table = {"name": list(sample.dates), "host": ["bat"] * len(sample.dates)}
    with pytest.raises(PhyloemError, match="no column 'date'.*`date_column`.*host.*`date_pattern`"):
        phyloem.infer_time_tree(sample.sequences, table, sample.topology, trait="host")
