"""Time `phyloem fit` on a directory of simulated genes, and compare with loops over RAxML-NG and IQ-TREE.

python benchmarks/genes.py [--genes 1000] [--peer-genes 40] [--keep DIR]

Genes have 30-100 of a species tree's 100 tips and 300-2,000 sites, and are fitted under GTR+F+G4.
The other programs get pruned trees, and only the first `--peer-genes` genes. Their times are extrapolated
to all genes by the number of residues. Every time is for whole processes, including file I/O.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import find_installed_peers, generate_random_tree, run_peer, write_fasta

import phyloem
from phyloem.trees.edit import prune_tree

MODEL = "GTR+F+G4"


def simulate_genes(directory: Path, n_genes: int) -> dict[Path, int]:
    """Write species.nwk, genes/ and trees/, and return each gene's number of residues."""
    rng, sizes = np.random.default_rng(1), {}
    species = phyloem.read_tree(generate_random_tree(100, 0.05))
    for name in "genes", "trees":
        (directory / name).mkdir(parents=True, exist_ok=True)
    (directory / "species.nwk").write_text(species.newick())
    for number in range(n_genes):
        tree = prune_tree(species, rng.choice(species.tip_names, rng.integers(30, 101), replace=False).tolist())
        rates = ",".join(map(str, rng.lognormal([0, 1.3, 0, 0, 1.3], 0.3)))
        model = f"GTR{{{rates}}}+F{{{','.join(map(str, rng.dirichlet([20] * 4)))}}}+G4{{{rng.uniform(0.3, 1.5)}}}"
        scaled = phyloem.Tree(tree.parents, tree.lengths * rng.lognormal(0, 0.4), tree.names)
        alignment = phyloem.simulate(scaled, model, sites=int(rng.integers(300, 2001)), seed=number).alignment
        gene = directory / "genes" / f"g{number:05}.fasta"
        write_fasta(gene, alignment.to_dict())
        (directory / "trees" / f"{gene.stem}.nwk").write_text(tree.newick())
        sizes[gene] = alignment.codes.size
    return sizes


def time_phyloem(directory: Path, gene_groups: list[list[Path]], threads: int) -> float:
    """Return the seconds taken by concurrent commands, one for each of `gene_groups`."""
    shutil.rmtree(directory / "fits", ignore_errors=True)
    options = ["-t", directory / "species.nwk", "-m", MODEL, "--threads", str(threads), "-q"]
    start = time.perf_counter()
    commands = [
        subprocess.Popen(
            [sys.executable, "-m", "phyloem", "fit", *genes, *options, "-o", directory / "fits" / str(group_index)]
        )
        for group_index, genes in enumerate(gene_groups)
    ]
    if any([command.wait() for command in commands]):  # noqa: C419 (wait for all)
        sys.exit("phyloem failed.")
    return time.perf_counter() - start


def time_peer(program: str, directory: Path, genes: list[Path]) -> tuple[float, list[float]]:
    runs = [run_peer(program, gene, MODEL, directory / "trees" / f"{gene.stem}.nwk") for gene in genes]
    return sum(run.seconds for run in runs), [run.log_likelihood for run in runs]


def compare_programs(directory: Path, n_genes: int, n_peer_genes: int) -> None:
    sizes = simulate_genes(directory, n_genes)
    genes = list(sizes)
    time_phyloem(directory, [genes[:2]], 1)  # compiles, if this is the first run
    single_core_seconds = time_phyloem(directory, [genes], 1)
    with (directory / "fits" / "0" / "summary.tsv").open() as table:
        log_likelihoods = [float(row["log_likelihood"]) for row in csv.DictReader(table, delimiter="\t")]

    def print_rate(label: str, seconds: float, note: str = "") -> None:
        print(f"{label:<34}{n_genes / seconds:8.2f} genes/s  {note}".rstrip())

    print_rate("phyloem, 1 core", single_core_seconds)
    print_rate("phyloem, 2 cores", time_phyloem(directory, [genes], 2))
    print_rate("phyloem, 2 separate commands", time_phyloem(directory, [genes[::2], genes[1::2]], 1))
    sample = genes[:n_peer_genes]
    for program in find_installed_peers() if sample else ():
        seconds, peer_log_likelihoods = time_peer(program, directory, sample)
        extrapolated_seconds = seconds * sum(sizes.values()) / sum(map(sizes.__getitem__, sample))
        differences = np.array(log_likelihoods[: len(peer_log_likelihoods)]) - peer_log_likelihoods
        note = (
            f"phyloem is {extrapolated_seconds / single_core_seconds:.1f}x; "
            f"its lnL is higher by {differences.min():.3f} to {differences.max():.3f}"
        )
        print_rate(f"{program}, 1 core, {len(sample)} genes", extrapolated_seconds, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--genes", type=int, default=1000)
    parser.add_argument("--peer-genes", type=int, default=40)
    parser.add_argument("--keep", type=Path, help="work in this directory, and keep it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_programs(arguments.keep or Path(temporary_directory), arguments.genes, arguments.peer_genes)


if __name__ == "__main__":
    main()
