"""Concatenation of loci with missing taxa."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phyloem.sequences.alignment import Alignment, MixedEncoding
from phyloem.sequences.partition import Partition


@dataclass(frozen=True, eq=False)
class Supermatrix:
    """Concatenated loci, in which a taxon that a locus lacks has unknown residues.

    loci : the columns of each locus
    occupancy : (n_loci, n_taxa), the fraction of a locus's columns in which a taxon has a residue
    """

    alignment: Alignment
    loci: tuple[Partition, ...]
    occupancy: NDArray[np.float64]

    @classmethod
    def from_loci(cls, loci: Mapping[str, Alignment]) -> "Supermatrix":
        """Concatenate `loci`, each of one alphabet, in their order. Taxa are in order of first appearance."""
        names = tuple(dict.fromkeys(name for locus in loci.values() for name in locus.names))
        alphabets = tuple(dict.fromkeys(locus.alphabet for locus in loci.values()))
        row_by_name = {name: row for row, name in enumerate(names)}
        widths = [locus.n_columns for locus in loci.values()]
        codes, occupancy = np.empty((len(names), sum(widths)), np.uint8), np.zeros((len(loci), len(names)))
        partitions, start = [], 0
        for (name, locus), locus_occupancy in zip(loci.items(), occupancy, strict=True):
            rows, end = [row_by_name[taxon] for taxon in locus.names], start + locus.n_columns
            codes[:, start:end] = locus.alphabet.unknown_code
            codes[rows, start:end] = locus.codes
            locus_occupancy[rows] = (locus.codes != locus.alphabet.unknown_code).mean(1)
            partitions.append(Partition(name, np.arange(start, end), alphabet=locus.alphabet))
            start = end
        indices = np.repeat([alphabets.index(locus.alphabet) for locus in loci.values()], widths).astype(np.uint8)
        encoding = alphabets[0] if len(alphabets) == 1 else MixedEncoding(alphabets, indices)
        return cls(Alignment(names, codes, encoding), tuple(partitions), occupancy)

    @property
    def column_genes(self) -> NDArray[np.int64]:
        """(n_columns,): the index of each column's locus."""
        return np.repeat(np.arange(len(self.loci)), [len(locus.columns) for locus in self.loci])

    def extract_locus(self, index: int) -> Alignment:
        """Return the locus `index`, with all taxa."""
        return self.alignment.select_columns(self.loci[index].columns)

    def sample_loci(self, max_columns: int, seed: int) -> "Supermatrix":
        """Return random loci with about `max_columns` columns, and any others that add a taxon."""
        is_covered, indices, column_count = np.zeros(self.alignment.n_sequences, bool), [], 0
        for index in np.random.default_rng(seed).permutation(len(self.loci)).tolist():
            if column_count < max_columns or self.occupancy[index, ~is_covered].any():
                is_covered |= self.occupancy[index] > 0
                column_count += len(self.loci[index].columns)
                indices.append(index)
        return Supermatrix.from_loci({self.loci[index].name: self.extract_locus(index) for index in sorted(indices)})
