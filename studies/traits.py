"""How often do the intervals of `phyloem traits` contain the true numbers of transitions?

python studies/traits.py [--sets 200] [--first-seed 1000] [DESIGN]...

Each set has 30 to 200 tips on a coalescent tree with serial samples, 2 to 10 states, and 0.05 to 1 transitions for
each tip. The first three designs are within the fitted models.

equal         one rate
symmetric     a log-normal rate for each pair of states
missing       equal, with 30% of the tips' states missing
asymmetric    a log-normal rate for each ordered pair of states
hub           transitions into and out of one state are 10 times as fast as the others
lineages      equal, times a log-normal factor for each branch
polytomies    equal, fitted on lengths that are Poisson numbers of mutations, 2 on an average branch
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import phyloem
from phyloem.trees.clades import compute_depths
from phyloem.trees.edit import build_tree

DESIGNS = "equal", "symmetric", "missing", "asymmetric", "hub", "lineages", "polytomies"


class SimulatedTrait(NamedTuple):
    """transitions : (node, distance from the root, old state, new state) tuples."""

    node_states: np.ndarray
    transitions: list[tuple[int, float, int, int]]


def simulate_coalescent_tree(rng: np.random.Generator, n_tips: int) -> phyloem.Tree:
    """Tips are sampled uniformly over 5 years, and each pair of lineages coalesces at a rate of 0.5 a year."""
    ages, parents = np.sort(rng.uniform(0, 5, n_tips)).tolist(), [-1] * (2 * n_tips - 1)
    lineages, n_sampled, age = [], 0, 0.0
    while n_sampled < n_tips or len(lineages) > 1:
        n_pairs = len(lineages) * (len(lineages) - 1) / 2
        age += rng.exponential(2 / n_pairs) if n_pairs else np.inf
        if n_sampled < n_tips and age > ages[n_sampled]:
            age, lineages, n_sampled = ages[n_sampled], [*lineages, n_sampled], n_sampled + 1
            continue
        for _ in range(2):
            parents[lineages.pop(rng.integers(len(lineages)))] = len(ages)
        lineages.append(len(ages))
        ages.append(age)
    names = [f"t{tip}" for tip in range(n_tips)] + [""] * (n_tips - 1)
    return build_tree(parents, np.array(ages)[parents] - ages, names)


def simulate_trait(rng: np.random.Generator, tree: phyloem.Tree, rates: np.ndarray, factors=None) -> SimulatedTrait:
    """Simulate waiting times under the off-diagonal `rates`, times each branch's element of `factors`."""
    states, depths, transitions = np.full(tree.n_nodes, rng.integers(len(rates))), compute_depths(tree), []
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        state, depth, factor = states[parent], depths[parent], 1.0 if factors is None else factors[node]
        while (depth := depth + rng.exponential(1 / (factor * rates[state].sum()))) < depths[node]:
            transitions.append(
                (node, depth, state, state := rng.choice(len(rates), p=rates[state] / rates[state].sum()))
            )
        states[node] = state
    return SimulatedTrait(states, transitions)


def build_table(tree: phyloem.Tree, node_states: np.ndarray) -> dict[str, list[str]]:
    return {"name": list(tree.tip_names), "state": [f"s{state}" for state in node_states[tree.tips]]}


def draw_rates(rng: np.random.Generator, design: str, n_states: int) -> np.ndarray:
    rates = np.ones((n_states, n_states))
    if design in ("symmetric", "asymmetric"):
        rates = rng.lognormal(0, 1, rates.shape)
        rates = rates if design == "asymmetric" else np.triu(rates) + np.triu(rates).T
    if design == "hub":
        rates[0] = rates[:, 0] = 10
    np.fill_diagonal(rates, 0)
    return rates / rates.sum(1).mean()


def run_replicate(design: str, seed: int) -> dict[str, float]:
    """Return the fraction of each kind of interval that contains the truth, and the total's accuracy."""
    rng = np.random.default_rng([DESIGNS.index(design), seed])
    while True:
        tree = simulate_coalescent_tree(rng, n_tips := int(rng.integers(30, 201)))
        scale = np.exp(rng.uniform(np.log(0.05), 0)) * n_tips / np.nansum(tree.lengths)
        factors = rng.lognormal(-0.5, 1, tree.n_nodes) if design == "lineages" else None
        truth = simulate_trait(rng, tree, scale * draw_rates(rng, design, rng.choice([2, 3, 5, 10])), factors)
        table = build_table(tree, truth.node_states)
        if design == "missing":
            table["state"] = ["?" if rng.random() < 0.3 else state for state in table["state"]]
        if len(set(table["state"]) - {"?"}) > 1:
            break
    latest_date = max(compute_depths(tree))  # dates are then distances from the root
    if design == "polytomies":
        lengths = np.nan_to_num(tree.lengths)
        tree, latest_date = replace(tree, lengths=1.0 * rng.poisson(2 * lengths / lengths.mean())), None
    (trait,) = phyloem.reconstruct_traits(tree, table, "state", latest_date=latest_date, threads=1, seed=seed).traits
    events = [(date, f"s{old}", f"s{new}") for _, date, old, new in truth.transitions]
    n_visible = (truth.node_states != truth.node_states[tree.parents])[1:].sum()
    counts = {
        "total": [(len(events), trait.total_interval)],
        "hidden": [(len(events) - n_visible, trait.hidden_interval)],
        "introductions": [
            (sum(new == row.state for _, _, new in events), row.introductions_interval) for row in trait.states
        ],
        "pairs": [
            (sum(event[1:] == (row["from"], row.to) for event in events), row.interval) for row in trait.transitions
        ],
        "periods": [
            (sum(row.start <= date < row.end for date, _, _ in events), row.total_interval) for row in trait.periods
        ],
    }
    measures = {
        name: np.mean([low <= count <= (np.inf if high is None else high) for count, (low, high) in pairs] or np.nan)
        for name, pairs in counts.items()
    }
    low, high = trait.total_interval
    return measures | {
        "unbounded": high is None,
        "estimate/truth": trait.total / len(events),
        "width/truth": (np.inf if high is None else high - low) / len(events),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    for design in options.designs:
        rows = [run_replicate(design, options.first_seed + index) for index in range(options.sets)]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        cells = (
            f"median {name} {np.median(values):.2f}" if "/" in name else f"{name} {np.mean(values):.1%}"
            for name, values in columns.items()
        )
        print(f"{design:11}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
