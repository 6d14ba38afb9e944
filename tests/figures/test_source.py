"""Drawing tree files, trees with attributes, and results other than fits."""

import gzip
import math
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from figure_helpers import ParsedSvg, assert_to_scale, build_random_tree, draw_svg
from species_study import simulate_loci_with_paralogue

import phyloem
from phyloem.figures.colours import INTERVAL_COLOUR
from phyloem.figures.source import load_tree_data
from phyloem.results.mutations import Mutations
from phyloem.results.record import Record
from phyloem.trees.clades import compute_depths

BEAST_NEXUS = """#NEXUS
[a comment, (with) a tree in it;]
Begin trees;
Translate 1 'Homo sapiens', 2 'it''s (odd); [x]', 3 Pongo;
tree TREE1 = [&R] ((1[&height=0.0]:6,2[&height=0.0]:6)[&height_95%_HPD={4,9},posterior=0.873,height=6.0]:8,
3[&height=0.0,host="a,b"]:14)[&height=14.0,height_95%_HPD={11,20},posterior=1.0];
End;"""


def list_values(tree, compute_value, *, inner_only=False):
    return tuple(
        None if not node or (inner_only and not tree.children[node]) else compute_value(node)
        for node in range(tree.n_nodes)
    )


def test_command_draws_newick_from_files_and_standard_input(run):
    text = "((a:0.1,b:0.2)95:0.1,(c:0.2,d:0.1)Clade:0.1,e:0.3);"
    Path("tree.nwk.gz").write_bytes(gzip.compress(text.encode()))
    assert run("draw", "tree.nwk.gz", "a.svg").exit_code == run("draw", "-", "b.svg", stdin=text).exit_code == 0
    assert sorted(ParsedSvg(Path("a.svg").read_bytes()).words) == ["0.05", "95", "Clade", *"abcde"]
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    Path("bad.nwk").write_text("((a,b),c;")
    assert "bad.nwk: the parentheses are unbalanced" in run("draw", "bad.nwk", "c.svg").stderr


def test_tree_without_lengths_is_a_cladogram_without_a_scale():
    drawn = draw_svg("(((a,b),c),(d,e));")
    tip_ends = np.sort([ends[1, 0] for ends, *_ in drawn.branches])
    assert drawn.words == list("abcde") and tip_ends[-5] == pytest.approx(tip_ends[-1])


def test_negative_lengths_are_drawn_as_zero_with_a_warning(caplog):
    assert_to_scale(draw_svg("((a:1,b:-0.5):2,c:3,d);", length_unit="substitutions per site"), [1, 2, 3])
    assert "2 missing or negative" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("((a,b)98.5/0.97/100,c,d);", "98.5/0.97/100"),
        ("((a:1,b:1):1[&&NHX:B=87:S=x],c:1,d:1);", "87"),
        (
            "#NEXUS\nbegin trees;\ntree con = [&U] ((a[&prob=1.0e+00]:1,b:1)"
            '[&prob=9.1e-01,prob(percent)="91"]:1[&length_mean=1],c:1,d:1);\nend;',
            "0.91",
        ),
        (
            "#NEXUS\nbegin trees;\ntree x = ((a,c)[&posterior=0.2],b,d);\n"
            "tree * y = ((a,b)[&posterior=0.6],c,d);\nend;",
            "0.60",
        ),
    ],
)
def test_support_is_read_from_labels_and_comments(text, expected):
    assert expected in draw_svg(text).words


def test_beast_tree_has_an_age_axis_and_interval_bars():
    drawn = draw_svg(BEAST_NEXUS, length_unit="Myr")
    drawn.assert_no_overlaps()
    assert {"Homo sapiens", "it's (odd); [x]", "0.87", "Age (Myr)"} <= set(drawn.words)
    zero, ten = drawn.get_centre("0")[0], drawn.get_centre("10")[0]
    ages = [10 * (ends[:, 0] - zero) / (ten - zero) for ends, colour, _ in drawn.lines if colour == INTERVAL_COLOUR]
    assert np.array(ages) == pytest.approx(np.array([[20, 11], [9, 4]]), abs=0.03)
    assert INTERVAL_COLOUR not in draw_svg(BEAST_NEXUS, hide="intervals").svg


def test_annotated_tree_of_a_fit_draws_its_counts(data, tmp_path):
    fit = phyloem.fit(data / "brown.fasta", data / "brown.nwk", "HKY", support=True, threads=1)
    fit.save(tmp_path)
    assert set(draw_svg(tmp_path / "tree.nex").words) - set(draw_svg(fit, hide="model").words) == {
        "Counts are expectations, summed over all sites. Branches are to scale."
    }


@pytest.mark.parametrize("style", ["annotated", "plain"])
def test_result_with_codon_attributes(style):
    tree = build_random_tree(25)
    attributes = {
        "total": list_values(tree, lambda node: 300 * tree.lengths[node]),
        "hidden": list_values(tree, lambda node: 300 * tree.lengths[node] ** 2),
        "omega": list_values(tree, lambda node: node / 20),
    }
    result = SimpleNamespace(tree=replace(tree, branch_attributes=attributes), length_unit="substitutions per codon")
    drawn = draw_svg(result, style=style, colour="omega", labels=["omega"])
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, tree.lengths[1:])
    assert {"dN/dS", "2.35"} <= set(drawn.words) and any(word.endswith("per codon") for word in drawn.words)


@pytest.mark.parametrize("style", ["annotated", "plain"])
def test_species_tree_with_concordance_factors(style):
    tree = build_random_tree(25)
    values = {"bootstrap": 100.0, "gcf": 61.2, "gdf1": 20.0, "scf": 47.7}
    attributes = {
        key: list_values(tree, lambda _, value=value: value, inner_only=True) for key, value in values.items()
    }
    tree = replace(tree, branch_attributes=attributes)
    drawn = draw_svg(tree, style=style, hide="legends")
    drawn.assert_no_overlaps()
    assert (
        drawn.words.count("100/61/48")
        == 23
        == draw_svg(tree, style=style, support="gcf", hide="legends").words.count("61")
    )


@pytest.mark.parametrize("style", ["annotated", "plain"])
def test_dated_tree_lies_on_a_calendar_axis(style, caplog):
    tree = build_random_tree(25)
    tree = replace(tree, lengths=10 * tree.lengths)
    dates = 2010 + np.array(compute_depths(tree))
    attributes = {
        "date": tuple(dates),
        "date_interval": list_values(tree, lambda node: (dates[node] - 0.3, dates[node] + 0.2), inner_only=True),
        "country": tuple("Brazil" if node < 20 else "Haiti" for node in range(tree.n_nodes)),
    }
    tree = replace(tree, node_attributes=attributes)
    drawn = draw_svg(tree, style=style, colour="country")
    drawn.assert_no_overlaps()
    start, year_width = drawn.get_centre("2012")[0], (drawn.get_centre("2014") - drawn.get_centre("2012"))[0] / 2
    drawn_dates = sorted(2012 + (ends[1, 0] - start) / year_width for ends, *_ in drawn.branches)
    assert drawn_dates == pytest.approx(sorted(dates[1:]), abs=0.02) and {"Brazil", "Haiti"} <= set(drawn.words)
    bar_years = [math.dist(*ends) / year_width for ends, colour, _ in drawn.lines if colour == INTERVAL_COLOUR]
    assert bar_years == pytest.approx([0.5] * 23, rel=0.01)
    assert "2012" not in draw_svg(tree, max_length=0.5).words and "no time axis" in caplog.text


def test_codon_fit_shows_its_unit_and_omega_classes(data):
    fit = phyloem.fit(data / "brown.fasta", data / "brown.nwk", "JC", threads=1)
    branches = tuple(branch | {"dn": 0.01, "ds": 0.1} for branch in fit.branches)
    model = phyloem.Model("M2a{0.76,0.2,0.12,2.9,2.2}+FQ")
    fit = replace(fit, model=model, branches=branches, length_unit="substitutions per codon")
    drawn, record = draw_svg(fit, labels=["dn", "ds"]), fit.model.to_dict()
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, fit.tree.lengths[1:])
    assert {"dN", "dS", f"Model: {model.name}", f"{record['kappa']:.3g}", "dN/dS, by share of codons"} <= set(
        drawn.words
    )
    assert any(word.endswith("per codon") for word in drawn.words)


def test_mutations_name_their_contig_and_come_only_from_the_fits_own_table(data, tmp_path):
    fit = phyloem.fit(data / "brown.fasta", data / "brown.nwk", "JC", threads=1)
    fit.save(tmp_path)
    (tmp_path / "changes.tsv").write_text("The user's own file")
    assert not load_tree_data(tmp_path, with_mutations=True).has_mutations
    changes = Record(node=["Human"] * 2, change=["A5G"] * 2, probability=[1.0] * 2, contig=["HA", "NA"])
    drawn = draw_svg(replace(fit, mutations=Mutations(changes, Record())), mutations=True)
    assert "HA:A5G NA:A5G" in drawn.words


def test_marks_of_a_result_are_drawn(data):
    fit = phyloem.fit(data / "brown.fasta", data / "brown.nwk", "JC", threads=1)
    drawn = draw_svg(SimpleNamespace(fit=fit, marks={fit.tree.tip_names[0]: "shift"}))
    assert {"shift", "Model: JC"} <= set(drawn.words)
    with pytest.raises(phyloem.PhyloemError, match="Cannot draw a dict"):
        phyloem.draw({})


@pytest.fixture(scope="module")
def codon_fit(data):
    return phyloem.fit(data / "lysin.fasta", data / "lysin.nwk", "M0", threads=1)


@pytest.fixture(scope="module")
def species_tree():
    return phyloem.infer_species_tree(simulate_loci_with_paralogue(), model="JC", threads=1)


@pytest.mark.parametrize("style", ["annotated", "plain"])
@pytest.mark.parametrize("name", ["codon_fit", "species_tree"])
def test_real_result_is_legible(name, style, request, caplog):
    result = request.getfixturevalue(name)
    drawn = draw_svg(result, style=style)
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, result.tree.lengths[1:])
    assert set(result.tree.tip_names) <= set(drawn.words) and "no room" not in caplog.text
    assert drawn.font_sizes[result.tree.tip_names[0]] * drawn.width_mm / drawn.size[0] > 2.1  # millimetres: 6 points
    if name == "codon_fit":
        assert ("dN/dS" in drawn.words) == (style == "annotated")
    else:
        assert sum(bool(re.fullmatch(r"\d+(/\d+){2,}", word)) for word in drawn.words) >= 3
        assert ("1 influential gene" in drawn.words) == (style == "annotated")
