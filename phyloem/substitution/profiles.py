"""Protein mixtures: one frequency profile for each class of sites (C10 to C60), or one matrix for each rate (LG4X).

As in IQ-TREE, each matrix is normalised by itself, so the matrices do not depend on the weights.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phyloem.sequences.alphabet import PROTEIN
from phyloem.substitution.blocks import Array, Derivatives, ModelStatistics, ParameterBlock, Role, format_values
from phyloem.substitution.catalogue import read_paml_matrix
from phyloem.substitution.components import MatrixMixture
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.exchangeabilities import Exchangeabilities

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

PROFILE_SETS = ("C10", "C20", "C30", "C40", "C50", "C60")
CUSTOM_SET, FITTED_SUFFIX = "FMIX", "Fit"
# A class at this weight lowers the log-likelihood by at most this much for each column.
MIN_CLASS_WEIGHT = 1e-10
# IQ-TREE raises the one smaller weight, that of C60pi46, to this value.
_MIN_PUBLISHED_WEIGHT = 1e-3
# An estimated profile keeps at least this frequency of each amino acid.
_MIN_FITTED_FREQUENCY = 1e-5
# The M-step adds this many columns with the published profile to each class, and lengthens its step by this factor.
_PRIOR_SITE_COUNT, _OVERRELAXATION = 1.0, 1.5
_DATA_DIRECTORY = Path(__file__).with_name("mixture_data")


@cache
def load_profile_set(name: str) -> tuple[Array, Array]:
    """Return the published (n_profiles,) weights and (n_profiles, 20) frequencies of one of `PROFILE_SETS`."""
    table = np.loadtxt(_DATA_DIRECTORY / f"{name}.txt")
    weights = np.maximum(table[:, 0], _MIN_PUBLISHED_WEIGHT)
    return weights / weights.sum(), table[:, 1:] / table[:, 1:].sum(1, keepdims=True)


@cache
def load_category_matrices(name: str) -> tuple[Array, Array]:
    """Return the (4, 190) exchangeabilities and (4, 20) frequencies of LG4M or LG4X."""
    matrices = [read_paml_matrix(_DATA_DIRECTORY / f"{name}{number}.dat") for number in range(1, 5)]
    exchangeabilities, frequencies = map(np.array, zip(*matrices, strict=True))
    return exchangeabilities, frequencies


@lru_cache(maxsize=16)
def _decompose_matrices(exchangeability_bytes: bytes, frequency_bytes: bytes) -> EigenSystem:
    """Cached, because a fit changes the weights far more often than the matrices."""
    frequencies = np.frombuffer(frequency_bytes).reshape(-1, PROTEIN.n_states).copy()
    return EigenSystem.from_exchangeabilities(np.frombuffer(exchangeability_bytes), frequencies)


@dataclass(frozen=True, eq=False)
class ProfileMixture(ParameterBlock):
    """Classes of sites that share the exchangeabilities. The packed values are their weights, up to a factor.

    set_name : one of `PROFILE_SETS`, or `CUSTOM_SET`
    profiles : (n_profiles, 20)
    weights : (n_classes,); under +F, a class with the model's frequencies precedes those of `profiles`
    is_optimised_by_name : whether the name has the suffix "Opt", which requests estimated weights without +F
    """

    role = Role.SITE_CLASSES
    bounds = MIN_CLASS_WEIGHT, 1e3
    label = "weights"

    set_name: str
    profiles: Array
    weights: Array
    is_optimised_by_name: bool = False

    @property
    def name(self) -> str:
        return self.set_name + "Opt" * self.is_optimised_by_name

    @property
    def parameter_count(self) -> int:
        return len(self.weights) - 1

    @property
    def structure_key(self) -> tuple:
        return super().structure_key, self.profiles.tobytes()

    @property
    def has_empirical_class(self) -> bool:
        return len(self.weights) > len(self.profiles)

    @property
    def class_names(self) -> list[str]:
        """IQ-TREE's names: "F" for the class of +F, and then "C20pi1", "C20pi2" and so on."""
        numbers = range(1, len(self.profiles) + 1)
        return ["F"] * self.has_empirical_class + [f"{self.set_name}pi{number}" for number in numbers]

    def get_class_frequencies(self, model: "Model") -> Array:
        """(n_classes, 20)."""
        return np.vstack([model.frequency_block.values, self.profiles]) if self.has_empirical_class else self.profiles

    def format_text(self, model: "Model") -> str:
        if self.set_name == CUSTOM_SET:
            return self._format_all_values()
        is_published = np.array_equal(self.weights, load_profile_set(self.set_name)[0])
        return self.set_name + ("" if is_published else format_values(self.weights))

    def _format_all_values(self) -> str:
        return CUSTOM_SET + "".join(map(format_values, [self.weights, *self.profiles]))

    def to_dict(self, model: "Model") -> dict[str, Any]:
        rows = zip(self.class_names, self.weights.tolist(), self.get_class_frequencies(model).tolist(), strict=True)
        return {"profiles": [{"name": name, "weight": weight, "frequencies": row} for name, weight, row in rows]}

    def restore_values(self, record: dict[str, Any]) -> "ProfileMixture":  # type: ignore[override]
        weights, frequencies = (np.array([row[key] for row in record["profiles"]]) for key in ("weight", "frequencies"))
        for set_name in PROFILE_SETS:  # the text of fitted profiles is that of `CUSTOM_SET`
            if set_name + FITTED_SUFFIX in record["name"].split("+"):
                return FittedProfiles(set_name, frequencies, weights, is_estimated=False)
        return self.replace(
            weights=weights,
            profiles=frequencies[-len(self.profiles) :],
            is_optimised_by_name=f"{self.set_name}Opt" in record["name"].split("+"),
        )

    def pack_values(self) -> Array:
        return self.weights

    def unpack_values(self, values: Array) -> Self:
        return self.replace(weights=values / values.sum())

    def _count_class_sites(self, model: "Model", statistics: ModelStatistics) -> Array:
        """The expected number of columns in each class. An invariant column draws its state from a class too."""
        joint = self.weights[:, None] * self.get_class_frequencies(model)
        invariant_counts = joint @ (statistics.root_counts[-1] / joint.sum(0))
        return statistics.site_counts[:-1].reshape(len(self.weights), -1).sum(1) + invariant_counts

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        site_counts = self._count_class_sites(model, statistics)
        expected_counts = site_counts.sum() * self.weights
        observed_fraction = 1.0 if statistics.observed_fraction is None else 0.4
        return site_counts - expected_counts, observed_fraction * np.maximum(expected_counts, site_counts)

    def run_m_step(self, model: "Model", statistics: ModelStatistics) -> Self:
        return self.unpack_values(self._count_class_sites(model, statistics) + MIN_CLASS_WEIGHT)

    def build_mixture(self, model: "Model") -> MatrixMixture:
        frequencies = self.get_class_frequencies(model)
        return MatrixMixture(
            _decompose_matrices(model.exchangeabilities.tobytes(), frequencies.tobytes()), self.weights
        )


class FittedProfiles(ProfileMixture):
    """Profiles and weights that are estimated from those of `set_name`. The optimiser holds them fixed."""

    label = "profiles"

    @classmethod
    def from_published(cls, set_name: str) -> Self:
        weights, profiles = load_profile_set(set_name)
        return cls(set_name, profiles, weights, is_estimated=True)

    @property
    def name(self) -> str:
        return self.set_name + FITTED_SUFFIX

    @property
    def is_optimised(self) -> bool:
        return False

    @property
    def parameter_count(self) -> int:
        return self.profiles.size - 1

    def format_text(self, model: "Model") -> str:
        return self._format_all_values()

    def _with_profiles(self, profiles: Array) -> Self:
        profiles = np.maximum(profiles / profiles.sum(1, keepdims=True), _MIN_FITTED_FREQUENCY)
        return self.replace(profiles=profiles / profiles.sum(1, keepdims=True))

    def apply_exponent(self, exponent: float) -> Self:
        """Raise each profile's ratios to the mean frequencies to `exponent`. Above 1, the profiles become narrower."""
        mean_frequencies = self.weights @ self.profiles
        return self._with_profiles(mean_frequencies * (self.profiles / mean_frequencies) ** exponent)

    def update_profiles(self, statistics: ModelStatistics) -> Self:
        """Apply the M-step of the profiles and the weights.

        Each matrix is normalised, so a class's substitutions determine only the ratios of its frequencies: the
        iteration maximises over a free rate for each class, and discards that rate.
        """
        root_counts = statistics.root_counts[:-1].reshape(len(self.weights), -1, PROTEIN.n_states).sum(1)
        root_counts = root_counts + _PRIOR_SITE_COUNT * load_profile_set(self.set_name)[1]
        site_counts = root_counts.sum(1, keepdims=True)
        arrivals, exposures = np.maximum(statistics.by_type.sum(2), 1e-12)
        exposures, profiles = exposures / self.profiles, self.profiles
        for _ in range(5):
            rates = arrivals.sum(1, keepdims=True) / (exposures * profiles).sum(1, keepdims=True)
            profiles = (arrivals + root_counts) / (exposures * rates + site_counts)
            profiles /= profiles.sum(1, keepdims=True)
        updated = self._with_profiles(self.profiles * (profiles / self.profiles) ** _OVERRELAXATION)
        return updated.unpack_values(site_counts[:, 0])


class CategoryMatrices(Exchangeabilities):
    """LG4M or LG4X: rate category k has matrix k. `values` is the mean of the matrices' exchangeabilities."""

    @property
    def is_from_file(self) -> bool:
        return False

    def build_mixture(self, model: "Model") -> MatrixMixture:
        exchangeabilities, frequencies = load_category_matrices(self.name)
        frequencies = model.frequency_block.values if model.frequency_block.rule else frequencies
        return MatrixMixture(EigenSystem.from_exchangeabilities(exchangeabilities, frequencies))
