"""Tree fusing: where two trees differ in several regions, each region can take the more likely topology."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.rate_classes import omit_unlikely_categories
from phyloem.threads import Mapper

# Above the rounding error of a single-precision log-likelihood.
MIN_GAIN = 0.01


class Clade(NamedTuple):
    """A subtree of a tree that is rooted at tip 0.

    half_edge : the one that faces the root
    children : the tips of each child as a bitset; none for a tip
    """

    half_edge: int
    children: tuple[int, ...]


def fuse_trees(
    evaluator: TreeEvaluator, recipient: ScoredTree, donors: Sequence[ScoredTree], mapper: Mapper
) -> ScoredTree:
    """Copy each differing region of `donors` into `recipient`, and keep those that raise the log-likelihood."""
    min_length = 0.1 / sum(patterns.n_sites for patterns in evaluator.partition_patterns)
    clades = collect_clades(recipient.tree)
    donor_pairs = [(donor.tree, collect_clades(donor.tree)) for donor in donors]
    if not any(next(_iterate_regions(clades, *pair, min_length), None) for pair in donor_pairs):
        return recipient
    with evaluator.acquire_spr_search(np.random.default_rng(0), recipient, omit_unlikely_categories) as spr_search:
        tree, weights = recipient.tree, spr_search.pattern_weights
        best_log_likelihood = spr_search.optimise_lengths([tree.n_tips]) @ weights
        for donor_tree, donor_clades in donor_pairs:
            for region in _iterate_regions(clades, donor_tree, donor_clades, min_length):
                candidate_tree, nodes = _replace_region(tree, clades, donor_tree, donor_clades, region)
                spr_search.update_tree(candidate_tree)
                log_likelihood = spr_search.optimise_lengths(nodes) @ weights
                if log_likelihood > best_log_likelihood + MIN_GAIN:
                    tree, best_log_likelihood = spr_search.tree.copy(), log_likelihood
            clades = collect_clades(tree)
    if tree is recipient.tree:
        return recipient
    fused_tree = evaluator.refit_tree(tree, recipient.parameters, optimise_models=True, mapper=mapper)
    return fused_tree if fused_tree.log_likelihood > recipient.log_likelihood else recipient


def collect_clades(tree: HalfEdgeTree) -> dict[int, Clade]:
    """Return each clade by the bitset of its tips."""
    back, first_inner_edge, clades = tree.back.tolist(), 3 * tree.n_tips, {}
    tip_sets: dict[int, int] = {}
    for half_edge in reversed(tree.traverse_preorder()):
        child_edges = tree.list_other_edges(half_edge) if half_edge >= first_inner_edge else ()
        children = tuple(tip_sets[back[edge]] for edge in child_edges)
        tip_sets[half_edge] = sum(children) or 1 << half_edge // 3
        clades[tip_sets[half_edge]] = Clade(half_edge, children)
    return clades


def _list_region(clades: dict[int, Clade], other_clades: dict[int, Clade], top: int) -> list[int]:
    """List the shared clade `top`, and the clades below it down to the next ones that `other_clades` has."""
    region = [top]
    for clade in region:
        region += (child for child in clades[clade].children if child not in other_clades)
    return region


def _iterate_regions(
    clades: dict[int, Clade], donor_tree: HalfEdgeTree, donor_clades: dict[int, Clade], min_length: float
) -> Iterator[list[int]]:
    """Yield the regions of `donor_tree` that differ by more than another resolution of a polytomy."""
    for top in filter(clades.__contains__, donor_clades):
        region = _list_region(donor_clades, clades, top)
        if any(donor_tree.lengths[donor_clades[clade].half_edge] >= min_length for clade in region[1:]):
            yield region


def _replace_region(
    tree: HalfEdgeTree,
    clades: dict[int, Clade],
    donor_tree: HalfEdgeTree,
    donor_clades: dict[int, Clade],
    region: list[int],
) -> tuple[HalfEdgeTree, list[int]]:
    """Return `tree` with the donor's `region`, and the nodes that it reuses for that. All others keep their numbers."""
    old_region = _list_region(clades, donor_clades, region[0])
    half_edges = {new: clades[old].half_edge for new, old in zip(region, old_region, strict=True)}
    back, lengths = fused_tree = tree.copy()
    for clade, half_edge in half_edges.items():
        for parent_edge, child in zip(tree.list_other_edges(half_edge), donor_clades[clade].children, strict=True):
            child_edge = half_edges[child] if child in half_edges else clades[child].half_edge
            back[parent_edge], back[child_edge] = child_edge, parent_edge
            lengths[parent_edge] = lengths[child_edge] = donor_tree.lengths[donor_clades[child].half_edge]
    return fused_tree, [half_edge // 3 for half_edge in half_edges.values()]
