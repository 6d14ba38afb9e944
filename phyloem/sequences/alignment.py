"""An alignment as an array of residue codes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.sequences.alphabet import Alphabet


@dataclass(frozen=True, eq=False)
class MixedEncoding:
    """alphabet_indices : (n_columns,), the index in `alphabets` of each column's alphabet."""

    alphabets: tuple[Alphabet, ...]
    alphabet_indices: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Alignment:
    """Named sequences of equal length.

    Attributes
    ----------
    names : tuple of str
    codes : ndarray of uint8, shape (n_sequences, n_columns)
        C-contiguous indices into the ``labels`` of each column's alphabet.
    encoding : Alphabet or MixedEncoding
        The alphabet of all columns, or that of each column.
    notices : tuple of str
        The parts of the source that the reader ignored.
    """

    names: tuple[str, ...]
    codes: NDArray[np.uint8]
    encoding: Alphabet | MixedEncoding
    notices: tuple[str, ...] = ()

    @property
    def n_sequences(self) -> int:
        return self.codes.shape[0]

    @property
    def n_columns(self) -> int:
        return self.codes.shape[1]

    @property
    def alphabets(self) -> tuple[Alphabet, ...]:
        """The distinct alphabets of the columns."""
        return (self.encoding,) if isinstance(self.encoding, Alphabet) else self.encoding.alphabets

    @property
    def alphabet(self) -> Alphabet:
        """The alphabet of all columns. Raises `PhyloemError` if the alignment mixes alphabets."""
        if isinstance(self.encoding, MixedEncoding):
            raise PhyloemError(
                f"The columns mix {self._format_alphabets()}, but one data type is required here. "
                "Give the columns of one type, or partitions that each hold one type."
            )
        return self.encoding

    @property
    def unknown_codes(self) -> NDArray[np.uint8]:
        """The code of an unknown residue in each column, as an array that broadcasts to `codes`."""
        codes = np.array([alphabet.unknown_code for alphabet in self.alphabets], np.uint8)
        return codes if isinstance(self.encoding, Alphabet) else codes[self.encoding.alphabet_indices]

    def select_columns(self, columns: NDArray[np.int64]) -> "Alignment":
        """Return the alignment of `columns`, which has an `alphabet` if those columns share one."""
        encoding = self.encoding
        if isinstance(encoding, MixedEncoding):
            used, indices = np.unique(encoding.alphabet_indices[columns], return_inverse=True)
            alphabets = tuple(encoding.alphabets[index] for index in used)
            encoding = alphabets[0] if len(alphabets) == 1 else MixedEncoding(alphabets, indices.astype(np.uint8))
        return replace(self, codes=self.codes.take(columns, axis=1), encoding=encoding)

    def drop_empty_sequences(self) -> "Alignment":
        """Return the alignment without the sequences that have only gaps and unknown residues."""
        rows = np.flatnonzero((self.codes != self.unknown_codes).any(1))
        if len(rows) == self.n_sequences:
            return self
        return replace(self, names=tuple(self.names[row] for row in rows), codes=self.codes[rows])

    def to_dict(self) -> dict[str, str]:
        """Return each name's sequence, with ``-`` for every unknown residue."""
        rows = zip(self.names, self.codes, strict=True)
        if isinstance(self.encoding, Alphabet):
            return {name: self.encoding.decode_sequence(row) for name, row in rows}
        symbols = np.array([list(alphabet.symbols.encode().ljust(256)) for alphabet in self.alphabets], np.uint8)
        return {name: symbols[self.encoding.alphabet_indices, row].tobytes().decode() for name, row in rows}

    def to_biopython(self) -> Any:
        """Return the alignment as a ``Bio.Align.MultipleSeqAlignment``."""
        from Bio.Align import MultipleSeqAlignment
        from Bio.Seq import Seq
        from Bio.SeqRecord import SeqRecord

        return MultipleSeqAlignment(
            SeqRecord(Seq(text), id=name, name=name, description="") for name, text in self.to_dict().items()
        )

    def _format_alphabets(self) -> str:
        return " and ".join(alphabet.name for alphabet in self.alphabets)

    def __repr__(self) -> str:
        return f"<Alignment: {self.n_sequences} {self._format_alphabets()} sequences, {self.n_columns} columns>"
