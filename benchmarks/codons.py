"""Time codon models beside codeml (`method = 1`) on one thread, and compare the log-likelihoods.

    python benchmarks/codons.py DIRECTORY [--quick] [--sets NAME...] [--models MODEL...] [--reference codeml.tsv]
    python benchmarks/codons.py DIRECTORY --all-branches NAME [--quick] [--hyphy EXECUTABLE]
    python benchmarks/codons.py DIRECTORY --genes N

DIRECTORY holds NAME.fasta, NAME.nwk and, for branch models, NAME.marked.nwk. With --sets and --models, every pair is
run; either alone selects from the default jobs. With --reference, a table of set, model, log_likelihood and
cpu_seconds, codeml is not run, so the ratios hold only on the machine that made the table. Each of our times is the
best of three Python calls. For a branch model it covers the null model, the alternative and the site posteriors, and
codeml's time is that of both models.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from harness import generate_random_tree, measure_min_seconds, time_process, write_fasta

import phyloem

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import codeml_runner

MODELS_BY_SET = {
    "hivenv13": "M0 M1a M2a M7 M8 M8a",
    "lysozyme19": "M0 branch-site",
    "bglobin17": "M0 M1a M2a M7 M8 M8a branch-site",
    "hivvif29": "M0 M1a M2a M8",
    "encenv23": "M0 branch-site",
    "lysin25": "M0 M2a",
}
QUICK_MODELS_BY_SET = {"hivenv13": "M0 M1a M2a", "lysozyme19": "M0 branch-site", "bglobin17": "M0 M1a"}
NULL_MODELS = {"branch": "M0", "branch-site": "branch-site-null"}


def list_jobs(sets: list[str] | None, models: list[str] | None, is_quick: bool) -> list[tuple[str, str]]:
    if sets and models:
        return list(product(sets, models))
    models_by_set = QUICK_MODELS_BY_SET if is_quick else MODELS_BY_SET
    return [
        (name, model)
        for name in sets or models_by_set
        for model in models_by_set.get(name, "M0 M1a").split()
        if not models or model in models
    ]


def time_codeml(alignment: Path, tree: Path, model: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        sequences = phyloem.read_alignment(alignment).to_dict()
        codeml_runner.write_codeml_inputs(Path(name), sequences, tree.read_text(), model)
        seconds = time_process(["codeml"], Path(name)).seconds
        return codeml_runner.read_log_likelihood(Path(name)), seconds


def compare_model(directory: Path, name: str, model: str, reference: dict | None) -> float:
    """Print one row, and return the ratio of the times."""
    is_test = model in NULL_MODELS
    alignment, tree = directory / f"{name}.fasta", directory / f"{name}{'.marked' * is_test}.nwk"
    function = partial(phyloem.estimate_dnds, test=model) if is_test else partial(phyloem.fit, model=model)
    call = partial(function, alignment, tree, threads=1)
    result, seconds = call(), measure_min_seconds(call)
    log_likelihood = result.tests[0].alternative_log_likelihood if is_test else result.log_likelihood
    models = [model, NULL_MODELS[model]] if is_test else [model]
    runs = [reference[name, item] if reference else time_codeml(alignment, tree, item) for item in models]
    peer_seconds = sum(run[1] for run in runs)
    cells = f"{log_likelihood - runs[0][0]:+.3f} | {seconds:.3f} | {peer_seconds:.1f} | {peer_seconds / seconds:.0f}"
    print(f"| {name} | {model} | {cells} |", flush=True)
    return peer_seconds / seconds


def time_absrel(executable: str, alignment: Path, tree: Path) -> float:
    with tempfile.TemporaryDirectory() as name:
        output = Path(name, "absrel.json")
        options = ["--alignment", alignment.resolve(), "--tree", tree.resolve(), "--output", output]
        run = time_process([executable, "CPU=1", "absrel", *options], Path(name))
        # HyPhy exits with status 0 after printing its menu, as it does if a launcher joins the arguments into one.
        if not (output.exists() and output.stat().st_size):
            sys.exit(f"{executable} did not run aBSREL. Name another executable with --hyphy.\n{run.output[-300:]}")
        return run.seconds


def time_all_branches(directory: Path, name: str, hyphy: str | None) -> None:
    alignment, tree = directory / f"{name}.fasta", directory / f"{name}.nwk"
    call = partial(phyloem.estimate_dnds, alignment, tree, test="branch-site", threads=1)
    seconds = measure_min_seconds(call, repeat_count=2)
    print(f"All branches of {name}: {seconds:.2f} s", flush=True)
    if hyphy and shutil.which(hyphy):
        peer_seconds = time_absrel(hyphy, alignment, tree)
        print(f"HyPhy's aBSREL: {peer_seconds:.1f} s, a ratio of {peer_seconds / seconds:.0f}")
    elif hyphy:
        print(f"{hyphy} was not found. Debian's package is hyphy-pt.")


def time_gene_directory(gene_count: int) -> None:
    tree = generate_random_tree(20, 0.1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "genes").mkdir()
        (directory / "tree.nwk").write_text(tree)
        for seed in range(gene_count):
            sequences = phyloem.simulate(tree, "M2a{0.7,0.28,0.1,3,2}+FQ", sites=400, seed=seed).alignment.to_dict()
            write_fasta(directory / f"genes/gene{seed}.fasta", sequences)
        command = [sys.executable, "-m", "phyloem", "dnds", "genes", "-t", "tree.nwk", "--test", "m1a-m2a"]
        run = time_process(command, directory)
    print(f"{gene_count:,} genes of 20 tips and 400 codons, all cores: {run.seconds:.1f} s, {run.megabytes:.0f} MB")


def read_reference(path: Path) -> dict:
    with path.open() as file:
        return {
            (row["set"], row["model"]): (float(row["log_likelihood"]), float(row["cpu_seconds"] or "nan"))
            for row in csv.DictReader(file, delimiter="\t")
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--quick", action="store_true", help="only the jobs that take codeml a few seconds; no HyPhy")
    parser.add_argument("--sets", nargs="+", metavar="NAME")
    parser.add_argument(
        "--models", nargs="+", choices=[name for name in codeml_runner.CODEML_MODELS if "null" not in name]
    )
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--all-branches", metavar="NAME", help="only test every branch of this set")
    parser.add_argument("--hyphy", metavar="EXECUTABLE", default="hyphy")
    parser.add_argument("--genes", type=int, help="only run m1a-m2a on this many simulated genes")
    options = parser.parse_args()
    if options.all_branches:
        time_all_branches(options.directory, options.all_branches, None if options.quick else options.hyphy)
    elif options.genes:
        time_gene_directory(options.genes)
    else:
        reference = options.reference and read_reference(options.reference)
        ratios: dict[str, list[float]] = {}
        print("| set | model | lnL - codeml's | phyloem, s | codeml, s | ratio |\n" + "| --- " * 6 + "|")
        for name, model in list_jobs(options.sets, options.models, options.quick):
            ratio = compare_model(options.directory, name, model, reference)
            ratios.setdefault(model if model in ("M0", "branch") else "site and branch-site models", []).append(ratio)
        for group, values in ratios.items():
            print(f"Geometric mean of the ratios for {group}: {np.exp(np.nanmean(np.log(values))):.0f}")


if __name__ == "__main__":
    main()
