"""Reconstructed ancestors, and the changes between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.fasta import format_fasta_lines
from phyloem.formats.tsv import format_tsv_lines
from phyloem.results.fit_files import CHANGES_FILENAME, PROBABILITIES_FILENAME, SEQUENCES_FILENAME
from phyloem.results.record import Record
from phyloem.results.tables import (
    escape_cells,
    format_table_rows,
    read_columns,
    restore_row_order,
    translate_parse_errors,
)
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import Alphabet
from phyloem.sequences.codons import CodonAlphabet
from phyloem.trees.edit import assign_node_names
from phyloem.trees.tree import Tree

DIFFERENCE_DTYPE = np.dtype([("node", "i4"), ("column", "i4"), ("old", "u1"), ("new", "u1"), ("probability", "f4")])
_DECIMALS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Ancestors:
    """The sequences of a tree's inner nodes, the root first.

    Attributes
    ----------
    method : {"marginal", "joint"}
    alignment : Alignment
        The reconstructed sequences. ``to_dict()`` and ``to_biopython()`` convert them.
    probabilities : ndarray, shape (n_inner_nodes, n_columns, n_states)
        Marginal posteriors, in the order of ``alignment.alphabet.states``; zero at a gap.
    differences : structured ndarray
        `changes` as zero-based indices, sorted by node and column.
    """

    method: str
    nodes: tuple[str, ...]
    alignment: Alignment
    probabilities: NDArray[np.float32]
    differences: NDArray[np.void]

    @classmethod
    def from_arrays(
        cls, method: str, tree: Tree, alphabet: Alphabet, codes: NDArray, probabilities: NDArray, differences: NDArray
    ) -> "Ancestors":
        nodes = assign_node_names(tree)
        names = tuple(nodes[node] for node in np.unique(tree.parents[1:]))
        return cls(method, nodes, Alignment(names, codes, alphabet), probabilities, differences)

    @cached_property
    def changes(self) -> Record:
        """A table of the columns in which a branch's reconstructed ends differ, with that pair's probability."""
        differences, states = self.differences, np.array(list(self.alignment.alphabet.states), object)
        old, new, columns = states[differences["old"]], states[differences["new"]], differences["column"] + 1
        labels = old + np.array(list(map(str, range(self.alignment.n_columns + 1))), object)[columns] + new
        table = {"node": np.array(self.nodes, object)[differences["node"]], "change": labels, "column": columns}
        table |= {"from": old, "to": new, "probability": differences["probability"]}
        if isinstance(alphabet := self.alignment.alphabet, CodonAlphabet):
            letters = np.array(list(alphabet.amino_acids), object)
            table["amino_acid_change"] = (
                letters[differences["old"]] + columns.astype(str).astype(object) + letters[differences["new"]]
            )
        return Record(table)

    def changes_on(self, node: str) -> dict[str, float]:
        """Return the changes on the branch above a node.

        Parameters
        ----------
        node : str
            A node name from ``fit.branches``.

        Returns
        -------
        dict
            The probability of each change, such as ``{"A123G": 0.98}``.

        Raises
        ------
        PhyloemError
            If the tree has no such node.
        """
        if node not in self.nodes:
            raise PhyloemError(f"The tree has no node named {node!r}. Use a name from fit.branches.")
        rows = self.differences["node"] == self.nodes.index(node)
        return dict(zip(self.changes.change[rows], self.changes.probability[rows].tolist(), strict=True))

    def format_changes(self) -> Iterator[str]:
        table = self.changes | {"node": np.array(escape_cells(self.nodes), object)[self.differences["node"]]}
        template = f"%s\t%s\t%d\t%s\t%s\t%.{_DECIMALS}f" + "\t%s" * ("amino_acid_change" in table)
        yield from format_table_rows(list(table), template, list(table.values()))

    def format_probabilities(self) -> Iterator[str]:
        """Yield ancestors.tsv, one row per residue. There can be millions, so rows are formatted as byte arrays."""
        alphabet, n_columns = self.alignment.alphabet, self.alignment.n_columns
        yield from format_tsv_lines(
            ["node", "column", "state", "probability", *(f"p_{s}" for s in alphabet.states)], ()
        )
        digits = np.arange(10**_DECIMALS + 1)[:, None] // 10 ** np.arange(_DECIMALS, -1, -1) % 10 + ord("0")
        cells = np.insert(digits.astype(np.uint8), [0, 1], [ord("\t"), ord(".")], axis=1).view(np.uint64)[:, 0]
        numbers = np.array([f"\t{column}\t" for column in range(1, n_columns + 1)], "S")
        symbols = np.array(list(alphabet.states), "S")
        fields = [("column", numbers.dtype), ("state", symbols.dtype), ("best", "u8"), ("all", "u8", len(symbols))]
        for name, codes, probabilities in zip(
            escape_cells(self.alignment.names), self.alignment.codes, self.probabilities, strict=True
        ):
            columns, label = np.flatnonzero(codes < len(symbols)), name.encode()
            rows = np.empty(len(columns), [("node", f"S{len(label)}"), *fields, ("end", "S1")])
            texts = cells.take((probabilities.take(columns, 0) * 10**_DECIMALS + 0.5).astype(np.intp), mode="clip")
            rows["node"], rows["column"], rows["state"] = label, numbers[columns], symbols[codes[columns]]
            rows["best"], rows["all"], rows["end"] = texts[np.arange(len(texts)), codes[columns]], texts, b"\n"
            yield rows.tobytes().replace(b"\0", b"").decode()

    @classmethod
    def from_directory(cls, directory: Path, record: dict, tree: Tree, alphabet: Alphabet) -> "Ancestors":
        names, inner_nodes, n_states = assign_node_names(tree), np.unique(tree.parents[1:]), alphabet.n_states
        labels = np.array(alphabet.labels, "S")
        label_order = np.argsort(labels)
        with translate_parse_errors(directory / SEQUENCES_FILENAME):
            lines = (directory / SEQUENCES_FILENAME).read_bytes().splitlines()
            headers = (
                "".join(format_fasta_lines([names[node] for node in inner_nodes], ["-"] * len(inner_nodes)))
                .encode()
                .splitlines()
            )
            if lines[::2] != headers[::2]:
                raise ValueError("it does not hold the inner nodes in order, each on one line")
            residues = np.array([np.frombuffer(line, labels.dtype) for line in lines[1::2]])
            codes = label_order.astype(np.uint8)[np.searchsorted(labels, residues, sorter=label_order)]
            if (labels[codes] != residues).any():
                raise ValueError("it has a residue that is not in the fit's alphabet")
        path, row_stride = directory / PROBABILITIES_FILENAME, codes.shape[1] + 1
        rows, columns = np.nonzero(codes < n_states)
        fields = [("node", "i8"), ("column", "i8"), ("states", "f4", n_states)]
        table = read_columns(path, (0, 1, *range(4, 4 + n_states)), len(rows), np.dtype(fields), names).ravel()
        order = restore_row_order(
            path, table["node"] * row_stride + table["column"], inner_nodes[rows] * row_stride + columns + 1
        )
        probabilities = np.zeros((*codes.shape, n_states), np.float32)
        probabilities[rows, columns] = table["states"][order]
        differences = _read_changes(directory / CHANGES_FILENAME, record["changes"], names, alphabet)
        return cls.from_arrays(record["method"], tree, alphabet, codes, probabilities, differences)

    def __repr__(self) -> str:
        return f"<Ancestors: {self.alignment.n_sequences} {self.method}, {len(self.differences):,} changes>"


def _read_changes(path: Path, n_changes: int, names: Sequence[str], alphabet: Alphabet) -> NDArray[np.void]:
    nodes, columns, old, new, probabilities = read_columns(path, (0, 2, 3, 4, 5), n_changes, object, names).T
    differences = np.empty(n_changes, DIFFERENCE_DTYPE)
    with translate_parse_errors(path):
        differences["node"], differences["column"] = nodes, columns.astype(int) - 1
        differences["old"], differences["new"] = ([alphabet.states.index(s) for s in symbols] for symbols in (old, new))
        differences["probability"] = probabilities.astype(float)
    return differences[np.lexsort((differences["column"], differences["node"]))]
