"""The terms of protein mixtures in a model string. Functions here raise `ValueError`, as those of `parser` do."""

import re

import numpy as np

from phyloem.sequences.alphabet import PROTEIN
from phyloem.substitution.blocks import Array, ParameterBlock, Role
from phyloem.substitution.frequencies import Frequencies, normalise_frequencies
from phyloem.substitution.profiles import (
    CUSTOM_SET,
    FITTED_SUFFIX,
    MIN_CLASS_WEIGHT,
    CategoryMatrices,
    FittedProfiles,
    ProfileMixture,
    load_category_matrices,
    load_profile_set,
)
from phyloem.substitution.rate_heterogeneity import INITIAL_SHAPE, FreeRates, GammaRates, SiteRates

PROFILE_TERM = rf"(?:C[1-6]0(?:OPT|{FITTED_SUFFIX.upper()})?|{CUSTOM_SET}(?:OPT)?)"
# With the most rate categories, the simulator's 16-bit component index still holds every component.
MAX_PROFILES = 1000


def parse_category_matrices(name: str, values: list[Array]) -> list[ParameterBlock]:
    if (name := name.upper()) not in ("LG4M", "LG4X"):
        return []
    if values:
        raise ValueError(f"{name} takes no values in braces")
    exchangeabilities, frequencies = load_category_matrices(name)
    mean_rates = (exchangeabilities / exchangeabilities.mean(1, keepdims=True)).mean(0)
    matrix = CategoryMatrices(name, PROTEIN, np.zeros(190, int), mean_rates, is_estimated=False)
    return [matrix, Frequencies("", frequencies.mean(0), is_estimated=False)]


def parse_profiles(blocks: dict[Role, ParameterBlock], token: str, values: list[Array]) -> ProfileMixture:
    """Parse ``C20``, ``C20{weights}`` or ``FMIX{weights}{profile}{profile}...``; "Opt" after the name frees weights."""
    if token.endswith(FITTED_SUFFIX.upper()):
        fitted = FittedProfiles.from_published(token[: -len(FITTED_SUFFIX)])
        if values:
            raise ValueError(f"+{fitted.name} estimates its profiles and weights, so it takes no values in braces")
        return fitted
    set_name, is_optimised = token.removesuffix("OPT"), token.endswith("OPT")
    if set_name == CUSTOM_SET:
        if not 1 <= len(values) - 1 <= MAX_PROFILES:
            raise ValueError(f"+{CUSTOM_SET} takes its weights and then 1 to {MAX_PROFILES} profiles, each in braces")
        for number, row in enumerate(values[1:], 1):
            if len(row) != PROTEIN.n_states or abs(row.sum() - 1) > 0.05:
                raise ValueError(f"profile {number} must have 20 frequencies that add up to 1")
        weights, profiles = values[0], np.array([normalise_frequencies(row) for row in values[1:]])
    elif len(values) > 1:
        raise ValueError(f"+{set_name} takes one list of weights in braces, not {len(values)}")
    else:
        weights, profiles = load_profile_set(set_name)
    if values:
        if not values[0].any():
            raise ValueError(f"at least one weight of +{set_name} must be above zero")
        weights = np.maximum(values[0] / values[0].sum(), MIN_CLASS_WEIGHT)
        weights /= weights.sum()
    return ProfileMixture(set_name, profiles, weights, is_optimised, is_estimated=is_optimised and len(weights) > 1)


def add_default_matrix(text: str) -> str:
    """A profile set without a matrix has equal exchangeabilities."""
    return f"Poisson+{text}" if re.match(rf"(?i){PROFILE_TERM}\s*(?:$|[+{{])", text) else text


def complete_mixture(blocks: dict[Role, ParameterBlock]) -> None:
    """Check a mixture's `blocks` against each other, and add what its name implies: +G4, +R4 or the class of +F."""
    matrix, mixture, frequencies = blocks[Role.MATRIX], blocks.get(Role.SITE_CLASSES), blocks[Role.FREQUENCIES]
    has_category_matrices = isinstance(matrix, CategoryMatrices)
    if not (has_category_matrices or isinstance(mixture, ProfileMixture)):
        return
    if frequencies.name == "FO":
        raise ValueError("a mixture cannot estimate frequencies with +FO. Use +F")
    site_rates: ParameterBlock = GammaRates.from_shape(INITIAL_SHAPE, 4, is_estimated=True)
    if isinstance(mixture, ProfileMixture):
        if has_category_matrices or len(frequencies.pack_values()) != PROTEIN.n_states:
            raise ValueError(f"+{mixture.name} needs a single protein matrix such as LG, not {matrix.name}")
        if isinstance(mixture, FittedProfiles) and frequencies.name:
            raise ValueError(f"+{mixture.name} estimates the frequencies of every class, so omit +{frequencies.name}")
        blocks[Role.SITE_CLASSES] = _add_empirical_class(mixture, bool(frequencies.name))
        if mixture.set_name != CUSTOM_SET:
            blocks.setdefault(Role.SITE_RATES, site_rates)
        return
    if matrix.name == "LG4X" and isinstance(site_rates, SiteRates):
        site_rates = FreeRates(site_rates.rates, site_rates.weights, is_estimated=True)
    site_rates = blocks.setdefault(Role.SITE_RATES, site_rates)
    if isinstance(site_rates, SiteRates) and len(site_rates.rates) != 4:
        raise ValueError(
            f"{matrix.name} has one matrix for each of 4 rate categories, so it cannot take +{site_rates.name}"
        )


def _add_empirical_class(mixture: ProfileMixture, has_frequencies: bool) -> ProfileMixture:
    """Under +F the weights are estimated, unless they include one for its class."""
    profile_count, weight_count = len(mixture.profiles), len(mixture.weights)
    if weight_count not in (profile_count, profile_count + has_frequencies):
        raise ValueError(
            f"+{mixture.name} takes {profile_count} weights, or under +F {profile_count + 1} with that class's first; "
            f"not {weight_count}"
        )
    if has_frequencies and weight_count == profile_count:
        return mixture.unpack_values(np.append(0.25, mixture.weights)).replace(is_estimated=True)
    return mixture
