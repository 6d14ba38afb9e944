"""Serially sampled trees with known dates, and alignments simulated on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import phyloem
from phyloem.trees.edit import build_tree, reroot_tree
from phyloem.trees.tree import Tree

LAST_DATE = 2020.0
MODEL = "HKY{6}+F{0.3,0.2,0.2,0.3}+G4{1}"


class DatedSet(NamedTuple):
    tree: Tree  # lengths in years
    node_dates: np.ndarray
    rate: float
    sequences: dict
    dates: dict
    topology: str  # rooted on a random branch, and without lengths


def simulate_coalescent(rng, tip_dates, size, growth=0.0):
    """Return a tree and its dates. The population has `size` at the last sample, and grows at the rate `growth`."""
    tip_count = len(tip_dates)
    ages, parents = list(tip_dates.max() - tip_dates), [-1] * (2 * tip_count - 1)
    pending, lineages, age = sorted(range(tip_count), key=lambda tip: -ages[tip]), [], 0.0
    while len(ages) < len(parents):
        pair_count = len(lineages) * (len(lineages) - 1) / 2
        wait = rng.exponential(size * np.exp(-growth * age) / pair_count) if pair_count else np.inf
        wait = np.log1p(growth * wait) / growth if growth else wait
        if pending and ages[pending[-1]] <= age + wait:
            age = ages[pending[-1]]
            lineages.append(pending.pop())
            continue
        age += wait
        for _ in range(2):
            parents[lineages.pop(rng.integers(len(lineages)))] = len(ages)
        lineages.append(len(ages))
        ages.append(age)
    return build_dated_tree(parents, tip_dates.max() - np.array(ages), tip_count)


def simulate_birth_death(rng, tip_count, birth_rate):
    """Return the sampled tree of an epidemic with a reproduction number of 2, in which 30% of removals are sampled."""
    while True:
        parents, dates, active, tips, time = [-1], [0.0], [0], [], 0.0
        while active and len(tips) < tip_count:
            time += rng.exponential(1 / (1.5 * birth_rate * len(active)))
            dates[node := active.pop(rng.integers(len(active)))] = time
            if rng.random() < 2 / 3:
                active += [len(parents), len(parents) + 1]
                parents += [node, node]
                dates += [0.0, 0.0]
            elif rng.random() < 0.3:
                tips.append(node)
        if active:
            break
    new_parents, new_dates = [-1] * (2 * tip_count - 1), [dates[tip] for tip in tips]
    subtrees = {tip: [index] for index, tip in enumerate(tips)}
    for node in range(len(parents) - 1, -1, -1):
        if len(children := subtrees.get(node, [])) == 2:
            new_parents[children[0]] = new_parents[children[1]] = len(new_dates)
            children = [len(new_dates)]
            new_dates.append(dates[node])
        subtrees.setdefault(parents[node], []).extend(children)
    return build_dated_tree(new_parents, np.array(new_dates) - time + LAST_DATE, tip_count)


def build_dated_tree(parents, dates, tip_count):
    names = [f"{'t' if node < tip_count else 'n'}{node}" for node in range(len(parents))]
    tree = build_tree(parents, dates - dates[parents], names)
    return tree, dates[[int(name[1:]) for name in tree.names]]


def simulate_sequences(rng, tree, node_dates, rate, sites, *, rate_variation=0.0, is_autocorrelated=False):
    """Branch rates are lognormal with mean `rate`: independent, or else a random walk from the root."""
    sigma, factors = np.log1p(rate_variation**2) ** 0.5, np.ones(tree.n_nodes)
    if is_autocorrelated:
        for node in range(1, tree.n_nodes):
            step = sigma * (tree.lengths[node] / np.ptp(node_dates)) ** 0.5
            factors[node] = factors[tree.parents[node]] * rng.lognormal(-(step**2) / 2, step)
        factors /= np.average(factors[1:], weights=tree.lengths[1:])
    else:
        factors = rng.lognormal(-(sigma**2) / 2, sigma, tree.n_nodes)
    phylogram = replace(tree, lengths=tree.lengths * factors * rate)
    sequences = phyloem.simulate(phylogram, MODEL, sites=sites, seed=int(rng.integers(2**31))).alignment.to_dict()
    names = tuple("" if children else name for name, children in zip(tree.names, tree.children, strict=True))
    topology = reroot_tree(Tree(tree.parents, tree.lengths * np.nan, names), int(rng.integers(1, tree.n_nodes)))
    dates = dict(zip(tree.tip_names, node_dates[tree.tips].tolist(), strict=True))
    return DatedSet(tree, node_dates, rate, sequences, dates, topology.newick())


def simulate_set(seed, *, tip_count=40, size=3.0, rate=2e-3, sites=2000, span=10.0, growth=0.0, **clock):
    rng = np.random.default_rng(seed)
    tree, node_dates = simulate_coalescent(rng, LAST_DATE - span * rng.random(tip_count), size, growth)
    return simulate_sequences(rng, tree, node_dates, rate, sites, **clock)


def find_common_ancestors(tree, other):
    """Return, for each node of `tree`, the common ancestor of its tips in `other`."""
    tips = dict(zip(other.tip_names, other.tips.tolist(), strict=True))
    ancestors = [None if children else tips[name] for name, children in zip(tree.names, tree.children, strict=True)]
    for node in range(tree.n_nodes - 1, 0, -1):
        first, second = ancestors[node], ancestors[tree.parents[node]]
        while second is not None and first != second:
            first, second = min(first, second), int(other.parents[max(first, second)])
        ancestors[tree.parents[node]] = first
    return np.array(ancestors)
