"""Figures, plots and reports of real results of timetree and traits."""

import math
from dataclasses import replace

import numpy as np
import pytest
from figure_helpers import MARKUP_NAME, draw_svg, reuse_qt_process

import phyloem
from phyloem import PhyloemError
from phyloem.figures.colours import INTERVAL_COLOUR, NEUTRAL_INTERVAL_COLOUR, PLAIN_COLOUR, lighten_colour
from phyloem.formats.dates import format_date
from phyloem.results.record import Record

TREE = "(((a:1,b:1):1,(c:1,d:1):1):5,((e:1,f:1):1,(g:1,h:1):1):5);"


def with_outlier(result):
    tip = int(result.tree.tips[5])
    row = Record(result.nodes[tip] | {"outlier": True, "deviation": 6.0, "given_date": [1975.0, 1976.0]})
    return replace(result, nodes=(*result.nodes[:tip], row, *result.nodes[tip + 1 :])), row


@pytest.mark.parametrize("style", ["auto", "plain"])
def test_time_tree_is_legible_on_a_calendar_axis(rabies, style):
    drawn = draw_svg(rabies, style=style)
    drawn.assert_no_overlaps()
    assert set(rabies.tree.tip_names) <= set(drawn.words)
    start, year_width = drawn.get_centre("1990")[0], (drawn.get_centre("2000") - drawn.get_centre("1990"))[0] / 10
    dates = sorted(1990 + (ends[1, 0] - start) / year_width for ends, *_ in drawn.branches)
    expected_dates = [row.date for row, length in zip(rabies.nodes, rabies.tree.lengths, strict=True) if length > 0]
    assert dates == pytest.approx(sorted(expected_dates), abs=0.05)
    bars = [ends for ends, colour, _ in drawn.lines if colour in (INTERVAL_COLOUR, NEUTRAL_INTERVAL_COLOUR)]
    widths = [high - low for low, high in (row.date_interval for row in rabies.nodes) if high > low]
    assert sorted(math.dist(*ends) / year_width for ends in bars) == pytest.approx(sorted(widths), abs=0.05)
    assert ({colour for _, colour, _ in drawn.branches} == {PLAIN_COLOUR}) == (style == "plain")
    assert ({f"{rabies.clock_rate:.2e}", format_date(rabies.root_date)} <= set(drawn.words)) == (style == "auto")


def test_saved_time_tree_gives_the_same_figure(rabies, tmp_path):
    rabies.save(tmp_path)
    assert draw_svg(tmp_path).words == draw_svg(rabies).words
    assert any(word[0] in "ACGT" and word[1].isdigit() for word in draw_svg(tmp_path, mutations=True).words)


def test_outliers_are_marked_in_the_tree_and_the_root_to_tip_plot(rabies):
    result, outlier = with_outlier(rabies)
    assert "outlier" in draw_svg(result).words and "outlier" not in draw_svg(result, style="plain").words
    (axes,) = phyloem.plot(result, "root-to-tip").axes
    samples, outliers = (collection.get_offsets().tolist() for collection in axes.collections[1::2])
    assert outliers == [[1975.5, outlier.divergence]] and [text.get_text() for text in axes.texts] == [outlier.node]
    rows = [row for row in result.nodes if row.given_date and not row.outlier]
    assert samples == [[np.mean(row.given_date), row.divergence] for row in rows]
    dates, divergences = axes.lines[0].get_data()
    assert (dates[0], divergences[0]) == (result.root_date, 0)
    assert np.diff(divergences) / np.diff(dates) == pytest.approx(result.clock_rate)


def test_plot_of_transitions_shows_the_counts(rabies):
    pairs, periods = phyloem.plot(rabies, "transitions").axes
    (trait,) = rabies.traits
    counts = sorted((row.expected for row in trait.transitions), reverse=True)
    assert pairs.collections[1].get_offsets()[:, 0].tolist() == counts[:12]
    assert periods.patches[1].get_data().values.sum() == pytest.approx(trait.total)


@reuse_qt_process()
def test_branches_have_the_colour_of_their_state_and_are_pale_if_it_is_uncertain(tmp_path):
    table = {"name": list("abcdefgh"), "length": ["bat"] * 4 + [MARKUP_NAME] * 4, "site": list("xxyyxxx?")}
    result = phyloem.reconstruct_traits(TREE, table, ["length", "site"])
    palette = {"bat": "#ff0000", MARKUP_NAME: "#0000ff", "x": "#ff0000", "y": "#0000ff"}
    for trait, column in zip(result.traits, (None, "site"), strict=True):
        drawn = draw_svg(result, palette=palette, colour=column)
        drawn.assert_no_overlaps()
        expected_colours = [
            lighten_colour(palette[row.state], 1 if row.probabilities[row.state] >= 0.8 else 0.4)
            for row in trait.nodes[1:]
        ]
        assert [colour for _, colour, _ in drawn.branches] == expected_colours
        root = trait.nodes[0]
        root_colour = lighten_colour(palette[root.state], 1 if root.probabilities[root.state] >= 0.8 else 0.4)
        assert [colour for _, colour in drawn.circles] == [root_colour]
        assert {row.state for row in trait.states} <= set(drawn.words)
    assert len(set(expected_colours)) > 2
    phyloem.report(result, tmp_path / "report.html")
    assert MARKUP_NAME not in (tmp_path / "report.html").read_text()
    with pytest.raises(PhyloemError, match="needs the result of timetree"):
        phyloem.plot(result, "root-to-tip")
