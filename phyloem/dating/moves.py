"""The Metropolis-Hastings moves of the clock model."""

import math

from phyloem.dating.chain import (
    MIXTURE,
    RATE,
    RATE_STEP,
    ROUGHNESS,
    SCALE_STEP,
    VARIATION,
    Chain,
    Clock,
    Priors,
    accept_proposal,
    compute_duration,
    draw_uniform,
    get_clock,
    score_branch,
    score_proposal,
    should_accept,
)
from phyloem.dating.clock_tree import ClockTree, exchange_subtrees, fill_preorder, get_sibling, move_root
from phyloem.dating.coalescent import (
    Coalescent,
    compute_intensity,
    compute_pair_time,
    scale_sizes,
    shift_node,
    tabulate_lineages,
)
from phyloem.jit import lean_kernel, lean_subroutine

# The roughness has a truncated exponential prior. With no upper limit, a burst of branching at one instant would
# attract the nodes and trap the chain.
MIN_ROUGHNESS, MEAN_ROUGHNESS, MAX_ROUGHNESS = 0.3, 1.5, 4.0
# The excess log size before the second oldest node has a truncated half-Cauchy prior.
EXCESS_SCALE, MAX_EXCESS = 0.3, 6.0
TARGET_ACCEPTANCE = 0.4
# A sweep ends with rounds that update random nodes near the root and the population sizes, which mix slowest.
STEPS_PER_ROUND, TIPS_PER_ROUND, MAX_ROUNDS, DESCENT_PROBABILITY = 16, 60, 8, 0.72


@lean_subroutine
def _set_log_likelihood(tree: ClockTree, chain: Chain, node: int, value: float) -> None:
    chain.log_likelihoods[node] = value
    if tree.parents[node] == len(tree.parents) - 1:
        chain.log_likelihoods[get_sibling(tree, node)] = value


@lean_subroutine
def _update_date(
    tree: ClockTree, coalescent: Coalescent, chain: Chain, priors: Priors, clock: Clock, node: int
) -> None:
    dates, state, current = chain.lineages.dates, chain.random_state, chain.log_likelihoods
    parent, first, second = tree.parents[node], tree.children[node, 0], tree.children[node, 1]
    low = coalescent.boundaries[0] if parent < 0 else dates[parent]
    if first < 0:
        low, high = max(low, priors.date_ranges[node, 0]), priors.date_ranges[node, 1]
        branch = node
    else:
        high = min(dates[first], dates[second])
        branch = first if tree.counts[first] < tree.counts[second] else second
    # The width does not depend on the node's own date, so the proposal is symmetric.
    count = tree.counts[branch]
    width = 5 * math.sqrt(1 + count * (1 + clock[1] + clock[2] * count)) / (clock[0] * tree.site_counts[branch])
    if parent < 0:
        width *= draw_uniform(state) ** 2
    uniform = draw_uniform(state)
    date = low + (high - low) * uniform if width > high - low else dates[node] + width * (uniform - 0.5)
    if not low < date < high:
        return
    branch, shift = (first, 2 * (dates[node] - date)) if parent < 0 else (node, date - dates[node])
    upper = score_branch(tree, branch, compute_duration(tree, dates, branch) + shift, clock)
    log_ratio = upper - current[branch] + shift_node(coalescent, chain.lineages, node, date, False)
    has_lower, first_lower, second_lower = parent >= 0 and first >= 0, 0.0, 0.0
    if has_lower:
        first_lower = score_branch(tree, first, dates[first] - date, clock)
        second_lower = score_branch(tree, second, dates[second] - date, clock)
        log_ratio += first_lower + second_lower - current[first] - current[second]
    if should_accept(state, log_ratio):
        shift_node(coalescent, chain.lineages, node, date, True)
        _set_log_likelihood(tree, chain, branch, upper)
        if has_lower:
            current[first], current[second] = first_lower, second_lower


@lean_subroutine
def _update_topology(tree: ClockTree, chain: Chain, priors: Priors, clock: Clock, node: int) -> None:
    """Propose to exchange a child of `node` with a child of its parent, or of any other node of its polytomy."""
    dates, state, current = chain.lineages.dates, chain.random_state, chain.log_likelihoods
    start, end = priors.polytomy_ranges[node, 0], priors.polytomy_ranges[node, 1]
    choice = int(8 * draw_uniform(state))
    first = tree.children[node, choice & 1]
    if choice & 2:
        other = priors.polytomy_nodes[start + int((end - start) * draw_uniform(state))]
        second = tree.children[other, choice >> 2]
    else:
        other, second = tree.parents[node], get_sibling(tree, node)
    if other == node or tree.polytomies[other] != tree.polytomies[node]:
        return
    if dates[first] <= dates[other] or dates[second] <= dates[node]:
        return
    first_score = score_branch(tree, first, dates[first] - dates[other], clock)
    second_score = score_branch(tree, second, dates[second] - dates[node], clock)
    if should_accept(state, first_score + second_score - current[first] - current[second]):
        exchange_subtrees(tree, first, second)
        current[first], current[second] = first_score, second_score


@lean_subroutine
def _update_root(tree: ClockTree, chain: Chain, priors: Priors, clock: Clock) -> None:
    """Propose to move the root to an adjacent branch, with all dates unchanged."""
    dates, state, current = chain.lineages.dates, chain.random_state, chain.log_likelihoods
    root = len(dates) - 1
    child = tree.children[root, int(2 * draw_uniform(state))]
    sibling, grandchild = get_sibling(tree, child), tree.children[child, int(2 * draw_uniform(state))]
    if grandchild < 0 or dates[sibling] <= dates[child]:
        return
    if priors.keep_root and tree.polytomies[child] != 0:  # it may move only within a polytomy at the input's root
        return
    sibling_score = score_branch(tree, sibling, dates[sibling] - dates[child], clock)
    root_score = score_branch(tree, grandchild, dates[grandchild] + dates[child] - 2 * dates[root], clock)
    if should_accept(state, sibling_score + root_score - current[sibling] - current[grandchild]):
        move_root(tree, grandchild)
        current[sibling], current[grandchild], current[child] = sibling_score, root_score, root_score


@lean_subroutine
def _compute_rate_prior_ratio(priors: Priors, rate: float, log_factor: float) -> float:
    if priors.log_rate_precision == 0:
        return log_factor / 2
    return -priors.log_rate_precision * log_factor * (math.log(rate) - priors.log_rate_mean + log_factor / 2)


@lean_subroutine
def _adapt_step(chain: Chain, index: int, adaptation_rate: float, is_accepted: bool) -> None:
    chain.values[index] = min(chain.values[index] * math.exp(adaptation_rate * (is_accepted - TARGET_ACCEPTANCE)), 1.0)


@lean_subroutine
def _update_clock(tree: ClockTree, chain: Chain, priors: Priors, parameter: int, adaptation_rate: float) -> None:
    """Update the `RATE`, the amount of `VARIATION` among branches, or the `MIXTURE` of its two kinds."""
    values, state, log_priors = chain.values, chain.random_state, priors.dispersion_log_priors
    old_value, log_ratio = values[parameter], -log_priors[int(values[VARIATION]), int(values[MIXTURE])]
    if parameter == RATE:
        if priors.log_rate_precision == math.inf:
            return
        log_factor = values[RATE_STEP] * (2 * draw_uniform(state) - 1)
        values[RATE] *= math.exp(log_factor)
        log_ratio += _compute_rate_prior_ratio(priors, old_value, log_factor)
    elif parameter == MIXTURE:
        values[parameter] = int(log_priors.shape[1] * draw_uniform(state))
    else:
        step = int(len(log_priors) ** (draw_uniform(state) ** 2))
        values[parameter] = (old_value + (step if draw_uniform(state) < 0.5 else -step)) % len(log_priors)
    log_ratio += log_priors[int(values[VARIATION]), int(values[MIXTURE])]
    is_accepted = log_ratio > -math.inf and should_accept(
        state, log_ratio + score_proposal(tree, chain, chain.lineages.dates, get_clock(chain, priors))
    )
    if is_accepted:
        accept_proposal(chain)
    else:
        values[parameter] = old_value
    if parameter == RATE:
        _adapt_step(chain, RATE_STEP, adaptation_rate, is_accepted)


@lean_subroutine
def _update_scale(
    tree: ClockTree, coalescent: Coalescent, chain: Chain, priors: Priors, adaptation_rate: float
) -> None:
    """Propose to multiply the time from each inner node to its older child by a factor, and divide the rate by it.

    The population sizes are scaled so that the integral of the rate of coalescence stays the same.
    """
    lineages, proposal, root = chain.lineages, chain.proposal, len(chain.order) - 1
    dates, new_dates = lineages.dates, proposal.dates
    log_factor = chain.values[SCALE_STEP] * (2 * draw_uniform(chain.random_state) - 1)
    factor, log_ratio = math.exp(log_factor), root // 2 * log_factor  # the Jacobian
    rate, additive, multiplicative = get_clock(chain, priors)
    if priors.log_rate_precision < math.inf:
        rate, log_ratio = rate / factor, log_ratio + _compute_rate_prior_ratio(priors, rate, -log_factor)
    fill_preorder(tree.children, chain.order)
    for index in range(root, -1, -1):
        node = chain.order[index]
        first, second = tree.children[node, 0], tree.children[node, 1]
        new_dates[node], proposal.bins[node] = dates[node], lineages.bins[node]
        if first >= 0:
            high = min(new_dates[first], new_dates[second])
            new_dates[node] = high - factor * (min(dates[first], dates[second]) - dates[node])
            if not coalescent.boundaries[0] < new_dates[node] < high:
                return
    tabulate_lineages(coalescent, proposal, chain.bin_values)
    for node in range(root // 2 + 1, root + 1):
        log_ratio += coalescent.log_sizes[lineages.bins[node]] - coalescent.log_sizes[proposal.bins[node]]
    log_size_factor = math.log(compute_intensity(coalescent, proposal) / compute_intensity(coalescent, lineages))
    log_ratio += score_proposal(tree, chain, new_dates, (rate, additive, multiplicative)) - root // 2 * log_size_factor
    is_accepted = should_accept(chain.random_state, log_ratio)
    _adapt_step(chain, SCALE_STEP, adaptation_rate, is_accepted)
    if is_accepted:
        chain.values[RATE] = rate
        accept_proposal(chain)
        scale_sizes(coalescent, log_size_factor)
        for node in range(root + 1):
            dates[node], lineages.bins[node] = new_dates[node], proposal.bins[node]
        for index in range(len(lineages.durations)):
            lineages.durations[index] = proposal.durations[index]


@lean_subroutine
def _compute_size_prior_ratio(coalescent: Coalescent, roughness: float, index: int, step: float) -> float:
    """Return the change in the log prior if `step` is added to `coalescent.coefficients[index]`."""
    values, gaps, log_ratio = coalescent.coefficients, coalescent.knot_gaps, 0.0
    if index > len(gaps):
        ratio = (EXCESS_SCALE**2 + values[index] ** 2) / (EXCESS_SCALE**2 + (values[index] + step) ** 2)
        return math.log(ratio) if values[index] + step < MAX_EXCESS else -math.inf
    for neighbour in index - 1, index + 1:
        if 0 <= neighbour <= len(gaps):
            variance = roughness**2 * gaps[min(index, neighbour)]
            log_ratio -= step * (values[index] - values[neighbour] + step / 2) / variance
    return log_ratio


@lean_subroutine
def _update_sizes(coalescent: Coalescent, chain: Chain) -> None:
    """Update the population sizes, whose logarithms follow a Brownian motion, and the roughness of that motion."""
    state, roughness, node_count = chain.random_state, chain.values[ROUGHNESS], len(chain.order) // 2
    knot_sizes, gaps, weights = coalescent.coefficients, coalescent.knot_gaps, coalescent.weights
    step = 4 * (2 * draw_uniform(state) - 1) / math.sqrt(node_count)
    if should_accept(state, -node_count * step - compute_intensity(coalescent, chain.lineages) * (math.exp(-step) - 1)):
        scale_sizes(coalescent, step)
    node_counts, inverse_sizes, bin_count = chain.node_counts, chain.bin_values, len(chain.node_counts)
    for index in range(bin_count):
        node_counts[index] = 0.0
    for node in range(node_count + 1, len(chain.order)):
        node_counts[chain.lineages.bins[node]] += 1
    square_sum = 0.0
    for knot in range(len(knot_sizes)):
        knot_node_count = 0.0
        for index in range(bin_count):
            knot_node_count += weights[knot, index] ** 2 * node_counts[index]
        is_excess = knot > len(gaps)
        precision = knot_node_count + (2.0 if is_excess else len(gaps) / roughness**2)
        step = 3 * (2 * draw_uniform(state) - 1) / math.sqrt(precision)
        if is_excess:
            step = abs(knot_sizes[knot] + step) - knot_sizes[knot]  # reflected at 0
        log_ratio, full_factor = _compute_size_prior_ratio(coalescent, roughness, knot, step), math.exp(-step)
        for index in range(bin_count):
            weight = weights[knot, index]
            if weight > 0:
                factor = full_factor if weight == 1 else math.exp(-step * weight)
                inverse_sizes[index] = coalescent.inverse_sizes[index] * factor
                width = coalescent.boundaries[index + 1] - coalescent.boundaries[index]
                change = inverse_sizes[index] - coalescent.inverse_sizes[index]
                log_ratio -= compute_pair_time(chain.lineages.durations[index], width) * change
                log_ratio -= node_counts[index] * step * weight
        if should_accept(state, log_ratio):
            knot_sizes[knot] += step
            for index in range(bin_count):
                weight = weights[knot, index]
                if weight > 0:
                    coalescent.log_sizes[index] += step * weight
                    coalescent.inverse_sizes[index] = inverse_sizes[index]
        square_sum += (knot_sizes[knot] - knot_sizes[knot - 1]) ** 2 / gaps[knot - 1] if knot and not is_excess else 0.0
    step = draw_uniform(state) - 0.5
    proposed = roughness * math.exp(step)
    log_ratio = (1 - len(gaps)) * step - square_sum * (1 / proposed**2 - 1 / roughness**2) / 2
    log_ratio -= (proposed - roughness) / MEAN_ROUGHNESS
    if MIN_ROUGHNESS < proposed < MAX_ROUGHNESS and should_accept(state, log_ratio):
        chain.values[ROUGHNESS] = proposed


@lean_kernel
def run_sweeps(
    tree: ClockTree, coalescent: Coalescent, chain: Chain, priors: Priors, sweep_count: int, adaptation_rate: float
) -> None:
    """Update every node `sweep_count` times. The step sizes are tuned unless `adaptation_rate` is 0."""
    root, tip_count = len(chain.order) - 1, len(priors.date_ranges)
    state, round_count = chain.random_state, min(1 + tip_count // TIPS_PER_ROUND, MAX_ROUNDS)
    if math.isnan(chain.log_likelihoods[0]):  # a new chain
        score_proposal(tree, chain, chain.lineages.dates, get_clock(chain, priors))
        accept_proposal(chain)
    for _ in range(sweep_count):
        clock = get_clock(chain, priors)
        for step in range(root + 1 + round_count * STEPS_PER_ROUND):
            node = min(step, root)
            while step > root and tree.children[node, 0] >= 0 and draw_uniform(state) < DESCENT_PROBABILITY:
                node = tree.children[node, int(2 * draw_uniform(state))]
            if step > root and (step - root) % STEPS_PER_ROUND == 0 and draw_uniform(state) < 0.5:
                _update_sizes(coalescent, chain)
            if node >= tip_count or priors.date_ranges[node, 0] < priors.date_ranges[node, 1]:
                _update_date(tree, coalescent, chain, priors, clock, node)
            if node == root:
                _update_root(tree, chain, priors, clock)
            elif priors.polytomy_ranges[node, 1] - priors.polytomy_ranges[node, 0] > 1:
                _update_topology(tree, chain, priors, clock, node)
        _update_scale(tree, coalescent, chain, priors, adaptation_rate)
        _update_clock(tree, chain, priors, int(3 * draw_uniform(state)), adaptation_rate)
