"""The search: stepwise placement, then noisy rounds of subtree moves whose improvements are combined."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phyloem.callbacks import Progress, ignore_progress
from phyloem.estimation.sparse_fit import compute_rate_penalty
from phyloem.estimation.sparse_rates import PoissonMixture
from phyloem.history.mutation_mapping import map_changes
from phyloem.placement.crossover import TreeSnapshot, cross_trees
from phyloem.placement.moves import compute_placement_probabilities, place_nodes
from phyloem.placement.mutation_tree import (
    CHILD_COUNT,
    MUTATION_COUNT,
    MUTATION_TOP,
    NEW,
    NODE,
    NODE_TOP,
    OLD,
    PARENT,
    SITE_COUNT,
    MutationTree,
    load_branches,
    remove_redundant_nodes,
)
from phyloem.placement.pairing import find_complementary_pairs
from phyloem.placement.query import ANY_BASE, Query
from phyloem.placement.reassignment import ReassignmentBuffers, reassign_sites
from phyloem.placement.scoring import MIN_MUTATION_COST, Scores
from phyloem.sequences.sparse_alignment import CODES_BY_MASK, SparseAlignment, count_coverage
from phyloem.substitution.model import Model
from phyloem.trees.edit import build_tree
from phyloem.trees.tree import Tree

# The scale of the noise in each round of a cycle. Noise lets the search cross between nearly equally likely trees.
TEMPERATURES = 1.5, 0.6, 0.1
# An epoch starts from the best tree, with costs that are estimated from it, and with all nodes active.
EPOCH_COUNT, CYCLES_PER_EPOCH, GREEDY_ROUNDS = 4, 6, 2
# The search ends after an epoch that gains less log-likelihood than this for each genome.
MIN_EPOCH_GAIN = 1e-4
# Prime, so that the noise does not repeat with the nodes.
_NOISE_SIZE = 16_381
MAX_REASSIGNED_SITES = 64
MIN_PAIRED_MISSING_FRACTION = 0.02
# In the order of placement, a genome that is entirely missing counts as this many differences from the consensus.
_MISSING_PENALTY = 1000


class PlacementSearch:
    """A mutation-annotated tree of some or all sequences of an alignment."""

    def __init__(self, alignment: SparseAlignment, has_site_rates: bool) -> None:
        self.alignment, self.has_site_rates = alignment, has_site_rates
        self.query, self.root = Query.from_alignment(alignment), alignment.n_sequences
        n_sites = len(self.query.masks)
        self.tree = MutationTree.from_sizes(self.root, n_sites, 4 * (n_sites + self.root))
        self.scores = Scores.from_sizes(len(self.tree.nodes), n_sites)
        self.base_counts = np.bincount(alignment.reference, minlength=4)[:4] + 1.0
        runs = self.query.runs
        is_uncertain = CODES_BY_MASK[runs.codes] >= 4
        self.uncertain_counts = count_coverage(runs.starts[is_uncertain], runs.ends[is_uncertain], n_sites) + 1
        self.names = list(alignment.names)

    def load_tree(self, tree: Tree) -> NDArray[np.int64]:
        """Start from `tree`, with the changes of parsimony. Return the number of each node, or -1 for a unary one."""
        original_numbers = np.full(tree.n_nodes, -1)
        tree, kept_nodes = _remove_unary_nodes(tree)
        row_by_name = {name: row for row, name in enumerate(self.alignment.names)}
        numbers, is_inner = np.zeros(tree.n_nodes, np.int64), np.ones(tree.n_nodes, bool)
        numbers[tree.tips], is_inner[tree.tips] = [row_by_name[name] for name in tree.tip_names], False
        numbers[is_inner] = self.root + np.arange(is_inner.sum())
        self.names += [tree.names[node] for node in np.flatnonzero(is_inner).tolist()]
        placed = self.alignment.select_sequences(np.sort(numbers[tree.tips]))
        # Equal short lengths give a most parsimonious reconstruction.
        changes = map_changes(placed, replace(tree, lengths=np.full(tree.n_nodes, 1e-6)), Model("JC")).changes
        while len(self.tree.mutations) < len(changes):
            self.tree = self.tree.grow_mutations()
        sites = np.searchsorted(self.alignment.variable_columns, changes["column"])
        branches = np.column_stack([numbers[1:], numbers[tree.parents[1:]]])[::-1].copy()
        load_branches(
            self.tree, branches, np.column_stack([numbers[changes["node"]], sites, changes["old"], changes["new"]])
        )
        original_numbers[kept_nodes] = numbers
        return original_numbers

    def restore_snapshot(self, snapshot: TreeSnapshot) -> MutationTree:
        capacity = max(len(self.tree.mutations), len(snapshot.changes))
        tree = MutationTree.from_sizes(self.root, len(self.query.masks), capacity)
        branches = np.column_stack([np.arange(len(snapshot.parents)), snapshot.parents])
        load_branches(tree, np.delete(branches, self.root, 0), np.ascontiguousarray(snapshot.changes))
        remove_redundant_nodes(tree)
        return tree

    def list_new_tips(self) -> NDArray[np.int64]:
        """Return the sequences that are not in the tree, the most complete and nearest to the consensus first."""
        missing_fractions = self.alignment.count_missing_columns() / self.alignment.n_columns
        keys = self.alignment.count_consensus_differences() + _MISSING_PENALTY * missing_fractions
        order = np.argsort(keys, kind="stable")
        return order[self.tree.nodes[order, PARENT] < 0]

    def set_root_genome(self, row: int) -> None:
        runs = self.query.runs
        span = slice(runs.offsets[row], runs.offsets[row + 1])
        sites, bases = runs.starts[span].astype(np.int64), CODES_BY_MASK[runs.codes[span]]
        changes = np.column_stack([np.full(len(sites), self.root), sites, self.query.reference[sites], bases])
        load_branches(self.tree, np.empty((0, 2), np.int64), changes[bases < 4])

    def update_costs(self) -> None:
        """Estimate a reversible rate matrix, and the distribution of site rates, from the tree's mutations."""
        mutations = self.tree.mutations[: self.tree.counters[MUTATION_TOP]]
        mutations = mutations[(mutations[:, NODE] >= 0) & (mutations[:, NODE] != self.root)]
        counts = np.bincount(4 * mutations[:, OLD] + mutations[:, NEW], minlength=16).reshape(4, 4)
        fluxes = (counts + counts.T + 1) * (1 - np.eye(4))
        rates = fluxes / fluxes.sum() / self.base_counts[:, None]
        is_allowed = np.arange(ANY_BASE + 1) >> np.arange(4)[:, None] & 1
        self.scores.best_bases[:] = (rates[:, :, None] * is_allowed).argmax(1)
        costs = np.maximum(1 - np.log(np.maximum(rates @ is_allowed, 1e-300)), MIN_MUTATION_COST)
        self.scores.base_costs[:] = np.where(is_allowed, 0, costs)
        if self.has_site_rates:
            self._update_recurrence_costs()

    def _update_recurrence_costs(self) -> None:
        """Give a mutation its site's posterior mean rate, if BIC prefers free rates for the sites' mutation counts."""
        n_columns, costs = round(self.base_counts.sum()), self.scores.recurrence_costs
        column_counts = np.bincount(self.tree.sites[:, SITE_COUNT], minlength=1).astype(float)
        column_counts[0] += n_columns - column_counts.sum()
        counts, costs[:] = np.flatnonzero(column_counts), 0.0
        mixture = PoissonMixture.from_counts(counts, np.ones(len(counts)), column_counts[counts], 3)
        if mixture.gain > compute_rate_penalty(n_columns):
            rates = np.dot(mixture.rates, mixture.compute_posteriors(np.arange(len(costs)), np.ones(len(costs)))[0])
            min_base_cost = self.scores.base_costs[self.scores.base_costs > 0].min()
            costs[:] = np.maximum(np.log(mixture.rates @ mixture.weights / rates), MIN_MUTATION_COST - min_base_cost)

    def run_round(self, temperature: float, generator: np.random.Generator) -> None:
        """Reassign some sites, and then move every active node once."""
        self.reassign_bases(generator.normal(0, 2 * temperature + 1e-3, _NOISE_SIZE), generator)
        self.scores.site_weights[:] = generator.lognormal(0, 0.5 * temperature, len(self.query.masks))
        nodes = generator.permutation(self.tree.counters[NODE_TOP])
        self.move_nodes(nodes, -temperature * generator.gumbel(size=_NOISE_SIZE), collapses=True)

    def move_nodes(self, nodes: NDArray[np.int64], noise: NDArray[np.float64], *, collapses: bool) -> None:
        while len(nodes := nodes[place_nodes(self.tree, self.query, self.scores, nodes, noise, collapses) :]):
            self.tree = self.tree.grow_mutations()

    def reassign_bases(self, noise: NDArray[np.float64], generator: np.random.Generator) -> None:
        """Reassign a random sample of sites, weighted by their numbers of mutations and of missing tips."""
        weights = (self.tree.sites[:, SITE_COUNT] - 0.5).clip(0) * self.uncertain_counts
        order = np.argsort(-weights / generator.exponential(size=len(weights)))
        sites, buffers = np.sort(order[:MAX_REASSIGNED_SITES]), ReassignmentBuffers.from_size(len(self.tree.nodes))
        while len(sites := sites[reassign_sites(self.tree, self.query, self.scores, sites, noise, buffers) :]):
            self.tree = self.tree.grow_mutations()

    def export_tree(self, *, keeps_root: bool) -> Tree:
        """Return the tree with lengths from its mutations. Unless `keeps_root`, it is unrooted and has no labels."""
        nodes = self.tree.nodes[: self.tree.counters[NODE_TOP]]
        parents, lengths = nodes[:, PARENT].astype(np.int64), nodes[:, MUTATION_COUNT] / self.base_counts.sum()
        root, is_often_missing = self.root, self.uncertain_counts > 1 + MIN_PAIRED_MISSING_FRACTION * self.root
        if not keeps_root and (pairs := find_complementary_pairs(self.tree, self.query.runs, is_often_missing)):
            tips, moved_counts = np.hsplit(np.array(pairs), 2)
            lengths[tips] -= moved_counts / self.base_counts.sum()
            lengths = np.r_[lengths, moved_counts.sum(1) / self.base_counts.sum()]
            parents = np.r_[parents, parents[tips[:, 0]]]
            parents[tips] = np.arange(len(nodes), len(parents))[:, None]
        if not keeps_root and nodes[root, CHILD_COUNT] == 1:
            root = int(np.flatnonzero(parents == root)[0])
        children = np.flatnonzero(parents == root)
        if not keeps_root and len(children) == 2 and children[1] >= self.root:
            children = children[np.lexsort((lengths[children], children < self.root))]
            root, parents[children[1]] = children[0], children[0]
            lengths[children[1]] += lengths[root]
        parents[root], lengths[root] = -1, np.nan
        kept = np.flatnonzero((parents >= 0) | (np.arange(len(parents)) == root))
        names = self.names if keeps_root else self.alignment.names
        return build_tree(
            np.where(parents[kept] < 0, -1, np.searchsorted(kept, parents[kept])),
            lengths[kept],
            [names[node] if node < len(names) else "" for node in kept.tolist()],
        )


def _remove_unary_nodes(tree: Tree) -> tuple[Tree, NDArray[np.int64]]:
    """Return the topology without its unary nodes, and the nodes that remain."""
    is_unary, parents = np.bincount(tree.parents[1:], minlength=tree.n_nodes) == 1, tree.parents.copy()
    for node in np.flatnonzero(is_unary).tolist():  # in preorder, the child of a unary node is node + 1
        parents[node + 1] = parents[node]
    kept = np.flatnonzero(~is_unary)
    parents = np.where(parents[kept] < 0, -1, np.searchsorted(kept, parents[kept]))
    return Tree(parents, tree.lengths[kept], tuple(tree.names[node] for node in kept.tolist())), kept


def search_tree(
    alignment: SparseAlignment,
    start: Tree | None,
    *,
    keeps_start: bool = False,
    has_site_rates: bool = True,
    seed: int = 1,
    progress: Progress | None = None,
) -> Tree:
    """Add the sequences that `start` lacks, and improve the tree. With `keeps_start`, only those sequences move.

    has_site_rates : whether the model allows the rate to differ among sites
    """
    search, generator = PlacementSearch(alignment, has_site_rates), np.random.default_rng(seed)
    if start:
        search.load_tree(start)
    new_tips = search.list_new_tips()
    if not start:
        search.set_root_genome(new_tips[0])
    batches = np.split(new_tips, [size for size in (100, 1000, 10_000) if size < len(new_tips)])
    for tips in [*batches, new_tips, new_tips] if keeps_start else batches:
        search.update_costs()
        search.move_nodes(tips, np.zeros(1), collapses=not keeps_start)
    if not keeps_start:
        _improve_tree(search, generator, progress or ignore_progress)
    return search.export_tree(keeps_root=keeps_start)


def _improve_tree(search: PlacementSearch, generator: np.random.Generator, progress: Progress) -> None:
    """Run a noisy chain of rounds, and keep each part of its trees that is better than that of the best tree."""
    search.run_round(0.0, generator)
    for epoch in range(EPOCH_COUNT):
        progress(epoch / EPOCH_COUNT, "Placing genomes")
        search.update_costs()
        best, epoch_gain = search.tree, 0.0
        chain = search.restore_snapshot(TreeSnapshot.from_tree(best))
        for _ in range(CYCLES_PER_EPOCH):
            search.tree = chain
            for temperature in TEMPERATURES:
                search.run_round(temperature, generator)
            chain = search.tree
            snapshot, gain = cross_trees(best, chain, search.scores)
            search.tree = best = search.restore_snapshot(snapshot)
            epoch_gain += gain
        if epoch_gain < MIN_EPOCH_GAIN * search.root:
            break
    for _ in range(GREEDY_ROUNDS):
        search.run_round(0.0, generator)


def compute_placement_support(
    alignment: SparseAlignment, tree: Tree, *, has_site_rates: bool = True
) -> dict[int, float]:
    """Return, for the inner nodes of `tree` below its root, the percentage support for their position."""
    search = PlacementSearch(alignment, has_site_rates)
    numbers = search.load_tree(tree)
    search.update_costs()
    inner_numbers = numbers[numbers > search.root]
    probabilities = np.empty(len(inner_numbers))
    compute_placement_probabilities(search.tree, search.query, search.scores, inner_numbers, probabilities)
    # A branch without a mutation is one arbitrary resolution of a polytomy.
    probabilities[search.tree.nodes[inner_numbers, MUTATION_COUNT] == 0] = 0
    return dict(
        zip(np.flatnonzero(numbers > search.root).tolist(), (100 * probabilities).round(1).tolist(), strict=True)
    )
