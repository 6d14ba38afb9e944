"""Whether a model reproduces the homoplasy of an alignment: its columns' returns to states that they already have.

The statistic is the number of distinct states in a column, given its parsimony score and its number of residues. It
depends strongly on how few states each site accepts. It depends little on which states those are, on the branch
lengths or on the distribution of rates.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Array, Indices, Process
from phyloem.estimation.parsimony_counts import score_patterns
from phyloem.jit import lean_kernel
from phyloem.sequences.patterns import Patterns

# The number of simulated columns is the number of residues divided by the number of tips, within the bounds.
_SIMULATED_RESIDUES, _COLUMN_COUNT_BOUNDS = 1_000_000, (4_000, 30_000)
# Columns are compared within strata of parsimony score and of coverage. Each score below 16 has its own stratum.
_STRATA_PER_LOG_SCORE, _COVERAGE_STRATA = 16, 5


class ExcessHomoplasy(NamedTuple):
    """mean : how many more distinct states a simulated column has than an observed one of the same stratum."""

    mean: float
    standard_error: float

    @property
    def z_score(self) -> float:
        return self.mean / max(self.standard_error, 1e-12)


def measure_excess_homoplasy(likelihood: Likelihood, process: Process) -> ExcessHomoplasy:
    """Compare the data of `likelihood` with columns simulated under `process`, with the same missing residues.

    Every call uses the same random numbers, so the result is nearly continuous in `process`.
    """
    patterns, children, alphabet = likelihood.patterns, likelihood.children, likelihood.patterns.alphabet
    column_count = int(np.clip(_SIMULATED_RESIDUES // len(patterns.codes), *_COLUMN_COUNT_BOUNDS))
    generator, unknown = np.random.default_rng(0), np.uint8(alphabet.unknown_code)
    is_missing = patterns.codes >= alphabet.n_states  # simulated columns have no ambiguity codes
    sources = generator.choice(len(patterns.weights), column_count, p=patterns.weights / patterns.weights.sum())
    codes = _sample_tip_states(process, children, column_count, generator)
    codes[is_missing.take(sources, axis=1)] = unknown
    simulated = Patterns(codes, np.ones(column_count), np.arange(column_count), alphabet)
    observed = Patterns(np.where(is_missing, unknown, patterns.codes), patterns.weights, sources[:0], alphabet)
    strata, state_counts = _stratify_columns(observed, children)
    simulated_strata, simulated_state_counts = _stratify_columns(simulated, children)
    sizes = np.bincount(simulated_strata, minlength=strata.max() + 1)
    expected_counts = np.bincount(simulated_strata, simulated_state_counts, len(sizes)) / np.maximum(sizes, 1)
    residuals, site_count = (expected_counts[strata] - state_counts) * (sizes[strata] > 0), patterns.weights.sum()
    mean = float(patterns.weights @ residuals / site_count)
    variance = patterns.weights @ (residuals - mean) ** 2 / site_count
    return ExcessHomoplasy(mean, float(variance * (1 / site_count + 1 / column_count)) ** 0.5)


def _stratify_columns(patterns: Patterns, children: Indices) -> tuple[Indices, Indices]:
    """Return each pattern's stratum, and its number of distinct states."""
    residue_counts = patterns.code_counts[:, : patterns.alphabet.n_states]
    scores = score_patterns(patterns, children, np.arange(len(patterns.weights)), patterns.weights)[0]
    score_strata = (_STRATA_PER_LOG_SCORE * np.log1p(scores)).astype(np.int64)
    coverage_strata = (_COVERAGE_STRATA - 1) * residue_counts.sum(1) // len(patterns.codes)
    return score_strata * _COVERAGE_STRATA + coverage_strata, np.count_nonzero(residue_counts, axis=1)


def _sample_tip_states(
    process: Process, children: Indices, column_count: int, generator: np.random.Generator
) -> NDArray[np.uint8]:
    """Return (n_tips, column_count) states, drawn by inversion of P(t).

    The simulator of substitution events would use a different random number for each event whenever `process` changes.
    """
    tip_count, n_states = len(children) + 1, process.n_states
    cumulative_priors = process.root_priors.ravel().cumsum()
    quantiles = (np.arange(column_count) + 0.5) / column_count * cumulative_priors[-1]
    components, root_states = np.divmod(np.searchsorted(cumulative_priors, quantiles), n_states)
    eigensystem = process.select_eigensystems(np.zeros(1, np.int64))
    states = np.empty((2 * tip_count - 1, column_count), np.uint8)
    states[-1] = root_states
    # The invariant class is the last component.
    transitions = np.tile(np.eye(n_states), (len(process.rates) + 1, 1, 1))
    for parent in range(len(states) - 1, tip_count - 1, -1):
        for child in children[parent - tip_count]:
            transitions[:-1] = eigensystem.compute_transition_matrix(process.lengths[child] * process.rates)
            _sample_end_states(transitions, components, states[parent], generator.random(column_count), states[child])
    return states[:tip_count]


@lean_kernel
def _sample_end_states(
    transitions: Array, components: NDArray, start_states: NDArray, uniforms: Array, end_states: NDArray
) -> None:
    """Fill `end_states`. The start state has the first interval of (0, 1), so most columns need one comparison."""
    for column in range(len(components)):
        start = state = np.int64(start_states[column])
        row = transitions[components[column], start]
        remainder = uniforms[column] - row[start]
        for other_state in range(len(row)):
            if remainder < 0:
                break
            if other_state != start:
                state, remainder = np.int64(other_state), remainder - row[other_state]
        end_states[column] = state
