"""Fits of nested site models, ordered so that no likelihood ratio is negative."""

from dataclasses import replace

import numpy as np

from phyloem.estimation.codon_precision import maximise_codon_likelihood
from phyloem.estimation.em import OptimisationResult
from phyloem.estimation.omega_surface import (
    OmegaSurface,
    fit_single_omega,
    replace_classes,
    restart_bimodal_beta,
    restart_omega_classes,
    start_from_pilot,
)
from phyloem.estimation.optimise import TOLERANCE
from phyloem.estimation.partitioned_likelihood import Parameters, PartitionedLikelihood
from phyloem.substitution.codon_blocks import OmegaClasses, get_codon_matrix, get_omega_classes
from phyloem.substitution.codon_parser import apply_genetic_code
from phyloem.substitution.model import Model
from phyloem.substitution.omega_layouts import ABOVE_ONE, WEIGHT, OmegaLayout

ModelFit = OptimisationResult[Parameters]
# From this difference in log-likelihood, a local maximum of either model could change the conclusion.
RESTART_GAIN = 1.0


def convert_classes(classes: OmegaClasses, layout: OmegaLayout) -> OmegaClasses:
    """Return the classes of `layout` that are closest to `classes`, of a model that it nests or that nests it."""
    given = {"p0": 1.0} | classes.named_values
    defaults = np.select([layout.kinds == WEIGHT, layout.kinds == ABOVE_ONE], [0.0, 1.0], layout.initial_values)
    values = np.array([given.get(name, default) for name, default in zip(layout.parameters, defaults, strict=True)])
    for group in layout.weight_groups:
        values[group[-1]] += max(1 - values[group].sum(), 0)
    return OmegaClasses.from_layout(layout, values)


def get_best_fit(*fits: ModelFit) -> ModelFit:
    return max(fits, key=lambda fit: fit.log_likelihood)


def order_nested_fits(
    problem: PartitionedLikelihood, null: ModelFit, alternative: ModelFit
) -> tuple[ModelFit, ModelFit]:
    """Restart each model from the other's maximum where that may be higher, and return the two fits."""
    null_classes, classes = (get_omega_classes(fit.parameters.models[0]) for fit in (null, alternative))
    if (gain := alternative.log_likelihood - null.log_likelihood) > TOLERANCE:
        start = replace_classes(problem, alternative.parameters, convert_classes(classes, null_classes.layout))
        if problem.compute_log_likelihood(start) > null.log_likelihood - RESTART_GAIN * (gain > RESTART_GAIN):
            null = get_best_fit(null, maximise_codon_likelihood(problem, start))
    if alternative.log_likelihood < null.log_likelihood:
        null_classes = get_omega_classes(null.parameters.models[0])
        nested = replace_classes(problem, null.parameters, convert_classes(null_classes, classes.layout))
        alternative = replace(null, parameters=nested)  # the same process, in the alternative's parameters
    return null, alternative


class SiteModelFitter:
    """Fits site models to one alignment, each once. `start` has the model M0."""

    def __init__(self, problem: PartitionedLikelihood, start: Parameters) -> None:
        self.problem = problem
        self.pilot = fit_single_omega(problem, start)
        self.fits: dict[str, ModelFit] = {}
        self.ordered_pairs: set[tuple[str, str]] = set()

    def fit_model(self, text: str) -> ModelFit:
        """Fit a model that has no class of omega above 1, from the pilot fit."""
        if text not in self.fits:
            pilot_model, patterns = self.pilot.models[0], self.problem.likelihoods[0].patterns
            model = apply_genetic_code(Model(text), get_codon_matrix(pilot_model).alphabet.genetic_code)
            model = model.with_blocks(
                model.matrix.copy_start(model, pilot_model, patterns), pilot_model.frequency_block
            )
            start = start_from_pilot(self.problem, self.pilot, model)
            fit = maximise_codon_likelihood(self.problem, start, min_lbfgs_steps=4)
            self.fits[text] = restart_bimodal_beta(self.problem, fit)
        return self.fits[text]

    def fit_nested_models(self, null_text: str, alternative_text: str) -> tuple[ModelFit, ModelFit]:
        """Fit a null model, and from it an alternative that differs only in having a free omega above 1."""
        problem, null = self.problem, self.fit_model(null_text)
        if (alternative := self.fits.get(alternative_text)) is None:
            model, template = null.parameters.models[0], Model(alternative_text)
            nested = convert_classes(get_omega_classes(model), get_omega_classes(template).layout)
            classes = OmegaSurface(problem.likelihoods[0], model, null.parameters.lengths).fit_classes(nested)[0]
            # Without a positive class, the null's exact values are a better start than the interpolated ones.
            has_positive_class = classes.weights[-1] > 2e-4 and (classes.omegas[-1] > 1.01 or not nested.weights[-1])
            start = replace_classes(problem, null.parameters, classes if has_positive_class else nested)
            alternative = maximise_codon_likelihood(problem, start, min_lbfgs_steps=2 * has_positive_class)
            if alternative.log_likelihood > null.log_likelihood + RESTART_GAIN:
                alternative = restart_omega_classes(problem, alternative)
            alternative = restart_bimodal_beta(problem, alternative)
        # The other null can only raise the alternative, so a pair stays in order.
        if (null_text, alternative_text) not in self.ordered_pairs:
            self.fits[null_text], self.fits[alternative_text] = order_nested_fits(problem, null, alternative)
            self.ordered_pairs.add((null_text, alternative_text))
        return self.fits[null_text], self.fits[alternative_text]
