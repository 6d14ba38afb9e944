"""How often `species-tree` names an influential gene, on loci simulated under the multispecies coalescent.

    python studies/species_tree.py [--replicates 100] [--first-seed 0] [--model HKY+G4] [--age 20] [--small]

Clean data sets should have no gene named. Each then gets a paralogous locus, which is drawn again until it changes
the tree of the concatenation. Those that also change the inferred species tree are counted. Designs vary in taxa, loci,
divergence, lineage sorting and missing data.
"""

import argparse
import tempfile
from typing import NamedTuple

import numpy as np

import phyloem
from phyloem.phylogenomics.supermatrix import Supermatrix
from phyloem.trees.splits import list_splits

MAX_PARALOGUE_DRAWS = 6


class Design(NamedTuple):
    """Times are in coalescent units, and `mutation_rate` is in substitutions per site and unit."""

    taxon_count: int = 8
    locus_count: int = 30
    mean_speciation_interval: float = 1.0
    mutation_rate: float = 0.01
    missing_fraction: float = 0.0
    column_range: tuple[int, int] = (300, 1200)


def draw_speciations(generator, design):
    """Return (time, population, population that joins it) for each speciation, the most recent first."""
    populations, time, events = list(range(design.taxon_count)), 2.0, []
    while len(populations) > 1:
        time += generator.exponential(design.mean_speciation_interval)
        source = populations.pop(generator.integers(len(populations)))
        events.append((time, populations[generator.integers(len(populations))], source))
    return events


def draw_gene_tree(generator, speciations, taxa, rate, paralogous_taxa=(), duplication_time=0.0):
    """Return the Newick text of a coalescent tree. `paralogous_taxa` have a copy that arose at `duplication_time`."""

    def coalesce_lineages(lineages, start, end):
        while (
            len(lineages) > 1
            and (start := start + generator.exponential(2 / len(lineages) / (len(lineages) - 1))) < end
        ):
            pair = [lineages.pop(generator.integers(len(lineages))) for _ in range(2)]
            lineages.append((f"({','.join(f'{text}:{(start - time) * rate:.8f}' for text, time in pair)})", start))

    def draw_copy(copy_taxa):
        populations = {taxon: [(f"t{taxon}", 0.0)] * (taxon in copy_taxa) for taxon in range(len(speciations) + 1)}
        start_times = dict.fromkeys(populations, 0.0)
        for time, target, source in speciations:
            for population in (target, source):
                coalesce_lineages(populations[population], start_times[population], time)
            populations[target] += populations.pop(source)
            start_times[target] = time
        coalesce_lineages(populations[target], time, np.inf)
        return populations[target]

    lineages = draw_copy(set(taxa) - set(paralogous_taxa)) + (draw_copy(paralogous_taxa) if paralogous_taxa else [])
    coalesce_lineages(lineages, max(duplication_time, *(time for _, time in lineages)), np.inf)
    return lineages[0][0] + ";"


def simulate_loci(generator, design, speciations):
    loci = {}
    for index in range(design.locus_count):
        present_count = max(4, generator.binomial(design.taxon_count, 1 - design.missing_fraction))
        taxa = generator.permutation(design.taxon_count)[:present_count].tolist()
        rate = design.mutation_rate * generator.lognormal(0, 0.4)
        loci[f"locus{index:04d}"] = simulate_locus(
            generator, design, draw_gene_tree(generator, speciations, taxa, rate)
        )
    return loci


def simulate_locus(generator, design, tree):
    frequencies = ",".join(map(str, generator.dirichlet([40, 30, 30, 40])))
    model = f"HKY{{{generator.uniform(2, 6)}}}+F{{{frequencies}}}+G4{{{generator.uniform(0.4, 1.5)}}}"
    sites = int(generator.integers(*design.column_range, endpoint=True))
    return phyloem.simulate(tree, model, sites=sites, seed=int(generator.integers(2**31))).alignment


def simulate_paralogue(generator, design, speciations, age):
    """Two random taxa keep the other copy of a duplication that is `age` coalescent units older than the root."""
    taxa = generator.choice(design.taxon_count, 2, replace=False).tolist()
    time = speciations[-1][0] + age
    tree = draw_gene_tree(generator, speciations, range(design.taxon_count), design.mutation_rate, taxa, time)
    return simulate_locus(generator, design, tree)


def collect_splits(tree):
    return set(list_splits(tree, sorted(tree.tip_names)))


def draw_flipping_paralogue(generator, design, speciations, age, loci, tree, options):
    """Return a paralogue with which the unpartitioned concatenation of `loci` no longer gives `tree`, or None."""
    for _ in range(MAX_PARALOGUE_DRAWS):
        paralogue = simulate_paralogue(generator, design, speciations, age)
        alignment = Supermatrix.from_loci(loci | {"paralogue": paralogue}).alignment
        if collect_splits(phyloem.fit(alignment, tree, **options).tree) != collect_splits(tree):
            return paralogue
    return None


def draw_design(generator, is_small):
    return Design(
        int(generator.choice([6, 8] if is_small else [6, 8, 12])),
        int(generator.choice([10, 15] if is_small else [15, 30, 60])),
        float(generator.choice([0.3, 1.0, 3.0])),
        float(generator.choice([0.002, 0.01, 0.03])),
        float(generator.choice([0.0, 0.2])),
        (300, 600) if is_small else (300, 1200),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--model", default="HKY+G4")
    parser.add_argument("--age", type=float, default=20.0, help="of the duplication, before the root")
    parser.add_argument("--small", action="store_true", help="6 or 8 taxa, and 10 or 15 short loci")
    arguments = parser.parse_args()
    options = {"model": arguments.model, "search": "fast", "threads": 1}
    false_positive_count = flipped_count = named_count = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.replicates):
        generator = np.random.default_rng(seed)
        design = draw_design(generator, arguments.small)
        speciations = draw_speciations(generator, design)
        loci = simulate_loci(generator, design, speciations)
        with tempfile.TemporaryDirectory() as checkpoint:  # the second run reuses the gene trees
            clean = phyloem.infer_species_tree(loci, checkpoint=checkpoint, **options)
            paralogue = draw_flipping_paralogue(
                generator, design, speciations, arguments.age, loci, clean.tree, options
            )
            planted = clean
            if paralogue:
                planted = phyloem.infer_species_tree(loci | {"paralogue": paralogue}, checkpoint=checkpoint, **options)
        is_flipped = collect_splits(planted.tree) != collect_splits(clean.tree)
        print(seed, clean.influential_genes, "flipped" if is_flipped else "same", planted.influential_genes, flush=True)
        false_positive_count += bool(clean.influential_genes)
        flipped_count += is_flipped
        named_count += is_flipped and "paralogue" in planted.influential_genes
    print(f"Clean data sets with a gene named: {false_positive_count} of {arguments.replicates}")
    print(f"Paralogues that change the tree and are named: {named_count} of {flipped_count}")


if __name__ == "__main__":
    main()
