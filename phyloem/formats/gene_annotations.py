"""The coding sequences of a GFF3, GTF or GenBank annotation."""

import io
import re
import warnings
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.genome_files import ContigIndex, Contigs, check_path
from phyloem.formats.output import PathLike
from phyloem.formats.source import MAX_OTHER_BYTES, format_excerpt, read_text

_NAME_KEYS = ("gene", "gene_name", "Name", "locus_tag", "gene_id", "product", "ID", "Parent")
_ATTRIBUTE = re.compile(r'(?:^|;)\s*(\w+)[= ]"?([^;"]*)')
MAX_CODING_LENGTH = 300_000_000
_Span = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Gene:
    """columns : (n_codons, 3), in the order of translation; genetic_code : an NCBI table number."""

    name: str
    columns: NDArray[np.int64]
    is_reversed: bool
    genetic_code: int


@dataclass(frozen=True)
class _Feature:
    """spans : zero-based (start, end, phase) of each part, in the order of translation."""

    attributes: dict[str, str]
    contig: str
    is_reversed: bool
    spans: list[_Span]


def read_genes(path: PathLike, contigs: Contigs) -> list[Gene]:
    """Return the coding sequences. Of those that have the same name and overlap, only the longest is kept."""
    check_path(path, "annotation")
    text = read_text(path, MAX_OTHER_BYTES).lstrip()
    features = _parse_genbank(text) if text.startswith("LOCUS") else _parse_gff(text)
    if not features:
        raise PhyloemError("`annotation` has no CDS or gene feature. Give a GFF3, GTF or GenBank file that has them.")
    if sum(end - start for feature in features for start, end, _ in feature.spans) > MAX_CODING_LENGTH:
        raise PhyloemError(f"`annotation` has over {MAX_CODING_LENGTH:,} coding bases. Take a subset.")
    index = ContigIndex(contigs, "`annotation`", {feature.contig for feature in features})
    genes: dict[str, Gene] = {}
    for number, feature in enumerate(features, 1):
        ranges = [index.get_columns(feature.contig, start, end) for start, end, _ in feature.spans]
        step, code = -1 if feature.is_reversed else 1, feature.attributes.get("transl_table", "1")
        columns = np.concatenate([np.arange(span.start, span.stop)[::step] for span in ranges])[feature.spans[0][2] :]
        columns = columns[: len(columns) // 3 * 3].reshape(-1, 3)
        name = next(filter(None, map(feature.attributes.get, _NAME_KEYS)), f"CDS{number}")
        if name in genes and not np.isin(columns, genes[name].columns).any():
            name = f"{name}_{number}"
        if not (code.isdecimal() and len(code) < 3):
            raise PhyloemError(f"`annotation`: {name!r} has transl_table {code!r}; expected an NCBI table number.")
        if len(columns) > (len(genes[name].columns) if name in genes else 0):
            genes[name] = Gene(name, columns, feature.is_reversed, int(code))
    return list(genes.values())


def _parse_gff(text: str) -> list[_Feature]:
    """Return the CDS features or, if there are none, the gene features."""
    features: dict[str, dict[object, _Feature]] = {"CDS": {}, "gene": {}}
    circular_lengths: dict[str, int] = {}
    for line_number, line in enumerate(text.partition("##FASTA")[0].split("\n"), 1):
        if line.startswith("#") or not line.strip():
            continue
        fields = [field.strip() for field in line.split("\t")]
        if len(fields) < 9 or not all(field.isdecimal() and len(field) < 19 for field in fields[3:5]):
            raise PhyloemError(
                f"`annotation`, line {line_number}: expected the nine tab-separated columns of GFF, or a GenBank "
                f"file; not {format_excerpt(line)}."
            )
        contig, _, kind, start, end, _, strand, phase, attribute_text = fields[:9]
        if start == "1" and "is_circular=true" in attribute_text.lower():
            circular_lengths[contig] = max(int(end), circular_lengths.get(contig, 0))
        if kind in features:
            attributes = {key: unquote(value).strip() for key, value in _ATTRIBUTE.findall(attribute_text)}
            # The parts of one CDS share an ID, or a transcript. A gene may be the parent of several CDS.
            parent = attributes.get("transcript_id") or attributes.get("Parent", "")
            key = parent if parent and not parent.startswith("gene") else attributes.get("ID", line_number)
            feature = features[kind].setdefault((contig, key), _Feature(attributes, contig, strand == "-", []))
            feature.spans.append((int(start) - 1, int(end), int(phase) if phase in ("1", "2") else 0))
    selected = list((features["CDS"] or features["gene"]).values())
    for feature in selected:
        length = circular_lengths.get(feature.contig)
        feature.spans[:] = [
            part
            for span in sorted(feature.spans, reverse=feature.is_reversed)
            for part in _split_at_origin(span, length)[:: -1 if feature.is_reversed else 1]
        ]
    return selected


def _split_at_origin(span: _Span, circular_length: int | None) -> list[_Span]:
    """In GFF3, the coordinates of a feature that crosses a circular contig's origin continue past its length."""
    start, end, phase = span
    if not circular_length or end <= circular_length:
        return [span]
    wrapped_span = max(start - circular_length, 0), end - circular_length, phase
    return [(start, circular_length, phase), wrapped_span] if start < circular_length else [wrapped_span]


def _parse_genbank(text: str) -> list[_Feature]:
    from Bio import SeqIO

    try:
        with warnings.catch_warnings(action="ignore"):
            return [
                _Feature(
                    {key: values[0] for key, values in feature.qualifiers.items()},
                    record.id,
                    feature.location.strand == -1,
                    [
                        (int(part.start), int(part.end), int(feature.qualifiers.get("codon_start", [1])[0]) - 1)
                        for part in feature.location.parts
                    ],
                )
                for record in SeqIO.parse(io.StringIO(text), "genbank")
                for feature in record.features
                if feature.type == "CDS"
            ]
    except (ValueError, AssertionError, AttributeError, LookupError, TypeError) as error:
        raise PhyloemError(f"`annotation` is not valid GenBank ({format_excerpt(str(error))}).") from error
