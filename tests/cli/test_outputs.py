"""The output directory of each command: users' files, concurrent runs, stale figures and interruptions."""

from pathlib import Path

import pytest

import phyloem
from phyloem.results.output_directory import OutputDirectory


@pytest.fixture
def commands(data):
    brown = [data / "brown.fasta", "-t", data / "brown.nwk", "-m", "HKY", "-o", "s"]
    orange = ["--id", "tree", "--time", "age", "--response", "circumference", "--curve", "logistic"]
    return {
        "fit": ["fit", *brown],
        "shifts": ["shifts", *brown, "--outgroup", "Gibbon"],
        "select": ["select", data / "orange.csv", *orange, "--random", "asymptote", "-o", "s"],
    }


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("command", "filename"),
    [("fit", "branches.tsv"), ("shifts", "shifts.tsv"), ("select", "individuals.tsv"), ("select", "curves.pdf")],
)
def test_force_does_not_replace_a_users_file(run, commands, command, filename):
    Path("s").mkdir()
    Path("s", filename).write_text("notes")
    result = run(*commands[command], "--force")
    assert result.exit_code == 1 and "phyloem did not write it" in result.stderr
    assert [(path.name, path.read_text()) for path in Path("s").iterdir()] == [(filename, "notes")]


def test_users_hidden_file_is_untouched(run, commands):
    Path("s").mkdir()
    Path("s/.draft-chapter-one.txt").write_text("notes")
    assert run(*commands["fit"]).exit_code == 0 and Path("s/.draft-chapter-one.txt").read_text() == "notes"


@pytest.mark.parametrize("command", ["fit", "shifts", "select"])
def test_directory_in_use_is_refused(run, commands, command):
    with OutputDirectory("s").hold_lock():
        result = run(*commands[command], "--force")
    assert result.exit_code == 1 and "s is in use" in result.stderr


def test_figures_inside_the_directory_are_removed_with_their_fit(run, commands):
    assert run(*commands["fit"], "--figure", "s/tree.svg").exit_code == 0
    assert run("draw", "s", "s/report.html").exit_code == 0
    for path in "s/figures/saturation.svg", "outside.svg":
        assert run("draw", "s/fit.json", path, "--plot", "saturation").exit_code == 0
    Path("s/notes.svg").touch()
    assert run(*commands["fit"], "-m", "JC", "--force").exit_code == 0
    figure_paths = {path.as_posix() for path in Path().rglob("*") if path.suffix in (".svg", ".png", ".html")}
    assert figure_paths == {"outside.svg", "s/notes.svg"}


@pytest.mark.parametrize(("command", "option"), [("shifts", "--plot"), ("select", "--curves-figure")])
def test_plots_are_removed_with_their_result(run, commands, command, option):
    assert run(*commands[command], option, "s/plot.pdf").exit_code == 0 and Path("s/plot.pdf").exists()
    assert run(*commands["fit"], "--force").exit_code == 0 and not list(Path("s").glob("*.pdf"))


def test_symbolic_link_to_a_directory_is_followed(run, commands):
    Path("target").mkdir()
    Path("s").symlink_to("target")
    run(*commands["fit"])
    assert run(*commands["fit"], "-m", "JC", "--force").exit_code == 0
    assert Path("s").is_symlink() and phyloem.load("target").model.name == "JC"


def test_same_command_finishes_after_interrupt_during_report(run, commands, monkeypatch):
    arguments = [*commands["fit"], "--report"]
    with monkeypatch.context() as patch:
        patch.setattr("phyloem.api.draw.report", raise_interrupt)
        assert run(*arguments).exit_code == 130
    assert phyloem.load("s").model.name == "HKY+F" and not Path("s/report.html").exists()
    assert "finished results" in run(*arguments, "-m", "JC").stderr
    assert run(*arguments).exit_code == 0 and Path("s/report.html").exists()
    assert [path.name for path in Path("s").glob(".*")] == [".phyloem-files"]
    assert "finished results" in run(*arguments).stderr
