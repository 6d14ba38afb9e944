"""Maximum-likelihood tree inference for a dataset."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phyloem.callbacks import Progress
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.distances import compute_pairwise_distances
from phyloem.estimation.initialisation import build_initial_parameters
from phyloem.estimation.scheme_selection import select_scheme
from phyloem.estimation.tree_fit import fit_pilot
from phyloem.formats.output import PathLike
from phyloem.search.checkpoint import Checkpoint, SearchState
from phyloem.search.constraint import index_constraint
from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.fusion import fuse_trees
from phyloem.search.half_edge_tree import HalfEdgeTree
from phyloem.search.mixture_search import remove_dataset_profiles, search_under_mixtures
from phyloem.search.neighbour_joining import join_neighbours
from phyloem.search.strategy import SearchStep, get_best_tree, plan_search
from phyloem.sequences.alphabet import DNA, PROTEIN
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.model import Model
from phyloem.threads import Mapper, resolve_thread_count
from phyloem.trees.edit import build_tree, prune_tree
from phyloem.trees.tree import Tree

# Neighbour joining takes cubic time; above this tip count, both chains start from parsimony.
MAX_NEIGHBOUR_JOINING_TIPS = 600
DISTANCE_MODELS = {DNA: "F81", PROTEIN: "LG"}


def infer_tree(
    dataset: Dataset,
    start: Tree | None,
    search: str,
    seed: int,
    mapper: Mapper = map,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    outgroup: Sequence[str] = (),
    *,
    codon_positions: bool = False,
    constraint: Tree | None = None,
    threads: int | None = 1,
) -> tuple[Dataset, Tree]:
    """Return the most likely unrooted tree that a "fast" or a "normal" `search` finds.

    The returned dataset holds the search's models, from which a final fit can start. Sequences without residues
    are attached to an existing node outside `outgroup`: on a branch they would subdivide it, and change its counts.

    constraint : the result has all splits of this tree, on its tips; so must `start`
    threads : the size of the pool behind `mapper`, which also bounds the threads of the SPR kernel
    """
    names, constrained_names = dataset.alignment.names, set(constraint.tip_names if constraint else ())
    empty_names = tuple(name for name in dataset.empty_names if name not in constrained_names)
    rows_by_sequence: dict[bytes | str, list[int]] = {}
    for row, name in enumerate(names):
        if name in constrained_names:  # the constraint may separate identical sequences
            rows_by_sequence[name] = [row]
        elif dataset.has_residues[row]:
            rows_by_sequence.setdefault(dataset.alignment.codes[row].tobytes(), []).append(row)
    duplicate_groups = {names[rows[0]]: [names[row] for row in rows] for rows in rows_by_sequence.values()}
    distinct_names = tuple(duplicate_groups)

    def restore_sequences(distinct_tree: Tree) -> Tree:
        tree = _insert_duplicates(distinct_tree, duplicate_groups)
        attachment_node = next((tree.parents[tip] for tip in tree.tips.tolist() if tree.names[tip] not in outgroup), 0)
        parents = [*tree.parents, *[attachment_node] * len(empty_names)]
        return build_tree(parents, [*tree.lengths, *[0.0] * len(empty_names)], tree.names + empty_names)

    if len(distinct_names) < 4:
        tree = Tree(
            np.array([-1] + [0] * len(distinct_names)), np.full(len(distinct_names) + 1, np.nan), ("", *distinct_names)
        )
    else:
        rows = np.array([rows[0] for rows in rows_by_sequence.values()])
        evaluator = TreeEvaluator(
            [patterns.select_sequences(rows) for patterns in dataset.patterns],
            index_constraint(constraint, distinct_names),
        )
        start_tree = (
            None if start is None else HalfEdgeTree.from_tree(prune_tree(start, distinct_names), distinct_names)
        )
        inputs = [search, seed, dataset.automatic, codon_positions, *(start_tree or ())]
        inputs.append(evaluator.constraint and evaluator.constraint.newick())
        for patterns, model in zip(evaluator.partition_patterns, dataset.models, strict=True):
            inputs += [patterns.codes, patterns.weights, model.text, sorted(model.free)]
        runner = _SearchRunner(evaluator, remove_dataset_profiles(dataset), search, seed, mapper, threads, progress)
        checkpoint_file = Checkpoint(checkpoint, inputs, lambda tree: restore_sequences(tree.to_tree(distinct_names)))
        best_tree = runner.run_search(start_tree, checkpoint_file, codon_positions)
        best_tree = search_under_mixtures(evaluator, best_tree, dataset, seed, mapper, progress)
        models = tuple(model.replace(fitted=True) for model in best_tree.parameters.models)
        if len(models) == len(dataset.models):  # otherwise the final fit finds the codon positions again
            dataset = dataset.apply_ascertainment(models)
        tree = best_tree.tree.to_tree(distinct_names)
    return dataset, restore_sequences(tree)


class _SearchRunner:
    def __init__(
        self,
        evaluator: TreeEvaluator,
        dataset: Dataset,
        search: str,
        seed: int,
        mapper: Mapper,
        threads: int | None,
        progress: Progress | None,
    ) -> None:
        self.evaluator, self.dataset, self.seed, self.mapper, self.progress = evaluator, dataset, seed, mapper, progress
        self.search, self.n_chains = search, 1 if search == "fast" else 2
        # The kernel's threads spin while they wait, so there must be a core for each.
        self.n_cores = min(resolve_thread_count(threads), resolve_thread_count(None))

    def run_search(self, start: HalfEdgeTree | None, checkpoint: Checkpoint, codon_positions: bool) -> ScoredTree:
        steps = plan_search(self.search, self.evaluator, start is not None)
        # Also before resuming, since it decides the evaluator's partitions.
        state = self.create_initial_state(start, codon_positions)
        state = checkpoint.load_state() or state
        try:
            while state.n_completed_steps < len(steps):
                checkpoint.save_state(state)
                if self.progress:
                    self.progress(
                        state.n_completed_steps / len(steps),
                        f"Searching, best lnL {state.best_tree.log_likelihood:.3f}",
                    )
                step = steps[state.n_completed_steps]
                earlier_best, state = state.best_tree, self.run_step(step, state)
                if step.has_converged(earlier_best, state.best_tree, state.chain_trees):
                    state = state._replace(n_completed_steps=sum(not other.single_chain for other in steps))
        except BaseException:
            self.evaluator.cancel_event.set()  # after Ctrl-C, other threads must not finish their steps
            raise
        checkpoint.save_state(state)
        return state.best_tree

    def create_generator(self, *stream_key: int) -> np.random.Generator:
        """Each step of each chain has its own random stream, so neither threads nor resuming change the result."""
        return np.random.default_rng([self.seed, *stream_key])

    def create_initial_state(self, start: HalfEdgeTree | None, codon_positions: bool) -> SearchState:
        """Build the starting trees, and fit or select the models on the first."""
        evaluator, dataset = self.evaluator, self.dataset
        if self.progress:
            self.progress(0.0, "Building starting trees")
        likelihood, lengths = evaluator.build_likelihood(start or self.build_parsimony_tree(0), self.mapper)
        parameters = build_initial_parameters(
            likelihood, dataset.models, lengths if lengths.any() else lengths * np.nan
        )
        likelihood, parameters, _ = fit_pilot(likelihood, parameters, dataset.correctable, self.progress)
        if any(dataset.automatic):
            scheme = select_scheme(
                dataset,
                likelihood,
                parameters,
                codon_positions=codon_positions,
                matrix_only=True,
                progress=self.progress,
            )
            likelihood, parameters = scheme.problem, scheme.parameters
        evaluator.partition_patterns = tuple(partition.patterns for partition in likelihood.likelihoods)
        chain_trees = [
            evaluator.build_scored_tree(likelihood, parameters, likelihood.compute_log_likelihood(parameters))
        ] * self.n_chains
        if self.n_chains > 1 and start is None:
            distance_tree = not evaluator.constraint and _build_distance_tree(evaluator.partition_patterns, self.mapper)
            start_tree = distance_tree or self.build_parsimony_tree(1)
            start_tree.lengths[:] = np.clip(start_tree.lengths, 0.3 * parameters.lengths.mean(), 1.0)
            chain_trees[1] = evaluator.refit_tree(start_tree, parameters, optimise_models=False, mapper=self.mapper)
        return SearchState(0, chain_trees, get_best_tree(chain_trees))

    def build_parsimony_tree(self, chain: int) -> HalfEdgeTree:
        with self.evaluator.acquire_spr_search(self.create_generator(chain)) as spr_search:
            return spr_search.build_parsimony_tree()

    def run_step(self, step: SearchStep, state: SearchState) -> SearchState:
        n_chains = 1 if step.single_chain else self.n_chains
        run_in_parallel = 1 < n_chains <= self.evaluator.get_max_worker_count(state.best_tree.parameters.models)
        chain_mapper, engine_mapper = (self.mapper, map) if run_in_parallel else (map, self.mapper)
        self.evaluator.threads_per_search = self.n_cores // n_chains if run_in_parallel else self.n_cores

        def advance_chain(chain: int) -> ScoredTree:
            scored_tree = state.best_tree if step.from_best else state.chain_trees[chain]
            return step.action(
                self.evaluator, scored_tree, self.create_generator(chain, state.n_completed_steps + 1), engine_mapper
            )

        chain_trees = list(chain_mapper(advance_chain, range(n_chains)))
        best_tree, *other_trees = sorted([state.best_tree, *chain_trees], key=lambda tree: -tree.log_likelihood)
        if step.fused:
            best_tree = fuse_trees(self.evaluator, best_tree, other_trees, self.mapper)
        return SearchState(state.n_completed_steps + 1, chain_trees, best_tree)


def _build_distance_tree(partition_patterns: Sequence[Patterns], mapper: Mapper) -> HalfEdgeTree | None:
    """Return the neighbour-joining tree; None for too many tips, or if no one distance model fits all partitions."""
    alphabet, *other_alphabets = {patterns.alphabet for patterns in partition_patterns}
    n_tips = len(partition_patterns[0].codes)
    if n_tips > MAX_NEIGHBOUR_JOINING_TIPS or other_alphabets or alphabet not in DISTANCE_MODELS:
        return None
    codes = np.hstack([patterns.codes for patterns in partition_patterns])
    weights = np.hstack([patterns.weights for patterns in partition_patterns])
    concatenated = replace(partition_patterns[0], codes=codes, weights=weights)
    model = Model(DISTANCE_MODELS[alphabet])
    return join_neighbours(compute_pairwise_distances(concatenated, model, mapper).distances)


def _insert_duplicates(tree: Tree, duplicate_groups: dict[str, list[str]]) -> Tree:
    """Replace each representative tip by a clade of its identical sequences, with zero-length branches."""
    parents, lengths, names = tree.parents.tolist(), tree.lengths.tolist(), list(tree.names)
    for tip in tree.tips.tolist():
        pending = [(tip, duplicate_groups[names[tip]])]
        while pending:
            node, members = pending.pop()
            names[node], middle = "" if members[1:] else members[0], len(members) // 2
            for subgroup in (members[:middle], members[middle:]) if middle else ():
                pending.append((len(parents), subgroup))
                parents.append(node)
                lengths.append(0.0)
                names.append("")
    return _unroot_tree(build_tree(parents, lengths, names))


def _unroot_tree(tree: Tree) -> Tree:
    """Give the root three children if possible. With one or two distinct sequences, it may have fewer."""
    if len(tree.children[0]) > 2 or len(tree.tips) == 1:
        return tree
    if len(tree.tips) == 2:
        return Tree(np.array([-1, 0, 0]), np.full(3, np.nan), ("", *tree.tip_names))
    return HalfEdgeTree.from_tree(tree, tree.tip_names).to_tree(tree.tip_names)
