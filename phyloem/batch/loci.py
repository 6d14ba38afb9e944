"""Reading the loci of a species tree, with one spelling for each taxon."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from phyloem.batch.listing import GenesLike, list_genes
from phyloem.batch.tasks import format_error
from phyloem.errors import PhyloemError
from phyloem.formats.alignments import read_alignment
from phyloem.formats.matching import match_tree
from phyloem.formats.output import PathLike
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.formats.partitions import PartitionsLike
from phyloem.phylogenomics.taxon_names import find_similar_names, unify_spellings
from phyloem.results.fit_summary import format_names
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import DNA
from phyloem.trees.tree import Tree


@dataclass(frozen=True, eq=False)
class Loci:
    """files : the file name, or None, of every locus; errors : why each of those without an alignment failed."""

    alignments: dict[str, Alignment]
    files: dict[str, str | None]
    errors: dict[str, str]
    notices: tuple[str, ...]

    def list_taxa(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(taxon for locus in self.alignments.values() for taxon in locus.names))

    def rename_taxa(self, new_names: dict[str, str]) -> "Loci":
        alignments = {
            name: replace(locus, names=tuple(new_names.get(taxon, taxon) for taxon in locus.names))
            for name, locus in self.alignments.items()
        }
        return replace(self, alignments=alignments)

    def exclude_loci(self, errors: dict[str, str]) -> "Loci":
        """Move the loci in `errors` out of `alignments`. Raise if none is left."""
        alignments = {name: locus for name, locus in self.alignments.items() if name not in errors}
        errors = self.errors | errors
        if not alignments:
            name = min(errors)
            raise PhyloemError(f"None of the {len(errors):,} loci can be used. {name}: {errors[name]}")
        return replace(self, alignments=alignments, errors=errors)

    def match_tree_names(self, tree: Tree) -> "Loci":
        """Spell the taxa as `tree` does. Raise if it lacks one."""
        names = self.list_taxa()
        matched = match_tree(tree, Alignment(names, np.zeros((len(names), 0), np.uint8), DNA))[1]
        return self.rename_taxa(dict(zip(names, matched.names, strict=True)))


def read_loci(
    source: GenesLike,
    partitions: PartitionsLike | None,
    *,
    tree: object,
    output: PathLike | None,
    format: str | None,
    alphabet: str | None,
) -> Loci:
    """Read each locus from its own file, or with `partitions` from the columns of the one alignment `source`."""
    if partitions is None:
        loci = _read_locus_files(source, tree, output, format, alphabet)
    else:
        is_path_list = isinstance(source, list | tuple) and all(isinstance(item, str | os.PathLike) for item in source)
        if is_path_list or (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
            raise PhyloemError("`partitions` divides one alignment into loci. Omit it if each locus has its own file.")
        alignment, parts, notices = read_partitioned_alignment(source, partitions, format=format, alphabet=alphabet)
        alignments = {part.name: replace(alignment.select_columns(part.columns), notices=()) for part in parts}
        loci = Loci(alignments, dict.fromkeys(alignments), {}, notices)
    loci = replace(loci, alignments={name: locus.drop_empty_sequences() for name, locus in loci.alignments.items()})
    too_small = [name for name, locus in loci.alignments.items() if locus.n_sequences < 2]
    return _reconcile_names(
        loci.exclude_loci(dict.fromkeys(too_small, "It has fewer than two sequences with residues."))
    )


def _read_locus_files(
    source: GenesLike, tree: object, output: PathLike | None, format: str | None, alphabet: str | None
) -> Loci:
    genes, notices = list_genes(source, other_inputs=[tree], output=output)
    alignments, errors = {}, {}
    for gene in genes:
        try:
            alignment = read_alignment(gene.source, format=format, alphabet=alphabet)
            alignments[gene.name] = replace(alignment, encoding=alignment.alphabet)  # rejects mixed data types
        except PhyloemError as error:
            if len(genes) == 1:
                raise
            errors[gene.name] = format_error(error)
    return Loci(alignments, {gene.name: gene.file and Path(gene.file).name for gene in genes}, errors, notices)


def _reconcile_names(loci: Loci) -> Loci:
    """Unify names that differ by case or separators, and report those and other similar names."""
    new_names = unify_spellings(locus.names for locus in loci.alignments.values())
    loci, notices = loci.rename_taxa(new_names), loci.notices
    names_by_locus = [locus.names for locus in loci.alignments.values()]
    if new_names:
        pairs = format_names([f"{old!r} as {new!r}" for old, new in new_names.items()])
        notices += (f"Names that differ only by case or separators were read as one taxon: {pairs}.",)
    if similar_names := find_similar_names(names_by_locus):
        pairs = format_names([f"{left!r} and {right!r}" for left, right in similar_names])
        notices += (
            f"These names nearly match and never share a locus, but were kept as different taxa: {pairs}. "
            "If a pair is one taxon, spell it the same in every locus.",
        )
    if len(names_by_locus) > 1 and len(set().union(*names_by_locus)) == sum(map(len, names_by_locus)):
        examples = " and ".join(repr(names[0]) for names in names_by_locus[:2])
        raise PhyloemError(
            f"No two loci share a taxon name; the first two begin with {examples}. Name each sequence after its "
            "taxon only, the same in every locus."
        )
    return replace(loci, notices=notices)
