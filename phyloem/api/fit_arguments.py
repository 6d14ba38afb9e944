"""The arguments of `phyloem.fit`, which its steps and `phyloem.fit_many` share."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from phyloem.api.arguments import check_choice, check_integer, check_run_options, get_source_name, normalise_names
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike
from phyloem.estimation.optimise import ALGORITHMS
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.output import PathLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike

MAX_BOOTSTRAP_REPLICATES = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class FitArguments:
    """One field for each parameter of `fit`. Construction makes every check that needs no input file."""

    alignment: AlignmentLike
    tree: TreeLike | None
    model: ModelLike | None
    partitions: PartitionsLike | None
    constant_sites: Sequence[int] | None
    codon_positions: str
    ascertainment: str
    allow_reversed: bool
    merge_partitions: bool
    genetic_code: int | None
    fix_lengths: bool
    search: str | None
    outgroup: str | Sequence[str]
    constraint: TreeLike | None
    root: str | None
    support: bool
    bootstrap: int
    per_site: bool
    ancestors: bool | str
    intervals: bool
    mutations: bool
    reference: PathLike | None
    mask: PathLike | None
    annotation: PathLike | None
    algorithm: str
    trace: bool
    format: str | None
    alphabet: str | None
    threads: int | None
    seed: int
    executor: Executor | None
    checkpoint: PathLike | None
    progress: Progress | None

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_choice("search", self.search, (None, "normal", "fast", "placement"))
        check_choice("ancestors", self.ancestors, (False, True, "marginal", "joint"))
        check_choice("codon_positions", self.codon_positions, ("auto", "off"))
        check_choice("ascertainment", self.ascertainment, ("auto", "off"))
        check_choice("root", self.root, (None, "midpoint"))
        check_integer("bootstrap", self.bootstrap, minimum=0, maximum=MAX_BOOTSTRAP_REPLICATES)
        check_run_options(self.threads, self.seed, self.progress)
        if self.fix_lengths and (self.search or self.tree is None):
            raise PhyloemError("`fix_lengths` requires `tree` and cannot be combined with `search`.")
        if self.root and normalise_names(self.outgroup):
            raise PhyloemError("Set `root` or `outgroup`, not both.")

    @property
    def needs_mutations(self) -> bool:
        return bool(self.mutations or self.annotation)

    @property
    def needs_sparse_alignment(self) -> bool:
        """Whether some option works only on the differences from a reference."""
        return bool(self.needs_mutations or self.reference or self.mask or self.search == "placement")

    def build_settings(self, *, automatic_model: bool, search: str | None, outgroup: list[str]) -> dict[str, Any]:
        """Return `Fit.settings`, given the values that depend on the data."""
        return {
            "alignment": get_source_name(self.alignment),
            "tree": get_source_name(self.tree),
            "automatic_model": automatic_model,
            "constant_sites": None if self.constant_sites is None else list(map(int, self.constant_sites)),
            "fix_lengths": bool(self.fix_lengths),
            "search": search,
            "outgroup": outgroup,
            **({"root": self.root} if self.root else {}),
            "algorithm": self.algorithm,
            "seed": int(self.seed),
        }
