"""Compare the bootstrap, the topology tests and constrained searches with IQ-TREE's and RAxML-NG's, on one thread.

python benchmarks/support.py [JOB]... [--alignment FILE] [-m MODEL] [--replicates 20] [--sets 3] [--peer NAME]

bootstrap    the standard bootstrap of the branches of our tree and its time, and the lowest value of a branch whose
             fast bootstrap is 95 or more
speed        the whole process of `phyloem fit --support` against `iqtree2 -B 1000 -alrt 1000`, both selecting the model
tests        the p-values of our tree and of its most likely bootstrap trees
constraint   searches under random constraints on half of the tips
outliers     partitioned searches on simulated loci, of which two in ten have another tree

The defaults take under a minute.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import find_installed_peers, format_peer_time, generate_random_tree, run_peer, time_process, write_fasta

import phyloem
from phyloem.support.bootstrap import compute_split_support
from phyloem.trees.splits import list_splits

DATA = Path(__file__).parent.parent / "data"


def compare_bootstrap(options: argparse.Namespace, directory: Path) -> None:
    alignment, model, n_replicates = options.alignment, options.model, options.replicates
    fast_fit = phyloem.fit(alignment, model=model, support=True, bootstrap=1, threads=1)
    tree, names, start = fast_fit.tree, fast_fit.tree.tip_names, time.perf_counter()
    fit = phyloem.fit(alignment, tree, model, bootstrap=n_replicates, threads=1)
    seconds = time.perf_counter() - start
    nodes = [node for node, row in enumerate(fit.branches, 1) if "support" in row]
    splits = [list_splits(tree, names)[node] for node in nodes]
    values = np.array([fit.branches[node - 1].support["standard_bootstrap"] for node in nodes])
    is_trusted = np.array([fast_fit.branches[node - 1].support["bootstrap"] >= 95 for node in nodes])

    def format_minimum(percentages: np.ndarray) -> str:
        return f"at least {percentages[is_trusted].min(initial=100):.0f} on the {is_trusted.sum()} trusted branches"

    print(f"  phyloem: {seconds:.1f} s; {format_minimum(values)}", flush=True)
    for peer in find_installed_peers(*options.peer):
        if peer == "raxml-ng":
            arguments = ["--bootstrap", "--msa", alignment, "--model", model, "--threads", 1, "--seed", 1]
            arguments, filename = [*arguments, "--bs-trees", n_replicates, "--prefix", peer], f"{peer}.raxml.bootstraps"
        else:
            arguments = ["-s", alignment, "-m", model, "-T", 1, "-keep-ident", "-bo", n_replicates, "-pre", peer]
            filename = f"{peer}.boottrees"
        run = time_process([peer, *arguments], directory)
        peer_trees = map(phyloem.read_tree, (directory / filename).read_text().splitlines())
        expected = 100 * compute_split_support(splits, peer_trees, names)[0]
        # The mean absolute difference of two independent binomial samples with the same proportions.
        means = (values + expected) / 2
        noise = np.sqrt(4 / np.pi * means * (100 - means) / n_replicates).mean()
        print(
            f"  {peer}: {run.seconds:.1f} s, {run.seconds / seconds:.1f}x our time; {format_minimum(expected)}; the "
            f"values differ by {abs(values - expected).mean():.1f} on average, and by {noise:.1f} from sampling alone"
        )


def compare_speed(options: argparse.Namespace, directory: Path) -> None:
    command = [sys.executable, "-m", "phyloem", "fit", options.alignment, "--support", "--threads", 1, "--force"]
    seconds = min(time_process([*command, "-o", "ours"], directory).seconds for _ in range(2))
    print(f"  phyloem: {seconds:.1f} s", flush=True)
    for peer in find_installed_peers("iqtree3", "iqtree2"):
        arguments = ["-s", options.alignment, "-B", 1000, "-alrt", 1000, "-T", 1, "-seed", 1, "-pre", peer]
        print(f"  {peer}: {format_peer_time([[peer, *arguments]], directory, seconds, options.max_ratio)}")


def compare_tests(options: argparse.Namespace, directory: Path) -> None:
    fit = phyloem.fit(options.alignment, model=options.model, bootstrap=options.replicates, threads=1)
    trees = [fit.tree, *map(phyloem.read_tree, fit.bootstrap_trees)]
    trees = list({frozenset(list_splits(tree, fit.tree.tip_names)) - {0}: tree for tree in trees}.values())[:6]
    model = fit.model.text  # IQ-TREE does not refit the model on each tree
    comparison = phyloem.compare_trees(options.alignment, trees, model, threads=1)
    (directory / "trees.nwk").write_text("".join(f"{row.newick}\n" for row in comparison.trees))
    for peer in find_installed_peers("iqtree3", "iqtree2"):
        arguments = ["-s", options.alignment, "-m", model, "-z", "trees.nwk", "-n", 0, "-zb", 10_000, "-au"]
        time_process([peer, *arguments, "-T", 1, "-pre", f"tests-{peer}"], directory)
        report = (directory / f"tests-{peer}.iqtree").read_text().partition("USER TREES")[2]
        peer_rows = [re.sub(r" [-+](?!\d)", " ", line).split() for line in re.findall(r"(?m)^ +\d+ +-\d.*", report)]
        for row, peer_row in zip(comparison.trees, peer_rows, strict=True):
            pairs = zip(("p_kh", "p_sh", "elw", "p_au"), map(float, peer_row[4:]), strict=True)
            print(f"  tree {row.tree}, ours/{peer}:", *(f"{key} {row[key]:.3f}/{value:.3f}" for key, value in pairs))


def compare_constraints(options: argparse.Namespace, directory: Path) -> None:
    names, path = phyloem.read_alignment(options.alignment).names, directory / "constraint.nwk"
    for seed in range(options.sets):
        groups = np.array_split(np.random.default_rng(seed).permutation(names)[: max(len(names) // 2, 6)], 3)
        path.write_text("(({}),({}),{});".format(*map(",".join, groups)))
        fit = phyloem.fit(options.alignment, model=options.model, constraint=path, threads=1)
        for peer in find_installed_peers("iqtree3", "iqtree2"):
            run = run_peer(peer, options.alignment, options.model, None, "-g", path)
            difference = fit.log_likelihood - phyloem.fit(options.alignment, run.tree, options.model).log_likelihood
            print(f"  constraint {seed}: {difference:+.3f} against {peer}'s tree")


def compare_outlying_loci(options: argparse.Namespace, directory: Path) -> None:
    alignment, partitions, n_tips, n_loci, n_sites = directory / "loci.fasta", directory / "loci.txt", 12, 10, 200
    species_tree = phyloem.read_tree(generate_random_tree(n_tips, 0.05))
    partitions.write_text("".join(f"DNA, g{i} = {i * n_sites + 1}-{(i + 1) * n_sites}\n" for i in range(n_loci)))
    for seed in range(options.sets):
        rng, sequences = np.random.default_rng(seed), dict.fromkeys(species_tree.tip_names, "")
        lengths = rng.exponential(0.05, species_tree.n_nodes) * np.where(species_tree.names, 1, 0.3)
        for locus in range(n_loci):
            names, scale = list(sequences), rng.lognormal(0, 0.5)
            if locus < 2:  # a fast locus in which two sequences are exchanged
                first, second = rng.choice(n_tips, 2, replace=False)
                names[first], names[second], scale = names[second], names[first], 4 * scale
            tree = phyloem.Tree(species_tree.parents, lengths * scale, species_tree.names)
            texts = phyloem.simulate(tree, "HKY{4}+FQ+G4{0.8}", sites=n_sites, seed=n_loci * seed + locus).alignment
            for name, source_name in zip(names, species_tree.tip_names, strict=True):
                sequences[name] += texts.to_dict()[source_name]
        write_fasta(alignment, sequences)
        fit = phyloem.fit(alignment, model="HKY+G4", partitions=partitions, threads=1)
        for peer in find_installed_peers("iqtree3", "iqtree2"):
            run = run_peer(peer, alignment, "HKY+G4", None, "-p", partitions)
            difference = (
                fit.log_likelihood - phyloem.fit(alignment, run.tree, "HKY+G4", partitions=partitions).log_likelihood
            )
            print(f"  set {seed}: {difference:+.3f} against {peer}'s tree", flush=True)


JOBS = {
    "bootstrap": compare_bootstrap,
    "speed": compare_speed,
    "tests": compare_tests,
    "constraint": compare_constraints,
    "outliers": compare_outlying_loci,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--alignment", type=lambda text: Path(text).resolve(), default=DATA / "primates.fasta")
    parser.add_argument("-m", "--model", default="GTR+F+G4")
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--sets", type=int, default=3)
    parser.add_argument(
        "--peer", action="append", default=[], help="for `bootstrap`; by default all that are installed"
    )
    parser.add_argument("--max-ratio", type=float, help="for `speed`: stop a peer at this multiple of our time")
    options = parser.parse_args()
    for job in options.jobs:
        print(job, flush=True)
        with tempfile.TemporaryDirectory() as directory:
            JOBS[job](options, Path(directory))


if __name__ == "__main__":
    main()
