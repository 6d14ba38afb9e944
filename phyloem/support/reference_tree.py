"""The fitted tree in the form that the support methods use, and the mapping of its branches to the rows of a `Fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from phyloem.engine.topology import Topology
from phyloem.estimation.partitioned_likelihood import PartitionedLikelihood
from phyloem.estimation.tree_fit import FittedTree
from phyloem.results.fit import Fit
from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.mixture_search import approximate_mixtures
from phyloem.search.unplaceable import assess_placeability
from phyloem.support.branch_rows import merge_support
from phyloem.trees.edit import prune_with_spans


@dataclass(frozen=True, eq=False)
class ReferenceTree:
    """The fitted tree without its unplaceable sequences, whose arbitrary positions would erase all support.

    names : of the tips of `scored_tree`, in order
    nodes_by_branch : for each inner branch ID, the nodes of the fit's tree whose branches have that split
    """

    names: tuple[str, ...]
    evaluator: TreeEvaluator
    scored_tree: ScoredTree
    nodes_by_branch: dict[int, list[int]]

    @classmethod
    def from_fit(cls, fit: Fit, fitted: FittedTree) -> "ReferenceTree | None":
        """Return None if fewer than four sequences remain, so that there is no inner branch."""
        dataset, rows = fitted.dataset, assess_placeability(fitted.dataset).rows
        if len(rows) < 4:
            return None
        names = tuple(dataset.alignment.names[row] for row in rows)
        tree, spans = prune_with_spans(fit.tree, names)
        topology = Topology.from_tree(tree, names)
        evaluator = TreeEvaluator([patterns.select_sequences(rows) for patterns in dataset.patterns])
        likelihood = PartitionedLikelihood.from_patterns(
            evaluator.partition_patterns, topology.children, topology.is_branch
        )
        parameters = replace(fitted.parameters, lengths=topology.gather_lengths(tree.lengths) / fit.length_scale)
        scored_tree = evaluator.build_scored_tree(likelihood, parameters, fit.log_likelihood)
        evaluator, scored_tree = approximate_mixtures(evaluator, likelihood, scored_tree)
        nodes_by_branch: dict[int, list[int]] = {}
        for node in np.flatnonzero(topology.branch_index >= len(rows)).tolist():
            branch_id = scored_tree.tree.get_branch_id(3 * topology.branch_index[node])
            if branch_id >= 3 * len(rows):
                nodes_by_branch.setdefault(branch_id, []).extend(spans[node])
        return cls(names, evaluator, scored_tree, nodes_by_branch)

    def annotate_fit(self, fit: Fit, percentages: Mapping[str, Mapping[int, float]]) -> Fit:
        """Add `percentages`, by support key and branch ID, to the rows and the branch attributes of `fit`."""
        support_by_node = {
            node: {key: round(float(by_branch[branch_id]), 1) for key, by_branch in percentages.items()}
            for branch_id, nodes in self.nodes_by_branch.items()
            for node in nodes
        }
        return merge_support(fit, support_by_node)
