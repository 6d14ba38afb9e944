"""The matplotlib plots of a fit."""

import re
import struct
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from figure_helpers import MARKUP_NAME
from scipy.linalg import expm

import phyloem
from phyloem.api.draw import plot
from phyloem.figures.plots import compute_expected_differences


@pytest.fixture(scope="module")
def fit(data):
    records = phyloem.read_alignment(data / "brown.fasta").to_dict().values()
    sequences = dict(zip([MARKUP_NAME, "b10", "b9", "$d$", "é"], records, strict=True))
    tree = f"(('{MARKUP_NAME}',b10),b9,('$d$','é'));"
    return phyloem.fit(sequences, tree, "HKY+I+G", per_site=True, trace=True, threads=1)


@pytest.fixture(scope="module")
def partitioned(data):
    files = data / "primates.fasta", data / "primates.nwk"
    return phyloem.fit(*files, "HKY+G", partitions=data / "primates.partitions", per_site=True, threads=1)


def test_saturation_plot(fit):
    axes = plot(fit, "saturation").axes[0]
    expected = [(row.total / row.sites, row.visible / row.sites) for row in fit.branches]
    assert np.allclose(axes.collections[0].get_offsets(), expected)
    model, (length, differing) = fit.model, axes.lines[1].get_xydata()[-1]
    same = [model.frequencies @ np.diag(expm(model.Q * rate * length)) for rate in model.category_rates]
    assert differing == pytest.approx(1 - model.invariant - model.category_weights @ same)


@pytest.mark.parametrize("model", ["M2a{0.76,0.2,0.12,2.9,2.2}+FQ", "LG+C10+G4{0.5}"])
def test_plots_of_mixtures_average_their_matrices(fit, model):
    fit = replace(fit, model=phyloem.Model(model))
    components, length = fit.model.components, 0.7
    matrices = components.eigensystem.matrix[components.matrix_index[:, 0]]
    identities = [
        root @ np.diag(expm(matrix * rate * length))
        for root, matrix, rate in zip(components.root, matrices, components.rates, strict=True)
    ]
    assert compute_expected_differences(fit, np.array([length])) == pytest.approx(1 - components.weights @ identities)
    assert plot(fit, "rates").axes[0].collections[0].get_array().shape == matrices.shape[1:]


def test_expected_differences_equal_the_length_of_a_short_branch(partitioned):
    assert compute_expected_differences(partitioned, np.array([1e-6])) == pytest.approx(1e-6, rel=1e-3)


def test_rates_plot(fit, partitioned):
    texts = [text.get_text().replace("\u2212", "-") for text in plot(fit, "rates").axes[0].texts]
    assert np.array(texts, float) == pytest.approx(fit.model.Q.ravel(), abs=5e-4)
    titles = [axes.get_title().split("\n")[0] for axes in plot(partitioned, "rates").axes[:-1]]
    assert titles == [partition.name for partition in partitioned.partitions]


@pytest.mark.parametrize("fixture_name", ["fit", "partitioned"])
def test_the_area_along_the_alignment_is_the_count(request, fixture_name):
    fit = request.getfixturevalue(fixture_name)
    for patch, key in zip(plot(fit, "sites").axes[0].patches, ("total", "visible"), strict=True):
        values, edges, _ = patch.get_data()
        assert values @ np.diff(edges) == pytest.approx(fit.substitutions[key], rel=1e-4)


def test_plots_are_saved_and_shown_and_change_no_setting(fit, run):
    before = dict(matplotlib.rcParams.copy())
    assert plot(fit)._repr_png_().startswith(b"\x89PNG")
    fit.save("fit")
    assert run("draw", "fit", "a.svg", "--plot", "convergence", "--width", 254).exit_code == 0
    assert re.search(r'width="720pt".*>Iteration</text>', Path("a.svg").read_text("utf-8"), re.S)
    assert run("draw", "fit", "a.pdf", "--plot", "sites").exit_code == 0
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    assert [key for key in before if key != "backend" and matplotlib.rcParams[key] != before[key]] == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["saturation", "rates", "sites", "convergence"])
def test_a_narrow_plot_keeps_its_layout(fit, kind):
    shapes = []
    for figure in phyloem.plot(fit, kind), phyloem.plot(fit, kind, width=85):
        figure.draw_without_rendering()
        axes = figure.axes[0]
        shapes.append([*axes.get_position().size, axes.xaxis.label.get_fontsize() / figure.get_figwidth()])
    assert figure.get_figwidth() * 25.4 == pytest.approx(85) and shapes[1] == pytest.approx(shapes[0], rel=0.1)


def test_a_huge_plot_stays_within_memory(fit, tmp_path):
    phyloem.plot(fit, "rates", tmp_path / "poster.png", width=5000)
    width, height = struct.unpack(">II", (tmp_path / "poster.png").read_bytes()[16:24])
    assert 10e6 < width * height <= 12e6
    with pytest.raises(phyloem.PhyloemError, match="million pixels"):
        phyloem.plot(fit, "rates", tmp_path / "larger.png", width=5000, dpi=300)


def test_shortened_partition_names_stay_distinct(partitioned):
    partitions = tuple(
        replace(partition, name=f"ENSGALG0000000{index}.macse_DNA_gb_trimmed")
        for index, partition in enumerate(partitioned.partitions)
    )
    titles = [axes.get_title() for axes in plot(replace(partitioned, partitions=partitions), "rates").axes[:-1]]
    assert len(set(titles)) == len(partitions) > 1
