"""Runs the requested likelihood ratio tests on one gene, and tabulates its sites and branches."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from phyloem.callbacks import Progress
from phyloem.dnds.branch_models import BranchSiteFitter, ForegroundLikelihood, fit_branch_model
from phyloem.dnds.empirical_bayes import SitePosteriors, compute_foreground_posteriors, compute_site_posteriors
from phyloem.dnds.foreground import get_branch_classes
from phyloem.dnds.site_models import ModelFit, SiteModelFitter
from phyloem.dnds.tables import build_branch_table, build_site_table
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.topology import Topology
from phyloem.errors import PhyloemError
from phyloem.estimation.codon_precision import SinglePrecisionLikelihood
from phyloem.estimation.dataset import Dataset
from phyloem.estimation.initialisation import build_initial_parameters
from phyloem.estimation.partitioned_likelihood import Array, Parameters, PartitionedLikelihood
from phyloem.results.dnds import DnDs
from phyloem.results.record import Record
from phyloem.substitution.codon_blocks import get_codon_matrix, get_omega_classes
from phyloem.threads import Mapper
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import Tree


class SiteTest(NamedTuple):
    """The p-value is `tail_weight` times the tail of chi-squared with `degrees_of_freedom`, or 1 for no gain."""

    null: str
    alternative: str
    degrees_of_freedom: int
    tail_weight: float = 1.0


SITE_TESTS = {
    # Under the null, omega2 is at its bound and its weight may be zero. This mixture is that of HyPhy's BUSTED.
    "gene": SiteTest("M3a+MH+G3", "M3s+MH+G3", 2, 0.5),
    "m1a-m2a": SiteTest("M1a", "M2a", 2),
    "m7-m8": SiteTest("M7", "M8", 2),
    "m8a-m8": SiteTest("M8a", "M8", 1),
}


class CompletedTest(NamedTuple):
    """parameters : under which to count substitutions; branch_columns : values for each node of the `Topology`."""

    record: Record
    parameters: Parameters
    sites: SitePosteriors | None = None
    branch_columns: dict[str, list] = {}


def adjust_holm(p_values: Array) -> Array:
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


def _describe_model(name: str, fit: ModelFit) -> Record:
    model = fit.parameters.models[0]
    classes = get_omega_classes(model)
    omegas = classes.omegas.tolist()
    indices = classes.layout.matrix_index or [(index,) for index in range(len(omegas))]
    rows: list[dict[str, Any]] = [
        {"omega": omegas[index[0]], "weight": weight}
        | ({"foreground_omegas": [omegas[matrix] for matrix in index[1:]]} if index[1:] else {})
        for index, weight in zip(indices, classes.weights.tolist(), strict=True)
    ]
    shape = {} if model.gamma_shape is None else {"gamma_shape": model.gamma_shape}
    parameters = {key: value for key, value in classes.named_values.items() if key != "p_unchanged"}
    rates = get_codon_matrix(model).rates
    return Record(name=name, **rates, **shape, omega_classes=rows, omega_parameters=parameters, converged=fit.converged)


def _build_test_record(name: str, test: SiteTest, null: ModelFit, alternative: ModelFit) -> Record:
    statistic = 2 * (alternative.log_likelihood - null.log_likelihood)
    # A gain within the optimiser's tolerance is no gain.
    p_value = test.tail_weight * float(chdtrc(test.degrees_of_freedom, statistic)) if statistic > 2e-3 else 1.0
    return Record(
        name=name,
        null_log_likelihood=null.log_likelihood,
        alternative_log_likelihood=alternative.log_likelihood,
        statistic=statistic,
        degrees_of_freedom=test.degrees_of_freedom,
        p_value=p_value,
        null_model=_describe_model(test.null, null),
        alternative_model=_describe_model(test.alternative, alternative),
    )


class GeneAnalysis:
    """The tests of one codon `dataset`, whose model is M0, on `tree` with its foreground marks."""

    def __init__(self, dataset: Dataset, tree: Tree, mapper: Mapper, progress: Progress) -> None:
        self.dataset, self.tree, self.mapper, self.progress = dataset, tree, mapper, progress
        self.site_posteriors: dict[Parameters, SitePosteriors] = {}
        classes = get_branch_classes(tree)
        # As in codeml, the two branches at a root stay apart if they differ in class.
        is_rooted = len(tree.children[0]) == 2 and np.ptp(classes[tree.children[0]]) > 0
        self.topology = topology = Topology.from_tree(tree, dataset.alignment.names, rooted=bool(is_rooted))
        self.problem = PartitionedLikelihood.from_patterns(
            dataset.patterns, topology.children, topology.is_branch, mapper=mapper
        )
        self.likelihood, self.branch_classes = self.problem.likelihoods[0], np.zeros(topology.n_nodes, np.int64)
        has_branch = topology.branch_index >= 0
        np.maximum.at(self.branch_classes, topology.branch_index[has_branch], classes[has_branch])

    @cached_property
    def fitter(self) -> SiteModelFitter:
        lengths = self.topology.gather_lengths(np.maximum(self.tree.lengths, 0))
        return SiteModelFitter(self.problem, build_initial_parameters(self.problem, self.dataset.models, lengths))

    def run_tests(self, names: Sequence[str]) -> DnDs:
        self._check_foreground(names)
        # Both tests against M8 must see the same maximum, which the later one's null may still raise.
        for name in ("m8a-m8", "m7-m8") if {"m7-m8", "m8a-m8"} <= set(names) else ():
            self.fitter.fit_nested_models(*SITE_TESTS[name][:2])
        completed = []
        for index, name in enumerate(names):
            self.progress(index / len(names), f"Running the {name} test")
            run_test = {"branch": self._run_branch_test, "branch-site": self._run_branch_site_test}.get(name)
            completed.append(run_test() if run_test else self._run_site_test(name))
        columns = {key: values for test in completed for key, values in test.branch_columns.items()}
        tree, branches = build_branch_table(self.tree, self.topology, self.likelihood, completed[0].parameters, columns)
        warnings = tuple(
            f"The fit of {model.name} has not converged."
            for test in completed
            for model in (test.record.null_model, test.record.alternative_model)
            if not model.converged
        )
        return DnDs(
            sequences=self.dataset.alignment.n_sequences,
            codons=self.dataset.alignment.n_columns,
            tests=tuple(test.record for test in completed),
            sites=build_site_table(
                self.dataset.patterns[0], {test.record.name: test.sites for test in completed if test.sites}
            ),
            branches=branches,
            tree=tree,
            warnings=warnings,
        )

    def _check_foreground(self, names: Sequence[str]) -> None:
        classes = self.branch_classes[self.problem.free_branches]
        if "branch" in names and not classes.any():
            raise PhyloemError(
                "The branch test needs a foreground branch with data. Set `foreground`, or mark it in the tree with #1."
            )
        if "branch-site" in names and get_branch_classes(self.tree).any() and not classes.any():
            raise PhyloemError("No branch of `foreground` has residues on both of its sides. Choose another branch.")
        if {"branch", "branch-site"} & set(names) and classes.all():
            raise PhyloemError(
                "Every branch is in `foreground`, so none is left to compare with. Leave one class of branches "
                "unmarked, or use a site test."
            )

    def _run_site_test(self, name: str) -> CompletedTest:
        null, alternative = self.fitter.fit_nested_models(*SITE_TESTS[name][:2])
        record = _build_test_record(name, SITE_TESTS[name], null, alternative)
        if (parameters := alternative.parameters) not in self.site_posteriors:
            self.site_posteriors[parameters] = compute_site_posteriors(
                SinglePrecisionLikelihood(self.likelihood), parameters
            )
        return CompletedTest(record, parameters, self.site_posteriors[parameters])

    def _run_branch_test(self) -> CompletedTest:
        problem, null = ForegroundLikelihood(self.problem, self.branch_classes), self.fitter.fit_model("M0")
        alternative = fit_branch_model(problem, null)
        test = SiteTest("M0", "branch", len(np.unique(self.branch_classes[problem.free_branches])) - 1)
        omegas = get_omega_classes(alternative.parameters.models[0]).omegas[self.branch_classes]
        return CompletedTest(
            _build_test_record("branch", test, null, alternative),
            problem.add_branch_classes(alternative.parameters),
            branch_columns={"foreground": (self.branch_classes > 0).tolist(), "class_omega": omegas.tolist()},
        )

    def _run_branch_site_test(self) -> CompletedTest:
        background, test = self.fitter.fit_model("M1a"), SiteTest("branch-site-null", "branch-site", 1)
        columns: dict[str, list] = {"foreground": (self.branch_classes > 0).tolist()}
        if self.branch_classes.any():
            classes = np.minimum(self.branch_classes, 1)
            fits = BranchSiteFitter(self.problem, background).fit_nested_models(
                ForegroundLikelihood(self.problem, classes)
            )
            record = _build_test_record("branch-site", test, *fits)
        else:
            nodes = self.problem.free_branches
            fits_by_branch = self._fit_each_branch(background)
            records = [_build_test_record("branch-site", test, *fits) for fits in fits_by_branch]
            p_values = np.array([record.p_value for record in records])
            adjusted, best = adjust_holm(p_values), int(np.argmax([record.statistic for record in records]))
            classes, fits = self._mark_branch(nodes[best]), fits_by_branch[best]
            name = assign_node_names(self.tree)[self.topology.branch_index.tolist().index(nodes[best])]
            record = Record(records[best], p_value=float(adjusted[best]), branch=name, tested_branches=len(nodes))
            values = {
                "statistic": [record.statistic for record in records],
                "p_value": p_values.tolist(),
                "p_holm": adjusted.tolist(),
                "omega2": [record.alternative_model.omega_parameters["omega2"] for record in records],
                "p2": [record.alternative_model.omega_parameters["p2"] for record in records],
            }
            row_by_node = {node: row for row, node in enumerate(nodes.tolist())}
            rows = list(map(row_by_node.get, range(self.topology.n_nodes)))
            columns = {key: [None if row is None else column[row] for row in rows] for key, column in values.items()}
        sites = compute_foreground_posteriors(SinglePrecisionLikelihood(self.likelihood), fits[1].parameters, classes)
        # omega2 is often unbounded, and the hidden substitutions with it, so the counts are those under M1a.
        return CompletedTest(record, background.parameters, sites, columns)

    def _mark_branch(self, node: int) -> NDArray[np.int64]:
        return (np.arange(self.topology.n_nodes) == node).astype(np.int64)

    def _fit_each_branch(self, background: ModelFit) -> list[tuple[ModelFit, ModelFit]]:
        """The threads divide the branches, so each likelihood is evaluated serially."""
        problem, likelihood = copy(self.problem), self.likelihood
        problem.likelihoods = [Likelihood(likelihood.patterns, likelihood.children, workspace=likelihood.workspace)]
        fitter, nodes, fits = BranchSiteFitter(problem, background), problem.free_branches.tolist(), []

        def fit_branch(node: int) -> list[ModelFit]:
            fits = fitter.fit_nested_models(ForegroundLikelihood(problem, self._mark_branch(node)))
            for fit in fits:  # the cached matrices of every branch would add up
                vars(fit.parameters.models[0]).pop("mixture", None)
            return list(fits)

        for null, alternative in self.mapper(fit_branch, nodes):
            fits.append((null, alternative))
            self.progress(len(fits) / len(nodes), f"Tested {len(fits):,} of {len(nodes):,} branches")
        return fits
