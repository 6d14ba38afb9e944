"""An alignment prepared for fitting: its partitions, their site patterns and the requested models."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.estimation.model_selection import get_pilot_model
from phyloem.estimation.partitioned_likelihood import filter_ascertained_patterns
from phyloem.estimation.snps import MAX_CONSTANT_SHARE, SNP_ALPHABETS
from phyloem.formats.residues import build_encoding, decode_alignment, encode_alignment
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import Alphabet, merge_alphabets
from phyloem.sequences.multistate import MULTISTATE, is_multistate
from phyloem.sequences.partition import Partition
from phyloem.sequences.patterns import Patterns, compress_patterns
from phyloem.substitution.model import Model
from phyloem.substitution.multistate import apply_alphabet

ModelLike = str | Model
# Ours, and IQ-TREE's names for model selection.
_AUTOMATIC_MODEL = re.compile(r"(?i)auto|MFP?|TEST(?:NEW)?(?:ONLY)?")


@dataclass(frozen=True, eq=False)
class Dataset:
    """The input of a fit.

    partitions : empty if all columns share one model; the other tuples then have one element
    models : the requested model of each partition, or the pilot model where `automatic` is true
    corrects_snps : whether a partition that is detected as SNPs gets +ASC
    corrects_multistate : whether that applies to multistate partitions too, as it does unless one has a given model
    """

    alignment: Alignment
    partitions: tuple[Partition, ...]
    patterns: tuple[Patterns, ...]
    models: tuple[Model, ...]
    automatic: tuple[bool, ...]
    corrects_snps: bool = True
    corrects_multistate: bool = False

    @property
    def correctable(self) -> tuple[bool, ...]:
        """For each partition, whether it gets +ASC if it is detected as SNPs."""
        return tuple(
            self.corrects_snps and (self.corrects_multistate if is_multistate(alphabet) else alphabet in SNP_ALPHABETS)
            for alphabet in (patterns.alphabet for patterns in self.patterns)
        )

    @cached_property
    def has_residues(self) -> NDArray[np.bool_]:
        """(n_sequences,): whether each sequence has a residue other than a gap or an unknown."""
        return np.any(
            [(patterns.codes != patterns.alphabet.unknown_code).any(axis=1) for patterns in self.patterns], axis=0
        )

    @property
    def empty_names(self) -> tuple[str, ...]:
        return tuple(self.alignment.names[row] for row in np.flatnonzero(~self.has_residues))

    @cached_property
    def alphabet(self) -> Alphabet:
        """The alphabet of ancestors and histories. For several data types, it has the state labels of all."""
        return merge_alphabets(patterns.alphabet for patterns in self.patterns)

    def count_informative_sites(self) -> int:
        """Count the columns in which at least two states each occur at least twice."""
        return round(
            sum(
                patterns.weights @ ((patterns.code_counts[:, : patterns.alphabet.n_states] > 1).sum(1) > 1)
                for patterns in self.patterns
            )
        )

    def compute_missing_share(self) -> float:
        """Return the fraction of the alignment's cells that hold a gap or a fully unknown residue."""
        unmasked = [patterns.unmasked or patterns for patterns in self.patterns]
        missing_count = sum(int(data.code_counts[data.pattern_indices, -1].sum()) for data in unmasked)
        return missing_count / sum(len(data.pattern_indices) * len(data.codes) for data in unmasked)

    def apply_ascertainment(self, models: tuple[Model, ...]) -> "Dataset":
        return replace(self, patterns=filter_ascertained_patterns(self.patterns, models), models=models)

    @classmethod
    def from_alignment(
        cls,
        alignment: Alignment,
        model: ModelLike | None = None,
        partitions: tuple[Partition, ...] = (),
        constant_sites: Sequence[int] | None = None,
    ) -> "Dataset":
        """Build a dataset. `model` overrides the models of `partitions`; if neither is set, selection is automatic."""
        if alignment.n_sequences < 2:
            raise PhyloemError("The alignment has one sequence; a fit requires at least two.")
        requested_models = [resolve_model(model or partition.model) for partition in partitions] or [
            resolve_model(model)
        ]
        alignment, partitions = _add_unobserved_states(alignment, partitions, requested_models)
        patterns = tuple(compress_patterns(alignment, partition.columns) for partition in partitions) or (
            compress_patterns(alignment),
        )
        if constant_sites is not None:
            patterns = (
                patterns[0].add_constant_sites(_validate_constant_sites(constant_sites, alignment, partitions)),
            )
        requested_models = [
            requested_model and apply_alphabet(requested_model, partition_patterns.alphabet)
            for requested_model, partition_patterns in zip(requested_models, patterns, strict=True)
        ]
        for requested_model, partition_patterns, name in zip(
            requested_models, patterns, [partition.name for partition in partitions] or [""], strict=True
        ):
            check_model(requested_model, partition_patterns, f"Partition {name!r}" if name else "The alignment")
        pairs = [(requested, data.alphabet) for requested, data in zip(requested_models, patterns, strict=True)]
        models = tuple(requested_model or get_pilot_model(alphabet) for requested_model, alphabet in pairs)
        return cls(
            alignment,
            partitions,
            patterns,
            models,
            tuple(requested_model is None for requested_model in requested_models),
            constant_sites is None and not any(m.ascertained and m.alphabet in SNP_ALPHABETS for m in models),
            not any(requested_model and is_multistate(alphabet) for requested_model, alphabet in pairs),
        ).apply_ascertainment(models)


def _add_unobserved_states(
    alignment: Alignment, partitions: tuple[Partition, ...], models: Sequence[Model | None]
) -> tuple[Alignment, tuple[Partition, ...]]:
    """Encode multistate columns in their model's alphabet, where that has more states than were observed."""
    if not any(model and is_multistate(model.alphabet) for model in models):
        return alignment, partitions
    pairs = []
    for partition, model in zip(partitions or [Partition("", np.arange(alignment.n_columns))], models, strict=True):
        alphabet = alignment.select_columns(partition.columns).alphabet
        if model and is_multistate(alphabet) and is_multistate(model.alphabet) and model.alphabet != MULTISTATE:
            alphabet = max(alphabet, model.alphabet, key=lambda candidate: candidate.n_states)
        pairs.append((alphabet, partition.columns))
    alignment = encode_alignment(decode_alignment(alignment), build_encoding(pairs, alignment.n_columns))
    return alignment, tuple(replace(p, alphabet=alphabet) for p, (alphabet, _) in zip(partitions, pairs, strict=False))


def resolve_model(model: ModelLike | None) -> Model | None:
    """Convert `model` to a `Model`, or to None for automatic selection."""
    if model is None or isinstance(model, Model):
        return model
    return None if _AUTOMATIC_MODEL.fullmatch(str(model).strip()) else Model(model)


def check_model(model: Model | None, patterns: Patterns, subject: str) -> None:
    if (patterns.code_counts[:, -1] == len(patterns.codes)).all():
        raise PhyloemError(f"{subject} contains only gaps and unknown residues, so there is nothing to fit.")
    if model and model.alphabet != patterns.alphabet:
        raise PhyloemError(
            f"{subject} was read as {patterns.alphabet.name}, but {model.name} is a {model.alphabet.name} model. "
            "Change `model`, or set `alphabet`."
        )
    # +ASC drops constant columns. More than a quarter is an error, unless the model has no free parameters, as when a
    # fitted model's text is reused.
    if model and model.ascertained and model.free and patterns.n_constant > MAX_CONSTANT_SHARE * patterns.n_sites:
        raise PhyloemError(
            f"{subject} has {patterns.n_constant:,} constant column(s), compatible with a single state, "
            "but +ASC requires variable columns only. Remove +ASC, remove those columns, or set `model` to auto."
        )


def _validate_constant_sites(
    counts: Sequence[int], alignment: Alignment, partitions: Sequence[Partition]
) -> np.ndarray:
    if partitions:
        raise PhyloemError("Constant sites belong to no partition. Set `constant_sites` or `partitions`, not both.")
    states = alignment.alphabet.states
    are_integers = np.iterable(counts) and all(
        isinstance(count, Real) and 0 <= float(count) < 1e12 and count % 1 == 0 for count in counts
    )
    if not are_integers or len(counts) != len(states):
        raise PhyloemError(
            f"`constant_sites` must be {len(states)} non-negative integers, in the order {','.join(states)}; "
            f"got {counts!r}."
        )
    return np.array(counts, float)
