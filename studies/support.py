"""How often are well-supported branches true?

python studies/support.py [--sets 200] [--first-seed 0] [--loci 6] [DESIGN]...

complete      15 to 60 tips, 200 to 1,500 columns and a mean length of 0.003 to 0.15, under HKY+G4
wrong-model   the same sets, fitted under JC
missing-N     24 tips and loci of 300 columns with their own rates; each tip lacks N% of the loci, but not all

The line of each set lists its true splits with a bootstrap of 95 or more, so that two versions can be compared.
"""

import argparse

import numpy as np
from history import draw_log_uniform, draw_random_tree

import phyloem

DESIGNS = "complete", "wrong-model", "missing-0", "missing-50", "missing-70", "missing-85"
LOCUS_LENGTH = 300


def list_splits(tree: phyloem.Tree) -> list[frozenset[str]]:
    """For each branch, list the tips on the side that does not contain t0."""
    tips = frozenset(tree.tip_names)
    clades = (tips.intersection(tree.names[node : tree.clade_ends[node]]) for node in range(1, tree.n_nodes))
    return [tips - clade if "t0" in clade else clade for clade in clades]


def simulate_loci(rng: np.random.Generator, trees: list[phyloem.Tree], model: str, is_present: np.ndarray) -> dict:
    """Return the arguments of `fit` for one locus on each of `trees`, each with a random rate."""
    sequences, partitions = dict.fromkeys(sorted(trees[0].tip_names), ""), {}
    for tree, is_tip_present in zip(trees, is_present.T, strict=True):
        scaled_tree = phyloem.Tree(tree.parents, tree.lengths * rng.lognormal(0, 0.5), tree.names)
        locus = phyloem.simulate(scaled_tree, model, sites=LOCUS_LENGTH, seed=int(rng.integers(2**31)))
        if is_tip_present.sum() > 1:
            texts, start = locus.alignment.to_dict(), LOCUS_LENGTH * len(partitions)
            partitions[f"locus{len(partitions) + 1}"] = f"{start + 1}-{start + LOCUS_LENGTH}"
            for name, has_locus in zip(sequences, is_tip_present, strict=True):
                sequences[name] += texts[name] if has_locus else "-" * LOCUS_LENGTH
    return {"alignment": sequences, "partitions": partitions}


def simulate_set(design: str, seed: int, locus_count: int) -> tuple[phyloem.Tree, dict]:
    """Return the true tree and the arguments of `fit`."""
    rng = np.random.default_rng(seed)
    if design.startswith("missing"):
        tree = phyloem.read_tree(draw_random_tree(rng, 24, 0.05))
        is_present = rng.random((24, locus_count)) >= int(design.removeprefix("missing-")) / 100
        is_present[np.arange(24), rng.integers(locus_count, size=24)] |= ~is_present.any(1)
        return tree, simulate_loci(rng, [tree] * locus_count, "HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.8}", is_present)
    tree = phyloem.read_tree(draw_random_tree(rng, rng.integers(15, 61), draw_log_uniform(rng, 0.003, 0.15)))
    model = f"HKY{{4}}+F{{0.3,0.2,0.2,0.3}}+G4{{{rng.uniform(0.3, 1.5)}}}"
    return tree, {"alignment": phyloem.simulate(tree, model, sites=int(rng.integers(200, 1501)), seed=seed).alignment}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--loci", type=int, default=6)
    arguments = parser.parse_args()
    for design in arguments.designs:
        rows = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.sets):
            true_tree, inputs = simulate_set(design, seed, arguments.loci)
            model, true_splits = "JC" if design == "wrong-model" else "HKY+G4", set(list_splits(true_tree))
            fit = phyloem.fit(**inputs, model=model, search="fast", support=True, threads=1)
            inferred = zip(fit.branches, list_splits(fit.tree), strict=True)
            supports = {split: row["support"] for row, split in inferred if "support" in row}
            rows += [(*support.values(), split in true_splits) for split, support in supports.items()]
            supported = {split for split, support in supports.items() if support["bootstrap"] >= 95}
            labels = sorted("+".join(sorted(split)) for split in supported & true_splits)
            print(design, seed, f"{len(labels)} of {len(supported)} true:", *labels, flush=True)
        alrt, bootstrap, is_true = np.array(rows).T
        for name, values in ("SH-aLRT", alrt), ("bootstrap", bootstrap):
            bins = {low: (low <= values) & (values < high) for low, high in ((0, 50), (50, 80), (80, 95), (95, 101))}
            counts = (f"from {low}: {is_true[in_bin].sum():,.0f} of {in_bin.sum():,}" for low, in_bin in bins.items())
            print(f"{design}, true branches by {name}:", "; ".join(counts), flush=True)


if __name__ == "__main__":
    main()
