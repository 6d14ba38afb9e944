"""`phyloem fit` on one alignment: its files, its errors and degenerate data."""

import csv
import errno
import json
import math
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gene_sets import COMMAND, SPECIES, read_directory_contents, simulate_sequences, write_fasta

import phyloem

BASE_FILENAMES = {"fit.json", "tree.nwk", "tree.nex", "branches.tsv", "types.tsv"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /dev/full")


@pytest.fixture
def brown(data):
    return ["fit", str(data / "brown.fasta"), "-t", str(data / "brown.nwk"), "-m", "HKY"]


def list_visible_files(directory):
    return {name for name in read_directory_contents(Path(directory)) if not name.startswith(".")}


def assert_single_error(status, stderr, *expected_words):
    assert status == 1 and stderr.startswith("Error: ") and stderr.count("\n") == 1, stderr
    assert all(expected_word in stderr for expected_word in expected_words), stderr


def test_result_files_are_consistent(run, brown):
    run(*brown, "--quiet", "-o", "warm_up")  # compilation would print a notice
    result = run(*brown)
    assert result.stdout.splitlines()[-1] == "The results are in brown_phyloem" and not result.stderr
    assert list_visible_files("brown_phyloem") == BASE_FILENAMES
    record = json.loads(Path("brown_phyloem/fit.json").read_text())
    assert record == json.loads(run(*brown, "--json", "--force").stdout) == phyloem.load("brown_phyloem").to_dict()
    assert f"{record['log_likelihood']:.3f}" in result.stdout
    rows = list(csv.DictReader(Path("brown_phyloem/branches.tsv").read_text().splitlines(), delimiter="\t"))
    assert [float(row["hidden"]) for row in rows] == pytest.approx([row["hidden"] for row in record["branches"]])
    for name in "tree.nwk", "tree.nex":
        tree = phyloem.read_tree(f"brown_phyloem/{name}")
        assert list(tree.names[1:]) == [row["node"] for row in rows]
        assert tree.lengths[1:] == pytest.approx([float(row["length"]) for row in rows])
    assert run(*brown, "--quiet", "--force").output == ""


def test_trace_prints_a_row_for_each_iteration(run, brown):
    rows = run(*brown, "--algorithm", "em", "--trace").stdout.split("\n\n")[-2].splitlines()
    assert "lnL" in rows[0] and len(rows) - 1 == len(phyloem.load("brown_phyloem").trace) > 2


def test_alignment_is_read_from_standard_input(run, brown):
    piped = run("fit", "-", *brown[2:], "--json", stdin=Path(brown[1]).read_bytes())
    assert json.loads(piped.stdout)["branches"] == json.loads(run(*brown, "--json").stdout)["branches"]
    assert list_visible_files("stdin_phyloem") == BASE_FILENAMES
    repeated_stdin_result = run("fit", "-", "-t", "-", stdin="")
    assert_single_error(repeated_stdin_result.exit_code, repeated_stdin_result.stderr, "one input")


def test_optional_files_are_removed_when_the_fit_is_replaced(run, brown):
    assert run(*brown, "-o", "out", "--per-site", "--ancestors", "--report", "--figure", "t.svg").exit_code == 0
    assert list_visible_files("out") >= BASE_FILENAMES | {"sites.tsv", "ancestors.fasta", "report.html"}
    assert "Gibbon" in Path("t.svg").read_text() and "--per-site" in Path("out/report.html").read_text()
    run(*brown, "-o", "out", "--force")
    assert list_visible_files("out") == BASE_FILENAMES


def test_results_are_saved_before_drawing(run, brown, monkeypatch):
    def raise_error(*_, **__):
        raise phyloem.PhyloemError("Qt is missing.")

    monkeypatch.setattr("phyloem.api.draw.draw", raise_error)
    result = run(*brown, "--figure", "tree.svg")
    assert_single_error(result.exit_code, result.stderr, "Qt is missing", "saved in brown_phyloem")
    assert list_visible_files("brown_phyloem") == BASE_FILENAMES and "Log-likelihood" in result.stdout


def test_the_checkpoint_is_removed_once_results_are_saved(run, brown):
    checkpoint = write_fasta(Path("brown_phyloem/.phyloem-checkpoint"), {})
    assert run(*brown).exit_code == 0 and not checkpoint.exists()


@pytest.mark.parametrize(
    "text, options, expected_words",
    [
        (">A\nACGT\n>B\nACG\n>C\nACGT\n", [], ["gene.fa", "'B'", "3", "4"]),
        (">A\nACGT\n>B\nACGT\n>A\nACGT\n", [], ["gene.fa", "'A'", "duplicate"]),
        (">A\nACGT\n>B\nAC%T\n>C\nACGT\n", [], ["gene.fa", "'B'", "%", "3"]),
        (">A\nACGT\n>B\nACGT\n>Yeti\nACGT\n", [], ["Yeti", "tree"]),
        (">A\nACGT\n>B\nACGT\n>C\nACGT\n", ["-m", "GRT"], ["GRT"]),
    ],
)
def test_invalid_input_gives_one_error_and_changes_no_file(run, brown, tmp_path, text, options, expected_words):
    run(*brown, "-o", "out")
    Path("gene.fa").write_text(text)
    previous_contents = read_directory_contents(tmp_path)
    result = run("fit", "gene.fa", "-t", SPECIES, "-o", "out", "--force", *options)
    assert_single_error(result.exit_code, result.stderr, *expected_words)
    assert read_directory_contents(tmp_path) == previous_contents and not result.stdout


@pytest.mark.parametrize(
    "options, expected_word",
    [
        (["-o", "done"], "--force"),
        (["-o", "mine/sites.tsv/out"], "not a directory"),
        (["-o", "x" * 300], "too long"),
        (["-o", "mine", "--per-site", "--force"], "sites.tsv"),
        (["-o", "mine", "--ancestors", "--force"], "ancestors.fasta"),
        (["-o", "mine", "--report", "--force"], "report.html"),
        (["-o", "done", "-t", "done/tree.nwk", "--force"], "input"),
        (["--figure", "mine/tree.svg"], "--force"),
        (["--figure", "tree.docx"], "svg"),
        (["--figure", "mine/sites.tsv/tree.svg"], "not a directory"),
    ],
)
def test_outputs_are_checked_before_the_fit(run, brown, tmp_path, monkeypatch, options, expected_word):
    run(*brown, "-o", "done")
    for name in "sites.tsv", "ancestors.fasta", "report.html", "tree.svg":
        write_fasta(tmp_path / "mine" / name, {"my": "notes"})
    previous_contents = read_directory_contents(tmp_path)
    monkeypatch.setattr("phyloem.api.fit.fit", lambda *_, **__: pytest.fail("the fit began"))
    result = run(*brown, *options)
    assert_single_error(result.exit_code, result.stderr.replace("SVG", "svg"), expected_word)
    assert read_directory_contents(tmp_path) == previous_contents


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("write_index", range(5))
def test_write_failure_or_interrupt_preserves_previous_results(run, brown, tmp_path, monkeypatch, fault, write_index):
    def open_with_fault(path, mode="r", *arguments, **options):
        handle = original_open(path, mode, *arguments, **options)
        if "w" in mode and next(countdown) == 0:
            handle.close()
            raise fault
        return handle

    run(*brown)
    previous_contents, original_open, countdown = (
        read_directory_contents(tmp_path),
        Path.open,
        iter(range(write_index, -100, -1)),
    )
    monkeypatch.setattr(Path, "open", open_with_fault)
    result = run(*brown, "-m", "JC", "--force")
    if isinstance(fault, OSError):
        assert_single_error(result.exit_code, result.stderr, "No space left", "Free some space")
    else:
        assert (result.exit_code, result.stderr.strip()) == (130, "Interrupted.")
    assert read_directory_contents(tmp_path) == previous_contents


@linux_only
def test_results_are_saved_when_standard_output_fails(brown, run, tmp_path):
    run(*brown)  # compiles, which the other runs would announce
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    for stdout, message in (
        (write_descriptor, ""),
        (os.open("/dev/full", os.O_WRONLY), "Error: No space left on device.\n"),
    ):
        out = tmp_path / str(stdout)
        process = subprocess.run([*COMMAND, *brown, "-o", out], stdout=stdout, stderr=subprocess.PIPE, text=True)
        os.close(stdout)
        assert (process.returncode, process.stderr, list_visible_files(out)) == (1, message, BASE_FILENAMES)


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "phyloem", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_and_fit_import_no_unused_slow_module(brown, tmp_path):
    slow_modules = {"PyQt5", "ete3", "matplotlib", "scipy.optimize", "scipy.stats", "distributed"}
    help_modules, fit_modules = list_imported_modules("--help"), list_imported_modules(*brown, "-o", tmp_path)
    assert "click" in help_modules and not help_modules & (slow_modules | {"numba", "numpy", "Bio"})
    assert "numba" in fit_modules and not fit_modules & (
        slow_modules | {"phyloem.batch", "phyloem.search", "phyloem.support"}
    )


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """A regular file at each cache directory's path blocks even the superuser."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "job.py").write_text("from phyloem.jit import kernel\n@kernel\ndef f(x): return x + 1\nprint(f(1))")
    blocked_environment = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "__pycache__/home")
    )
    process = subprocess.run(
        [sys.executable, tmp_path / "job.py"], env=os.environ | blocked_environment, capture_output=True
    )
    assert (process.stdout, process.stderr) == (b"2\n", b"")


def fit_gene(seed):
    return phyloem.fit(simulate_sequences(seed), SPECIES, "HKY+G4", threads=2).to_dict()


def test_fit_is_thread_safe():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit_gene, range(4))) == list(map(fit_gene, range(4)))


def fit_genes(seed):
    return (
        phyloem.fit_many({"a": simulate_sequences(seed), "b": simulate_sequences(9)}, SPECIES, "JC", threads=2)
        .finish()
        .to_dict()
    )


@linux_only
@pytest.mark.parametrize("call", [fit_gene, fit_genes])
def test_fit_runs_in_forked_processes(call):
    expected = list(map(call, range(2)))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(call, range(2)).get(60) == expected


def generate_random_sequences(n_sites):
    rng = np.random.default_rng(1)
    return {name: "".join(rng.choice(list("ACGT"), n_sites)) for name in "ABCDEFGH"}


DEGENERATE_ALIGNMENTS = {
    "two sequences": lambda: {"A": "ACGT" * 25, "B": "ACGT" * 20 + "CATG" * 5},
    "identical": lambda: dict.fromkeys("ABCDE", "ACGT" * 25),
    "one column": lambda: dict(zip("ABCDE", "AACCT", strict=True)),
    "no G": lambda: {name: text.replace("G", "A") for name, text in simulate_sequences(1).items()},
    "all gaps in one": lambda: simulate_sequences(1) | {"C": "-" * 200},
    "random": lambda: generate_random_sequences(300),
}


@pytest.mark.parametrize("tree", [["-t", SPECIES], []], ids=["tree", "search"])
@pytest.mark.parametrize("model", ["JC", "GTR+F+I+G4", "auto"])
@pytest.mark.parametrize("case", DEGENERATE_ALIGNMENTS)
def test_degenerate_data(run, case, model, tree):
    rows = DEGENERATE_ALIGNMENTS[case]()
    result = run("fit", write_fasta(Path("gene.fa"), rows), *tree, "-m", model, "--json")
    assert result.exit_code == 0, result.stderr
    fit = json.loads(result.stdout, parse_constant=pytest.fail)
    branches = {row["node"]: row for row in fit["branches"]}
    assert fit["log_likelihood"] < 0 and set(rows) <= set(branches)
    assert all(0 <= row["visible"] <= min(row["total"], row["sites"]) + 1e-6 for row in branches.values())
    if case == "two sequences":
        assert fit["substitutions"]["visible"] == pytest.approx(20)
        assert model != "JC" or fit["tree_length"] == pytest.approx(-0.75 * math.log(1 - 0.2 / 0.75), rel=0.01)
    elif case == "identical":
        assert fit["substitutions"]["total"] < 0.01
        assert fit["log_likelihood"] == pytest.approx(100 * math.log(0.25), abs=0.01)
    elif case == "no G":
        assert model != "GTR+F+I+G4" or fit["model"]["frequencies"]["G"] < 0.001
    elif case == "all gaps in one":
        assert (branches["C"]["sites"], branches["C"]["total"], branches["C"]["saturated"]) == (0, 0, False)
    elif case == "random":
        assert sum(row["saturated"] for row in branches.values()) >= 4


def test_caterpillar_tree_deeper_than_recursion_limit(run):
    n_tips = 5_000
    rows = {f"t{tip}": "ACGT" + "AC"[tip >= n_tips // 2] for tip in range(n_tips)}
    Path("deep.nwk").write_text("(" * (n_tips - 1) + "t0" + "".join(f",t{tip})" for tip in range(1, n_tips)) + ";")
    result = run("fit", write_fasta(Path("deep.fa"), rows), "-t", "deep.nwk", "-m", "JC", "--json")
    fit = json.loads(result.stdout, parse_constant=pytest.fail)
    assert len(fit["branches"]) == 2 * n_tips - 2 and fit["substitutions"]["visible"] == pytest.approx(1, abs=0.01)
