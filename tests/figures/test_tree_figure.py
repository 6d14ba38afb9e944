"""Tree figures, measured from the files: the SVG's own coordinates, and FreeType's widths for its text."""

import logging
import math
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from figure_helpers import (
    MARKUP_NAME,
    SVG,
    ParsedSvg,
    assert_to_scale,
    draw_svg,
    find_intersections,
    reuse_qt_process,
    with_branch_values,
    with_random_tree,
    with_support,
)
from PIL import Image

import phyloem
from phyloem import PhyloemError
from phyloem.api.draw import check_figure


@pytest.fixture(autouse=True)
def remove_display_and_fonts(tmp_path, monkeypatch):
    """No display, no system fonts, and an ASCII locale."""
    (tmp_path / "fonts.conf").write_text("<fontconfig></fontconfig>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    monkeypatch.setenv("LC_ALL", "C")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def primates(data):
    return phyloem.fit(data / "primates.fasta", data / "primates.nwk", "GTR+G", threads=1)


def test_the_default_figure_shows_the_fit(primates):
    drawn = draw_svg(with_support(primates))
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, primates.tree.lengths[1:])
    longest = max(primates.branches, key=lambda row: row.length)
    assert {
        *primates.tree.tip_names,
        *(f"{longest.length:.3f}", f"{longest.total:.0f} ({longest.hidden:.0f})", "98/100", "Model: GTR+F+G4"),
        *(f"{longest.hidden / longest.total:.0%}", f"{primates.model.gamma_shape:.3g}"),
        *(f"{rate:.2f}" for rate in primates.model.rates.values()),
        *(f"{share:.3f}" for share in primates.model.frequencies),
    } <= set(drawn.words)


def test_colours_and_bars_follow_the_counts(primates):
    drawn = draw_svg(primates)
    by_length = sorted(drawn.branches, key=lambda line: math.dist(*line[0]))
    shares = [row.hidden / row.total for row in sorted(primates.branches, key=lambda row: row.length)]
    green = [int(by_length[index][1][3:5], 16) for index in np.argsort(shares)]
    assert green == sorted(green, reverse=True) and green[0] > green[-1] + 150
    tips = [primates.branches[tip - 1] for tip in primates.tree.tips]
    bars = np.array([math.dist(*ends) for ends, _, width in drawn.lines if width == "15"])
    counts = np.array([(row.visible, row.hidden) for row in tips]).ravel()
    assert bars / bars.max() == pytest.approx(counts / counts.max(), abs=1e-4)


@pytest.mark.parametrize(
    ("tip_count", "layout"), [(2, "auto"), (50, "auto"), (120, "auto"), (210, "auto"), (25, "circular")]
)
def test_every_layout_is_to_scale_without_overlaps(primates, tip_count, layout):
    fit = with_support(with_random_tree(primates, tip_count))
    drawn = draw_svg(fit, layout=layout, labels=["length", "counts"])
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, fit.tree.lengths[1:])
    assert set(fit.tree.tip_names) <= set(drawn.words)


def test_dense_tree_keeps_priority_names(primates):
    fit = with_random_tree(primates, 1200, ladder=True)
    for name in "tip 300", "tip 700":
        fit = with_branch_values(fit, name, hidden=500.0)
    drawn = draw_svg(fit, marks={"tip 702": "shift"})
    named = [word for word in drawn.words if word.startswith("tip ")]
    assert 100 < len(named) < 1200 and {"tip 300", "tip 702", "shift"} <= set(drawn.words) and "tip 700" not in named
    assert not list(find_intersections(*[np.array([box]) for word, box in drawn.texts if word in ("tip 702", "shift")]))


def test_odd_names_zero_lengths_and_one_long_branch(primates, caplog):
    names = [MARKUP_NAME, "Épervière de Müller Ωж", "W" * 12 + "_long_name" * 4 + "_2019_01", "bell\a", "$x$"]
    fit = with_branch_values(
        with_branch_values(with_random_tree(primates, 9, names), MARKUP_NAME, length=0.0, total=0.0, hidden=0.0),
        "$x$",
        length=20.0,
    )
    with caplog.at_level(logging.INFO, "phyloem"):
        drawn = draw_svg(fit)
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, fit.tree.lengths[1:])
    assert {*names[:3], "bell ", "$x$"} <= set(drawn.words) and "`max_length=0.5`" in caplog.text
    cut = draw_svg(fit, max_length=0.5)
    assert_to_scale(cut, np.minimum(fit.tree.lengths[1:], 0.5))
    assert "20.000" in cut.words and "cut by //" in " ".join(cut.words)


def test_a_saturated_branch_is_marked_and_sets_no_scale(primates):
    fit = with_branch_values(primates, "Pongo", length=100.0, total=9e4, hidden=8.9e4, saturated=True)
    drawn, usual = draw_svg(fit), draw_svg(primates)
    drawn.assert_no_overlaps()
    assert drawn.words.count("saturated") == 2 and "100.000" not in drawn.words
    assert max(drawn.measure_lengths()) == pytest.approx(max(primates.tree.lengths[1:]), rel=1e-3)
    assert len({line[1] for line in usual.branches} - {line[1] for line in drawn.branches}) == 1


def test_a_searched_tree_keeps_its_root_unless_the_midpoint_is_requested(primates):
    assert not primates.rooted
    fit = replace(with_support(primates), settings={"search": "normal"})
    assert_to_scale(draw_svg(fit), fit.tree.lengths[1:])
    drawn = draw_svg(fit, root="midpoint")
    drawn.assert_no_overlaps()
    ends = np.array([ends for ends, *_ in drawn.branches])
    assert len(ends) == len(primates.branches) + 1
    assert sum(drawn.measure_lengths()) == pytest.approx(primates.tree_length, rel=1e-4)
    assert np.sort(ends[:, 1, 0])[-2] == pytest.approx(ends[:, 1, 0].max(), abs=0.01)
    # Each tip's row still holds its own share.
    height = {word: box[:, 1].mean() for word, box in drawn.texts}
    for row in (primates.branches[tip - 1] for tip in primates.tree.tips):
        beside = [word for word, box in drawn.texts if abs(box[:, 1].mean() - height[row.node]) < 4]
        assert f"{row.hidden / row.total:.0%}" in beside


def test_every_mark_is_drawn_or_listed(primates):
    marks = {row.node: f"shift {index}" for index, row in enumerate(primates.branches)}
    text = " ".join(draw_svg(primates, marks=marks, layout="compact").words)
    assert all(re.search(rf"{mark}\b", text) for mark in marks.values())
    draw_svg(primates, marks={"Pongo": "gc", "Gorilla": "ts/tv"}).assert_no_overlaps()


@pytest.mark.parametrize(
    ("name", "model", "partitions", "expected"),
    [("chloroplast", "LG+R2", None, "Amino-acid frequencies"), ("primates", "GTR+I+G", True, "A↔G")],
)
def test_protein_and_partitioned_fits(data, name, model, partitions, expected):
    partitions = partitions and data / f"{name}.partitions"
    fit = phyloem.fit(data / f"{name}.fasta", data / f"{name}.nwk", model, partitions=partitions, threads=1)
    drawn = draw_svg(fit)
    drawn.assert_no_overlaps()
    assert {expected, *(partition.name for partition in fit.partitions)} <= set(drawn.words)


@reuse_qt_process()
def test_the_command_redraws_with_other_columns_and_metadata(primates, run):
    primates.save("fit")
    names = [name.replace("_", " ") for name in primates.tree.tip_names]
    rows = [f"{index};{name};{'Asia' if index % 2 else MARKUP_NAME[:4]}" for index, name in enumerate(names[1:])]
    Path("tips.csv").write_text("\n".join(["rank;taxon;region", *rows]), "utf-8-sig")
    options = ["--metadata=tips.csv", "--color=total", "--label=visible", "--label=sites", "--title=Apes"]
    options += ["--mark", "Pongo=here"]
    result = run("draw", "fit", "a.svg", *options, "--tip-colour", "Region")
    assert result.exit_code == 0 and "1 of the tips" in result.stderr
    drawn = ParsedSvg(Path("a.svg").read_text("utf-8"))
    drawn.assert_no_overlaps()
    visible = f"{max(row.visible for row in primates.branches):.0f}"
    assert {"Apes", "Total substitutions", "Asia", MARKUP_NAME[:4], "no value", "here", visible} <= set(drawn.words)
    first, second, third, fourth = (drawn.fills[name] for name in primates.tree.tip_names[:4])
    assert second == fourth and len({first, second, third}) == 3
    assert run("draw", "fit", "b.svg", *options, "--tip-colour", "rank").exit_code == 0
    assert {"rank", "10"} <= set(ParsedSvg(Path("b.svg").read_bytes()).words)
    clades = {"tip": names, "clade": [*map(str, range(11)), "2a"]}
    assert "2a" in ParsedSvg(phyloem.draw(primates, metadata=clades).svg).words


def test_png_and_pdf_have_the_size_requested(primates, tmp_path):
    phyloem.draw(primates, tmp_path / "new" / "a.PNG", width=127, dpi=200)
    with Image.open(tmp_path / "new" / "a.PNG") as image:
        assert image.width == 1000 and image.info["dpi"][0] == pytest.approx(200, abs=0.1)
        dark = np.asarray(image.convert("L")) < 120
    assert dark[20:45, 26:400].mean() > 0.1  # the title, though the system has no font
    assert not dark[:10].any() and not dark[-10:].any() and not dark[:, :10].any() and not dark[:, -10:].any()
    phyloem.draw(primates, tmp_path / "a.pdf", width=127)
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[0 0 360[. ]", pdf) and b"DejaVuSans" in pdf and b"/FontFile2" in pdf
    with pytest.raises(PhyloemError, match=r"too large for a PNG. Set `dpi` to \d+"):
        phyloem.draw(primates, tmp_path / "b.png", width=2000, dpi=1200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.jpg", "End it in .svg"),
        ("kept.svg", "--force"),
        ("a.svg --colour age", "no column 'age'.*hidden_share"),
        ("a.svg --label total --label hidden --label sites", "two labels"),
        ("a.svg --mark Yeti=x", "'Yeti'"),
        ("a.svg --width 7", "millimetres"),
        ("a.svg --dpi nan", "dpi.* must be"),
        ("a.svg --max-length 0", "above 0"),
        ("a.svg --tip-colour host", "--metadata"),
        ("a.svg --metadata tips.csv", "--tip-colour: host, year"),
        ("a.svg --metadata other.csv", "No column.*names"),
        ("a.svg --plot rates --layout circular", "--layout does not apply"),
        ("a.svg --plot sites", "--per-site"),
        ("a.svg --plot convergence", "--trace"),
    ],
)
def test_invalid_arguments_report_an_error_and_write_no_file(primates, run, arguments, message):
    primates.save("fit")
    Path("kept.svg").write_text("mine")
    Path("tips.csv").write_text("name,host,year\nPongo,a,1\nPan,b,2\n")
    Path("other.csv").write_text("name,host\nYeti,a\n")
    result = run("draw", "fit", *arguments.split())
    assert result.exit_code != 0 and re.search(message, result.stderr)
    assert not list(Path().glob("a.*")) and Path("kept.svg").read_text() == "mine"


def test_an_input_is_never_replaced(tmp_path):
    (tmp_path / "a.svg").write_text("mine")
    with pytest.raises(PhyloemError, match="is an input"):
        check_figure(tmp_path / "a.svg", force=True, inputs=[tmp_path / "a.svg"])


@pytest.mark.parametrize("failure", ["raise ImportError('libGL.so.1: cannot open')", "import os; os._exit(134)"])
def test_qt_failure_saves_the_fit_and_names_the_missing_package(data, run, tmp_path, monkeypatch, failure):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "PyQt5.py").write_text(failure)
    monkeypatch.syspath_prepend(tmp_path / "broken")
    result = run("fit", data / "brown.fasta", "-t", data / "brown.nwk", "-m", "JC", "-o", "fit", "--figure", "a.svg")
    assert "apt install libgl1" in result.stderr and not Path("a.svg").exists()
    assert phyloem.load("fit").sequences == 5


def test_ete3_tree_renders_and_draw_imports_no_heavy_modules(primates, tmp_path):
    primates.save(tmp_path / "fit")
    script = """if True:
        import sys, phyloem
        from phyloem.api.draw import ete3_tree
        assert "<svg" in phyloem.draw(phyloem.load("fit"))._repr_svg_()
        assert not {"numba", "PyQt5", "ete3", "matplotlib"} & set(sys.modules)
        tree, style = ete3_tree("fit")
        tree.render("own.svg", tree_style=style)
        print((tree & "Pongo").hidden, (tree & "Pongo").dist)
    """
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    pongo = next(row for row in primates.branches if row.node == "Pongo")
    assert list(map(float, process.stdout.split())) == pytest.approx([pongo.hidden, pongo.length])
    words = {text.text for text in ElementTree.parse(tmp_path / "own.svg").iter(f"{SVG}text")}
    assert {"Pongo", "Model: GTR+F+G4"} <= words


@pytest.mark.parametrize("name", ["brown5", "laurasiatherian47", "zika86", "zilla500"])
def test_real_sets(shared, name):
    files = shared / "data" / f"{name}.fasta", shared / "data" / f"{name}.nwk"
    fit = phyloem.fit(*files, "HKY+G", fix_lengths=True, threads=1)
    drawn = draw_svg(fit)
    drawn.assert_no_overlaps()
    assert set(fit.tree.tip_names) <= set(drawn.words)
