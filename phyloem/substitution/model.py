"""`Model`, the public facade over a substitution model's parameter blocks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from phyloem.errors import PhyloemError
from phyloem.sequences.alphabet import Alphabet
from phyloem.substitution.blocks import Array, ParameterBlock, Role
from phyloem.substitution.components import Components, MatrixMixture
from phyloem.substitution.continuous_rates import CONTINUOUS_RATES
from phyloem.substitution.definitions import expand_definitions, read_definitions
from phyloem.substitution.eigensystem import EigenSystem
from phyloem.substitution.exchangeabilities import Exchangeabilities
from phyloem.substitution.frequencies import Frequencies
from phyloem.substitution.parser import parse_model
from phyloem.substitution.profiles import CategoryMatrices, ProfileMixture
from phyloem.substitution.rate_heterogeneity import GammaRates, InvariantSites, SiteRates

_SINGLE_CATEGORY = np.ones(1)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """A substitution model, parsed from IQ-TREE's or RAxML-NG's notation.

    Values in braces are fixed. A fit estimates the others, and returns a model that holds them.

    Parameters
    ----------
    text : str
        Such as ``"GTR+F+G4"`` or ``"HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.5}"``.
    definitions : path, optional
        A NEXUS file that defines profiles and models for `text` to name, as IQ-TREE's ``-mdef`` reads it.

    Attributes
    ----------
    name, text : str
        The model without its values, and with every value fixed.
    frequencies : ndarray, shape (n_states,)
        The stationary frequencies, in the order of ``alphabet.states``. For a mixture, their mean over sites.
    gamma_shape, invariant : float or None
        The shape under +G, and the proportion of invariant sites under +I.
    free : frozenset of str
        What a fit takes from the data, such as "rates", "counted" (+F), "frequencies" (+FO), "shape",
        "mixture" (+R), "invariant", "weights" (of profiles) and "profiles" (with their weights).

    Raises
    ------
    PhyloemError
        If `text` is not a valid model.

    Examples
    --------
    >>> import phyloem
    >>> phyloem.Model("K80{4}+G4{0.5}").name
    'K80+G4'
    """

    blocks: dict[Role, ParameterBlock]
    ascertained: bool
    fitted: bool

    def __init__(self, text: str, *, definitions: str | os.PathLike[str] | None = None) -> None:
        if definitions is not None and isinstance(text, str):
            text = expand_definitions(text, read_definitions(definitions))
        blocks, ascertained = parse_model(text)
        self.__dict__.update(blocks=dict(sorted(blocks.items())), ascertained=ascertained, fitted=False)

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with another `ascertained` or `fitted`, or other `blocks` that give the same matrices."""
        model = object.__new__(Model)
        model.__dict__.update(self.__dict__, **changes)
        return model

    def with_blocks(self, *blocks: ParameterBlock) -> "Model":
        """Return a copy in which each of `blocks` takes its role."""
        new_blocks = {block.role: block for block in blocks if block is not self.blocks.get(block.role)}
        if not new_blocks:
            return self
        merged = self.blocks | new_blocks
        model = self.replace(blocks=merged if len(merged) == len(self.blocks) else dict(sorted(merged.items())))
        if min(new_blocks).defines_matrix:
            model.__dict__.pop("mixture", None)
        return model

    def map_estimated_blocks(self, function: Callable[[ParameterBlock], ParameterBlock]) -> "Model":
        return self.with_blocks(*(function(block) for block in self.blocks.values() if block.is_estimated))

    def fix_values(self) -> "Model":
        """Return a copy in which nothing is estimated."""
        return self.replace(blocks={role: block.replace(is_estimated=False) for role, block in self.blocks.items()})

    def remove_rate_heterogeneity(self) -> "Model":
        return self.replace(blocks={role: block for role, block in self.blocks.items() if role.defines_matrix})

    @property
    def optimised_blocks(self) -> list[ParameterBlock]:
        return [block for block in self.blocks.values() if block.is_optimised]

    @property
    def free(self) -> frozenset[str]:
        return frozenset(block.label for block in self.blocks.values() if block.is_estimated)

    @property
    def n_parameters(self) -> int:
        """The number of values taken from the data, as AIC and BIC count them."""
        return sum(block.parameter_count for block in self.blocks.values() if block.is_estimated)

    @property
    def matrix(self) -> Exchangeabilities:
        return cast(Exchangeabilities, self.blocks[Role.MATRIX])

    @property
    def frequency_block(self) -> Frequencies:
        return cast(Frequencies, self.blocks[Role.FREQUENCIES])

    @property
    def rate_heterogeneity(self) -> SiteRates | None:
        return cast(SiteRates | None, self.blocks.get(Role.SITE_RATES))

    @property
    def alphabet(self) -> Alphabet:
        return self.matrix.alphabet

    @property
    def exchangeabilities(self) -> Array:
        return self.matrix.values

    @property
    def profiles(self) -> ProfileMixture | None:
        block = self.blocks.get(Role.SITE_CLASSES)
        return block if isinstance(block, ProfileMixture) else None

    @property
    def has_site_frequencies(self) -> bool:
        """Whether the stationary frequencies differ among sites, as under C20 or LG4X."""
        return self.profiles is not None or isinstance(self.matrix, CategoryMatrices)

    @property
    def frequencies(self) -> Array:
        return self._joint_frequencies.sum(0) if self.has_site_frequencies else self.frequency_block.values

    @property
    def _joint_frequencies(self) -> Array:
        """(n_matrices, n_states): the probability that a site has the matrix and the state."""
        weights = self.relative_weights if self.mixture.weights is None else self.mixture.weights
        return weights[:, None] * self.eigensystem.frequencies

    def _average_rows(self, matrices: Array) -> Array:
        """Average (..., n_matrices, n_states, n_states) over the sites that are in each row's state."""
        joint = self._joint_frequencies
        return np.einsum("ki,...kij->...ij", joint / joint.sum(0), matrices)

    @property
    def rates(self) -> dict[str, float]:
        """The exchangeabilities, with mean 1, keyed like ``"A-C"``."""
        return self.matrix.get_rates_by_pair()

    @property
    def gamma_shape(self) -> float | None:
        return self.rate_heterogeneity.shape if isinstance(self.rate_heterogeneity, GammaRates) else None

    @property
    def invariant(self) -> float | None:
        block = self.blocks.get(Role.INVARIANT_SITES)
        return block.proportion if isinstance(block, InvariantSites) else None

    @property
    def relative_rates(self) -> Array:
        """The categories' rates, with mean 1 over the sites that are not invariant."""
        return site_rates.rates if (site_rates := self.rate_heterogeneity) else _SINGLE_CATEGORY

    @property
    def relative_weights(self) -> Array:
        return site_rates.weights if (site_rates := self.rate_heterogeneity) else _SINGLE_CATEGORY

    @property
    def n_categories(self) -> int:
        """The number of rate categories, not counting invariant sites."""
        return len(self.relative_rates)

    @property
    def category_rates(self) -> Array:
        return self.relative_rates / (1 - (self.invariant or 0.0))

    @property
    def category_weights(self) -> Array:
        """With `invariant`, these add up to 1."""
        return self.relative_weights * (1 - (self.invariant or 0.0))

    def list_values_at_bounds(self) -> list[str]:
        """The estimates that lie at a bound of their range."""
        return [name for block in self.optimised_blocks for name in block.list_values_at_bounds(self)]

    @cached_property
    def mixture(self) -> MatrixMixture:
        return self.blocks.get(Role.SITE_CLASSES, self.matrix).build_mixture(self)

    @property
    def eigensystem(self) -> EigenSystem:
        return self.mixture.eigensystem

    @property
    def components(self) -> Components:
        return Components.from_mixture(self.mixture, self.category_rates, self.category_weights, self.invariant or 0.0)

    @property
    def Q(self) -> Array:
        """The rate matrix, scaled to one expected substitution per unit of length; for a mixture, a random site's."""
        self.require_values(role for role in Role if role.defines_matrix)
        if self.has_site_frequencies:
            return self._average_rows(self.eigensystem.matrix)
        return self.eigensystem.matrix.copy()

    def P(self, t: ArrayLike) -> Array:
        """Compute the transition probabilities exp(Qt), at rate 1; for a mixture, those of a random site.

        Parameters
        ----------
        t : float or array_like
            Branch lengths, in expected substitutions per site.

        Returns
        -------
        ndarray, shape (*t.shape, n_states, n_states)
            The probability of each end state (columns) for each start state (rows).

        Raises
        ------
        PhyloemError
            If `t` is negative or not finite, or if the matrix has values that are still to be estimated.

        Examples
        --------
        >>> import phyloem
        >>> phyloem.Model("JC").P(0.1)[0].round(3)
        array([0.906, 0.031, 0.031, 0.031])
        """
        self.require_values(role for role in Role if role.defines_matrix)
        if not np.all(np.isfinite(t) & np.greater_equal(t, 0)):
            raise PhyloemError(f"The branch length t must be finite and not negative; got {t!r}.")
        if self.has_site_frequencies:
            return self._average_rows(self.eigensystem.compute_transition_matrix(np.asarray(t)[..., None]))
        return self.eigensystem.compute_transition_matrix(t)

    def require_values(self, roles: Iterable[Role] = Role) -> None:
        """Raise `PhyloemError` if a block in one of these `roles` is still to be estimated."""
        missing = [self.blocks[role] for role in roles if role in self.blocks and self.blocks[role].is_estimated]
        if missing and not self.fitted:
            labels = sorted("frequencies" if block.role == Role.FREQUENCIES else block.label for block in missing)
            raise PhyloemError(
                f"The model {self.name} has no values for its {' and '.join(labels)}. Give them in braces, as in "
                "HKY{4}+F{0.3,0.2,0.2,0.3}+G4{0.5}, or use a fitted model."
            )

    @property
    def name(self) -> str:
        return self._join_terms(block.name for block in self.blocks.values())

    @property
    def text(self) -> str:
        return self._join_terms(block.format_text(self) for block in self.blocks.values())

    def _join_terms(self, terms: Iterable[str]) -> str:
        return "+".join(filter(None, terms)) + "+ASC" * self.ascertained

    def to_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = {"name": self.name, "text": self.text, "gamma_shape": None, "invariant": None}
        for block in self.blocks.values():
            record |= block.to_dict(self)
        return record | {"estimated": sorted(self.free)}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Model":
        """Restore the fitted model that `to_dict` described, to the last digit."""
        model = cls(record["text"])
        # The text of a continuous rate distribution is that of free rates, so the name says which it is.
        for term in CONTINUOUS_RATES.keys() & record["name"].split("+"):
            model = model.with_blocks(CONTINUOUS_RATES[term].from_shape())
        blocks = (block.restore_values(record) for block in model.blocks.values())
        flagged = (block.replace(is_estimated=block.label in record["estimated"]) for block in blocks)
        return model.with_blocks(*flagged).replace(fitted=True)

    def __str__(self) -> str:
        return self.text if self.fitted or not self.free else self.name

    def __repr__(self) -> str:
        return f"Model({str(self)!r})"
