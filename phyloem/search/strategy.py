"""The schedule of search steps. Chains run each step independently, and therefore in parallel."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phyloem.search.evaluator import ScoredTree, TreeEvaluator
from phyloem.search.fusion import collect_clades
from phyloem.search.interchanges import run_exact_interchanges
from phyloem.search.rate_classes import RateApproximation, assign_mean_rates, omit_unlikely_categories
from phyloem.search.spr_context import SprSettings
from phyloem.sequences.alphabet import DNA
from phyloem.threads import Mapper

QUICK_SPR = SprSettings(
    shortlist_size=3,
    max_parsimony_z=1.0,
    max_nni_parsimony_z=3.0,
    expansion_cutoff=5.0,
    three_branch_cutoff=5.0,
    skips_dominated=True,
)
ANNEALING_SPR = SprSettings(shortlist_size=3, max_parsimony_z=1.2, max_nni_parsimony_z=2.2, three_branch_cutoff=4.0)
STANDARD_SPR = SprSettings(
    shortlist_size=6,
    max_parsimony_z=2.0,
    max_nni_parsimony_z=3.5,
    expansion_cutoff=8.0,
    three_branch_cutoff=7.0,
    five_branch_cutoff=2.0,
    tolerance=0.3,
    skips_dominated=True,
)
THOROUGH_SPR = SprSettings(
    shortlist_size=10,
    max_parsimony_z=3.0,
    max_nni_parsimony_z=99.0,
    expansion_cutoff=10.0,
    three_branch_cutoff=15.0,
    five_branch_cutoff=6.0,
    tolerance=0.1,
)
NEAR_TIE_SPR = SprSettings(
    shortlist_size=6,
    max_parsimony_z=2.0,
    max_nni_parsimony_z=3.0,
    expansion_cutoff=2.0,
    three_branch_cutoff=6.0,
    five_branch_cutoff=3.0,
    tolerance=0.1,
)
# Up to this many tips, exact refits are cheap enough to spend on the last tenths of a log-likelihood unit.
MAX_SMALL_TREE_TIPS = 150
# Up to this many tips, the whole schedule is so cheap for DNA that it always runs.
MAX_TINY_TREE_TIPS = 50
NEAR_TIE_TOLERANCE = 0.5
# Of the refit after a chain's step. The final steps refit more precisely.
CHAIN_TOLERANCE = 0.02

Action = Callable[[TreeEvaluator, ScoredTree, np.random.Generator, Mapper], ScoredTree]
# Takes the best log-likelihood before and after a step, and those of the chains.
StoppingRule = Callable[[float, float, list[float]], bool]


class SearchStep(NamedTuple):
    """One step of the schedule.

    from_best : each chain starts from the best tree so far
    single_chain : only one chain continues
    fused : the other trees are then fused into the best tree
    stopping_rules : if any holds, the search skips to its `single_chain` steps
    """

    action: Action
    from_best: bool = False
    single_chain: bool = False
    fused: bool = False
    stopping_rules: tuple[StoppingRule, ...] = ()

    def has_converged(self, earlier_best: ScoredTree, best: ScoredTree, chain_trees: list[ScoredTree]) -> bool:
        values = earlier_best.log_likelihood, best.log_likelihood, [tree.log_likelihood for tree in chain_trees]
        return any(rule(*values) for rule in self.stopping_rules)


def do_chains_agree(_: float, best: float, chain_values: list[float]) -> bool:
    return min(chain_values) > best - 0.2


def is_best_repeated(earlier_best: float, best: float, chain_values: list[float]) -> bool:
    return min(earlier_best, max(chain_values)) > best - 0.05


def has_stalled(earlier_best: float, best: float, _: list[float]) -> bool:
    return best < earlier_best + 0.5


def plan_search(search: str, evaluator: TreeEvaluator, has_start_tree: bool) -> list[SearchStep]:
    """List the steps of a `search`. With `has_start_tree`, it starts from the user's tree and builds no other."""
    is_small, is_tiny = (len(evaluator.names) <= limit for limit in (MAX_SMALL_TREE_TIPS, MAX_TINY_TREE_TIPS))
    # On many protein sequences, a search that uses mean rates throughout or stops early often misses the best tree.
    is_dna = all(patterns.alphabet == DNA for patterns in evaluator.partition_patterns)
    # The log-likelihood barriers between local optima grow with the number of patterns.
    pattern_count = sum(len(patterns.weights) for patterns in evaluator.partition_patterns)
    temperature_scale = max(1.0, (pattern_count / 2000) ** 0.5)

    def plan_annealing(temperature: float, n_rounds: int, *rules: StoppingRule, from_best: bool = False) -> SearchStep:
        temperatures = (temperature_scale * temperature * (1 - np.arange(n_rounds) / n_rounds)).tolist()
        approximation = assign_mean_rates if is_dna or not from_best else omit_unlikely_categories
        action = partial(optimise_tree, STANDARD_SPR, approximation, CHAIN_TOLERANCE, temperatures=temperatures)
        # Two chains often converge to the same inferior local optimum on a small tree, but rarely on a large one.
        return SearchStep(
            action, from_best, fused=True, stopping_rules=rules if is_small else (*rules, do_chains_agree)
        )

    quick_step = SearchStep(partial(optimise_tree, QUICK_SPR, assign_mean_rates, 0.1))
    # One NNI can shift the rate of an outlying partition, but hardly changes the estimates on a large tree.
    max_z_score = 0.05 if not is_small else 1.0 if len(evaluator.partition_patterns) > 1 else 0.5
    final_actions: list[Action] = [
        partial(optimise_tree, THOROUGH_SPR if is_small else STANDARD_SPR, omit_unlikely_categories, 0.005),
        *[refine_near_ties] * is_small,
        partial(run_exact_interchanges, max_z_score),
    ]
    final_steps = [SearchStep(action, from_best=True, single_chain=True) for action in final_actions]
    if search == "fast":
        if is_small and is_dna:
            return [quick_step, plan_annealing(4.0, 3), *final_steps]
        thorough_step = SearchStep(partial(optimise_tree, THOROUGH_SPR, assign_mean_rates, 0.005))
        return [quick_step, thorough_step, *[final_steps[0], final_steps[-1]] * is_small]
    restart_steps = [SearchStep(partial(restart_from_parsimony, 6 if is_tiny and is_dna else 1)), quick_step]
    # The initial temperature and the number of rounds: from each starting tree, and then from the best tree.
    if not is_small:
        exploration, *intensification = (7.5, 9), (5.0, 6)
    elif is_dna or is_tiny:
        exploration, *intensification = (6.0, 7), (3.5, 6), (2.0, 3)
    else:
        exploration, *intensification = (10.0, 12), (7.0, 10), (4.0, 8)
    restart_rules: list[StoppingRule] = []
    if is_dna and not (is_tiny or has_start_tree):
        restart_rules = [is_best_repeated]
    elif is_tiny and not (is_dna or has_start_tree):
        restart_rules = [do_chains_agree]
    return [
        quick_step,
        plan_annealing(*exploration),
        *restart_steps * (not has_start_tree),
        plan_annealing(*exploration, *restart_rules),
        *(plan_annealing(*schedule, from_best=True) for schedule in intensification),
        *[plan_annealing(3.5, 4, has_stalled, from_best=True)] * (0 if is_small else 5),
        *final_steps,
    ]


def restart_from_parsimony(
    n_trees: int, evaluator: TreeEvaluator, scored_tree: ScoredTree, generator: np.random.Generator, mapper: Mapper
) -> ScoredTree:
    """Return the most likely of `n_trees` new parsimony trees."""
    with evaluator.acquire_spr_search(generator) as spr_search:
        trees = [spr_search.build_parsimony_tree() for _ in range(n_trees)]
    distinct_trees = {frozenset(collect_clades(tree)): tree for tree in trees}
    return get_best_tree(
        evaluator.refit_tree(tree, scored_tree.parameters, optimise_models=False, mapper=mapper, tolerance=3.0)
        for tree in distinct_trees.values()
    )


def get_best_tree(scored_trees: Iterable[ScoredTree]) -> ScoredTree:
    return max(scored_trees, key=lambda scored_tree: scored_tree.log_likelihood)


def optimise_tree(
    settings: SprSettings,
    approximation: RateApproximation,
    tolerance: float,
    evaluator: TreeEvaluator,
    scored_tree: ScoredTree,
    generator: np.random.Generator,
    mapper: Mapper,
    *,
    temperatures: Sequence[float] = (),
) -> ScoredTree:
    """Run SPR rounds with `settings` up to a local optimum, and refit that to `tolerance`.

    temperatures : of rounds of simulated annealing that come first, in which a subtree may move to a less likely target
    """
    with evaluator.acquire_spr_search(generator, scored_tree, approximation) as spr_search, spr_search.cache_moves():
        for value in temperatures:
            spr_search.run_spr_round(ANNEALING_SPR._replace(temperature=value, min_newton_gain=0.02 * value))
        spr_search.run_spr_rounds(settings, min_gain=0.01 if len(evaluator.names) <= MAX_SMALL_TREE_TIPS else 0.1)
        return evaluator.refit_tree(
            spr_search.tree, scored_tree.parameters, optimise_models=True, mapper=mapper, tolerance=tolerance
        )


def refine_near_ties(
    evaluator: TreeEvaluator, scored_tree: ScoredTree, generator: np.random.Generator, mapper: Mapper
) -> ScoredTree:
    """Run a best-first search over the trees that nearly tie with the best, refitting each exactly.

    The kernel scores a move with only the adjacent branches optimised, and some gains need two moves.
    """
    visited_log_likelihoods, queue = [scored_tree.log_likelihood], [scored_tree]
    # After the first tree, only the subtrees that had a close move, or are near a changed node, are pruned.
    initial_tree, has_close_move = scored_tree.tree, np.ones(len(scored_tree.tree.back), bool)
    for _ in range(8):
        min_log_likelihood = scored_tree.log_likelihood - NEAR_TIE_TOLERANCE
        if not (queue := [queued_tree for queued_tree in queue if queued_tree.log_likelihood > min_log_likelihood]):
            break
        queue.remove(start_tree := get_best_tree(queue))
        is_near_change = start_tree.tree.find_nearby_nodes(start_tree.tree.find_changed_nodes(initial_tree))
        with evaluator.acquire_spr_search(generator, start_tree, omit_unlikely_categories) as spr_search:
            pruned_edges, neighbours_by_gain = spr_search.list_pruned_edges(), {}
            pruned_edges = pruned_edges[has_close_move[pruned_edges] | is_near_change[pruned_edges // 3]]
            has_close_move[pruned_edges] = False
            for neighbour in spr_search.iterate_neighbours(NEAR_TIE_SPR, pruned_edges):
                has_close_move[neighbour.pruned_edge] |= neighbour.gain > -2.0
                if neighbour.gain > -0.8 and abs(neighbour.pattern_gains).max() > 0.02:
                    neighbours_by_gain[round(neighbour.gain, 1)] = neighbour
            trees = [
                spr_search.apply_move(start_tree.tree, neighbour.pruned_edge, neighbour.path[-1])
                for _, neighbour in sorted(neighbours_by_gain.items(), reverse=True)[:4]
            ]
        for tree in trees:
            refitted_tree = evaluator.refit_tree(
                tree, start_tree.parameters, optimise_models=False, mapper=mapper, min_log_likelihood=min_log_likelihood
            )
            if all(abs(refitted_tree.log_likelihood - value) > 0.01 for value in visited_log_likelihoods):
                visited_log_likelihoods.append(refitted_tree.log_likelihood)
                queue.append(refitted_tree)
                scored_tree = get_best_tree([scored_tree, refitted_tree])
    return scored_tree
