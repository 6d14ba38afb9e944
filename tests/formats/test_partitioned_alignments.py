import pytest
from alignment_files import format_nexus, write_input

from phyloem import PhyloemError, read_alignment
from phyloem.formats.fasta import format_fasta_lines
from phyloem.formats.partitioned_alignments import read_partitioned_alignment
from phyloem.sequences.alphabet import DNA, PROTEIN
from phyloem.sequences.patterns import compress_patterns

DNA_ROWS = {"a": "ACGTN" * 30, "b": "ACGAR" * 30, "c": "TCGA-" * 30}
PROTEIN_ROWS = {"a": "MKNLE", "b": "MKNLF", "c": "MQNI-"}
MIXED_ROWS = {name: DNA_ROWS[name] + PROTEIN_ROWS[name] for name in DNA_ROWS}
RANGES = {"rrna": "1-150", "cox": "151-155"}


def format_fasta(rows):
    return "".join(format_fasta_lines(rows, rows.values()))


def assert_mixed(alignment, partitions):
    assert [partition.alphabet for partition in partitions] == [DNA, PROTEIN]
    for partition, rows in zip(partitions, (DNA_ROWS, PROTEIN_ROWS), strict=True):
        patterns, expected = compress_patterns(alignment, partition.columns), compress_patterns(read_alignment(rows))
        assert patterns.alphabet == expected.alphabet
        assert patterns.codes.tolist() == expected.codes.tolist()
        assert patterns.weights.tolist() == expected.weights.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "DNA, rrna = 1-150\nLG, cox = 151-155",
        "rrna = 1-150\ncox = 151-155",
        "DNA, rrna = 1-150",
        "#nexus\nbegin sets; charset rrna = DNA, 1-150; charset cox = AA, 151-155; end;",
        "#nexus\nbegin sets; charset r = 1-150; charset c = 151-.; charpartition m = K2P{3}+FQ: r{0.6}, WAG: c; end;",
    ],
)
@pytest.mark.parametrize("thymine", "TU")
def test_each_partition_is_encoded_in_its_alphabet(tmp_path, text, thymine):
    path = write_input(tmp_path, format_fasta(MIXED_ROWS).replace("T", thymine))
    assert_mixed(*read_partitioned_alignment(path, write_input(tmp_path, text, "parts"))[:2])


def test_mixed_nexus_is_partitioned_by_data_type(tmp_path):
    matrix = "".join(f"{name} {row}\n" for name, row in MIXED_ROWS.items())
    path = write_input(tmp_path, format_nexus(matrix, "datatype=mixed(DNA:1-150,protein:151-155)", "ntax=3 nchar=155"))
    assert_mixed(*read_partitioned_alignment(path)[:2])
    assert_mixed(*read_partitioned_alignment(read_alignment(path), RANGES)[:2])
    with pytest.raises(PhyloemError, match="'all' has both DNA and protein"):
        read_partitioned_alignment(path, {"all": "1-155"})


def test_alignment_that_was_read_as_protein_is_encoded_again():
    alignment = read_alignment(MIXED_ROWS, alphabet="protein")
    assert_mixed(*read_partitioned_alignment(alignment, RANGES)[:2])
    assert alignment.to_dict() == MIXED_ROWS
    rna_rows = {name: row.replace("T", "U") for name, row in MIXED_ROWS.items()}
    with pytest.raises(PhyloemError, match="does not preserve U"):
        read_partitioned_alignment(read_alignment(rna_rows, alphabet="protein"), RANGES)


def test_declaration_that_contradicts_the_residues_needs_alphabet(tmp_path):
    path = write_input(tmp_path, "LG, rrna = 1-150\nLG, cox = 151-155")
    with pytest.raises(PhyloemError, match="'rrna' is declared as protein.*hold DNA"):
        read_partitioned_alignment(MIXED_ROWS, path)
    assert read_partitioned_alignment(MIXED_ROWS, path, alphabet="protein")[0].alphabet == PROTEIN


def test_short_or_ry_coded_partition_keeps_the_alignments_alphabet():
    assert read_partitioned_alignment({"a": "GAMKLEF", "b": "GTMQLEF"}, {"start": "1-2"})[0].alphabet == PROTEIN
    assert read_partitioned_alignment({"a": "ACR" * 40, "b": "ATY" * 40}, {"third": r"3-.\3"})[0].alphabet == DNA


def test_nucleotides_that_would_be_read_as_protein_are_refused_or_get_a_notice():
    rows = {name: "ACGT" * 30 + row * 20 for name, row in PROTEIN_ROWS.items()}
    with pytest.raises(PhyloemError, match="Columns 1-120 hold only A, C, G, T and N.*`alphabet`"):
        read_partitioned_alignment(rows)
    assert read_partitioned_alignment(rows, alphabet="protein")[0].alphabet == PROTEIN
    assert "Columns 1-120 hold only" in read_partitioned_alignment(rows, {"gene": "1-."})[2][0]


@pytest.mark.parametrize(("rows", "spacer"), [(PROTEIN_ROWS, "XXX"), (DNA_ROWS, "NNN"), (DNA_ROWS, "-?-")])
def test_spacer_columns_are_in_no_partition(rows, spacer):
    spaced_rows = {name: row[:2] + spacer + row[2:] for name, row in rows.items()}
    alignment, partitions, (notice,) = read_partitioned_alignment(spaced_rows, {"first": "1-2", "second": "6-."})
    assert [partition.name for partition in partitions] == ["first", "second"] and "were ignored: 3-5" in notice
    assert alignment.to_dict() == read_alignment(spaced_rows).to_dict()


def test_iqtree_model_file_for_a_directory_concatenates_its_files(tmp_path):
    (tmp_path / "genes").mkdir()
    write_input(tmp_path, format_fasta(DNA_ROWS), "genes/rrna.fa")
    write_input(tmp_path, format_fasta(dict(reversed(PROTEIN_ROWS.items()))), "genes/cox.fa")
    path = write_input(
        tmp_path,
        "#nexus\nbegin sets;\n  charset rrna.fa = genes/rrna.fa: ;\n  charset cox.fa = genes/cox.fa: *;\n"
        "  charpartition mymodels =\n    HKY{3.7}+F{0.3,0.2,0.2,0.3}: rrna.fa{0.62},\n    LG: cox.fa{0.58};\nend;\n",
    )
    assert_mixed(*read_partitioned_alignment(path, path)[:2])
    assert_mixed(*read_partitioned_alignment(MIXED_ROWS, path)[:2])
    with pytest.raises(PhyloemError, match="2 files with 155 columns in all, but the alignment has 150"):
        read_partitioned_alignment(DNA_ROWS, path)
