"""The HTML report, driven in headless Chromium."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from figure_helpers import MARKUP_NAME, build_random_tree, reuse_qt_process

import phyloem
from phyloem.figures.references import REFERENCES, list_model_citations
from phyloem.formats.dates import format_date

SCRIPT_NAME = "</script><!--"
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)
COMMAND = f"phyloem fit '{MARKUP_NAME}.fasta' --report"


@pytest.fixture(scope="module")
def fit(data):
    sequences = phyloem.read_alignment(data / "brown.fasta").to_dict().values()
    alignment = dict(zip([MARKUP_NAME, "b10", "b9", SCRIPT_NAME, "=é"], sequences, strict=True))
    tree = f"(('{MARKUP_NAME}',b10),b9,('{SCRIPT_NAME}','=é'));"
    options = dict.fromkeys(("per_site", "trace", "support", "intervals", "ancestors"), True)
    return replace(phyloem.fit(alignment, tree, "HKY+G", threads=1, **options), warnings=(f"Check {MARKUP_NAME}.",))


@pytest.fixture(scope="module")
def report_path(fit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    fit.save(directory / "fit")
    phyloem.report(directory / "fit", directory / "report.html", command=COMMAND)
    return directory / "report.html"


@pytest.fixture(scope="module")
def browser_page():
    """One page for all tests, because each new one starts a process."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (executable := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS.split())
        yield browser.new_page()
        browser.close()


@pytest.fixture
def open_page(browser_page):
    """Open a file. The test fails on any console message, script error or request for another resource."""
    page, problems, requests, urls = browser_page, [], [], []
    page.set_viewport_size({"width": 1100, "height": 900})
    page.emulate_media(media="screen")
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(str(error)),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def open_file(path):
        urls.append(path.as_uri())
        page.goto(urls[-1])
        return page

    yield open_file
    page.goto("about:blank")  # a reload would restore the text of the search boxes
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert problems == [] and [url for url in requests if not url.startswith("data:")] == urls


@pytest.fixture
def page(open_page, report_path):
    return open_page(report_path)


def read_names(page):
    script = "names => names.map(name => [+name.getAttribute('y'), name.textContent])"
    return [name for _, name in sorted(page.eval_on_selector_all("#viewport .name", script))]


def read_details(page):
    captions, texts = (page.locator(f"#details {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(captions, texts, strict=True))


def read_column(page, caption):
    index = page.locator("#branches th").all_text_contents().index(caption)
    return page.locator(f"#branches td:nth-child({index + 1})").all_text_contents()


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def measure_row_height(page):
    first, second, *_ = sorted(
        page.eval_on_selector_all("#viewport .name", "all => all.map(n => +n.getAttribute('y'))")
    )
    return second - first


def measure_scale(page):
    length = float(page.locator("#viewport text").last.text_content().split()[0])
    return page.eval_on_selector("#scale-bar", "bar => bar.getTotalLength()") / length


def find_branch_middle(page, length):
    """Return the screen position of the middle of the branch that is drawn at `length`."""
    page.locator("#viewport").scroll_into_view_if_needed()
    paths = "".join(page.eval_on_selector_all("#viewport .branches", "paths => paths.map(p => p.getAttribute('d'))"))
    segments = [tuple(map(float, match)) for match in re.findall(r"M(\S+) ([^H]+)H([^M]+)", paths)]
    expected_width = length * measure_scale(page)
    start, y, end = min(segments, key=lambda segment: abs(segment[2] - segment[0] - expected_width))
    assert end - start == pytest.approx(expected_width, abs=0.3)
    bounds = page.locator("#viewport svg").bounding_box()
    return bounds["x"] + (start + end) / 2, bounds["y"] + y


def test_report_shows_the_fit_and_keeps_user_text_as_text(page, fit, report_path):
    assert not re.search(r"""(src|href)=["'](?!#|data:)|url\((?!#)|@import""", report_path.read_text("utf-8"))
    assert read_names(page) == list(fit.tree.tip_names)
    assert set(fit.tree.tip_names) <= set(page.locator("#tree text").all_text_contents())
    assert not any('"x' in text for text in page.locator("b").all_text_contents())
    plot_ids = page.eval_on_selector_all(
        "figure", "all => all.filter(f => f.firstChild.clientHeight > 99).map(f => f.id)"
    )
    assert plot_ids == ["saturation", "rates", "sites", "convergence"]
    assert page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
    assert page.text_content("#summary") == fit.summary() and f"Check {MARKUP_NAME}." in page.text_content("#warnings")
    assert fit.saturation.text in page.text_content("#verdict")


def test_methods_cite_only_what_the_run_used(page):
    paragraph = page.locator("#methods p").first.text_content()
    expected_citations = {
        *("Hasegawa et al. 1985", "Yang 1994", "Felsenstein 1981", "Dempster et al. 1977", "Minin and Suchard 2008"),
        *("Guindon et al. 2010", "Kishino et al. 1990"),
    }
    assert {key for key in REFERENCES if key in paragraph} == expected_citations
    expected_references = [f"{key}. {REFERENCES[key]}" for key in sorted(expected_citations)]
    assert page.locator("#references li").all_text_contents() == expected_references
    assert f"phyloem {phyloem.__version__}" in paragraph and "HKY+F+G4" in paragraph and "marginal" in paragraph
    assert page.text_content("#methods pre") == COMMAND


@pytest.mark.parametrize(
    ("model_name", "expected"),
    [
        ("GTR+F+I+G4", ["Tavaré 1986", "Gu et al. 1995", "Yang 1994"]),
        ("LG+R3", ["Le and Gascuel 2008", "Yang 1995", "Soubrier et al. 2012"]),
        ("Q.pfam+ASC", ["Minh et al. 2021", "Lewis 2001"]),
        ("GTR20", []),
    ],
)
def test_model_terms_map_to_references(model_name, expected):
    assert list_model_citations(model_name) == expected and set(expected) <= REFERENCES.keys()


def test_click_shows_counts_interval_support_and_mutations(page, fit):
    branch = max((branch for branch in fit.branches if "support" in branch), key=lambda branch: branch.length)
    page.mouse.click(*find_branch_middle(page, branch.length))
    details, (low, high) = read_details(page), branch.hidden_interval
    assert details["node"] == branch.node and details["SH-aLRT (%)"] == f"{branch.support['alrt']:.2f}"
    assert details["hidden"] == f"{branch.hidden:.2f}\n95%: {low:.2f} to {high:.2f}"
    assert re.findall(r"[ACGT]\d+[ACGT]", details["mutations"]) == list(fit.ancestors.changes_on(branch.node))
    assert page.text_content("#details h3") == f"{SCRIPT_NAME} + =é (2 tips)"
    for name in (MARKUP_NAME, "=é"):
        bounds = page.locator("#viewport .name", has_text=name).bounding_box()
        page.mouse.click(bounds["x"] + 5, bounds["y"] + bounds["height"] / 2)
        assert page.text_content("#details h3") == name
        assert read_details(page)["mutations"].startswith(next(iter(fit.ancestors.changes_on(name))))


def test_clades_collapse_by_mouse_and_keyboard(page, fit):
    branch = max((branch for branch in fit.branches if "support" in branch), key=lambda branch: branch.length)
    collapsed_names = [MARKUP_NAME, "b10", "b9", "2 tips"]
    page.mouse.dblclick(*find_branch_middle(page, branch.length))
    assert read_names(page) == collapsed_names and page.locator("#viewport polygon").count() == 1
    page.click("#collapse")
    assert read_names(page) == list(fit.tree.tip_names)
    page.focus("#viewport")
    press_keys(page, "Home ArrowLeft Enter End ArrowLeft Space")
    assert read_names(page) == ["2 tips", "b9", "2 tips"]
    press_keys(page, "ArrowUp ArrowUp ArrowUp ArrowUp ArrowRight ArrowDown ArrowDown")
    assert read_names(page) == collapsed_names and read_details(page)["node"] == "b10"
    page.focus("#expand-all")
    press_keys(page, "Enter")
    assert read_names(page) == list(fit.tree.tip_names)


def test_search_finds_tips_inside_collapsed_clades(page):
    page.focus("#viewport")
    press_keys(page, "Home ArrowLeft Enter /")
    page.keyboard.type("B")
    assert page.text_content("#search-status") == "1 of 3" and read_details(page)["node"] == MARKUP_NAME
    press_keys(page, "Enter Enter Shift+Enter")
    assert page.text_content("#viewport .selected") == "b10" and page.locator("#viewport .match").count() == 2
    page.fill("#search", "</script")
    assert read_details(page)["node"] == SCRIPT_NAME
    page.fill("#search", "absent")
    assert page.text_content("#search-status") == "No match"


def test_table_names_clades_sorts_filters_and_links_to_the_tree(page, fit):
    assert f"{MARKUP_NAME} + b10 (2 tips)" in read_column(page, "clade")
    ranked_nodes = [branch.node for branch in sorted(fit.branches, key=lambda branch: branch.hidden)]
    heading = page.get_by_role("button", name="hidden", exact=True)
    heading.click()
    assert read_column(page, "node") == ranked_nodes[::-1]
    press_keys(page, "Enter")
    assert read_column(page, "node") == ranked_nodes
    page.get_by_role("button", name="node", exact=True).click()
    assert read_column(page, "node").index("b9") + 1 == read_column(page, "node").index("b10")
    page.fill("#filter", "<B>")
    assert read_column(page, "node") == [MARKUP_NAME, fit.branches[0].node]
    page.locator("#branches td button").first.click()
    assert page.text_content("#viewport .selected") == MARKUP_NAME


def test_print_shows_the_figure_without_controls_or_clipping(page):
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    assert page.is_visible("#tree svg") and not page.is_visible("#viewer") and not page.is_visible("#filter")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


def test_report_of_20000_tips_zooms_searches_pages_and_prints(open_page, tmp_path):
    phyloem.report(build_random_tree(20_000), tmp_path / "large.html")
    page = open_page(tmp_path / "large.html")
    assert page.locator("*").count() < 6000 and len(read_names(page)) > 20
    page.fill("#search", "TIP_12345")
    assert page.text_content("#viewport .selected") == "tip 12345"
    row_height, scale = measure_row_height(page), measure_scale(page)
    page.fill("#search", "")
    page.click("#zoom-in")
    page.click("#widen")
    assert measure_scale(page) == pytest.approx(1.6 * scale, rel=1e-3) and "tip 12345" in read_names(page)
    zoomed_name_count = len(read_names(page))
    page.focus("#viewport")
    press_keys(page, "- [")
    assert measure_row_height(page) == pytest.approx(row_height, abs=0.2) and measure_scale(page) == pytest.approx(
        scale
    )
    assert len(read_names(page)) == pytest.approx(1.6 * zoomed_name_count, abs=2)
    press_keys(page, "+ ] 0")
    assert page.eval_on_selector("#viewport", "view => view.scrollHeight - view.clientHeight") == 0
    page.hover("#viewport")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    page.wait_for_function("document.getElementById('viewport').scrollHeight > 2000")
    page.click("#next-page")
    assert page.text_content("#page-status") == "Rows 501 to 1,000 of 39,998"
    page.fill("#filter", "tip 19999")
    assert "tip 19999" in read_column(page, "node")
    page.emulate_media(media="print")
    assert page.is_visible("#viewport svg") and not page.is_visible("#viewer-toolbar")


@reuse_qt_process()
def test_report_of_a_dated_tree_has_its_headline_a_calendar_axis_and_the_root(open_page, rabies, tmp_path):
    rabies.save(tmp_path)
    phyloem.report(tmp_path, tmp_path / "report.html")
    page, (trait,) = open_page(tmp_path / "report.html"), rabies.traits
    root_date, root_state = format_date(rabies.root_date), trait.nodes[0].state
    expected_headline = [root_date, f"{rabies.clock_rate:.2e}", root_state, f"{trait.total:.1f}"]
    assert page.locator("#headline b").all_text_contents() == expected_headline
    assert page.eval_on_selector_all("figure", "all => all.map(f => f.id)") == ["root-to-tip", "transitions"]
    page.focus("#viewport")
    press_keys(page, "ArrowLeft")
    details, (earliest, latest) = read_details(page), map(format_date, rabies.root_date_interval)
    assert (details["date"], details["state"]) == (f"{root_date}\n95%: {earliest} to {latest}", root_state)
    tip = rabies.nodes[rabies.tree.tips[0]]
    page.fill("#search", tip.node)
    assert read_details(page)["date"] == format_date(tip.date)
    ticks = dict(page.eval_on_selector_all(".tick", "all => all.map(t => [t.textContent, +t.getAttribute('x')])"))
    tip_x = float(page.get_attribute("#highlight", "d").partition("H")[2]) - 4
    assert 1990 + 10 * (tip_x - ticks["1990"]) / (ticks["2000"] - ticks["1990"]) == pytest.approx(tip.date, abs=0.05)


@reuse_qt_process()
def test_report_of_dnds_has_its_tests_warnings_and_sites(open_page, data, tmp_path):
    alignment = phyloem.simulate(data / "brown.nwk", "M0{0.3,2}+FQ", sites=60).alignment
    result = phyloem.estimate_dnds(alignment, data / "brown.nwk", test="m1a-m2a", threads=1)
    phyloem.report(replace(result, warnings=(MARKUP_NAME,)), tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    expected_headline = ["5", "60", f"{result.omega:.3g}", f"{result.tests[0].p_value:.3g}"]
    assert page.locator("#headline b").all_text_contents() == expected_headline
    assert page.text_content("#summary") == result.summary() and page.text_content("#warnings li") == MARKUP_NAME
    assert page.is_visible("#codons svg")


@reuse_qt_process()
def test_report_of_an_automatic_scheme_shows_partitions_and_model_sensitivity(data, tmp_path):
    fit = phyloem.fit(data / "primates.fasta", data / "primates.nwk", threads=1)
    phyloem.report(fit, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert f"{len(fit.partitions)} partitions with proportional" in html and "Schwarz 1978" in html
    assert "How the count depends on the model" in html and 'id="tree"' in html
    assert all(f"<td>{entry['hidden']:,.1f}</td>" in html for entry in fit.model_sensitivity)


def test_report_without_qt_lacks_only_the_static_figure(fit, run, tmp_path, monkeypatch):
    (tmp_path / "PyQt5.py").write_text("raise ImportError('libGL.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    replace(fit, trace=(), per_site=None).save("fit")
    result = run("draw", "fit", "report.html")
    html = Path("report.html").read_text("utf-8")
    assert result.exit_code == 0 and "libgl1" in result.stderr and "libgl1" in html and 'id="viewport"' in html
    assert html.count("<figure") == 2 and html.count("<tr><td><button>") == len(fit.branches)
    assert "--force" in run("draw", "fit", "report.html").stderr
