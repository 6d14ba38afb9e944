"""Reading multi-sample VCF and BCF with htslib, through cyvcf2."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from os.path import commonprefix
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.genome_files import CODE_TABLE, ContigIndex, Genome, check_genome_length
from phyloem.formats.output import PathLike, translate_write_errors
from phyloem.formats.source import format_excerpt, get_source_name, open_decompressed, open_text
from phyloem.sequences.alphabet import DNA
from phyloem.sequences.sparse_alignment import CODES_BY_MASK, DELETED, MISSING, STATE_MASKS, Runs, SparseAlignment

# Runs as (start, end, code), relative to a record's position.
RelativeRuns = tuple[tuple[int, int, int], ...]
MAX_RUNS = 500_000_000
# In cyvcf2's genotype array: an allele that is not called, and the padding of a lower ploidy.
_NO_CALL, _PADDING = -1, -2
_NOTICES = {
    "heterozygous": "heterozygous call(s) were read as ambiguity codes",
    "filtered": "call(s) that failed a filter were read as missing",
    "insertion": "record(s) have insertions, which are ignored",
}


def read_vcf(path: PathLike, genome: Genome | None) -> SparseAlignment:
    """Read the genotypes of every sample. Without `genome`, the header's contig lengths give the constant columns."""
    from cyvcf2 import VCF
    from cyvcf2.cyvcf2 import set_htslib_log_level

    source_name = get_source_name(path)
    set_htslib_log_level(0)
    with (
        _translate_htslib_errors(source_name),
        _prepare_file(path) as (prepared_path, record_contigs),
        closing(VCF(prepared_path)) as reader,
    ):
        names = tuple(reader.samples)
        if len(names) < 2:
            raise PhyloemError(
                f"{source_name} has {len(names)} sample(s); a tree needs at least two. Join files with bcftools merge."
            )
        header_contigs = _list_contigs(reader)
        collector = _CallCollector(source_name, genome, header_contigs, record_contigs)
        # cyvcf2 ignores a parse error in a record whose contig is not declared, and crashes on that record.
        for contig in record_contigs - header_contigs.keys():
            reader.add_to_header(f"##contig=<ID={contig}>")
        if undeclared_contigs := record_contigs - _list_contigs(reader).keys():
            raise PhyloemError(
                f"{source_name} has the invalid contig name {min(undeclared_contigs)[:50]!r}. Rename it."
            )
        for record in reader:
            collector.add_record(record)
    return collector.build_alignment(names)


@contextmanager
def _translate_htslib_errors(source_name: str) -> Iterator[None]:
    try:
        yield
    except (PhyloemError, MemoryError):
        raise
    except Exception as error:  # cyvcf2 raises the base class
        raise PhyloemError(
            f"{source_name} is not valid VCF or BCF ({str(error)[:100]}). Run bcftools view on it to locate the error."
        ) from error


def _list_contigs(reader: Any) -> dict[str, int]:
    """Return the length of each contig in the header, or 0 where it has none."""
    lines = (line.info(extra=True) for line in reader.header_iter() if line.type == "CONTIG")
    return {line[b"ID"].decode(): max(int(line.get(b"length", 0)), 0) for line in lines}


@contextmanager
def _prepare_file(path: PathLike) -> Iterator[tuple[str, set[str]]]:
    """Yield a path for htslib, and the contigs of a text file's records.

    Text that htslib cannot read is copied as plain UTF-8, without blank lines and whitespace at line ends.
    """
    with ExitStack() as stack:
        if (contigs := _scan_records(path)) is None:
            copy_path = Path(stack.enter_context(TemporaryDirectory()), "calls.vcf")
            with translate_write_errors(copy_path), copy_path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(_iter_stripped_lines(path))
            path, contigs = copy_path, _scan_records(copy_path, is_copy=True)
        # The path is absolute so that htslib never takes it for a URL.
        yield str(Path(path).absolute()), {contig.decode(errors="replace") for contig in contigs or ()}


def _iter_stripped_lines(path: PathLike) -> Iterator[str]:
    with open_text(path) as text:
        yield from (line.strip() + "\n" for line in text if not line.isspace())


def _scan_records(path: PathLike, *, is_copy: bool = False) -> set[bytes] | None:
    """Return the contigs of the records (none for BCF), or None if the text must be copied for htslib."""
    with Path(path).open("rb") as file:
        is_htslib_container = file.read(2) in (b"##", b"\x1f\x8b")  # plain or gzip
    contigs, is_record = set(), False
    with open_decompressed(path) as stream:
        if (start := stream.read(2)) == b"BC":
            return set()
        if not (is_copy or (is_htslib_container and start == b"##")):
            return None
        for line in stream:
            content = line.removesuffix(b"\n").removesuffix(b"\r")
            is_padded = not (content[:1].strip() and content[-1:].strip()) or b"\r" in content
            if not is_copy and (is_padded or (not is_record and "\ufffd" in line.decode(errors="replace"))):
                return None
            if is_record and (end := line.find(b"\t")) >= 0:
                contigs.add(line[:end])
            is_record = is_record or line.startswith(b"#CHROM")
    return contigs


class _CallCollector:
    """Accumulates the runs of one record after another."""

    def __init__(
        self, source_name: str, genome: Genome | None, header_contigs: dict[str, int], record_contigs: set[str]
    ) -> None:
        self.source_name, self.has_genome = source_name, genome is not None
        if genome is None:
            if not (header_contigs and all(header_contigs.values())):
                raise PhyloemError(f"The header of {source_name} lacks the lengths of its contigs. Set `reference`.")
            check_genome_length(length := sum(header_contigs.values()), source_name)
            genome = Genome(np.full(length, MISSING, np.uint8), tuple(header_contigs.items()))
        self.reference, self.contigs = bytearray(genome.codes), genome.contigs
        self.index = ContigIndex(self.contigs, source_name, set(header_contigs) or record_contigs)
        for contig in sorted(record_contigs):
            self.index.get_columns(contig, 0, 0)  # raises if the genome lacks it
        self.rows: list[NDArray[np.int32]] = []
        self.runs: list[tuple[int, int, int]] = []
        self.counts: Counter[str] = Counter()

    def add_record(self, record: Any) -> None:
        # htslib accepts a line that ends before its REF column, and cyvcf2 crashes on reading that absent REF.
        # GT must be the first field: htslib exits the process on reading a later one that every sample omits.
        if record.FORMAT[:1] != ["GT"]:
            raise PhyloemError(
                f"{self.source_name}: the record that starts with {format_excerpt(record.CHROM)} has no genotypes "
                "(GT) first in FORMAT. Check that it is complete and that tabs separate its columns."
            )
        alleles = (record.REF.upper(), *(allele.upper() for allele in record.ALT))
        span = max(record.end - record.start, len(alleles[0]))
        column = self.index.get_columns(record.CHROM, record.start, record.start + span).start
        self._check_reference_allele(record, column)
        genotypes = record.genotype.array()[:, :-1]
        if genotypes.max() >= len(alleles):
            raise PhyloemError(f"{self._format_location(record)} has a genotype with an allele that ALT does not list.")
        is_variant = genotypes[:, 0] != 0
        for ploidy_index in range(1, genotypes.shape[1]):
            is_variant |= genotypes[:, ploidy_index] > 0
        is_filtered = genotypes.max(1) > 0 if record.FILTER else np.zeros(len(genotypes), bool)
        if "FT" in record.FORMAT:
            is_filtered |= ~np.isin(record.format("FT"), ("PASS", ".", ""))
        self.counts["filtered"] += int(np.count_nonzero(is_filtered))
        self.counts["insertion"] += any(len(allele) > span and allele.isalpha() for allele in alleles)
        rows = np.flatnonzero(is_variant | is_filtered).astype(np.int32)
        calls = np.where(is_filtered[rows, None], _NO_CALL, genotypes[rows])
        while len(rows):
            is_same = (calls == calls[0]).all(1)
            called_alleles = tuple(alleles[index] for index in sorted(set(calls[0].tolist()) - {_NO_CALL, _PADDING}))
            self.counts["heterozygous"] += int(is_same.sum()) if len(called_alleles) > 1 else 0
            for start, end, code in _convert_genotype(alleles, called_alleles, span):
                self.rows.append(rows[is_same])
                self.runs.append((column + start, column + end, code))
                self.counts["runs"] += len(self.rows[-1])
            rows, calls = rows[~is_same], calls[~is_same]
        if self.counts["runs"] > MAX_RUNS:
            raise PhyloemError(f"{self.source_name} has over {MAX_RUNS:,} non-reference calls. Take a subset.")

    def _format_location(self, record: Any) -> str:
        return f"{self.source_name}: the record at {record.CHROM}:{record.POS}"

    def _check_reference_allele(self, record: Any, column: int) -> None:
        for offset, code in enumerate(record.REF.encode().translate(CODE_TABLE), column):
            if code > MISSING:
                raise PhyloemError(f"{self._format_location(record)} has REF {record.REF[:20]!r}, which is not DNA.")
            if code < 4 and self.reference[offset] < 4 and code != self.reference[offset]:
                raise PhyloemError(
                    f"{self._format_location(record)} has REF {record.REF[:20]}, but "
                    f"{'`reference`' if self.has_genome else 'another record'} has "
                    f"{DNA.states[self.reference[offset]]} at position {record.POS + offset - column}. "
                    "Check that the calls were made against that reference."
                )
            if code < 4 and not self.has_genome:
                self.reference[offset] = code

    def build_alignment(self, names: tuple[str, ...]) -> SparseAlignment:
        if not self.runs:
            raise PhyloemError(f"{self.source_name} has no call that differs from the reference.")
        reference = np.frombuffer(self.reference, np.uint8)
        notices = [f"{self.counts[key]:,} {text}." for key, text in _NOTICES.items() if self.counts[key]]
        if not self.has_genome and len(unknown := np.flatnonzero(reference == MISSING)):
            frequencies = np.bincount(reference, minlength=4)[:4] + 1.0
            reference[unknown] = np.random.default_rng(0).choice(4, len(unknown), p=frequencies / frequencies.sum())
            notices.append(
                f"The {len(unknown):,} positions without a record are constant, with the base composition of the REF "
                "alleles. Set `reference` for their true composition."
            )
        starts, ends, codes = np.array(self.runs, np.int32).repeat(list(map(len, self.rows)), axis=0).T
        runs = Runs.from_rows(len(names), np.concatenate(self.rows), starts, ends, codes)
        return SparseAlignment(names, reference, runs, self.contigs, self.has_genome, tuple(notices))


@lru_cache(maxsize=4096)
def _convert_genotype(alleles: Sequence[str], called_alleles: Sequence[str], span: int) -> RelativeRuns:
    """Return the runs of a sample with `called_alleles`, at a record with `alleles` that covers `span` columns."""
    reference = alleles[0]
    # The first base of an indel only anchors it, so it is not missing when the indel is.
    has_anchor = len(alleles) > 1 and all(
        allele[:1] == reference[0] and len(allele) != len(reference) for allele in alleles[1:]
    )
    missing_runs = ((int(has_anchor), span, MISSING),) if span > has_anchor else ()
    allele_runs = {_convert_allele(reference, allele, span) for allele in called_alleles}
    if len(allele_runs) == 1:
        return allele_runs.pop()
    if not called_alleles or any(code >= MISSING for runs in allele_runs for _, _, code in runs):
        return missing_runs
    bases = [{start: code for start, _, code in runs} for runs in allele_runs]
    reference_codes = reference.encode().translate(CODE_TABLE)
    masks = {
        start: np.bitwise_or.reduce(STATE_MASKS[[allele.get(start, reference_codes[start]) for allele in bases]])
        for start in set().union(*bases)
    }
    return tuple((start, start + 1, int(CODES_BY_MASK[mask])) for start, mask in masks.items())


def _convert_allele(reference: str, allele: str, span: int) -> RelativeRuns:
    codes = allele.encode().translate(CODE_TABLE)
    if allele == "<DEL>" and span > 1:
        return ((1, span, DELETED),)
    if not codes or max(codes) > DELETED:  # another symbolic allele, a breakend, or * for an overlapping deletion
        return ((0, span, MISSING),)
    if len(allele) == len(reference):
        return tuple((index, index + 1, code) for index, code in enumerate(codes) if allele[index] != reference[index])
    # Trimming the suffix first leaves an indel at its leftmost position. The anchor base stays in the prefix.
    anchor = int(allele[0] == reference[0])
    suffix = len(commonprefix([reference[anchor:][::-1], allele[anchor:][::-1]]))
    end = len(reference) - suffix
    start = len(commonprefix([reference[:end], allele[: len(allele) - suffix]]))
    if start == end:
        return ()
    return ((start, end, DELETED if start + suffix == len(allele) else MISSING),)
