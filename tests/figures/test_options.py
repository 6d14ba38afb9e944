"""The styles and options of `phyloem.draw`, measured in the SVG."""

import math
import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from figure_helpers import MARKUP_NAME, ParsedSvg, assert_to_scale, draw_svg, with_random_tree, with_support

import phyloem
from phyloem import PhyloemError
from phyloem.figures.colours import GRADIENT_STOPS, MISSING_COLOUR, lighten_colour
from phyloem.figures.shortening import shorten_names

NEWICK = "(((A:0.1,B:0.2)96:0.15,C:0.3)75:0.12,(D:0.25,E:0.05)40:0.22,F:0.4);"
TIPS = list("ABCDEF")
METADATA = {
    "name": TIPS,
    "host": ["bat", "Bat", "pig", "pig", "pig", None],
    "first": [0, 1, 2, 3, 4, 5],
    "second": [10, 9, 8, 7, 6, 5],
    "species": [f"Genus {name * 4}" for name in "abcdef"],
}


@pytest.fixture(scope="module")
def primates(data):
    files = data / "primates.fasta", data / "primates.nwk"
    return with_support(phyloem.fit(*files, "HKY+G", ancestors=True, threads=1))


@pytest.fixture(scope="module")
def default_words(primates):
    return draw_svg(primates).words


def draw_newick(**options):
    drawn = draw_svg(NEWICK, length_unit="substitutions per site", **options)
    drawn.assert_no_overlaps()
    return drawn


def test_plain_style_has_only_black_branches_names_support_and_scale(primates):
    drawn = draw_svg(primates, style="plain")
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, primates.tree.lengths[1:])
    assert sorted(drawn.words) == sorted([*primates.tree.tip_names, *["98/100"] * 9, "0.2 substitutions per site"])
    assert set(re.findall(r'(?:stroke|fill)="(#\w+)"', drawn.svg)) == {"#000000", "#ffffff"}


@pytest.mark.parametrize("style", ["annotated", "plain"])
@pytest.mark.parametrize("tip_count", [5, 40, 200])
def test_every_name_and_support_value_is_drawn(primates, tip_count, style):
    fit = with_support(with_random_tree(primates, tip_count))
    drawn = draw_svg(fit, style=style, hide="legends")
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, fit.tree.lengths[1:])
    assert set(fit.tree.tip_names) <= set(drawn.words) and drawn.words.count("98/100") == tip_count - 2
    assert min(drawn.font_sizes.values()) * drawn.width_mm / drawn.size[0] * 72 / 25.4 > 4.5


@pytest.mark.parametrize("style", ["annotated", "plain"])
def test_crowded_tree_reports_what_is_omitted(primates, style, caplog):
    drawn = draw_svg(with_support(with_random_tree(primates, 1000)), style=style)
    drawn.assert_no_overlaps()
    omitted_count, name_count = 998 - drawn.words.count("98/100"), sum(word[:4] == "tip " for word in drawn.words)
    warning = f"{omitted_count:,} of 998 support values have no room."
    assert warning in caplog.text and warning in " ".join(drawn.words)
    assert name_count > 200 and f"{name_count} of 1,000 tips have room for a name" in " ".join(drawn.words)


@pytest.mark.parametrize("style", ["annotated", "plain"])
def test_support_on_a_backbone_of_short_branches_is_kept(primates, style):
    fit = with_support(with_random_tree(primates, 40, ladder=True))
    lengths = np.where([bool(children) for children in fit.tree.children], 0.002, fit.tree.lengths)
    drawn = draw_svg(replace(fit, tree=replace(fit.tree, lengths=lengths)), style=style, hide="legends")
    drawn.assert_no_overlaps()
    assert drawn.words.count("98/100") == 38


def test_support_without_room_is_listed_with_its_clade(caplog):
    text = "(" * 7 + "t0:0" + "".join(f",t{index}:0)9{index}.5/100/100:0" for index in range(1, 7)) + ",t7:1);"
    drawn = draw_svg(text, height=30, width=60)
    drawn.assert_no_overlaps()
    omitted = [index for index in range(1, 7) if f"9{index}.5/100/100" not in drawn.words]
    assert omitted and all(f"9{index}.5/100/100 for t0 + t{index}" in caplog.text for index in omitted)
    assert f"{len(omitted)} of 6 support values have no room" in " ".join(drawn.words)


@pytest.mark.parametrize(
    ("part", "pattern"),
    [
        ("title", "Hidden substitutions .*"),
        ("lengths", "branch length"),
        ("counts", r"\d+ \(\d+\)"),
        ("support", "98/100"),
        ("colours", "Branch colour"),
        ("names", "Pongo"),
        ("bars", "Tip branches|Expected substitutions"),
        ("shares", r"\d+%"),
        ("scale", r"[\d.]+ substitutions per site"),
        ("legends", "Branch labels|Branch colour"),
        ("model", "Log-likelihood"),
        ("notes", "Counts are .*"),
    ],
)
def test_each_part_can_be_hidden(primates, default_words, part, pattern):
    drawn = draw_svg(primates, hide=[part])
    drawn.assert_no_overlaps()
    assert any(re.fullmatch(pattern, word) for word in default_words)
    assert not any(re.fullmatch(pattern, word) for word in drawn.words)
    assert ("Log-likelihood" in drawn.words) == (part != "model") and ("Pongo" in drawn.words) == (part != "names")


def test_parts_can_be_added_to_the_plain_style():
    left_edges = [
        {round(corners[0, 0]) for word, corners in drawn.texts if word in "ABEF"}
        for drawn in (draw_newick(), draw_newick(show="guides"))
    ]
    assert list(map(len, left_edges)) == [4, 1]
    assert {"0.150", "0.400", "96"} <= set(draw_newick(show="lengths").words)


def test_outgroup_moves_the_root_and_support_stays_with_its_bipartition():
    drawn = draw_newick(outgroup="A")
    assert_to_scale(drawn, [0.05, 0.05, 0.2, 0.15, 0.3, 0.12, 0.25, 0.05, 0.22, 0.4])
    assert drawn.sort_by_row(TIPS) == list("DEFCBA") and sorted(drawn.words) == sorted(
        [*TIPS, "96", "75", "40", drawn.words[0]]
    )
    # The clades of 96, 75 and 40 are CDEF, DEF and DE, so the labels follow in this order from the root.
    assert drawn.get_centre("96")[0] < drawn.get_centre("75")[0] < drawn.get_centre("40")[0]
    assert draw_newick(outgroup=["D", "E"]).words.count("40") == 2


def test_input_support_of_a_fit_stays_with_its_bipartition():
    fit = phyloem.fit(phyloem.simulate(NEWICK, "JC", sites=300).alignment, NEWICK, "JC", threads=1)
    for source in fit, fit.tree:
        drawn = draw_svg(source, style="plain", outgroup="A")
        assert drawn.get_centre("96")[0] < drawn.get_centre("75")[0] < drawn.get_centre("40")[0]


def test_rerooting_merges_the_branches_at_the_input_root():
    text = "((A[&total=1,hidden=0]:1,B[&total=2,hidden=0]:1)[&total=30,hidden=3]:1,C[&total=50,hidden=4]:2);"
    assert {"80 (7)", "3.000"} <= set(draw_svg(text, outgroup="A").words)


def test_midpoint_root_balances_the_farthest_tips():
    tip_ends = np.sort([ends[1, 0] for ends, *_ in draw_newick(root="midpoint").branches])
    assert tip_ends[-2] == pytest.approx(tip_ends[-1], abs=0.01)


@pytest.mark.parametrize(("order", "expected"), [("small-first", "FDECAB"), ("large-first", "ABCDEF")])
def test_ladderise_orders_clades_by_size(order, expected):
    assert draw_newick(ladderise=order).sort_by_row(TIPS) == list(expected)


def test_tips_are_renamed_from_dicts_tables_and_metadata(tmp_path):
    (tmp_path / "names.tsv").write_text(f"A\t{MARKUP_NAME}\nB\t</script>\n")
    assert {MARKUP_NAME, "</script>", "C"} <= set(draw_newick(rename=tmp_path / "names.tsv").words)
    drawn = draw_newick(metadata=METADATA, tip_label="species", rename={"F": "Other name"})
    assert {*METADATA["species"][:5], "Other name"} <= set(drawn.words) and 'font-style="italic"' in drawn.svg
    assert 'font-style="italic"' not in draw_newick(metadata=METADATA, tip_label="species", italic=False).svg


@pytest.mark.parametrize("layout", ["rectangular", "circular"])
def test_collapsed_clade_is_a_triangle_to_its_farthest_tip(layout):
    drawn = draw_newick(collapse={"A,C": "Ingroup"}, layout=layout)
    assert_to_scale(drawn, [0.12, 0.25, 0.05, 0.22, 0.4])
    assert {"Ingroup (3)", "75"} <= set(drawn.words) and not {"A", "B", "C", "96"} & set(drawn.words)
    ((triangle, _),) = drawn.shapes
    stem = drawn.branches[0][0]
    root = (
        stem[0]
        if layout == "rectangular"
        else np.linalg.lstsq(
            *zip(*((normal := (e[1] - e[0])[::-1] * (1, -1), normal @ e[0]) for e, *_ in drawn.branches), strict=True),
            rcond=None,
        )[0]
    )
    extent = (
        triangle[1, 0] - stem[1, 0]
        if layout == "rectangular"
        else math.dist(root, triangle[1]) - math.dist(root, stem[1])
    )
    assert triangle[0] == pytest.approx(stem[1], abs=0.1) and extent / math.dist(*stem) == pytest.approx(
        0.35 / 0.12, rel=1e-3
    )


def test_clade_labels_and_shades_cover_exactly_their_tips():
    drawn = draw_newick(clades=["A,B=Inner", f"A,C={MARKUP_NAME}"], shade={"D,E": "red"})
    rows = {name: drawn.get_centre(name)[1] for name in TIPS}
    ((corners, colour),) = drawn.shapes
    assert [name for name, y in rows.items() if corners[:, 1].min() < y < corners[:, 1].max()] == ["D", "E"]
    assert colour == lighten_colour("#ff0000", 0.16)
    assert drawn.get_centre("Inner")[1] == pytest.approx((rows["A"] + rows["B"]) / 2, abs=2)
    assert drawn.get_centre(MARKUP_NAME)[1] == pytest.approx(rows["B"], abs=2)
    assert drawn.get_centre(MARKUP_NAME)[0] > drawn.get_centre("Inner")[0]


def test_clade_names_may_contain_equals_signs():
    assert {"x=1", "text=2"} <= set(draw_svg("('x=1':1,b:1,c:1);", marks=["x=1=text=2"]).words)


@pytest.mark.parametrize(
    ("labels", "threshold", "expected"),
    [
        (("96", "75", "40"), 75, {"96", "75"}),
        (("0.96", "0.75", "0.4"), 95, {"0.96"}),
        (("96", "75", "40"), 0.95, {"96"}),
        (("85.5/96", "79/99", "node7/90/94"), "80/95", {"85.5/96"}),
    ],
)
def test_min_support_hides_lower_values(labels, threshold, expected):
    drawn = draw_svg("(((A,B){},C){},(D,E){},F);".format(*labels), min_support=threshold)
    assert set(drawn.words) - set(TIPS) == expected


def test_support_symbols_lie_on_their_nodes():
    drawn = draw_newick(support_style="symbols")
    stems = [
        next(ends for ends, *_ in drawn.branches if math.dist(ends[1], centre) < 0.1) for centre, _ in drawn.circles[:3]
    ]
    lengths = [math.dist(*ends) for ends in stems]
    assert [colour for _, colour in drawn.circles[:3]] == ["#000000", "#a0a0a0", "#ffffff"]
    assert np.divide(lengths, lengths[0]) == pytest.approx([1, 0.12 / 0.15, 0.22 / 0.15], rel=1e-3)
    assert "≥ 95%" in drawn.words and "96" not in drawn.words


def test_branches_take_the_category_that_all_their_tips_share():
    drawn = draw_newick(metadata=METADATA, colour="host", palette={"bat": "red", "Bat": "red", "pig": "#0000ff"})
    colours = [colour for _, colour, _ in sorted(drawn.branches, key=lambda line: math.dist(*line[0]))]
    red, blue, grey = "#ff0000", "#0000ff", MISSING_COLOUR
    assert colours == [blue, red, grey, red, red, blue, blue, blue, grey]


@pytest.mark.parametrize("layout", ["rectangular", "circular"])
def test_strips_and_heat_maps_colour_each_row(layout):
    drawn = draw_newick(metadata=METADATA, strips="host", heatmap=["first", "second"], layout=layout)
    assert {"host", "first", "second", "pig", "no value", "Heat map"} <= set(drawn.words)
    colours = [colour for _, colour in drawn.shapes]
    assert len(colours) == 3 + 6 + 6 and colours[2] == MISSING_COLOUR
    assert (colours[3], colours[9]) == (GRADIENT_STOPS[0], GRADIENT_STOPS[-1]) and colours[8] == colours[14]
    for name, (points, _) in zip(TIPS, drawn.shapes[3:9], strict=True):
        distances = {tip: math.dist(points.mean(0), drawn.get_centre(tip)) for tip in TIPS}
        assert min(distances, key=distances.get) == name


@pytest.mark.parametrize("cell", ["#DIV/0!", "12.5kg"])
def test_one_invalid_number_in_a_colour_column_is_named(primates, run, cell):
    primates.save("fit")
    masses = [f"{index}.5" for index in range(12)]
    masses[4] = cell
    Path("tips.csv").write_text("name,mass\n" + "".join(map("{},{}\n".format, primates.tree.tip_names, masses)))
    result = run("draw", "fit", "a.svg", "--metadata", "tips.csv", "--tip-colour", "mass")
    assert result.exit_code != 0 and re.search(f"line 6.*{re.escape(cell)}.*'mass'", result.stderr)


def test_dates_get_a_gradient():
    dates = ["2014-01-01", "2015-03-XX", "2016-07-02", "2017", "2018-02-03", "2021-12-31"]
    drawn = draw_newick(metadata={"name": TIPS, "date": dates})
    swatches = [colour for _, colour, width in drawn.lines if width == "11"]
    assert (swatches[0], swatches[-1]) == (GRADIENT_STOPS[0], GRADIENT_STOPS[-1])
    assert sorted(swatches, key=lambda colour: colour[3:5], reverse=True) == swatches
    assert {"2016", "2020"} <= set(drawn.words) and not set(dates) & set(drawn.words)


def test_mutations_are_written_beside_their_branches(primates, tmp_path):
    primates.save(tmp_path / "fit")
    drawn = draw_svg(tmp_path / "fit", mutations=True)
    drawn.assert_no_overlaps()
    assert drawn.words == draw_svg(primates, mutations=True).words and drawn.words.count("98/100") == 9
    changes = list(primates.ancestors.changes_on("Lemur_catta"))
    label = next(word for word in drawn.words if word.startswith(" ".join(changes[:2])))
    *listed, omitted_count = label.split()
    assert listed == changes[: len(listed)] and len(listed) + int(omitted_count) == len(changes)
    assert abs(drawn.get_centre(label)[1] - drawn.get_centre("Lemur_catta")[1]) < 12


def test_rerooting_reverses_mutations():
    text = '(((A:1,B:1)[&mutations="A5G,S:D614G,del8-9"]:9,C[&mutations="C7T"]:1):1,D:1,E:1);'
    assert {"A5G S:D614G del8-9", "C7T"} <= set(draw_svg(text, mutations=True).words)
    assert {"G5A S:G614D ins8-9", "C7T"} <= set(draw_svg(text, mutations=True, outgroup="A").words)


@pytest.mark.parametrize(
    ("options", "width_mm", "points"),
    [
        ({"width": "single"}, 85, 7),
        ({"width": "single", "style": "plain", "layout": "circular"}, 85, 7),
        ({"width": "double", "font_size": 9}, 175, 9),
        ({"font_size": 8, "style": "plain"}, 180, 8),
    ],
)
def test_font_size_holds_at_the_requested_width(primates, options, width_mm, points):
    drawn = draw_svg(primates, **options)
    drawn.assert_no_overlaps()
    assert_to_scale(drawn, primates.tree.lengths[1:])
    assert drawn.width_mm == pytest.approx(width_mm)
    assert drawn.font_sizes["Pongo"] * width_mm / drawn.size[0] * 72 / 25.4 == pytest.approx(points, rel=1e-3)


def test_height_sets_the_rows():
    drawn = draw_newick(height=60)
    assert (drawn.get_centre("F") - drawn.get_centre("A"))[1] * drawn.width_mm / drawn.size[0] == pytest.approx(
        50, abs=0.1
    )


def test_fonts_are_selected_by_name_or_file():
    assert set(re.findall('font-family="([^",]*)', draw_svg(NEWICK, font="dejavu serif").svg)) == {"DejaVu Serif"}
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSansMono.ttf")
    assert set(re.findall('font-family="([^",]*)', draw_svg(NEWICK, font=path).svg)) == {"DejaVu Sans Mono"}


@pytest.mark.parametrize("max_length", [3, 8, 14, 29, 40])
def test_shortened_names_are_distinct_and_fit(max_length):
    names = [f"ENSGALG0000000{number}.macse_DNA_gb" for number in (2231, 2232, 1529, 9)] + ["short", "EN…gb"]
    short_names = shorten_names(names * 2, lambda text: len(text) <= max_length)
    assert short_names[:6] == short_names[6:] and len(set(short_names)) == 6
    assert all(len(short) <= max(max_length, 4) for short in short_names)
    assert all(short == name for name, short in zip(names, short_names, strict=False) if len(name) <= max_length)


def test_tip_and_partition_names_stay_distinct_in_a_narrow_figure(data):
    partitions = {f"ENSGALG0000000{index}22{index}.macse_DNA_gb": f"{index}-898\\3" for index in (1, 2, 3)}
    fit = phyloem.fit(data / "primates.fasta", data / "primates.nwk", "HKY", partitions=partitions, threads=1)
    new_names = {name: f"{'prefix_' * 5}{index:02}{'_suffix' * 5}" for index, name in enumerate(fit.tree.tip_names)}
    drawn = draw_svg(fit, width="single", rename=new_names)
    drawn.assert_no_overlaps()
    assert len({word for word in drawn.words if "prefix" in word}) == 12
    assert all(any(f"{index}22{index}" in word for word in drawn.words) for index in (1, 2, 3))


def test_toml_file_equals_options_and_is_overridden_by_them(run):
    Path("tree.nwk").write_text(NEWICK)
    Path("settings").mkdir()
    Path("settings/tips.csv").write_text("name,host\nA,bat\nB,pig\n")
    Path("settings/figure.toml").write_text(
        'metadata = "tips.csv"\nstrips = ["host"]\nmin-support = 90\nwidth = "single"\ntitle = "Replaced"\n'
        '[collapse]\n"D,E" = "Pair"\n'
    )
    options = [
        "--metadata=settings/tips.csv",
        "--strip=host",
        "--min-support=90",
        "--width=single",
        "--collapse=D,E=Pair",
    ]
    assert run("draw", "tree.nwk", "a.svg", "--config", "settings/figure.toml", "--title=Hosts").exit_code == 0
    assert run("draw", "tree.nwk", "b.svg", *options, "--title=Hosts").exit_code == 0
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    assert {"Hosts", "Pair (2)", "96", "bat"} <= set(ParsedSvg(Path("a.svg").read_bytes()).words)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": "fancy"}, "`style` cannot be 'fancy'"),
        ({"hide": "title,logo"}, "`hide` cannot be 'logo'"),
        ({"show": "bars"}, "`show` cannot add 'bars'"),
        ({"show": "title", "hide": "title"}, "both `show` and `hide`"),
        ({"outgroup": "A,D"}, "not a clade"),
        ({"outgroup": "A", "root": "midpoint"}, "both set the root"),
        ({"collapse": "A,Z"}, "`collapse`: the tree has no tip or node 'Z'"),
        ({"collapse": "A,F"}, "the whole tree"),
        ({"collapse": "A"}, "the single tip 'A'"),
        ({"collapse": "A,C", "shade": "A,B"}, "inside a clade of `collapse`"),
        ({"shade": "A,B=reddish"}, "'reddish' is not a colour"),
        ({"min_support": 101}, "from 0 to 100"),
        ({"min_support": [80, 95]}, "2 thresholds"),
        ({"strips": "host"}, "Give it as `metadata`"),
        ({"metadata": METADATA, "heatmap": ["first", "host"]}, "share one scale"),
        ({"metadata": METADATA, "colour": "age"}, "no column 'age'.*host"),
        ({"rename": {"Z": "z"}}, "None of the old names"),
        ({"rename": METADATA}, "two columns"),
        ({"mutations": True}, "`ancestors`"),
        ({"font": "No Such Font"}, "not installed"),
        ({"width": 20, "font_size": 20}, "leaves no room"),
        ({"width": "triple"}, "single or double"),
        ({"config": "absent.toml"}, "Cannot read absent.toml"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(PhyloemError, match=message):
        draw_svg(NEWICK, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colaps = []", "'colaps' is not a figure option.*collapse"),
        ("a =", "not valid TOML"),
        ("strips = 3", "`strips` must be"),
    ],
)
def test_invalid_toml_is_named(tmp_path, text, message):
    (tmp_path / "figure.toml").write_text(text)
    with pytest.raises(PhyloemError, match=message):
        draw_svg(NEWICK, config=tmp_path / "figure.toml")
