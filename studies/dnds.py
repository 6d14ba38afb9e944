"""Error rates of the tests of `phyloem dnds`, and the bias of codon counts, on simulated genes.

    python studies/dnds.py null 200      # no selection; synonymous rate variation and multi-nucleotide changes
    python studies/dnds.py power 100     # the same with 10% of sites at omega 4
    python studies/dnds.py counts 100

The generating model is not the one that any test fits: omega is beta distributed, and rates have eight categories.
The counts are simulated and fitted under M1a.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

import phyloem
from phyloem.substitution.codon_blocks import get_codon_pairs, get_omega_classes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import reference

TIP_COUNT, CODON_COUNT, MEAN_BRANCH_LENGTH = 16, 400, 0.15
MULTIPLE_FRACTION = 0.05
FREQUENCIES = "+F3X4{0.3,0.2,0.3,0.2,0.3,0.22,0.18,0.3,0.2,0.3,0.25,0.25}"
# 90% of sites have omega from beta(0.5, 1.5), and the others the last value before kappa.
OMEGA_TERMS = {"null": "M8{0.9,0.5,1.5,1,2.5}", "power": "M8{0.9,0.5,1.5,4,2.5}"}


def build_model(omega_term: str) -> phyloem.Model:
    """Choose the rates of double and triple changes so that they are `MULTIPLE_FRACTION` of all substitutions."""

    def build_candidate(rate: float) -> phyloem.Model:
        return phyloem.Model(f"{omega_term}+MH{{{rate},{rate / 10}}}{FREQUENCIES}+G8{{2}}")

    def compute_excess(rate: float) -> float:
        model = build_candidate(rate)
        fluxes = model.frequencies[:, None] * np.tensordot(get_omega_classes(model).weights, model.Q, 1)
        return fluxes[get_codon_pairs(1).differs.sum(0) > 1].sum() - MULTIPLE_FRACTION

    return build_candidate(brentq(compute_excess, 1e-5, 1))


def build_tree(seed: int) -> str:
    return reference.generate_random_tree(
        np.random.default_rng(seed), TIP_COUNT, mean_length=MEAN_BRANCH_LENGTH
    ).newick()


def run_tests(scenario: str, seeds: range, tests: list[str]) -> None:
    model, rejections = build_model(OMEGA_TERMS[scenario]), np.zeros(len(tests), int)
    for count, seed in enumerate(seeds, 1):
        tree = build_tree(seed)
        alignment = phyloem.simulate(tree, model, sites=CODON_COUNT, seed=seed).alignment
        result = phyloem.estimate_dnds(alignment, tree, test=tests, threads=1)
        rejections += [test.p_value <= 0.05 for test in result.tests]
        statistics = " ".join(f"{test.statistic:.2f}" for test in result.tests)
        totals = ", ".join(f"{name} {total}" for name, total in zip(tests, rejections, strict=True))
        print(f"seed {seed}: {statistics}; rejected of {count}: {totals}", flush=True)


def measure_count_bias(seeds: range) -> None:
    model, simulated, estimated = phyloem.Model("M1a{0.7,0.1,2.5}" + FREQUENCIES), [], []
    is_nonsynonymous, keys = model.alphabet.is_nonsynonymous, ("synonymous", "nonsynonymous")
    for seed in seeds:
        simulation = phyloem.simulate(build_tree(seed), model, sites=CODON_COUNT, seed=seed, history=True)
        changes, states = simulation.history.changes, simulation.history.states
        old, new = states[simulation.tree.parents[1:]], states[1:]
        totals = np.bincount(is_nonsynonymous[changes["old"], changes["new"]], minlength=2)
        simulated.append([*totals, *(totals - np.bincount(is_nonsynonymous[old, new][old != new], minlength=2))])
        counts = phyloem.fit(simulation.alignment, simulation.tree, "M1a", threads=1).substitutions
        estimated.append([counts[prefix + key] for prefix in ("", "hidden_") for key in keys])
        errors = np.subtract(estimated, simulated) / np.mean(simulated, 0)
        names, standard_errors = [*keys, *(f"hidden {key}" for key in keys)], errors.std(0) / len(errors) ** 0.5
        biases = ", ".join(map("{} {:+.2%} (SE {:.2%})".format, names, errors.mean(0), standard_errors))
        print(f"seed {seed}: bias in {len(errors)} genes: {biases}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=[*OMEGA_TERMS, "counts"])
    parser.add_argument("replicates", type=int)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--tests", nargs="+", default=["gene", "m1a-m2a", "m7-m8", "m8a-m8"])
    arguments = parser.parse_args()
    seed_range = range(arguments.first_seed, arguments.first_seed + arguments.replicates)
    if arguments.scenario == "counts":
        measure_count_bias(seed_range)
    else:
        run_tests(arguments.scenario, seed_range, arguments.tests)
