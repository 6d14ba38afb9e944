import gzip
import io
import lzma
import textwrap

import pytest
from outbreak_data import simulate_outbreak, write_fasta, write_maple, write_vcf, write_vcf_records

from phyloem import PhyloemError
from phyloem.formats import source
from phyloem.formats.genome_formats import _classify_stream, detect_genome_format
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.sequences.sparse_alignment import DELETED

REFERENCE = "ACGTACGTACGT"


def read_file(path, **options):
    return read_sparse_alignment(path, detect_genome_format(path), **options)


def decode_sequences(alignment):
    """Return the sequences with N for missing data and - for a deletion."""
    rows = [list(text.replace("-", "N")) for text in alignment.to_dense().to_dict().values()]
    for row, start, end, code in zip(alignment.runs.rows, *alignment.runs[1:], strict=True):
        if code == DELETED:
            rows[row][start:end] = "-" * (end - start)
    return list(map("".join, rows))


def test_all_formats_give_the_simulated_sequences(tmp_path):
    from cyvcf2 import VCF, Writer

    reference, sequences, _ = simulate_outbreak(1, 20, 500)
    vcf, maple = write_vcf(tmp_path / "a.vcf", reference, sequences), write_maple(tmp_path / "a", reference, sequences)
    (tmp_path / "a.gz").write_bytes(gzip.compress(maple.read_bytes().replace(b"\n", b"\r\n")))
    reader = VCF(str(vcf))
    writer = Writer(str(tmp_path / "a.bcf"), reader, "wb")
    for record in reader:
        writer.write_record(record)
    writer.close()
    reference_path = write_fasta(tmp_path / "reference.fasta", {"chr": reference})
    fasta = write_fasta(tmp_path / "a.fasta", sequences)
    for path in vcf, tmp_path / "a.bcf", maple, tmp_path / "a.gz", fasta:
        alignment = read_file(path, reference=reference_path)
        assert alignment.names == tuple(sequences)
        assert decode_sequences(alignment) == list(sequences.values())
    assert decode_sequences(read_sparse_alignment(fasta, "large fasta")) == list(sequences.values())


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([(2, "C", "T,G", "PASS", "1/1 2|2")], ["ATGTACGTACGT", "AGGTACGTACGT"]),
        ([(2, "C", "T,G", "PASS", "0/1 1/2")], ["AYGTACGTACGT", "AKGTACGTACGT"]),
        ([(2, "C", "T", ".", "./. 1")], ["ANGTACGTACGT", "ATGTACGTACGT"]),
        ([(2, "C", "T", "low", "1 0")], ["ANGTACGTACGT", REFERENCE]),
        ([(2, "C", "T", "low", "./1 0/0")], ["ANGTACGTACGT", REFERENCE]),
        ([(2, "CGT", "C", "PASS", "1 .")], ["AC--ACGTACGT", "ACNNACGTACGT"]),
        ([(2, "CGT", "C", "PASS", "0/1 0/0")], ["ACNNACGTACGT", REFERENCE]),
        ([(2, "C", "CAA,T", "PASS", "1 2")], [REFERENCE, "ATGTACGTACGT"]),
        ([(2, "CGT", "TGA,AA", "PASS", "1 2")], ["ATGAACGTACGT", "ANNNACGTACGT"]),
        ([(2, "CGT", "C", "PASS", "1 0"), (3, "G", "A,*", "PASS", "2 1")], ["AC--ACGTACGT", "ACATACGTACGT"]),
        ([(2, "C", "T", "PASS", "1 ."), (2, "C", "G", "PASS", "0 1")], ["ATGTACGTACGT", "AGGTACGTACGT"]),
    ],
)
def test_vcf_calls_have_their_documented_meaning(tmp_path, records, expected):
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [("chr", *record) for record in records], {"chr": 12})
    reference = write_fasta(tmp_path / "reference.fasta", {"chr": REFERENCE})
    assert decode_sequences(read_file(path, reference=reference)) == expected


def test_contigs_and_mask_use_genome_coordinates(tmp_path):
    records = [("one", 2, "C", "T", "PASS", "1 0"), ("two", 1, "G", "A", "PASS", "0 1")]
    path = write_vcf_records(tmp_path / "a.vcf", "ab", records, {"one": 6, "two": 4})
    reference = write_fasta(tmp_path / "reference.fasta", {"two x": "GGCC", "one": "ACGTAC"})
    (tmp_path / "mask.bed").write_text("# comment\none\t1\t3\n")
    alignment = read_file(path, reference=reference, mask=tmp_path / "mask.bed")
    assert decode_sequences(alignment) == ["GGCCANNTAC", "AGCCANNTAC"]
    assert read_file(path).n_columns == 10


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (("chr", 2, "A", "T", "PASS", "1 0"), "`reference` has C at position 2"),
        (("chr", 13, "A", "T", "PASS", "1 0"), "which has 12 bases"),
        (("other", 2, "C", "T", "PASS", "1 0"), "names the contig 'other'"),
        (("chr", 2, "C", "T", "PASS", "2 0"), "allele that ALT does not list"),
        (("chr", 2, "C", "T", "PASS", "1"), "not valid VCF"),
    ],
)
def test_invalid_vcf_is_refused(tmp_path, record, message):
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [record], {"chr": 12})
    with pytest.raises(PhyloemError, match=message):
        read_file(path, reference=write_fasta(tmp_path / "reference.fasta", {"chr": REFERENCE}))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("t\t13", "position 13, but the reference has 12"),
        ("t\t0", "line 6"),
        ("t\t2\t3", "line 6"),
        ("n\t1\t5\nt\t2", "two differences at position 2"),
        (">a", "both called 'a'"),
    ],
)
def test_invalid_maple_is_refused(tmp_path, lines, message):
    (tmp_path / "a.maple").write_text(f">chr\n{REFERENCE}\n>a\nt\t1\n>b\n{lines}\n")
    with pytest.raises(PhyloemError, match=message):
        read_file(tmp_path / "a.maple")


def test_blank_vcf_line_is_skipped_and_a_truncated_record_is_refused(tmp_path):
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [("chr", 2, "C", "T", "PASS", "1 0")], {"chr": 12})
    path.write_text(path.read_text() + "\n")
    assert read_file(path).variable_columns.tolist() == [1]
    path.write_text(path.read_text() + "chr\t5\n")
    with pytest.raises(PhyloemError, match="has no genotypes|not valid VCF"):
        read_file(path)


@pytest.mark.parametrize(("record_count", "expected"), [(400, "fasta"), (999, "fasta"), (1000, "large fasta")])
def test_detection_reads_only_the_start_of_a_small_fasta_file(record_count, expected):
    content = "".join(f">s{index}\n{'ACGT' * 500}\n" for index in range(record_count))
    assert _classify_stream(stream := io.StringIO(content), len(content)) == expected
    assert (stream.tell() < len(content) / 4) == (record_count == 400)


def test_vcf_without_contig_lines_is_read_and_its_invalid_genotype_is_refused(tmp_path):
    reference = write_fasta(tmp_path / "reference.fasta", {"other_name": "ACGT"})
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [("chr", 2, "C", "T", ".", "0 1")], {})
    assert read_sparse_alignment(path, "vcf", reference=reference).to_dense().to_dict() == {"a": "ACGT", "b": "ATGT"}
    write_vcf_records(path, "ab", [("chr", 2, "C", "T", ".", "0 1|-")], {})
    with pytest.raises(PhyloemError, match="is not valid VCF"):
        read_sparse_alignment(path, "vcf", reference=reference)


VCF_VARIANTS = {
    **{
        repr(end): lambda text, end=end: text.replace("\n", end).encode()
        for end in ("\r", "\r\n", "\n\n", " \r\n \t\n")
    },
    **{
        encoding: lambda text, encoding=encoding: text.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "cp1252")
    },
    "indented": lambda text: textwrap.indent("\n" + text, "  ").encode(),
    "xz": lambda text: lzma.compress(text.encode()),
    "gzip with CR": lambda text: gzip.compress(text.replace("\n", "\r").encode()),
}


@pytest.mark.parametrize("encode_text", VCF_VARIANTS.values(), ids=VCF_VARIANTS)
def test_vcf_and_maple_are_read_in_any_encoding_and_line_end(tmp_path, encode_text):
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [("chr", 1, "C", "T", ".", "0 1")], {"chr": 1})
    for text in path.read_text().replace("\tb\n", "\tKöln\n"), ">chr\nC\n>a\n>Köln\nt\t1\n":
        path.write_bytes(encode_text(text))
        assert read_file(path).to_dense().to_dict() == {"a": "C", "Köln": "T"}


def test_large_compressed_fasta_is_decompressed_once_and_must_be_complete(tmp_path, monkeypatch):
    monkeypatch.delattr(source, "_measure_content")
    path = tmp_path / "a.gz"
    path.write_bytes(content := gzip.compress(b">a\nACGT\n>b\nACGA\n"))
    assert decode_sequences(read_sparse_alignment(path, "large fasta")) == ["ACGT", "ACGA"]
    path.write_bytes(content[:-6])
    with pytest.raises(PhyloemError, match="corrupt or truncated"):
        read_sparse_alignment(path, "large fasta")


def test_format_field_that_every_sample_omits_is_an_error_only_for_genotypes(tmp_path):
    path = write_vcf_records(tmp_path / "a.vcf", "ab", [("chr", 1, "C", "T", ".", "0 1")], {"chr": 1})
    text = path.read_text()
    path.write_text(text.replace("\tGT\t", "\tGT:FT\t"))
    assert read_sparse_alignment(path, "vcf").to_dense().to_dict() == {"a": "C", "b": "T"}
    path.write_text(text.replace("\tGT\t", "\tDP:GT\t"))
    with pytest.raises(PhyloemError, match="first in FORMAT"):
        read_sparse_alignment(path, "vcf")
