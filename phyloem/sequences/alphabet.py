"""Alphabets: the labels of a model's states, and the set of states that each residue code allows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError

MAX_CODES = 255  # codes are uint8, and the readers reserve 255 for an illegal symbol


@dataclass(frozen=True)
class Alphabet:
    """Codes number the states first, then the partial ambiguities, then the unknown residue.

    states : the label of each state, such as "A", "ATG" or "omnivore"
    ambiguities : (label, the states that it allows) pairs
    unknown_symbols : the characters that readers take for a gap or an unknown residue
    synonyms : (character, label) pairs; readers take the character for the label
    """

    name: str
    states: tuple[str, ...]
    ambiguities: tuple[tuple[str, tuple[str, ...]], ...] = ()
    unknown_symbols: str = "-?"
    synonyms: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", tuple(self.states))
        object.__setattr__(self, "ambiguities", tuple((label, tuple(states)) for label, states in self.ambiguities))
        if self.n_states < 2 or self.n_codes > MAX_CODES:
            raise PhyloemError(
                f"The alphabet {self.name!r} has {self.n_states} states and {len(self.ambiguities)} ambiguities. "
                f"It needs at least 2 states, and at most {MAX_CODES - 1} states and ambiguities together."
            )
        labels = {*self.states, *(label for label, _ in self.ambiguities), self.labels[-1]}
        if len(labels) < self.n_codes or not all(labels):
            raise PhyloemError(f"The labels of the alphabet {self.name!r} must be unique, not empty and not a gap.")

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def unknown_code(self) -> int:
        """The code of a gap or a fully unknown residue."""
        return self.n_states + len(self.ambiguities)

    @property
    def n_codes(self) -> int:
        return self.unknown_code + 1

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The label of each code. The unknown residue is a run of dashes as long as the shortest state label."""
        return (*self.states, *(label for label, _ in self.ambiguities), "-" * min(map(len, self.states)))

    @property
    def has_symbols(self) -> bool:
        """Whether every label is one ASCII character, so that a sequence is text with one character a column."""
        return all(len(label) == 1 and label.isascii() for label in self.labels)

    @cached_property
    def symbols(self) -> str:
        """The character of each code, for an alphabet that `has_symbols`."""
        if not self.has_symbols:
            raise PhyloemError(
                f"The alphabet {self.name!r} has no one-character symbols: its states are labels such as "
                f"{max(self.states, key=len)!r}."
            )
        return "".join(self.labels)

    @cached_property
    def symbol_bytes(self) -> bytes:
        """The byte of each code in a matrix of symbols."""
        return self.symbols.encode()

    @cached_property
    def indicator(self) -> NDArray[np.float64]:
        """(n_codes, n_states): 1 where the code allows the state."""
        state_sets = [*({state} for state in self.states), *(set(states) for _, states in self.ambiguities)]
        state_sets.append(set(self.states))
        return np.array([[state in state_set for state in self.states] for state_set in state_sets], float)

    def map_codes(self, target: "Alphabet") -> NDArray[np.uint8]:
        """Return, for each code, the code in `target` of the state with its label. An ambiguity becomes unknown."""
        codes = np.full(self.n_codes, target.unknown_code, np.uint8)
        codes[: self.n_states] = list(map(target.states.index, self.states))
        return codes

    def iter_state_masks(self, codes: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
        """Yield, for each state, a flat array with 1 where the element of `codes` allows that state."""
        code_bytes = codes.tobytes()
        for column in self.indicator.T.astype(np.uint8):
            yield np.frombuffer(code_bytes.translate(bytes(column).ljust(256)), np.uint8)

    def decode_sequence(self, codes: NDArray[np.uint8]) -> str:
        """Return the labels of `codes`, concatenated, or separated by spaces if labels differ in length."""
        if self.has_symbols:
            return codes.tobytes().translate(self.symbols.encode().ljust(256)).decode()
        separator = "" if len(set(map(len, self.labels))) == 1 else " "
        return separator.join(self.labels[code] for code in codes.tolist())


def merge_alphabets(alphabets: Iterable[Alphabet]) -> Alphabet:
    """Return the only distinct alphabet, or one with the state labels of all, those of the largest first."""
    distinct = sorted(dict.fromkeys(alphabets), key=lambda alphabet: (-alphabet.n_states, alphabet.name))
    if len(distinct) == 1:
        return distinct[0]
    return Alphabet("mixed", tuple(dict.fromkeys(state for alphabet in distinct for state in alphabet.states)))


def _split_ambiguities(**states_by_symbol: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    return tuple((symbol, tuple(states)) for symbol, states in states_by_symbol.items())


# MACSE marks a frameshift with "!".
DNA = Alphabet(
    "DNA",
    tuple("ACGT"),
    _split_ambiguities(R="AG", Y="CT", S="CG", W="AT", K="GT", M="AC", B="CGT", D="AGT", H="ACT", V="ACG"),
    unknown_symbols="-?.~!XN",
    synonyms=(("U", "T"),),
)
PROTEIN = Alphabet(
    "protein",
    tuple("ARNDCQEGHILKMFPSTWYV"),
    _split_ambiguities(B="ND", Z="QE", J="IL"),
    unknown_symbols="-?.~!X*UO",
)
