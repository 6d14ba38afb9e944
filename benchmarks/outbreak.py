"""Run `phyloem fit --mutations` on simulated outbreaks, and compare its tree with the true tree and with CMAPLE's.

    python benchmarks/outbreak.py [quick|accuracy|viral|bacterial|MAPLE_FILE]... [--seed N]

`viral` and `bacterial` measure the growth of time and memory with ten times the genomes. The other cases also run
`-m GTR+F`, and CMAPLE if `cmaple` is installed. phyloem scores every tree, without its zero-length inner branches.
"""

import argparse
import json
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import time_process

from phyloem import read_tree
from phyloem.formats.source import MAX_ALIGNMENT_BYTES, read_bytes
from phyloem.trees.edit import build_tree
from phyloem.trees.splits import list_splits
from phyloem.trees.tree import Tree

# Genomes, columns, mean substitutions per branch, and file format.
CASES = {
    "quick": [(500, 30_000, 1.0, "maple")],
    "accuracy": [(2000, 30_000, 0.5, "maple"), (2000, 30_000, 2.0, "maple"), (5000, 30_000, 1.0, "maple")],
    "viral": [(10_000, 30_000, 1.0, "maple"), (100_000, 30_000, 1.0, "maple")],
    "bacterial": [(500, 4_400_000, 10.0, "vcf"), (5000, 4_400_000, 10.0, "vcf")],
}


def simulate_outbreak(
    n_genomes: int, n_columns: int, mean_count: float, seed: int
) -> tuple[np.ndarray, list[dict], Tree]:
    """Return the reference, each genome's differences, and the tree. 30 hypermutable sites take 5% of mutations."""
    rng, inner_count = np.random.default_rng([n_genomes, seed]), n_genomes // 3
    reference, rates = rng.integers(4, size=n_columns), rng.gamma(1.0, size=n_columns)
    rates[rng.choice(n_columns, 30)] += 0.05 * n_columns / 30
    parents = [-1, *(int(rng.integers(node // 2, node)) for node in range(1, inner_count))]
    parents += [*range(inner_count), *rng.integers(inner_count, size=n_genomes - inner_count).tolist()]
    counts = rng.poisson(mean_count, len(parents))
    columns = iter(rng.choice(n_columns, counts.sum(), p=rates / rates.sum()).tolist())
    flips = iter(rng.choice([2, 1, 3], counts.sum(), p=[0.7, 0.15, 0.15]).tolist())
    genomes: list[dict] = [{}]
    for parent, count in zip(parents[1:], counts[1:].tolist(), strict=True):
        genomes.append(genome := dict(genomes[parent]))
        for column in (next(columns) for _ in range(count)):
            genome[column] = genome.get(column, int(reference[column])) ^ next(flips)
    names = [""] * inner_count + [f"s{index}" for index in range(n_genomes)]
    return reference, genomes[inner_count:], collapse_branches(build_tree(parents, counts / n_columns, names))


def write_maple(path: Path, reference: np.ndarray, genomes: list[dict]) -> None:
    """Every genome lacks up to 100 columns at each end, and half lack a stretch of 300 columns."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write(f">reference\n{''.join('acgt'[base] for base in reference)}\n")
        for index, genome in enumerate(genomes):
            start, (left, right) = int(rng.integers(100, len(reference) - 400)), rng.integers(100, size=2).tolist()
            end = len(reference)
            stretches = range(left), range(start, start + 300 * (index % 2)), range(end - right, end)
            lines = {
                column: f"{'acgt'[base]}\t{column + 1}\n"
                for column, base in genome.items()
                if base != reference[column] and not any(column in stretch for stretch in stretches)
            }
            lines |= {stretch[0]: f"n\t{stretch[0] + 1}\t{len(stretch)}\n" for stretch in stretches if stretch}
            file.write(f">s{index}\n" + "".join(lines[column] for column in sorted(lines)))


def write_vcf(path: Path, reference: np.ndarray, genomes: list[dict]) -> None:
    """One call in 200 is missing."""
    rng, calls_by_column = np.random.default_rng(0), {}
    for row, genome in enumerate(genomes):
        for column, base in genome.items():
            calls_by_column.setdefault(column, []).append((row, base))
    with path.open("w") as file:
        file.write(f"##fileformat=VCFv4.2\n##contig=<ID=chr,length={len(reference)}>\n")
        file.write('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n')
        file.write("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT")
        file.write("".join(f"\ts{index}" for index in range(len(genomes))) + "\n")
        for column, calls in sorted(calls_by_column.items()):
            rows, bases = np.array(calls).T
            cells = np.tile(np.frombuffer(b"\t0", np.uint8), (len(genomes), 1))
            cells[rows, 1] += (bases ^ reference[column]).astype(np.uint8)
            cells[rng.integers(len(genomes), size=len(genomes) // 200), 1] = ord(".")
            base, *alleles = ("ACGT"[reference[column] ^ flip] for flip in range(4))
            file.write(f"chr\t{column + 1}\t.\t{base}\t{','.join(alleles)}\t.\t.\t.\tGT{cells.tobytes().decode()}\n")


def collapse_branches(tree: Tree) -> Tree:
    """Remove the inner branches of length zero, each of which would cost 0.01 log units."""
    parents, is_kept = tree.parents.copy(), ~(tree.lengths <= 0)
    is_kept[tree.tips] = is_kept[0] = True
    for node in range(1, tree.n_nodes):
        parents[node] = parents[node] if is_kept[parents[node]] else parents[parents[node]]
    kept = np.flatnonzero(is_kept)
    parents = np.where(kept > 0, np.searchsorted(kept, parents[kept]), -1)
    return build_tree(parents, tree.lengths[kept], [tree.names[node] for node in kept])


def run_program(*command: object) -> str:
    """Return the wall time, CPU time and peak memory of `command`, as table cells."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = time_process(list(command))
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    return f"{result.seconds:.1f}\t{cpu_seconds:.1f}\t{result.megabytes:.0f}"


def run_fit(path: Path, *options: object) -> tuple[str, dict]:
    """Return the cells of `run_program`, and the content of fit.json."""
    output_directory = path.parent / "result"
    command = [sys.executable, "-m", "phyloem", "fit", path, "--threads", 1, "--force", "-o", output_directory]
    return run_program(*command, *options), json.loads((output_directory / "fit.json").read_text())


def score_tree(path: Path, tree: Tree, model: str) -> float:
    (path.parent / "scored.nwk").write_text(tree.newick())
    return run_fit(path, "-m", model, "-t", path.parent / "scored.nwk")[1]["log_likelihood"]


def report_case(label: str, path: Path, true_tree: Tree | None, compares_trees: bool) -> None:
    def print_row(program: str, usage: str, tree: Tree, log_likelihoods: dict[str, float]) -> None:
        split_counts = ""
        if true_tree and compares_trees:
            true_splits, splits = (set(list_splits(item, true_tree.tip_names)) for item in (true_tree, tree))
            split_counts = f"{len(true_splits - splits)} missed, {len(splits - true_splits)} false"
        values = ", ".join(f"{model} {value:.1f}" for model, value in log_likelihoods.items())
        print(label, program, usage, values, split_counts, sep="\t", flush=True)

    models = []
    for options in (["--mutations"], ["-m", "GTR+F"])[: 1 + compares_trees]:
        usage, record = run_fit(path, *options)
        models.append(record["model"]["name"])
        print_row(
            f"phyloem {' '.join(options)}", usage, read_tree(record["tree"]), {models[-1]: record["log_likelihood"]}
        )
    others = [("true tree", "\t\t", true_tree)] if true_tree else []
    if compares_trees and shutil.which("cmaple"):
        usage = run_program("cmaple", "-aln", path, "-m", "GTR", "-overwrite")
        others.append(("CMAPLE", usage, collapse_branches(read_tree(f"{path}.treefile"))))
    for program, usage, tree in others:
        print_row(program, usage, tree, {model: score_tree(path, tree, model) for model in dict.fromkeys(models)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["quick"])
    parser.add_argument("--seed", type=int, default=1, help="of the simulations")
    arguments = parser.parse_args()
    print("data\tprogram\twall s\tCPU s\tMB\tlog-likelihood\tsplits")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "genomes.maple")
        write_maple(path, *simulate_outbreak(30, 30_000, 1.0, 0)[:2])
        run_fit(path, "--mutations")  # compiles the kernels
        for case in arguments.cases:
            if case not in CASES:
                (path := Path(directory, "genomes.maple")).write_bytes(read_bytes(case, MAX_ALIGNMENT_BYTES))
                report_case(Path(case).name, path, None, True)
            for n_genomes, n_columns, mean_count, file_format in CASES.get(case, []):
                reference, genomes, true_tree = simulate_outbreak(n_genomes, n_columns, mean_count, arguments.seed)
                path = Path(directory, f"genomes.{file_format}")
                (write_vcf if file_format == "vcf" else write_maple)(path, reference, genomes)
                del genomes
                label = f"{n_genomes:,} x {n_columns:,}, {mean_count:g} per branch"
                report_case(label, path, true_tree, case in ("quick", "accuracy"))


if __name__ == "__main__":
    main()
