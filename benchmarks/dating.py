"""Time `phyloem timetree` on simulated outbreaks, or beside TreeTime on real data.

    python benchmarks/dating.py scaling [TIP_COUNT...]
    python benchmarks/dating.py real ALIGNMENT...        each with NAME.nwk and NAME.metadata.csv beside it

TreeTime runs if `treetime` is installed, with --confidence --covariation, which it needs for intervals.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import time_process
from outbreak import write_maple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import dating_data  # noqa: E402

GENOME_LENGTH, RATE, DEFAULT_TIP_COUNTS = 30_000, 8e-4, (1250, 5000, 20_000)


def run_phyloem(alignment: Path, tree: Path, metadata: Path, directory: Path) -> None:
    options = ["-t", tree, "--metadata", metadata, "-o", directory / "phyloem", "--force", "--threads", 1]
    run = time_process([sys.executable, "-m", "phyloem", "timetree", alignment, *options])
    record = json.loads((directory / "phyloem" / "timetree.json").read_text())
    print(
        f"  phyloem: {run.seconds:.2f} s, {run.megabytes:.0f} MB, {record['clock']} clock,",
        "rate {:.3g} ({:.3g} to {:.3g}),".format(record["clock_rate"], *record["clock_rate_interval"]),
        "root {:.2f} ({:.2f} to {:.2f}),".format(record["root_date"], *record["root_date_interval"]),
        f"{len(record['outliers'])} outliers, effective sample size {record['effective_sample_size']}",
        flush=True,
    )


def run_treetime(alignment: Path, tree: Path, metadata: Path, directory: Path) -> None:
    dates = directory / "treetime_dates.csv"
    dates.write_text(metadata.read_text().removeprefix("#"))  # TreeTime rejects the header "#name"
    inputs = ["--aln", alignment, "--tree", tree, "--dates", dates, "--outdir", directory / "treetime"]
    run = time_process(["treetime", *inputs, "--confidence", "--covariation", "--rng-seed", 1])
    rate = re.search(r"--rate:\s*(.*)", (directory / "treetime" / "molecular_clock.txt").read_text())[1]
    rows = (directory / "treetime" / "dates.tsv").read_text().splitlines()
    root, low, high = next(row for row in rows if not row.startswith("#")).split("\t")[2:5]
    print(f"  TreeTime: {run.seconds:.2f} s, {run.megabytes:.0f} MB, rate {rate}, root {root} (90%: {low} to {high})")


def write_outbreak(tip_count: int, paths: list[Path]) -> None:
    """Write the genomes, tree and dates of two years' samples, with about one substitution on each branch."""
    rng = np.random.default_rng(tip_count)
    tree, dates = dating_data.simulate_coalescent(rng, 2020 + 2 * rng.random(tip_count), tip_count / 200, 1.5)
    reference, genomes = rng.integers(4, size=GENOME_LENGTH), [{}]
    for parent, count in zip(tree.parents[1:], rng.poisson(RATE * GENOME_LENGTH * tree.lengths[1:]), strict=True):
        genomes.append(genome := dict(genomes[parent]))
        for column in rng.integers(GENOME_LENGTH, size=count).tolist():
            genome[column] = genome.get(column, int(reference[column])) ^ int(rng.integers(1, 4))
    write_maple(paths[0], reference, [genomes[tip] for tip in tree.tips])
    names = [""] * tree.n_nodes
    for index, tip in enumerate(tree.tips):
        names[tip] = f"s{index}"
    paths[1].write_text(dating_data.build_tree(tree.parents, tree.lengths * RATE, names).newick())
    paths[2].write_text("name,date\n" + "".join(f"{names[tip]},{dates[tip]:.5f}\n" for tip in tree.tips))
    print(f"{tip_count:,} genomes, rate {RATE}, root {dates[0]:.2f}")


def main() -> None:
    if sys.argv[1:2] not in (["scaling"], ["real"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if sys.argv[1] == "scaling":
            paths = [directory / filename for filename in ("genomes.maple", "tree.nwk", "dates.csv")]
            for tip_count in map(int, sys.argv[2:] or DEFAULT_TIP_COUNTS):
                write_outbreak(tip_count, paths)
                run_phyloem(*paths, directory)
            return
        for alignment in map(Path, sys.argv[2:]):
            print(alignment.name)
            paths = [alignment, alignment.with_suffix(".nwk"), alignment.with_suffix(".metadata.csv")]
            run_phyloem(*paths, directory)
            if shutil.which("treetime"):
                run_treetime(*paths, directory)


if __name__ == "__main__":
    main()
