"""Time each public function, on a small input and on ones ten times larger in either direction.

python benchmarks/scaling.py [--sizes TIPSxSITES...] [--protein] [--only JOB...]

`--sizes 12x300` is a quick test. `dnds` has a codon for every three sites, `species` has ten loci, and `outbreak` has
ten genomes for each tip and 15 columns for each site. `traits` does not depend on the sites.
"""

import argparse
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

from compare import TRUE_MODEL
from harness import generate_random_tree, measure_min_seconds
from outbreak import simulate_outbreak, write_maple

import phyloem

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import dating_data  # noqa: E402


def prepare_comparison(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    swapped = tree.replace("t0:", "?").replace("t1:", "t0:").replace("?", "t1:")
    return partial(phyloem.compare_trees, phyloem.simulate(tree, TRUE_MODEL, sites=n_sites).alignment, [tree, swapped])


def prepare_dnds(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    codons = phyloem.simulate(tree, "M2a{0.7,0.28,0.1,3,2}+FQ", sites=n_sites // 3).alignment.to_dict()
    return partial(phyloem.estimate_dnds, codons, tree)


def prepare_time_tree(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    dated = dating_data.simulate_set(1, tip_count=n_tips, sites=n_sites, rate=8e-3)
    metadata = {"name": list(dated.dates), "date": list(dated.dates.values())}
    return partial(phyloem.infer_time_tree, dated.sequences, metadata, dated.topology, "HKY+G4")


def prepare_traits(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    """The trait is the most variable of 200 simulated amino-acid columns."""
    sequences = phyloem.simulate(tree, "Poisson", sites=200).alignment.to_dict()
    states = max(zip(*sequences.values(), strict=True), key=lambda column: len(set(column)))
    table = {"name": list(sequences), "host": list(states)}
    return partial(phyloem.reconstruct_traits, tree, table, "host", outgroup="t0")


def prepare_species_tree(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    loci = {
        f"locus{seed}": phyloem.simulate(tree, TRUE_MODEL, sites=n_sites // 10, seed=seed).alignment.to_dict()
        for seed in range(10)
    }
    return partial(phyloem.infer_species_tree, loci, model="HKY+G4")


def prepare_outbreak(tree: str, n_tips: int, n_sites: int, directory: Path) -> partial:
    path = directory / f"{n_tips}x{n_sites}.maple"
    write_maple(path, *simulate_outbreak(10 * n_tips, 15 * n_sites, 1.0, seed=1)[:2])
    return partial(phyloem.fit, path, mutations=True)


# The jobs with inputs of their own, which are simulated only if the job is run.
PREPARED_JOBS = {
    "compare": prepare_comparison,
    "dnds": prepare_dnds,
    "timetree": prepare_time_tree,
    "traits": prepare_traits,
    "species": prepare_species_tree,
    "outbreak": prepare_outbreak,
}


def build_jobs(n_tips: int, n_sites: int, protein: bool, output_directory: Path) -> dict:
    tree = generate_random_tree(n_tips, 0.02)
    true_model, model = ("WAG+G4{0.6}", "WAG+G4") if protein else (TRUE_MODEL, "GTR+G4")
    data = phyloem.simulate(tree, true_model, sites=n_sites).alignment
    fit, single_thread = phyloem.fit(data, tree, model), {"threads": 1}
    dna_only = {
        "pair": lambda: phyloem.pair(data, ("t0", "t1")),
        "shifts": lambda: phyloem.shifts(data, tree, outgroup="t0", **single_thread),
    }
    return {
        "fit": lambda: phyloem.fit(data, tree, model, **single_thread),
        "auto": lambda: phyloem.fit(data, tree, **single_thread),
        "models": lambda: phyloem.models(data, tree, **single_thread),
        "fast": lambda: phyloem.fit(data, model=model, search="fast", **single_thread),
        "support": lambda: phyloem.fit(data, tree, model, support=True, **single_thread),
        "sites": lambda: phyloem.fit(data, tree, model, per_site=True, ancestors=True, **single_thread),
        "intervals": lambda: phyloem.fit(data, tree, model, intervals=True, **single_thread),
        "distances": lambda: phyloem.distances(data, fit.model.text, **single_thread),
        "simulate": lambda: phyloem.simulate(tree, true_model, sites=n_sites),
        "check": lambda: phyloem.check(data, tree, model, replicates=39, **single_thread),
        "histories": lambda: list(phyloem.histories(fit, data, draws=5)),
        "save+load": lambda: (fit.save(output_directory, force=True), phyloem.load(output_directory)),
        "draw": lambda: phyloem.draw(fit, output_directory / "tree.pdf", force=True),
        **({} if protein else dna_only),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["20x500", "100x2000", "1000x2000", "100x20000"])
    parser.add_argument("--protein", action="store_true")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    # The first size is a warm-up that loads the kernels; its times are not printed.
    sizes = [tuple(map(int, size.split("x"))) for size in ("8x200", *options.sizes)]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "fit").mkdir()
        get_jobs = cache(partial(build_jobs, protein=options.protein, output_directory=directory / "fit"))
        print(f"{'':<10}", *(f"{size:>10}" for size in options.sizes))
        for name in options.only or [*get_jobs(*sizes[0]), *([] if options.protein else PREPARED_JOBS)]:
            seconds = []
            for n_tips, n_sites in sizes:
                if name in PREPARED_JOBS:
                    tree = generate_random_tree(n_tips, 0.02)
                    job = partial(PREPARED_JOBS[name](tree, n_tips, n_sites, directory), threads=1)
                else:
                    job = get_jobs(n_tips, n_sites)[name]
                seconds.append(measure_min_seconds(job, repeat_count=1))
            print(f"{name:<10}", *(f"{value:>10.3f}" for value in seconds[1:]), flush=True)


if __name__ == "__main__":
    main()
