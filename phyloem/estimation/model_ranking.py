"""Fits candidate models to one partition and ranks them by BIC. Each fit starts from that of a similar model."""

from dataclasses import dataclass, replace
from functools import cache
from math import inf, log

from phyloem.estimation.initialisation import apply_empirical_frequencies
from phyloem.estimation.optimise import TOLERANCE, has_degenerate_category, maximise_likelihood, run_multistart
from phyloem.estimation.partitioned_likelihood import Parameters, ParameterVector, PartitionedLikelihood
from phyloem.substitution.catalogue import DNA_MODELS
from phyloem.substitution.model import Model

# A candidate whose log-likelihood is this far below what the best BIC requires is fitted only to a loose tolerance.
LOOSE_DEFICIT = 10.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """upper_bound : on the log-likelihood at convergence; is_complete : False if the fit was abandoned early."""

    parameters: Parameters
    log_likelihood: float
    n_parameters: int
    bic: float
    upper_bound: float
    is_complete: bool

    @property
    def model(self) -> Model:
        return self.parameters.models[0]


def get_matrix_key(model: Model) -> tuple:
    return tuple(block.structure_key for block in model.blocks.values() if block.role.defines_matrix)


def get_heterogeneity_key(model: Model) -> tuple:
    return model.ascertained, *(block.structure_key for block in model.blocks.values() if not block.role.defines_matrix)


def replace_heterogeneity(model: Model, source: Model) -> Model:
    """Return the matrix of `model` with the rate heterogeneity of `source`."""
    blocks = (block for block in source.blocks.values() if not block.role.defines_matrix)
    return model.remove_rate_heterogeneity().with_blocks(*blocks)


@cache
def is_nested(submodel: str, supermodel: str) -> bool:
    """Return whether the DNA rate matrix `submodel` is a special case of `supermodel`."""
    if submodel not in DNA_MODELS or supermodel not in DNA_MODELS:
        return False
    inner, outer = DNA_MODELS[submodel], DNA_MODELS[supermodel]
    same_classes = len(set(zip(inner.digits, outer.digits, strict=True))) == len(set(outer.digits))
    return same_classes and inner.equal_frequencies == outer.equal_frequencies


class ModelRanker:
    """The candidates fitted so far to the single-partition `problem`.

    pilot : a fit of a general model, from which the first candidates start
    scale : fix the branch lengths of `pilot` up to one estimated factor
    site_count : the sample size of BIC, by default the partition's
    """

    def __init__(
        self, problem: PartitionedLikelihood, pilot: Parameters, *, scale: bool = False, site_count: int | None = None
    ) -> None:
        self.problem, self.pilot, self.scale = problem, pilot, scale
        self.patterns = problem.likelihoods[0].patterns
        self.n_lengths = 1 if scale else len(problem.free_branches)
        self.parameter_cost = log(site_count or problem.n_sites) / 2
        self.candidates: dict[tuple[tuple, tuple], Candidate] = {}
        self.best_bic = inf
        # A candidate that is selected whatever its BIC, because the others do not reproduce the data's homoplasy.
        self.preferred: Candidate | None = None

    @property
    def best(self) -> Candidate:
        return self.preferred or min(self.candidates.values(), key=lambda candidate: candidate.bic)

    def get_required_log_likelihood(self, model: Model) -> float:
        """The log-likelihood with which `model` would tie with the best candidate."""
        return (self.n_lengths + model.n_parameters) * self.parameter_cost - self.best_bic / 2

    def list_candidates_like(self, model: Model) -> list[Candidate]:
        """The candidates that have the same kind of rate heterogeneity as `model`."""
        heterogeneity = get_heterogeneity_key(model)
        return [candidate for key, candidate in self.candidates.items() if key[1] == heterogeneity]

    def build_start(self, model: Model) -> Parameters:
        """Initialise `model` from the closest candidate with the same rate heterogeneity, or else from the best one.

        Without a fitted supermodel, the exchangeabilities come from a candidate with the same matrix.
        """
        similar, matrix = self.list_candidates_like(model), get_matrix_key(model)
        supermodels = [other for other in similar if is_nested(model.matrix.name, other.model.matrix.name)]
        same_matrix = [other for key, other in self.candidates.items() if key[0] == matrix]
        nearest = min(supermodels, key=lambda other: other.log_likelihood, default=None)
        base = nearest or min(similar or same_matrix, key=lambda other: other.bic, default=None)
        parameters = base.parameters if base else self.pilot
        base_model = parameters.models[0]
        matrix_source = same_matrix[-1].model if same_matrix and not nearest else base_model
        start = model.map_estimated_blocks(
            lambda block: block.copy_start(
                model, matrix_source if block.role.defines_matrix else base_model, self.patterns
            )
        )
        return replace(parameters, models=(apply_empirical_frequencies(start, self.patterns),))

    def fit_start(self, start: Parameters, *, loose_tolerance: float | None = None) -> Candidate:
        """Fit the model of `start`, and record it unless it is degenerate or has been fitted better.

        loose_tolerance : for a candidate that is far from the best, as a fraction of its deficit. With None, a
            candidate is abandoned as soon as it cannot be the best.
        """
        required, upper_bound = self.get_required_log_likelihood(start.models[0]), inf

        def should_abort(log_likelihood: float, predicted_gain: float, _: Parameters) -> bool:
            nonlocal upper_bound
            upper_bound = log_likelihood + 10 * predicted_gain + 1
            if loose_tolerance is None:
                return upper_bound < required
            deficit = required - log_likelihood
            return deficit > LOOSE_DEFICIT and predicted_gain < loose_tolerance * deficit

        parameter_vector = ParameterVector(self.problem, start, lengths=not self.scale, scale=self.scale)
        result = maximise_likelihood(
            self.problem, start, parameter_vector=parameter_vector, tolerance=4 * TOLERANCE, should_abort=should_abort
        )
        upper_bound = result.log_likelihood + 0.1 if result.converged else upper_bound
        is_complete = result.converged or loose_tolerance is not None
        return self.add_candidate(result.parameters, result.log_likelihood, upper_bound, is_complete)

    def restart_candidate(self, candidate: Candidate) -> None:
        """Look for a higher maximum of the candidate's model."""
        result = maximise_likelihood(self.problem, candidate.parameters, tolerance=4 * TOLERANCE)
        result = run_multistart(self.problem, result)
        self.add_candidate(result.parameters, result.log_likelihood, result.log_likelihood + 0.1, True)

    def add_candidate(
        self, parameters: Parameters, log_likelihood: float, upper_bound: float, is_complete: bool
    ) -> Candidate:
        model = parameters.models[0]
        n_parameters, key = self.n_lengths + model.n_parameters, (get_matrix_key(model), get_heterogeneity_key(model))
        bic = 2 * (n_parameters * self.parameter_cost - log_likelihood)
        candidate = Candidate(parameters, log_likelihood, n_parameters, bic, upper_bound, is_complete)
        is_degenerate = bool(self.candidates) and has_degenerate_category(self.problem, parameters)
        if not is_degenerate and (key not in self.candidates or bic < self.candidates[key].bic):
            self.candidates[key], self.best_bic = candidate, min(self.best_bic, bic)
        return candidate
