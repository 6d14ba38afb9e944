"""The result of `phyloem.fit`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from phyloem import __version__
from phyloem.formats.newick import format_newick
from phyloem.results.by_type import ByType
from phyloem.results.codon_summary import CODON_COUNT_KEYS
from phyloem.results.fit_files import FIT_FILENAME, format_fit_files, list_fit_filenames, read_fit_tables
from phyloem.results.fit_summary import summarise_fit
from phyloem.results.information_criteria import compute_aic, compute_aicc, compute_bic
from phyloem.results.output_directory import FileContents
from phyloem.results.partition_scheme import PartitionScheme
from phyloem.results.record import Record
from phyloem.results.saturation import classify_saturation
from phyloem.results.saved_result import SavedResult
from phyloem.results.trace import Trace, parse_trace, serialise_trace
from phyloem.results.tree_files import attach_branch_values, read_saved_tree
from phyloem.substitution.model import Model
from phyloem.trees.tree import Tree

if TYPE_CHECKING:  # most fits have none of these, so they are imported on first use
    from phyloem.results.ancestors import Ancestors
    from phyloem.results.branch_models import BranchModels
    from phyloem.results.mutations import Mutations

FORMAT_VERSION = 1
PER_SITE, PER_SNP_COLUMN = "substitutions per site", "substitutions per SNP column"


def make_substitution_totals(total: float, visible: float) -> Record:
    return Record(total=total, visible=visible, hidden=total - visible)


@dataclass(frozen=True, eq=False)
class PartitionFit:
    """The model and counts of one partition.

    columns : one-based ranges; rate : relative to the mean over all columns
    """

    name: str
    columns: str
    sites: int
    rate: float
    model: Model
    substitutions: Record
    at_bounds: tuple[str, ...]
    unsaturated_substitutions: Record
    saturated_branches: int
    intervals: Record | None = None

    @property
    def saturation(self) -> Record:
        return classify_saturation(self.unsaturated_substitutions, self.intervals, self.saturated_branches)

    def to_dict(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if value is not None}
        return record | {
            "model": self.model.to_dict(),
            "at_bounds": list(self.at_bounds),
            "saturation": self.saturation,
        }

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "PartitionFit":
        values: dict[str, Any] = {
            key: Record(value) if isinstance(value, dict) else value for key, value in record.items()
        }
        del values["saturation"]
        values.update(model=Model.from_dict(record["model"]), at_bounds=tuple(record["at_bounds"]))
        return cls(**values)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(SavedResult):
    """A tree and a model fitted to an alignment, with the expected substitutions on every branch.

    Attributes
    ----------
    model : Model, PartitionScheme or None
        A `PartitionScheme` where the partitions are inferred codon positions; None where they were given.
    tree : Tree
        With the fitted lengths and a label on every node. ``to_ete3()`` and ``to_phylo()`` convert it.
    branches : tuple of dict
        Row i is the branch above node i + 1 of the tree. ``pandas.DataFrame(fit.branches)`` works.
    by_type : ByType
        Each branch's i-to-j changes and dwell times. `substitutions_by_type` holds their sums.
    intervals : dict or None
        95% intervals as ``[low, high]``, with None for no upper bound: `total`, `visible` and `hidden` for
        `unsaturated_substitutions`, and on request `model`.
    ancestors : Ancestors or None
    mutations : Mutations or None
        On request, the tables `changes`, `homoplasies` and `genes`.
    model_sensitivity : tuple of dict
        With an automatic model: `name`, `bic`, `total` and `hidden` for the best model of each kind.
    bootstrap_trees : tuple of str
        With `bootstrap`, each replicate's tree in Newick format.
    branch_models : BranchModels or None
        Each branch's model, where the process differs among branches, as in the fit of `shifts`.
    per_site : dict of ndarray, or None
        On request, one value for each column of the alignment: `column` (counted from 1), `total`, `visible`,
        `hidden`, `rate`, `log_likelihood`, and with partitions `partition`.
    parameters : int
        The number of estimated values, lengths included.
    aic, aicc, bic : float
        The information criteria, with `sites` as the sample size. `aicc` is None if there are too few sites.
    length_unit : str
        "substitutions per site", or "substitutions per SNP column" for SNPs whose number of removed constant columns
        is not identified. `length_scale` is the ratio of the reported lengths to the model's lengths per site.
    informative_sites, missing_share : int and float, or None in a fit that version 0.1 saved
        The number of parsimony-informative columns, and the fraction of residues that are gaps or unknown.
    stopped : str or None
        The reason why the optimiser stopped before convergence, if it did.
    settings : dict
        The inputs' names and the options of this fit.
    """

    format_version: ClassVar[int] = FORMAT_VERSION

    sequences: int
    sites: int
    log_likelihood: float
    parameters: int
    model: Model | PartitionScheme | None
    partitions: tuple[PartitionFit, ...]
    tree: Tree
    rooted: bool
    branches: tuple[Record, ...]
    at_bounds: tuple[str, ...]
    iterations: int
    sweeps: int
    stopped: str | None
    trace: Trace = ()
    warnings: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    version: str = __version__
    substitutions_by_type: Record = field(default_factory=Record)
    by_type: ByType | None = None
    intervals: Record | None = None
    per_site: Record | None = None
    ancestors: "Ancestors | None" = None
    model_sensitivity: tuple[Record, ...] = ()
    branch_models: "BranchModels | None" = None
    bootstrap_trees: tuple[str, ...] = ()
    length_unit: str = PER_SITE
    length_scale: float = 1.0
    informative_sites: int | None = None
    missing_share: float | None = None
    mutations: "Mutations | None" = None

    @property
    def aic(self) -> float:
        return compute_aic(self.log_likelihood, self.parameters)

    @property
    def aicc(self) -> float | None:
        return compute_aicc(self.log_likelihood, self.parameters, self.sites)

    @property
    def bic(self) -> float:
        return compute_bic(self.log_likelihood, self.parameters, self.sites)

    @property
    def converged(self) -> bool:
        return self.stopped is None

    @property
    def tree_length(self) -> float:
        return sum(branch["length"] for branch in self.branches)

    @property
    def substitutions(self) -> Record:
        """Total, visible and hidden substitutions on the whole tree."""
        return _sum_substitutions(self.branches)

    @property
    def unsaturated_substitutions(self) -> Record:
        """The same without the saturated branches, whose counts reflect the upper bound on lengths."""
        return _sum_substitutions(tuple(branch for branch in self.branches if not branch["saturated"]))

    @property
    def saturation(self) -> Record:
        """The `verdict` ("low", "moderate" or "high"), the `hidden_share`, and the reasons as `text`."""
        n_saturated = sum(branch["saturated"] for branch in self.branches)
        unbounded_partitions = [
            partition.name
            for partition in self.partitions
            if partition.intervals and partition.intervals.total[1] is None
        ]
        return classify_saturation(self.unsaturated_substitutions, self.intervals, n_saturated, unbounded_partitions)

    @property
    def models(self) -> tuple[Model, ...]:
        """Each partition's model, or the one model of a fit without partitions."""
        return (
            (self.model,) if isinstance(self.model, Model) else tuple(partition.model for partition in self.partitions)
        )

    def format_model_name(self) -> str:
        """The name of the one model, or the number of partitions."""
        return f"{len(self.partitions)} partitions" if self.partitions else self.models[0].name

    def summary(self) -> str:
        return summarise_fit(self)

    def format_files(self) -> FileContents:
        return format_fit_files(self)

    @classmethod
    def list_saved_filenames(cls, record: dict[str, Any]) -> list[str]:
        if record["program"] != "phyloem":
            return []
        is_current = "length_unit" in record
        return list_fit_filenames(
            per_site="per_site" in record,
            ancestors="ancestors" in record,
            mutations="mutations" in record,
            annotation="genes" in record.get("mutations", ()),
            support=is_current and any("support" in branch for branch in record["branches"]),
            bootstrap="bootstrap" in record["settings"],
            partitions=is_current and "partitions" in record,
        )

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path, *, ancestors: bool) -> "Fit":
        fit = cls.from_dict(record, read_saved_tree(record["tree"], record["branches"]))
        return read_fit_tables(fit, record, path.parent, ancestors=ancestors) if path.name == FIT_FILENAME else fit

    def to_dict(self) -> dict[str, Any]:
        record = {
            "format": FORMAT_VERSION,
            "program": "phyloem",
            **{name: getattr(self, name) for name in _JSON_NATIVE_FIELDS},
            **{name: getattr(self, name) for name in (*_OPTIONAL_FIELDS, "aic", "aicc", "bic")},
            "converged": self.converged,
            "model": self.model and self.model.to_dict(),
            **({"partitions": [partition.to_dict() for partition in self.partitions]} if self.partitions else {}),
            "at_bounds": list(self.at_bounds),
            "tree": format_newick(self.tree),
            "tree_length": self.tree_length,
            "substitutions": self.substitutions,
            "unsaturated_substitutions": self.unsaturated_substitutions,
            "substitutions_by_type": self.substitutions_by_type,
            **({"intervals": self.intervals} if self.intervals else {}),
            "saturation": self.saturation,
            "warnings": list(self.warnings),
            "branches": list(self.branches),
        }
        if self.branch_models:
            record["branch_models"] = self.branch_models.to_dict()
        if self.model_sensitivity:
            record["model_sensitivity"] = list(self.model_sensitivity)
        if self.mutations:
            record["mutations"] = self.mutations.to_dict()
        if self.per_site:
            record["per_site"] = {"columns": len(self.per_site.column)}
        if self.ancestors:
            record["ancestors"] = {"method": self.ancestors.method, "changes": len(self.ancestors.differences)}
        return record | ({"trace": serialise_trace(self.trace)} if self.trace else {})

    @classmethod
    def from_dict(cls, record: dict[str, Any], tree: Tree) -> "Fit":
        from phyloem.results.branch_models import BranchModels

        return cls(
            **{name: record[name] for name in _JSON_NATIVE_FIELDS},
            **{name: record[name] for name in _OPTIONAL_FIELDS if name in record},
            model=record["model"]
            and (PartitionScheme(**record["model"]) if "partitions" in record else Model.from_dict(record["model"])),
            model_sensitivity=tuple(map(Record, record.get("model_sensitivity", ()))),
            partitions=tuple(map(PartitionFit.from_dict, record.get("partitions", ()))),
            tree=attach_branch_values(tree, record["branches"]),
            branches=tuple(map(Record, record["branches"])),
            at_bounds=tuple(record["at_bounds"]),
            trace=parse_trace(record.get("trace", [])),
            warnings=tuple(record["warnings"]),
            substitutions_by_type=Record(record["substitutions_by_type"]),
            intervals=Record(record["intervals"]) if "intervals" in record else None,
            branch_models=BranchModels.from_dict(record["branch_models"]) if "branch_models" in record else None,
        )

    def __repr__(self) -> str:
        model = self.format_model_name()
        return f"<Fit: {self.sequences} sequences, {model}, lnL {self.log_likelihood:.3f}>"


_JSON_NATIVE_FIELDS = (
    "version", "settings", "sequences", "sites", "log_likelihood", "parameters", "iterations", "sweeps", "stopped",
    "rooted",
)  # fmt: skip
# Version 0.1 did not write these.
_OPTIONAL_FIELDS = ("length_unit", "length_scale", "informative_sites", "missing_share")


def _sum_substitutions(branches: tuple[Record, ...]) -> Record:
    totals = make_substitution_totals(*(float(sum(branch[key] for branch in branches)) for key in ("total", "visible")))
    for key in ("events", *CODON_COUNT_KEYS):
        if branches and key in branches[0]:
            totals[key] = sum(branch[key] for branch in branches)
    return totals
