"""Models of binary and multistate characters: MK and ORDERED, and the binary JC2 and GTR2."""

import re
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phyloem.sequences.alphabet import Alphabet
from phyloem.sequences.multistate import BINARY, MULTISTATE, STATE_SYMBOLS, get_multistate_alphabet, is_multistate
from phyloem.substitution.blocks import Array, ParameterBlock
from phyloem.substitution.catalogue import get_state_pairs
from phyloem.substitution.exchangeabilities import Exchangeabilities
from phyloem.substitution.frequencies import Frequencies

if TYPE_CHECKING:
    from phyloem.substitution.model import Model

MULTISTATE_MODELS = ("MK", "ORDERED", "JC2", "GTR2")


class MultistateRates(Exchangeabilities):
    """One rate between all states or, under ORDERED, between consecutive ones."""

    @classmethod
    def from_name(cls, name: str, alphabet: Alphabet) -> Self:
        first, second = get_state_pairs(alphabet.n_states)
        values = (second == first + 1) * 1.0 if name == "ORDERED" else np.ones(len(first))
        return cls(name, alphabet, np.zeros(len(first), int), values / values.mean(), is_estimated=False)

    def restore_values(self, record: dict[str, Any]) -> Self:
        return self.from_name(self.name, get_multistate_alphabet(len(record["frequencies"])))


def parse_multistate_matrix(name: str, values: list[Array]) -> list[ParameterBlock]:
    """MK and ORDERED have the alphabet `MULTISTATE`. RAxML-NG's MULTI3_MK states its number of states."""
    if not (match := re.fullmatch(r"MK|ORDERED|(JC2|GTR2|BIN)|MULTI(\d{1,3})_MK", name := name.upper())):
        return []
    if values:
        raise ValueError(f"{name} takes no values in braces")
    if match[2] and not 2 <= int(match[2]) <= len(STATE_SYMBOLS):
        raise ValueError(f"the number of states must be from 2 to {len(STATE_SYMBOLS)}, not {match[2]}")
    alphabet = get_multistate_alphabet(int(match[2])) if match[2] else BINARY if match[1] else MULTISTATE
    name = "GTR2" if name == "BIN" else name
    uniform, is_estimated = np.full(alphabet.n_states, 1 / alphabet.n_states), name == "GTR2"
    frequencies = Frequencies("FO" * is_estimated, uniform, is_estimated=is_estimated)
    return [MultistateRates.from_name(name, alphabet), frequencies]


def apply_alphabet(model: "Model", alphabet: Alphabet) -> "Model":
    """Give `model` the states of a multistate `alphabet`, if it does not have a number of states yet."""
    if model.alphabet != MULTISTATE or not is_multistate(alphabet):
        return model
    frequencies = model.frequency_block.replace(values=np.full(alphabet.n_states, 1 / alphabet.n_states))
    return model.with_blocks(MultistateRates.from_name(model.matrix.name, alphabet), frequencies)
