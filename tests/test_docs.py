"""The examples in the manual and in the docstrings run, and the manual's links resolve."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

import phyloem

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def expand_wildcards(words):
    return [match for word in words for match in (sorted(Path().glob(word)) if "*" in word else [word])]


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/tutorial.md",
        "docs/tutorial-species-tree.md",
        "docs/tutorial-selection.md",
        "docs/tutorial-outbreak.md",
        "docs/python.md",
        "docs/history.md",
        "docs/em.md",
        "docs/support.md",
        "docs/model-selection.md",
    ],
)
def test_examples_run(name, run, data, tmp_path):
    (tmp_path / "data").symlink_to(data)
    page = ROOT / name
    commands = [
        line for block in extract_code_blocks(page, "sh") for line in block.splitlines() if line.startswith("phyloem ")
    ]
    scripts = extract_code_blocks(page, "python")
    assert commands or scripts
    for command in commands:
        result = run(*expand_wildcards(shlex.split(command, comments=True)[1:]))
        assert result.exit_code == 0, (command, result.output)
    namespace = {}
    for script in scripts:
        exec(script, namespace)


@pytest.mark.parametrize("name", [name for name in phyloem.__all__ if ">>>" in getattr(phyloem, name).__doc__])
def test_docstring_examples_run(name, data, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(data)
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False)
    for example in doctest.DocTestFinder().find(getattr(phyloem, name), globs={"phyloem": phyloem}):
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
