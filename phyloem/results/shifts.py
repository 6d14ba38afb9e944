"""The result of `phyloem.shifts`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from phyloem.formats.tsv import format_tsv_lines
from phyloem.results.branch_models import BranchModels
from phyloem.results.fit import Fit
from phyloem.results.fit_files import BASE_FILENAMES, FIT_FILENAME
from phyloem.results.fit_summary import format_counts
from phyloem.results.output_directory import FileContents
from phyloem.results.record import Record
from phyloem.results.saved_result import SavedResult
from phyloem.results.selection import RegularisationPath
from phyloem.results.summary import format_columns

SHIFTS_FILENAMES = (*BASE_FILENAMES, "shifts.json", "shifts.tsv")
_COLUMNS = ("node", "trait", "kind", "effect", "low", "high", "z", "before", "after", "per", "tips")


@dataclass(frozen=True, eq=False, repr=False)
class Shifts(SavedResult):
    """Where the substitution process changed, and the fit under those changes.

    An ``effect`` is the factor on the ts/tv ratio (``kind`` "ts/tv") or on the equilibrium odds of G or C
    ("gc"). Each has a 95% ``interval``, and ``z``, its logarithm in standard errors.

    Attributes
    ----------
    shifts : tuple of dict
        In descending order of strength.
        Also ``node``, ``tips``, the ratio or GC content ``before`` and ``after`` the
        shift, the ``traits`` that mark just this clade, and whether it is ``at_root``, where it could as well
        be the opposite shift in all other tips.
    traits : tuple of dict
        The selected traits: ``trait``, ``per`` (the increase in the trait that has this effect) and ``identical``.
    fit : Fit
        Lengths and counts under the chosen model; each branch also has its ``ts_tv`` and ``gc``.
        ``fit.model``, or each partition's model, applies to branches without an effect.
    null_log_likelihood : float
        With no shift, and free root frequencies.
    n_unconfirmed : int
        The number of effects that eBIC selected, but that were removed because saturation explains them.
    """

    format_version = Fit.format_version

    shifts: tuple[Record, ...]
    traits: tuple[Record, ...]
    fit: Fit
    root_frequencies: Record
    ebic: float
    null_log_likelihood: float
    n_branches: int
    n_traits: int
    n_refits: int
    n_unconfirmed: int
    path: RegularisationPath
    warnings: tuple[str, ...]

    @property
    def log_likelihood(self) -> float:
        return self.fit.log_likelihood

    @property
    def branches(self) -> tuple[Record, ...]:
        return self.fit.branches

    @property
    def marks(self) -> dict[str, str]:
        """A label for each node with a shift, for ``phyloem.draw(result.fit, path, marks=result.marks)``."""
        labels: dict[str, list[str]] = {}
        for shift in self.shifts:
            labels.setdefault(shift.node, []).append(f"{_KIND_LABELS[shift.kind]} {_format_change(shift, '→')}")
        return {node: ", ".join(texts) for node, texts in labels.items()}

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.fit.to_dict(),
            "shifts": list(self.shifts),
            "traits": list(self.traits),
            "root_frequencies": self.root_frequencies,
            "ebic": self.ebic,
            "null_log_likelihood": self.null_log_likelihood,
            "candidates": {"branches": self.n_branches, "traits": self.n_traits},
            "refits": self.n_refits,
            "unconfirmed": self.n_unconfirmed,
            "path": self.path.to_list(),
            "warnings": list(self.warnings),
        }

    def summary(self) -> str:
        fit, root = self.fit, self.root_frequencies
        traits = f" and {self.n_traits:,} traits" if self.n_traits else ""
        null_text = f" (no shift: {self.null_log_likelihood:.3f})" if self.shifts or self.traits else ""
        saturated = sum(branch.saturated for branch in fit.branches)
        overview_rows = [
            ("Alignment", f"{fit.sequences:,} sequences, {fit.sites:,} sites"),
            ("Model", f"{fit.format_model_name()}, with GC {root.G + root.C:.3f} at the root"),
            ("Candidates", f"{self.n_branches:,} branches{traits}; {self.n_refits} set(s) refitted"),
            ("Log-likelihood", f"{fit.log_likelihood:.3f}{null_text}"),
            ("eBIC", f"{self.ebic:.3f}" + (f" (no shift: {-2 * self.null_log_likelihood:.3f})" if null_text else "")),
            ("Substitutions", format_counts(fit.unsaturated_substitutions)),
            *([("Left out", f"{self.n_unconfirmed} effect(s) that saturation explains")] if self.n_unconfirmed else []),
            *([("Saturated", f"{saturated} branch(es), left out of these totals")] if saturated else []),
        ]
        return "\n\n".join(
            filter(None, [format_columns(overview_rows), self._format_shift_table(), self._format_trait_table()])
        )

    def _format_shift_table(self) -> str:
        if not self.shifts:
            return "No shift was found" + (" beyond the traits' effects." if self.traits else ".")
        rows = [
            (effect.node, *_format_estimate(effect), _format_change(effect, "->"), _format_clade(effect.tips))
            for effect in self.shifts
        ]
        notes = [
            f"{', '.join(effect.traits)} changed only at {effect.node}, "
            f"so cannot be told from the {effect.kind} shift there."
            for effect in self.shifts
            if effect.traits
        ]
        notes += [
            f"{node} is at the root: the opposite shift in all other tips would fit as well."
            for node in dict.fromkeys(effect.node for effect in self.shifts if effect.at_root)
        ]
        return "\n".join([format_columns([("Shift", *_ESTIMATE_HEADER, "change", "clade"), *rows], "<<>>>"), *notes])

    def _format_trait_table(self) -> str:
        if not self.traits:
            return "No trait was selected." if self.n_traits else ""
        rows = [
            (" = ".join([effect.trait, *effect.identical]), *_format_estimate(effect), f"{effect.per:.3g}")
            for effect in self.traits
        ]
        return format_columns([("Trait", *_ESTIMATE_HEADER, "per"), *rows], "<<>>>>")

    def format_files(self) -> FileContents:
        """Return the files of the chosen model's fit, shifts.json and shifts.tsv."""
        rows = [
            {**effect, "low": effect.interval[0], "high": effect.interval[1], "tips": ",".join(effect.get("tips", ()))}
            for effect in (*self.shifts, *self.traits)
        ]
        return {
            **self.fit.format_files(),
            "shifts.json": [self.to_json()],
            "shifts.tsv": format_tsv_lines(_COLUMNS, (map(row.get, _COLUMNS) for row in rows)),
        }

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        return list(SHIFTS_FILENAMES) if record["program"] == "phyloem" else []

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> Fit:
        """Return the fit under the chosen model, whose keys the record includes."""
        fit = Fit.from_record(record, path.with_name(FIT_FILENAME), ancestors=ancestors)
        return replace(fit, branch_models=fit.branch_models or _derive_branch_models(fit, record["root_frequencies"]))

    def __repr__(self) -> str:
        return f"<Shifts: {len(self.shifts)} shifts, {len(self.traits)} traits, lnL {self.log_likelihood:.3f}>"


def _derive_branch_models(fit: Fit, root_frequencies: dict[str, float]) -> BranchModels:
    """Compute the models from each branch's `ts_tv` and `gc`, for a result of version 0.1, which saved only those."""
    (model,) = fit.models
    matrix, frequencies = model.matrix, model.frequency_block
    is_transition, is_gc = np.isin(list(model.rates), ["A-G", "C-T"]), np.isin(list("ACGT"), ["C", "G"])
    model_ts_tv = matrix.values[is_transition].mean() / matrix.values[~is_transition].mean()
    model_gc = frequencies.values[is_gc].sum()
    regimes, classes = np.unique([(branch.ts_tv, branch.gc) for branch in fit.branches], axis=0, return_inverse=True)
    models = tuple(
        model.with_blocks(
            matrix.with_values(matrix.values * np.where(is_transition, ts_tv / model_ts_tv, 1)),
            frequencies.replace(values=frequencies.values * np.where(is_gc, gc / model_gc, (1 - gc) / (1 - model_gc))),
        )
        for ts_tv, gc in regimes
    )
    return BranchModels(tuple(classes.ravel().tolist()), (models,), (tuple(root_frequencies.values()),))


_KIND_LABELS = {"ts/tv": "ts/tv", "gc": "GC"}
_ESTIMATE_HEADER = ("kind", "factor", "95% interval", "z")


def _format_estimate(effect: Record) -> tuple[str, ...]:
    return effect.kind, f"{effect.effect:.3g}", "{:.3g}-{:.3g}".format(*effect.interval), f"{effect.z:.1f}"


def _format_change(shift: Record, arrow: str) -> str:
    spec = ".2f" if shift.kind == "gc" else ".3g"
    return f"{shift.before:{spec}} {arrow} {shift.after:{spec}}"


def _format_clade(tips: Sequence[str]) -> str:
    """The first and last tips descend from different children of the clade's root, so they identify the clade."""
    return ", ".join(tips) if len(tips) <= 2 else f"{tips[0]} to {tips[-1]} ({len(tips)} tips)"
