"""The blocks of codon models: the mutation process, the classes of omega, and frequencies from those of the bases."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from phyloem.sequences.alphabet import DNA
from phyloem.sequences.codons import STANDARD_CODE, CodonAlphabet, get_codon_alphabet
from phyloem.sequences.patterns import Patterns
from phyloem.substitution.blocks import (
    Array,
    Derivatives,
    EstimateKey,
    ModelStatistics,
    ParameterBlock,
    Role,
    format_values,
)
from phyloem.substitution.components import MatrixMixture
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.frequencies import MIN_FREQUENCY, Frequencies, normalise_frequencies
from phyloem.substitution.omega_layouts import ABOVE_ONE, BELOW_ONE, SECOND_WEIGHT, OmegaLayout

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

# The parameters of `CodonMatrix`, with their initial values.
INITIAL_RATES = {"kappa": 2.0, "double_rate": 0.005, "triple_rate": 0.001}
# The observed information about the parameters of a mixture, relative to that with each site's class known.
MIXTURE_INFORMATION = 0.3
_JACOBIAN_STEP = 1e-6


class CodonPairs(NamedTuple):
    """differs : (3, n_states, n_states), by position; exponents : (n_states, n_states) for each of `INITIAL_RATES`.

    is_allowed : (2, n_states, n_states), the changes without and with multiple hits
    """

    differs: NDArray[np.bool_]
    exponents: dict[str, NDArray[np.int64]]
    is_allowed: NDArray[np.bool_]


@cache
def get_codon_pairs(genetic_code: int) -> CodonPairs:
    alphabet = get_codon_alphabet(genetic_code)
    bases = alphabet.bases[: alphabet.n_states].T.astype(int)
    distances = abs(bases[:, :, None] - bases[:, None, :])
    difference_counts = (distances > 0).sum(0)
    exponents = (distances == 2).sum(0), difference_counts == 2, difference_counts == 3  # A-G and C-T are 2 apart
    is_allowed = np.array([difference_counts == 1, difference_counts > 0])
    return CodonPairs(distances > 0, dict(zip(INITIAL_RATES, np.array(exponents, np.int64), strict=True)), is_allowed)


def get_omega_classes(model: "Model") -> "OmegaClasses":
    return cast(OmegaClasses, model.blocks[Role.SITE_CLASSES])


def get_codon_matrix(model: "Model") -> "CodonMatrix":
    return cast(CodonMatrix, model.blocks[Role.MATRIX])


def is_codon_model(model: "Model | None") -> bool:
    return model is not None and isinstance(model.blocks[Role.MATRIX], CodonMatrix)


def _compute_log_rate_derivatives(
    model: "Model", statistics: ModelStatistics, features: Array
) -> tuple[Array, Array, Array]:
    """Return the derivative by each log entry before normalisation, its information, and the entry's flux.

    Each is summed over entries with the rows of `features`, (n_features, n_states ** 2), to (n_matrices, n_features).
    """
    changes, exposure = statistics.by_type.reshape(2, -1, features.shape[1]) @ features.T
    n_states = model.alphabet.n_states
    flux_features = features * model.frequencies.repeat(n_states)
    flux_features[:, :: n_states + 1] = 0
    fluxes = model.eigensystem.matrix.reshape(len(changes), -1) @ flux_features.T
    weights = get_omega_classes(model).background_weights[:, None]
    gradient = changes - exposure - statistics.scale_gradient * weights * fluxes
    return gradient, exposure * (statistics.observed_fraction or 1), fluxes


@dataclass(frozen=True, eq=False)
class CodonMatrix(ParameterBlock):
    """The relative rates of codon changes at omega = 1.

    family : "GY", "MG", "MGK" or the name of a site model, which is of Goldman and Yang's form
    rates : those of `INITIAL_RATES` that the model has. Without the last two, one base changes at a time.
    """

    role = Role.MATRIX
    bounds = 1e-7, 999.0
    label = "rates"
    is_f81 = is_from_file = False

    family: str
    alphabet: CodonAlphabet
    rates: dict[str, float]

    @property
    def name(self) -> str:
        return self._format_terms("", "")

    @property
    def has_multiple_hits(self) -> bool:
        return "double_rate" in self.rates

    def _format_terms(self, values_text: str, multiple_hits_text: str) -> str:
        genetic_code = self.alphabet.genetic_code
        code_term = f"+CODE{genetic_code}" * (genetic_code != STANDARD_CODE)
        return self.family + values_text + code_term + f"+MH{multiple_hits_text}" * self.has_multiple_hits

    def get_rates_by_pair(self) -> dict[str, float]:
        return dict(self.rates)

    def format_text(self, model: "Model") -> str:
        classes, rates = get_omega_classes(model), list(self.rates.values())
        values = [*classes.values[classes.layout.free_indices], *rates[: "kappa" in self.rates]]
        return self._format_terms(format_values(values), format_values(rates[-2:]))

    def to_dict(self, model: "Model") -> dict[str, Any]:
        return {"genetic_code": self.alphabet.genetic_code, "kappa": 1.0, **self.rates}

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.replace(rates={name: record[name] for name in self.rates})

    def pack_values(self) -> Array:
        return np.array(list(self.rates.values()))

    def unpack_values(self, values: Array) -> Self:
        return self.replace(rates=dict(zip(self.rates, values.tolist(), strict=True)))

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        exponents_by_name = get_codon_pairs(self.alphabet.genetic_code).exponents
        exponents = np.array([exponents_by_name[name].ravel() for name in self.rates], float)
        features = np.vstack([exponents, exponents**2, np.ones(exponents.shape[1])])
        gradient, exposure = (
            values.sum(0) for values in _compute_log_rate_derivatives(model, statistics, features)[:2]
        )
        # Normalisation subtracts the mean exponent.
        first_moments, second_moments = exposure[:-1].reshape(2, -1)
        information = np.maximum(second_moments - first_moments**2 / (exposure[-1] + 1e-300), 0)
        is_kappa = np.array([name == "kappa" for name in self.rates])
        return gradient[: len(exponents)], information * np.where(is_kappa, 1, MIXTURE_INFORMATION)

    def _compute_rates(self, model: "Model") -> Array:
        """(2, n_states, n_states): the synonymous and the nonsynonymous rates at omega = 1, not normalised."""
        pairs, n_states = get_codon_pairs(self.alphabet.genetic_code), self.alphabet.n_states
        values = model.frequencies * pairs.is_allowed[int(self.has_multiple_hits)]
        for name, rate in self.rates.items():
            values *= (rate ** np.arange(4)).take(pairs.exponents[name])
        if self.family.startswith("MG"):
            # The rate is proportional to the frequencies of the new bases, not to that of the new codon.
            bases, block = self.alphabet.bases[:n_states].T, model.frequency_block
            base_frequencies = (
                block.base_frequencies
                if isinstance(block, BaseFrequencies)
                else block.values @ (bases[..., None] == np.arange(4))
            )
            by_position = np.take_along_axis(base_frequencies, bases, 1)[:, None]
            values /= np.where(pairs.differs, 0.25, by_position).prod(0)
        nonsynonymous = values * self.alphabet.is_nonsynonymous
        return np.array([values - nonsynonymous, nonsynonymous])

    def build_eigensystem(self, model: "Model", omegas: Array, mean_omega: float) -> EigenSystem:
        """One matrix for each of `omegas`, normalised so that one with `mean_omega` would have a rate of 1."""
        rates, n_states = self._compute_rates(model), self.alphabet.n_states
        exit_rates, flat_rates = rates.sum(2), rates.reshape(2, -1)
        flat_rates[:, :: n_states + 1] = -exit_rates
        factors = omegas[..., None] ** [0, 1] / (exit_rates @ model.frequencies @ [1, mean_omega])
        matrix = (factors @ flat_rates).reshape(*omegas.shape, n_states, n_states)
        frequencies = np.broadcast_to(model.frequencies, matrix.shape[:-1]) if omegas.ndim else model.frequencies
        return EigenSystem.from_rate_matrix(matrix, frequencies)

    def compute_fluxes(self, model: "Model") -> tuple[float, float]:
        """The synonymous and nonsynonymous substitutions per unit of time at omega = 1, not normalised."""
        synonymous, nonsynonymous = (self._compute_rates(model).sum(2) @ model.frequencies).tolist()
        return synonymous, nonsynonymous

    def copy_start(self, model: "Model", source: "Model", patterns: Patterns) -> Self:
        source_rates = get_codon_matrix(source).rates
        return self.replace(rates={name: source_rates.get(name, rate) for name, rate in self.rates.items()})

    def run_m_step(self, model: "Model", statistics: ModelStatistics) -> Self:
        if "kappa" not in self.rates:
            return self
        has_transition = get_codon_pairs(self.alphabet.genetic_code).exponents["kappa"] > 0
        kappa = self.rates["kappa"] * _compute_rate_ratio(statistics, has_transition)
        return self.replace(rates=self.rates | {"kappa": kappa})

    def list_values_at_bounds(self, model: "Model") -> list[str]:
        return [name.replace("_", " ") for name, rate in self.rates.items() if not 1e-6 < rate < 0.999 * self.bounds[1]]

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        return {(name,): rate for name, rate in self.rates.items()}


def _compute_rate_ratio(statistics: ModelStatistics, is_selected: NDArray[np.bool_]) -> float:
    """The M-step's factor on the rates of the selected changes, relative to the others."""
    by_type = statistics.by_type.reshape(2, -1, is_selected.size).sum(1)
    selected, others = by_type @ is_selected.ravel() + 0.1, by_type @ ~is_selected.ravel() + 0.1
    return float(selected[0] / selected[1] * others[1] / others[0])


@dataclass(frozen=True, eq=False)
class OmegaClasses(ParameterBlock):
    """values : the parameters of `layout`, which give each matrix's item of `omegas` and each class's of `weights`."""

    role = Role.SITE_CLASSES
    bounds = 1e-6, 999.0
    label = "omega"
    name = ""

    layout: OmegaLayout
    values: Array
    omegas: Array
    weights: Array

    @classmethod
    def from_layout(cls, layout: OmegaLayout, values: Array | None = None, *, is_estimated: bool = True) -> Self:
        values = layout.initial_values if values is None else values
        return cls(layout, values, *layout.compute_classes(values), is_estimated=is_estimated)

    @property
    def parameter_count(self) -> int:
        return len(self.layout.free_indices)

    @property
    def named_values(self) -> dict[str, float]:
        return dict(zip(self.layout.parameters, self.values.tolist(), strict=True))

    @property
    def background_weights(self) -> Array:
        return self.layout.compute_background_weights(self.weights, len(self.omegas))

    @property
    def mean_omega(self) -> float:
        return float(self.background_weights @ self.omegas)

    def format_text(self, model: "Model") -> str:
        return ""  # the matrix's term has the values

    def to_dict(self, model: "Model") -> dict[str, Any]:
        classes = sorted(zip(self.omegas.tolist(), self.background_weights.tolist(), strict=True))
        return {
            "omega": self.mean_omega,
            "omega_classes": [{"omega": omega, "weight": weight} for omega, weight in classes],
            "omega_parameters": self.named_values,
        }

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.with_values(np.array([record["omega_parameters"][name] for name in self.layout.parameters]))

    def with_values(self, values: Array) -> Self:
        return self.from_layout(self.layout, values, is_estimated=self.is_estimated)

    def pack_values(self) -> Array:
        return self.layout.pack_values(self.values)

    def unpack_values(self, values: Array) -> Self:
        return self.with_values(self.layout.unpack_values(values))

    def build_mixture(self, model: "Model") -> MatrixMixture:
        is_single = len(self.omegas) == 1
        omegas = self.omegas.reshape(()) if is_single else self.omegas
        eigensystem = get_codon_matrix(model).build_eigensystem(model, omegas, self.mean_omega)
        return MatrixMixture(eigensystem, None if is_single else self.weights)

    def compute_derivatives(self, model: "Model", statistics: ModelStatistics) -> Derivatives:
        is_nonsynonymous = get_codon_matrix(model).alphabet.is_nonsynonymous.ravel()
        features = np.array([is_nonsynonymous, np.ones(len(is_nonsynonymous))], np.float64)
        (omega_gradient, _), (omega_exposure, exposure), (_, fluxes) = (
            values.T for values in _compute_log_rate_derivatives(model, statistics, features)
        )
        site_counts = statistics.site_counts[:-1].reshape(len(self.weights), -1).sum(1)
        layout = self.layout
        class_fluxes = fluxes if layout.matrix_index is None else fluxes[[index[0] for index in layout.matrix_index]]
        weight_gradient = site_counts - statistics.scale_gradient * self.weights * class_fluxes
        # The derivatives of the log omegas and log weights by the log packed values.
        packed = np.maximum(self.pack_values(), self.bounds[0])
        steps = 1 + _JACOBIAN_STEP * np.eye(len(packed) + 1, len(packed), -1)
        log_classes = np.log(np.hstack(layout.compute_classes(layout.unpack_values(packed * steps))))
        jacobian = (log_classes[1:] - log_classes[0]) / _JACOBIAN_STEP
        # Normalisation cancels the part of a change in omega that scales the whole tree.
        omega_exposure *= 1 - omega_exposure / (exposure.sum() + 1e-300) * (layout.matrix_index is None)
        if layout.matrix_index is not None and len(self.weights) > 1:
            # A foreground class can be saturated, which says little about its omega and nothing about the others.
            omega_exposure /= statistics.observed_fraction or 1
            foreground_sites = np.bincount([index[-1] for index in layout.matrix_index], site_counts) + 1e-300
            per_site = omega_exposure / foreground_sites * (self.background_weights == 0)
            omega_exposure /= (1 + per_site / 3) ** 2
        information = jacobian**2 @ np.append(omega_exposure, site_counts.sum() * self.weights)
        information *= MIXTURE_INFORMATION if len(self.weights) > 1 else 1
        # The omega of an empty class has no information, so any gradient would predict a gain without this floor.
        return jacobian @ np.append(omega_gradient, weight_gradient), information + 0.01 * packed / (1 + packed)

    def run_m_step(self, model: "Model", statistics: ModelStatistics) -> Self:
        if len(self.omegas) > 1:
            return self
        is_nonsynonymous = get_codon_matrix(model).alphabet.is_nonsynonymous
        return self.with_values(self.values * _compute_rate_ratio(statistics, is_nonsynonymous))

    def list_values_at_bounds(self, model: "Model") -> list[str]:
        packed = zip(self.layout.parameters, self.pack_values().tolist(), strict=True)
        return [name for name, value in packed if not 10 * self.bounds[0] < value < 0.999 * self.bounds[1]]

    def list_estimates(self, model: "Model") -> dict[EstimateKey, float]:
        estimates: dict[EstimateKey, float] = {("omega",): self.mean_omega}
        if len(self.values) > 1:
            offsets = self.layout.kinds == ABOVE_ONE
            for name, value in zip(self.layout.parameters, (self.values - offsets).tolist(), strict=True):
                estimates["omega_parameters", name] = value
        return estimates

    def convert_limits(self, key: EstimateKey, low: float, high: float) -> list[float | None]:
        kind = self.layout.parameters[key[1]][0] if len(key) > 1 else None
        if kind is not None and (kind <= SECOND_WEIGHT or kind == BELOW_ONE):
            return [low, min(high, 1.0)]
        offset = float(kind == ABOVE_ONE)
        return [low + offset, high + offset if high < 0.999 * self.bounds[1] else None]


@dataclass(frozen=True, eq=False)
class BaseFrequencies(Frequencies):
    """Codon frequencies that are products of `base_frequencies`, (3, 4), normalised over the sense codons.

    rule : "F3X4", "F1X4", or empty where F3X4 is part of the model's definition
    """

    base_frequencies: Array

    @classmethod
    def from_bases(cls, rule: str, alphabet: CodonAlphabet, counts: Array, *, is_estimated: bool) -> Self:
        """counts : (3, 4) or (1, 4), proportional to the frequencies of the bases."""
        by_position = np.array(list(map(normalise_frequencies, np.broadcast_to(counts, (3, 4)))))
        products = by_position[np.arange(3), alphabet.bases[: alphabet.n_states]].prod(1)
        return cls(rule, normalise_frequencies(products), by_position, is_estimated=is_estimated)

    @property
    def _row_count(self) -> int:
        return 1 if self.rule == "F1X4" else 3

    @property
    def parameter_count(self) -> int:
        return 3 * self._row_count

    def format_text(self, model: "Model") -> str:
        return f"F{self._row_count}X4" + format_values(self.base_frequencies[: self._row_count].ravel())

    def to_dict(self, model: "Model") -> dict[str, Any]:
        return super().to_dict(model) | {"base_frequencies": self.base_frequencies.tolist()}

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.replace(
            rule=self.rule * (self.rule in record["name"]),
            values=np.array([*record["frequencies"].values()]),
            base_frequencies=np.array(record["base_frequencies"]),
        )

    def initialise_values(self, model: "Model", patterns: Patterns) -> Self:
        """Count the bases. Each ambiguous base is divided among those that it allows, by their frequencies."""
        alphabet, code_counts = cast(CodonAlphabet, patterns.alphabet), patterns.weights @ patterns.code_counts
        counts = np.array([np.bincount(bases, code_counts, DNA.n_codes)[:-1] for bases in alphabet.bases.T])
        counts = counts.sum(0, keepdims=True) if self._row_count == 1 else counts
        indicator, frequencies = DNA.indicator[:-1], np.ones((len(counts), 4))
        for _ in range(20 if counts[:, 4:].any() else 1):
            frequencies = frequencies * ((counts / (frequencies @ indicator.T)) @ indicator) + MIN_FREQUENCY
        return self.from_bases(self.rule, alphabet, frequencies, is_estimated=self.is_estimated)
