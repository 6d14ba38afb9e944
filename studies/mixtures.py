"""The default model on simulations whose site profiles are not those of C10 to C60.

python studies/mixtures.py [--design counts|quartets|octets]... [--profiles near|far] [--sets 40] [--first 0]
    [--sites N] [--tips N] [--iqtree]

Each site draws its own profile from a Dirichlet distribution. With "near" its mean is a profile of C60, and with "far"
a row of LG's P(t), which no published set resembles. Exchangeabilities are LG's, and rates follow a continuous gamma.
The simulator is this file's own.

counts : the hidden count on the true topology, and its 95% interval, against the simulated truth
quartets, octets : how often a search finds the true tree in the sets where LG+G4 does not. IQ-TREE uses --fast
"""

import argparse
import runpy
import tempfile
from pathlib import Path

import numpy as np

import phyloem
from phyloem.trees.splits import list_splits

HARNESS = runpy.run_path(str(Path(__file__).resolve().parent.parent / "benchmarks/harness.py"))
LG = phyloem.Model("LG")
STATES = np.array(list(LG.alphabet.states))
LONG_BRANCH_TREES = {
    "quartets": "((a:1.2,b:0.05):0.04,c:1.2,d:0.05);",
    "octets": "(((a:0.3,b:0.3):1.1,(c:0.1,d:0.1):0.05):0.03,(e:0.3,f:0.3):1.1,(g:0.1,h:0.1):0.05);",
}
COUNT_SITES, SEARCH_SITES, GAMMA_SHAPE = 600, 2000, 1.0


def draw_matrices(rng: np.random.Generator, site_count: int, profiles: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's frequencies, and its matrix of substitution rates with a zero diagonal."""
    if profiles == "near":
        centres = phyloem.Model("C60").profiles
        concentrations = 30 * centres.profiles[rng.choice(60, site_count, p=centres.weights)]
    else:
        origins = rng.choice(20, site_count, p=LG.frequencies)
        concentrations = 10 * LG.P(rng.uniform(1, 4, site_count))[np.arange(site_count), origins]
    frequencies = np.maximum(rng.gamma(concentrations), 1e-4)
    frequencies /= frequencies.sum(1, keepdims=True)
    matrices = np.maximum(LG.Q, 0) / LG.frequencies * frequencies[:, None, :]
    mean_rates = (matrices.sum(2) * frequencies).sum(1)
    return frequencies, matrices * (rng.gamma(GAMMA_SHAPE, 1 / GAMMA_SHAPE, site_count) / mean_rates)[:, None, None]


def draw_states(rng: np.random.Generator, weights: np.ndarray) -> np.ndarray:
    cumulative = weights.cumsum(1)
    return (cumulative < rng.random((len(weights), 1)) * cumulative[:, -1:]).sum(1)


def simulate_alignment(newick: str, site_count: int, seed: int, profiles: str = "near") -> tuple[dict[str, str], int]:
    """Return the sequences, and the true number of hidden substitutions."""
    rng, tree = np.random.default_rng(seed), phyloem.read_tree(newick)
    frequencies, matrices = draw_matrices(rng, site_count, profiles)
    states, hidden_count = [draw_states(rng, frequencies)], 0
    for node in range(1, tree.n_nodes):
        current, sites = states[tree.parents[node]].copy(), np.arange(site_count)
        remaining = np.full(site_count, tree.lengths[node])
        while len(sites):
            remaining[sites] -= rng.exponential(1 / matrices[sites, current[sites]].sum(1))
            sites = sites[remaining[sites] > 0]
            current[sites] = draw_states(rng, matrices[sites, current[sites]])
            hidden_count += len(sites)
        hidden_count -= int((current != states[tree.parents[node]]).sum())
        states.append(current)
    return {tree.names[tip]: "".join(STATES[states[tip]]) for tip in tree.tips}, hidden_count


def study_counts(seeds: range, profiles: str, tip_count: int | None, site_count: int) -> None:
    ratios, is_covered = [], []
    for seed in seeds:
        newick = HARNESS["generate_random_tree"](tip_count or 10 + seed % 4 * 2, 0.25)
        sequences, truth = simulate_alignment(newick, site_count, seed, profiles)
        fit, single = (phyloem.fit(sequences, newick, model, threads=1) for model in (None, "LG+G4"))
        low, high = fit.intervals["hidden"]
        ratios.append(fit.substitutions["hidden"] / truth)
        is_covered.append(low <= truth <= (high or np.inf))
        cells = [ratios[-1], low / truth, (high or np.inf) / truth, single.substitutions["hidden"] / truth]
        print(seed, fit.model.name, "ratio {:.2f} ({:.2f} to {:.2f}); LG+G4 {:.2f}".format(*cells), flush=True)
    within = np.mean(abs(np.array(ratios) - 1) < 0.15)
    print(f"counts: median {np.median(ratios):.2f}, within 15% in {within:.0%}, covered in {np.mean(is_covered):.0%}")


def search_with_iqtree(sequences: dict[str, str]) -> phyloem.Tree:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "alignment.fasta"
        HARNESS["write_fasta"](path, sequences)
        return phyloem.read_tree(HARNESS["run_peer"]("iqtree2", path, "LG+C20+G4", None, "--fast").tree)


def study_search(design: str, seeds: range, profiles: str, site_count: int, use_iqtree: bool) -> None:
    truth, rows = phyloem.read_tree(LONG_BRANCH_TREES[design]), []
    expected_splits = set(list_splits(truth, truth.tip_names))
    labels = ["default", *["IQ-TREE LG+C20+G4"] * use_iqtree]

    def is_correct(tree: phyloem.Tree) -> bool:
        return set(list_splits(tree, truth.tip_names)) == expected_splits

    for seed in seeds:
        sequences = simulate_alignment(LONG_BRANCH_TREES[design], site_count, seed, profiles)[0]
        if is_correct(phyloem.fit(sequences, model="LG+G4", threads=1).tree):
            continue
        fit = phyloem.fit(sequences, threads=1)
        rows.append([is_correct(fit.tree), *([is_correct(search_with_iqtree(sequences))] if use_iqtree else [])])
        print(seed, fit.model.name, dict(zip(labels, rows[-1], strict=True)), flush=True)
    correct_counts = {label: sum(row[index] for row in rows) for index, label in enumerate(labels)}
    print(f"{design}: LG+G4 is wrong in {len(rows)} of {len(seeds)} sets; correct in those:", correct_counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--design", action="append", choices=["counts", *LONG_BRANCH_TREES])
    parser.add_argument("--profiles", choices=["near", "far"], default="near")
    parser.add_argument("--sets", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--sites", type=int, help=f"by default {COUNT_SITES} for counts, and otherwise {SEARCH_SITES}")
    parser.add_argument("--tips", type=int, help="for counts; by default 10 to 16")
    parser.add_argument("--iqtree", action="store_true", help="also search with IQ-TREE")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.sets)
    for design in options.design or ["counts", *LONG_BRANCH_TREES]:
        if design == "counts":
            study_counts(seeds, options.profiles, options.tips, options.sites or COUNT_SITES)
        else:
            study_search(design, seeds, options.profiles, options.sites or SEARCH_SITES, options.iqtree)


if __name__ == "__main__":
    main()
