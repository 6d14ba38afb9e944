"""Expected substitutions by type, and the time spent in each state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.results.record import Record
from phyloem.results.tables import escape_cells, format_table_rows, read_columns, restore_row_order
from phyloem.sequences.alphabet import DNA, Alphabet

_IS_GC, _IS_PURINE = np.array([[base in group for base in DNA.states] for group in ("CG", "AG")])
SUBSTITUTION_CLASSES = {
    "transitions": (_IS_PURINE[:, None] == _IS_PURINE) & ~np.eye(4, dtype=bool),
    "transversions": _IS_PURINE[:, None] != _IS_PURINE,
    "at_to_gc": ~_IS_GC[:, None] & _IS_GC,
    "gc_to_at": _IS_GC[:, None] & ~_IS_GC,
}
# Precision of types.tsv for proteins. On one branch, most of the 380 expected counts are far below 1e-4.
PROTEIN_DECIMALS = 4


@dataclass(frozen=True, eq=False, repr=False)
class ByType:
    """Each branch's counts, in the order of `Fit.branches`. Directions run away from the tree's root.

    Attributes
    ----------
    changes : ndarray, shape (n_branches, n_states, n_states)
        Expected changes from the row's state to the column's. The diagonal is zero.
    dwell : ndarray, shape (n_branches, n_states)
        Expected time in each state, as length x the column's rate, summed over columns.
    data_types : tuple of (str, int)
        If the fit has several data types, the name and the state count of each. Their states are consecutive, and
        `select_data_type` returns the counts of one.
    """

    states: tuple[str, ...]
    changes: NDArray[np.float64]
    dwell: NDArray[np.float64]
    data_types: tuple[tuple[str, int], ...] = ()

    @classmethod
    def from_counts(cls, states: tuple[str, ...], counts: NDArray[np.float64]) -> "ByType":
        """Split `counts`, of shape (n_branches, n_states, n_states), whose diagonals hold the dwell times."""
        return cls(states, counts * (1 - np.eye(len(states))), counts.diagonal(0, 1, 2).copy())

    @classmethod
    def from_alphabets(cls, alphabets: Iterable[Alphabet], n_branches: int) -> "ByType":
        """Return zero counts with a block of states for each distinct alphabet."""
        distinct = list(dict.fromkeys(alphabets))
        states, names = tuple(state for a in distinct for state in a.states), [a.name for a in distinct]
        data_types = tuple((a.name + str(a.n_states) * (names.count(a.name) > 1), a.n_states) for a in distinct)
        changes, dwell = np.zeros((n_branches, len(states), len(states))), np.zeros((n_branches, len(states)))
        return cls(states, changes, dwell, data_types if len(distinct) > 1 else ())

    @classmethod
    def from_counts_by_alphabet(cls, counts: Mapping[Alphabet, NDArray[np.float64]]) -> "ByType":
        tables = [cls.from_counts(alphabet.states, values) for alphabet, values in counts.items()]
        if len(tables) == 1:
            return tables[0]
        combined = cls.from_alphabets(counts, len(tables[0].dwell))
        for (name, _), table in zip(combined.data_types, tables, strict=True):
            block = combined.select_data_type(name)
            block.changes[:], block.dwell[:] = table.changes, table.dwell
        return combined

    def select_data_type(self, data_type: str) -> "ByType":
        """Return the counts of one data type of a fit that has several.

        Parameters
        ----------
        data_type : str
            A name in `data_types`, such as "DNA" or "protein".

        Returns
        -------
        ByType
            Its arrays are views of this object's.

        Raises
        ------
        PhyloemError
            If `data_types` has no such name.
        """
        start = 0
        for name, n_states in self.data_types:
            block = slice(start, start := start + n_states)
            if name == data_type:
                return ByType(self.states[block], self.changes[:, block, block], self.dwell[:, block])
        raise PhyloemError(f"`data_type` must be one of {list(dict(self.data_types))}; not {data_type!r}.")

    @property
    def classes(self) -> dict[str, NDArray[np.float64]]:
        """For DNA: each branch's transitions, transversions, at_to_gc and gc_to_at."""
        if DNA.name in dict(self.data_types):
            return self.select_data_type(DNA.name).classes
        flat = self.changes.reshape(len(self.changes), -1)
        return {name: flat @ mask.ravel() for name, mask in SUBSTITUTION_CLASSES.items() if self.states == DNA.states}

    def sum_over_branches(self) -> Record:
        return Record(
            {name: float(values.sum()) for name, values in self.classes.items()},
            changes=dict(zip(self._labels, self.changes.sum(0)[self._off_diagonal].tolist(), strict=True)),
            dwell=dict(zip(self._state_labels, self.dwell.sum(0).tolist(), strict=True)),
        )

    def format_table(self, nodes: Sequence[str]) -> Iterator[str]:
        values = np.hstack([self.changes[:, self._off_diagonal], self.dwell])
        values = values if self.states == DNA.states else values.round(PROTEIN_DECIMALS)
        header = ["node", *self._labels, *(f"dwell_{state}" for state in self._state_labels)]
        return format_table_rows(
            header, "%s" + "\t%.10g" * values.shape[1], [np.array(escape_cells(nodes), object), *values.T]
        )

    @classmethod
    def from_file(cls, path: Path, alphabets: Iterable[Alphabet], nodes: Sequence[str]) -> "ByType":
        table = cls.from_alphabets(alphabets, n_branches := len(nodes))
        n_states = len(table.states)
        values = read_columns(path, range(1 + len(table._labels) + n_states), n_branches, nodes=nodes)
        values = values[restore_row_order(path, values[:, 0], np.arange(n_branches)), 1:]
        table.changes[:, table._off_diagonal], table.dwell[:] = values[:, :-n_states], values[:, -n_states:]
        return table

    @property
    def _off_diagonal(self) -> NDArray[np.bool_]:
        prefixes = np.array(self._prefixes)
        return (prefixes[:, None] == prefixes) & ~np.eye(len(self.states), dtype=bool)

    @property
    def _prefixes(self) -> list[str]:
        return [f"{name}_" for name, n_states in self.data_types for _ in range(n_states)] or [""] * len(self.states)

    @property
    def _state_labels(self) -> list[str]:
        return [prefix + state for prefix, state in zip(self._prefixes, self.states, strict=True)]

    @property
    def _labels(self) -> list[str]:
        labels = self._state_labels
        pairs = zip(*np.argwhere(self._off_diagonal).T.tolist(), strict=True)
        return [f"{labels[old]}_to_{self.states[new]}" for old, new in pairs]

    def __repr__(self) -> str:
        return f"<ByType: changes {self.changes.shape}, dwell {self.dwell.shape}>"
