"""The alphabets of binary and multistate characters, such as those of morphology."""

from functools import cache, cached_property
from itertools import combinations
from typing import TypeGuard

from phyloem.sequences.alphabet import Alphabet

STATE_SYMBOLS = "0123456789ABCDEFGHIJKLMNOPQRSTUV"  # as in IQ-TREE and RAxML
# A set of the first 7 states, such as {01}, has the byte 128 + its bit mask. In text it is the character of that byte
# plus this offset, in Unicode's private use area.
N_SET_STATES, SET_CHARACTER_OFFSET = 7, 0xE000


class MultistateAlphabet(Alphabet):
    """The first `n_states` of `STATE_SYMBOLS`, and their sets. A set is written as "?", having no symbol of its own."""

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return (*self.states, *"?" * len(self.ambiguities), "-")

    @cached_property
    def symbol_bytes(self) -> bytes:
        set_bytes = bytes(ord(character) - SET_CHARACTER_OFFSET for character, _ in self.ambiguities)
        return "".join(self.states).encode() + set_bytes + b"-"


def get_set_character(states: str) -> str:
    """Return the one character that stands for the set of `states`; "?" if it has a state above the first 7."""
    indices = {STATE_SYMBOLS.index(state) for state in states}
    if len(indices) == 1:
        return states[0]
    return chr(SET_CHARACTER_OFFSET + 128 + sum(1 << i for i in indices)) if max(indices) < N_SET_STATES else "?"


def _build_alphabet(name: str, n_states: int) -> MultistateAlphabet:
    set_states = STATE_SYMBOLS[: min(n_states, N_SET_STATES)]
    sets = [states for size in range(2, len(set_states) + 1) for states in combinations(set_states, size)]
    ambiguities = [(get_set_character("".join(states)), states) for states in sets]
    # The set of all states is the unknown residue.
    synonyms = [(chr(ord(ambiguities.pop()[0]) - SET_CHARACTER_OFFSET), "-")] if n_states <= N_SET_STATES else []
    return MultistateAlphabet(name, tuple(STATE_SYMBOLS[:n_states]), tuple(ambiguities), "-?.", tuple(synonyms))


@cache
def get_multistate_alphabet(n_states: int) -> MultistateAlphabet:
    return _build_alphabet("binary" if n_states == 2 else f"{n_states}-state", n_states)


def is_multistate(alphabet: object) -> TypeGuard[MultistateAlphabet]:
    return isinstance(alphabet, MultistateAlphabet)


# A data type or a model whose number of states is still to be taken from the data.
MULTISTATE = _build_alphabet("multistate", len(STATE_SYMBOLS))
BINARY = get_multistate_alphabet(2)
