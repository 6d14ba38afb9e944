"""Discovery of the gene alignments, and assignment of a unique name to each."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from phyloem.errors import PhyloemError
from phyloem.formats.alignments import FORMATS, AlignmentLike
from phyloem.formats.output import PathLike, get_file_stem, remove_compression_suffix
from phyloem.formats.signatures import detect_format
from phyloem.formats.source import MAX_ALIGNMENT_BYTES, read_text_chunks
from phyloem.results.dnds_genes import DNDS_TABLE_FILENAMES
from phyloem.results.fit_summary import format_names
from phyloem.results.gene_directory import INPUT_DIGESTS_FILENAME
from phyloem.results.genes import TABLE_FILENAMES

GenesLike: TypeAlias = PathLike | Iterable[PathLike] | Mapping[str, AlignmentLike]

_ALIGNMENT_SUFFIXES = {
    "fasta", "fas", "fa", "fna", "faa", "ffn", "fst", "fsa", "afa", "mfa", "aln", "phy", "phylip",
    "nex", "nexus", "nxs", "clustal", "clw", "sto", "stk", "stockholm",
}  # fmt: skip
_RESERVED_NAMES = {*TABLE_FILENAMES, *DNDS_TABLE_FILENAMES}
_TREE_SUFFIXES = {"tre", "tree", "trees", "treefile", "nwk", "newick", "t"}


class Gene(NamedTuple):
    name: str
    source: Any

    @property
    def file(self) -> str | None:
        return _decode_path(os.fspath(self.source)) if isinstance(self.source, str | os.PathLike) else None


def list_genes(
    alignments: GenesLike, other_inputs: Iterable[object] = (), output: PathLike | None = None
) -> tuple[list[Gene], tuple[str, ...]]:
    """Return the genes sorted by name, and warnings. Exclude `other_inputs` and earlier results in `output`."""
    skipped: list[str] = []
    if isinstance(alignments, Mapping):
        genes = [Gene(str(name), source) for name, source in alignments.items()]
        _check_gene_names([gene.name for gene in genes])
    else:
        paths = [alignments] if isinstance(alignments, str | os.PathLike) else alignments
        files = _collect_files(paths, other_inputs, output, skipped)
        genes = list(map(Gene, _assign_gene_names(files), files))
    if not genes:
        raise PhyloemError("No alignment was found. Give alignment files, or their immediate parent directory.")
    notices = (f"Skipped entries that are not alignment files: {format_names(skipped)}.",) if skipped else ()
    return sorted(genes, key=lambda gene: gene.name), notices


def _collect_files(
    paths: Iterable[PathLike], other_inputs: Iterable[object], output: PathLike | None, skipped: list[str]
) -> list[str]:
    """Return each alignment file once, in an order independent of `paths`. Append other files' names to `skipped`."""
    files: dict[str, str] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise PhyloemError(
                f"`alignments` must be paths, or a dict from gene names to alignments; not {type(path).__name__}."
            )
        if path == "-":
            raise PhyloemError("Standard input ('-') cannot be used with multiple genes. Give files instead.")
        if _is_previous_output(Path(path), output):
            continue
        entries = [Path(path)]
        if entries[0].is_dir():
            try:
                entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith("."))
            except OSError as error:
                raise PhyloemError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        for entry in entries:
            if not _is_previous_output(entry, output):
                files.setdefault(
                    _get_absolute_path(entry), str(entry) if entry == Path(path) or _is_alignment(entry) else ""
                )
    for other_input in (*other_inputs, output):
        if isinstance(other_input, str | os.PathLike):
            files.pop(_get_absolute_path(other_input), None)
    skipped += [_decode_path(Path(key).name) for key, file in files.items() if not file]
    return [file for _, file in sorted(files.items()) if file]


def _is_previous_output(path: Path, output: PathLike | None) -> bool:
    """Test for a table or gene directory from an earlier run, listed because `output` is also an input directory."""
    if output is None or not (path.name in _RESERVED_NAMES or os.path.lexists(path / INPUT_DIGESTS_FILENAME)):
        return False
    return path.parent.resolve() == Path(output).resolve()


def _get_absolute_path(path: PathLike) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (must not resolve symlinks)


def _is_alignment(path: Path) -> bool:
    """Test the suffix first, so that a corrupt alignment is reported and not skipped, and then the content."""
    suffix = Path(remove_compression_suffix(path.name.lower())).suffix[1:]
    if suffix in _ALIGNMENT_SUFFIXES:
        return not path.is_dir()
    if suffix in _TREE_SUFFIXES or path.name.endswith("~") or not path.is_file():
        return False
    chunks: Any = read_text_chunks(path, MAX_ALIGNMENT_BYTES)
    with suppress(PhyloemError), closing(chunks):
        return detect_format(next(chunks, ""), path.name) in FORMATS
    return False


def _assign_gene_names(files: list[str]) -> list[str]:
    """Name genes by file stem. Resolve collisions with the file name, then parent directories, then an index."""
    names = [get_file_stem(_decode_path(file)) for file in files]
    depth = 0
    while collisions := _find_name_collisions(names):
        depth += 1
        for index in collisions:
            path_components = Path(_decode_path(_get_absolute_path(files[index]))).parts[1:]
            names[index] = "_".join(path_components[-depth:]) if depth <= 3 else f"gene_{index + 1}_{names[index]}"
    return names


def _find_name_collisions(names: list[str]) -> list[int]:
    """Return the indices of names that cannot be sibling directories, ignoring case and Unicode normalisation."""
    keys = [unicodedata.normalize("NFC", name).casefold() for name in names]
    key_counts = Counter([*keys, *_RESERVED_NAMES, ""])
    return [index for index, key in enumerate(keys) if key_counts[key] > 1 or key.startswith(".")]


def _check_gene_names(names: list[str]) -> None:
    invalid_names = [names[index] for index in _find_name_collisions(names)]
    invalid_names += [name for name in names if "/" in name or "\\" in name or not name.isprintable()]
    if invalid_names:
        raise PhyloemError(f"The gene name {invalid_names[0]!r} is not a valid, unique directory name. Rename it.")


def _decode_path(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
