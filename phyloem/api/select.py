"""`select`: covariate selection in a non-linear mixed-effects model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from phyloem.api.arguments import (
    NamesLike,
    check_choice,
    check_integer,
    check_run_options,
    convert_to_dict,
    normalise_names,
)
from phyloem.callbacks import Progress, ignore_progress
from phyloem.errors import PhyloemError
from phyloem.formats.tables import TableLike
from phyloem.growth_curves.confirmation import confirm_support
from phyloem.growth_curves.curves import check_parameters, make_curve
from phyloem.growth_curves.inputs import CovariateRoles, read_cohort, read_covariates
from phyloem.growth_curves.pooled import fit_pooled_curve
from phyloem.growth_curves.problem import Entry, SelectionProblem, Support, build_design
from phyloem.growth_curves.refit import fit_null_model
from phyloem.growth_curves.report import build_selection
from phyloem.growth_curves.support_selection import (
    InclusionPosterior,
    RefitCache,
    SaemPath,
    select_by_ebic,
    select_by_inclusion,
)
from phyloem.results.selection import Selection
from phyloem.threads import open_thread_pool, resolve_thread_count

MIN_THREADED_MEASUREMENTS = 20_000  # with fewer, threads only contend for the global interpreter lock
MARGINAL_DEFAULTS = {"linearise": "individual", "chains": 4, "sweeps": 300}


def reject_marginal_options(names: Iterable[str]) -> None:
    """Raise an error if any option of the method "marginal" was given for another method."""
    if name := next(iter(names), None):
        raise PhyloemError(f'`{name}` has no effect with `method="saem"`. Omit it, or give `method="marginal"`.')


def select(
    table: TableLike,
    *,
    id: str,
    time: str,
    response: str,
    curve: str | Callable[..., Any],
    random: NamesLike = (),
    covariates: Any = None,
    method: str = "saem",
    dose: str | None = None,
    candidates: NamesLike = (),
    forced: NamesLike = (),
    categorical: NamesLike = (),
    tree: Any = None,
    axes: int | None = None,
    covariance: str = "full",
    start: Mapping[str, float] | None = None,
    linearise: str = "individual",
    chains: int = 4,
    sweeps: int = 300,
    skip_confirmation: bool = False,
    seed: int = 1,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Selection:
    """Fit a non-linear mixed-effects curve, and select the covariates that affect its parameters.

    Parameters
    ----------
    table : path, data frame or dict of columns
        One row for each measurement. NONMEM's columns EVID, MDV, AMT, ADDL and II are interpreted if present.
    id, time, response : str
        The columns of `table` with the individual, the time and the measured value.
    curve : str or callable
        "logistic", "gompertz", "log-gompertz", "one-compartment", or ``f(time, a, b, ...)``. Write a
        callable with NumPy, to work element by element. An argument called ``dose`` gets the dose.
    random : str or sequence of str, default all
        The parameters that differ between individuals, and that covariates may affect.
    covariates : table or alignment, optional
        The candidates: a table with the `id` column, or sequences named after the individuals.
        Without any, the result is a plain mixed-effects fit.
    method : {"saem", "marginal"}, default "saem"
        Select by minimum eBIC along a spike-and-slab path, or by posterior inclusion probabilities.
    dose : str, optional
        The column of doses, for curves that take one; by default "dose", or else "AMT". It holds either each
        individual's single dose at time 0, or one row for each administration. The curves of repeated doses add up.
    candidates : str or sequence of str
        Columns of `table` itself that are candidates too.
    forced : str or sequence of str
        Covariates, markers or columns of `table` that always act on every random parameter.
    categorical : str or sequence of str
        Covariates whose numbers are codes for categories.
    tree : path, Newick text or tree, optional
        A tree of the individuals. Its leading principal components (axes) are forced covariates.
        Without a tree, the axes come from the markers in `covariates`.
    axes : int, optional
        The number of axes. By default, enough for 95% of a tree's variance, or those marker axes that show
        population structure; at most 20 and one per 10 individuals.
    covariance : {"full", "diagonal"}, default "full"
        Whether the random parameters may be correlated.
    start : dict, optional
        Starting values by parameter. A callable's default arguments serve too; the rest are searched for.
    linearise : {"individual", "population"}, default "individual"
        For "marginal": expand the curve at each individual's fitted values, or at the mean that its
        covariates give it. The second selects false effects when measurements are precise.
    chains : int, default 4
        For "marginal": the number of Markov chains, at least 2.
    sweeps : int, default 300
        For "marginal": the sweeps per chain, at least 20. Unconverged chains run up to eight times as long.
    skip_confirmation : bool, default False
        Report every effect that `method` selects. By default each must also pass a test, at a family-wise error
        rate of 1%, that is robust to outlying and related individuals.
    seed : int, default 1
        The seed of the random number generator.
    threads : int, optional
        The number of threads; by default, all cores. It does not change the result.
    progress : callable, optional
        Called with the fraction done and a short text.

    Returns
    -------
    Selection
        The selected effects, and the maximum-likelihood fit of the model that contains them.

    Raises
    ------
    PhyloemError
        If an input cannot be read, a column, parameter or covariate is unknown, an individual is missing from
        `covariates` or `tree`, an option is invalid or has no effect, or the curve cannot be fitted.

    Examples
    --------
    >>> import phyloem
    >>> result = phyloem.select(
    ...     "data/soybean.csv", id="plot", time="time", response="weight", curve="logistic",
    ...     random=["asymptote", "midpoint"], candidates=["variety", "year"], categorical="year",
    ... )
    >>> [(effect["covariate"], effect["parameter"]) for effect in result.selected]
    [('variety=P', 'asymptote'), ('year=1989', 'asymptote')]
    """
    check_choice("method", method, ("saem", "marginal"))
    check_choice("covariance", covariance, ("full", "diagonal"))
    check_choice("linearise", linearise, ("individual", "population"))
    check_integer("chains", chains, minimum=2)
    check_integer("sweeps", sweeps, minimum=20)
    check_run_options(threads, seed, progress)
    check_integer("axes", 0 if axes is None else axes, minimum=0)
    if method != "marginal":
        settings = {"linearise": linearise, "chains": chains, "sweeps": sweeps}
        reject_marginal_options(name for name, value in settings.items() if value != MARGINAL_DEFAULTS[name])
    roles = CovariateRoles(normalise_names(candidates), normalise_names(forced), normalise_names(categorical))
    threads, progress = resolve_thread_count(threads), progress or ignore_progress
    curve_definition, random = make_curve(curve, convert_to_dict("start", start)), normalise_names(random)
    check_parameters(curve_definition.name, curve_definition.parameters, random)
    random_parameters = (
        tuple(name for name in curve_definition.parameters if name in random) or curve_definition.parameters
    )
    if dose and not curve_definition.takes_dose:
        raise PhyloemError(f"The curve {curve_definition.name} takes no dose. Omit `dose`.")

    warnings: list[str] = []
    cohort = read_cohort(table, id, time, response, dose, curve_definition.takes_dose, warnings)
    data = cohort.measurements
    if data.n_observations <= max(data.n_individuals, len(curve_definition.parameters) + 1):
        raise PhyloemError(
            f"{cohort.table.source_name} has {data.n_observations} measurements of {data.n_individuals} individuals, "
            f"which is too few. Check that {id!r} names the individual, with a row for each of its measurements."
        )
    with open_thread_pool(threads if data.n_observations >= MIN_THREADED_MEASUREMENTS else 1) as mapper:
        forced_covariates, candidate_covariates, kinship = read_covariates(
            cohort, covariates, roles, tree, axes, warnings
        )
        if not candidate_covariates.names and (method == "marginal" or skip_confirmation):
            option = "`skip_confirmation`" if skip_confirmation else '`method="marginal"`'
            raise PhyloemError(f"{option} has no effect without candidates. Give `covariates` or `candidates`.")
        if tree is not None and axes == 0 and (skip_confirmation or not candidate_covariates.names):
            raise PhyloemError("`tree` has no effect with `axes=0` and no effects to confirm. Omit `tree` or `axes`.")
        progress(0, "Fitting without candidates")
        model, pooled, variance = fit_pooled_curve(curve_definition, data, random_parameters, covariance == "diagonal")
        fixed = np.vstack([np.ones(data.n_individuals), forced_covariates.rows])
        null_fit = fit_null_model(build_design(model, fixed, candidate_covariates.rows), pooled, variance)
        refits = RefitCache(SelectionProblem(model, fixed, candidate_covariates.rows, null_fit), seed)
        support: Support = ()
        evidence: SaemPath | InclusionPosterior | None = None
        if candidate_covariates.names and method == "saem":
            support, evidence = select_by_ebic(refits, seed, mapper, progress)
        elif candidate_covariates.names:
            support, evidence = select_by_inclusion(refits, linearise, chains, sweeps, seed, mapper, progress)
        p_values: dict[Entry, float] = {}
        if support and not skip_confirmation:
            progress(0.9, "Confirming the effects")
            support, p_values = confirm_support(refits, support, kinship)
        progress(0.95, "Computing standard errors")
        result = build_selection(
            cohort,
            (time, response),
            forced_covariates,
            candidate_covariates,
            refits,
            support,
            evidence,
            p_values,
            warnings,
        )
    progress(1, "Done")
    return result
