import csv
import gzip
import io
import json
import random
import re
import subprocess
import sys
import textwrap

import pytest
from alignment_files import (
    FASTA,
    FELIS,
    LYNX,
    MATRIX,
    PHYLIP,
    PUMA,
    ROWS,
    format_interleaved,
    format_nexus,
    format_sequential,
    read_content,
)
from Bio import AlignIO, SeqIO

from phyloem import PhyloemError, read_alignment, read_tree

EQUIVALENT_FILES = {
    "byte-order mark": "\ufeff" + FASTA,
    "joined files with marks": FASTA.replace(">", "\ufeff>"),
    "crlf": FASTA.replace("\n", "\r\n"),
    "cr": FASTA.replace("\n", "\r"),
    "blank lines": "\n" + FASTA.replace("\n", "\n\n"),
    "indented": textwrap.indent(FASTA, "  "),
    "comments": "; made in May\n" + FASTA.replace(">Puma\n", ">Puma\n;a note\n"),
    "no last line end": FASTA.strip(),
    "lower case": FASTA.replace(PUMA, PUMA.lower()),
    "blanks": FASTA.replace("GT", "G \u00a0\tT"),
    "rna": FASTA.replace("T", "U"),
    **{f"unknown {symbol}": FASTA.replace("-", symbol) for symbol in "?XN.~!"},
    "match dots": FASTA.replace(PUMA, "....A.C....T"),
    "gzip": gzip.compress(FASTA.encode()),
    "gzip in members": gzip.compress(FASTA[:20].encode()) + gzip.compress(FASTA[20:].encode()),
    "phylip tabs": PHYLIP.replace(" ", "\t"),
    "phylip match dots": PHYLIP.replace(PUMA, "....A.C....T"),
    "phylip counts": PHYLIP.replace(PUMA, PUMA + "  12"),
    "paml notes": PHYLIP.replace("12", "12 S") + "\nNotes: three cats\nand a tag\n",
    "paml gene lengths": PHYLIP.replace("12", "12 G\nG 2 6 6"),
    "paml gene marks": PHYLIP.replace("12", "12 G\nG 2\n111111\n222222"),
    "paml codons": PHYLIP.replace("12", "12 GC"),
    "nexus comments": format_nexus(MATRIX.replace("TAC", "T[a [b;] it's]AC")),
    "nexus latin-1 comment": format_nexus("[Jörnvall]" + MATRIX).encode("latin-1"),
    "nexus one line": format_nexus(MATRIX.replace("\n", " ")),
    "nexus sets": format_nexus(MATRIX.replace("R", "{A G}").replace("Y", "(C,T)")),
    "nexus symbols": format_nexus(MATRIX.replace("-", "0").replace("R", "1"), 'missing=0 equate="1={AG}"'),
    "nexus matchchar": format_nexus(MATRIX.replace(PUMA, ":C::A:C::::T"), "datatype = DNA matchchar = :"),
    "nexus quotes": format_nexus(MATRIX.replace("Puma", "'Puma'")) + "begin mrbayes; log file=it's; end;",
    "nexus taxa block": format_nexus(dimensions="nchar=12").replace(
        "begin data", "begin taxa; dimensions ntax=3; taxlabels Lynx_rufus Puma Felis; end; begin characters"
    ),
    "clustal trimmed": f"CLUSTAL W\n\nLynx_rufus {LYNX}\nPuma       {PUMA}\nFelis      {FELIS}\n           * **\n",
    "stockholm tabs": "# STOCKHOLM 1.0\n" + MATRIX.replace(" ", "\t").replace("-", ".") + "//\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_alignment(tmp_path, content):
    alignment = read_content(tmp_path, content)
    assert list(alignment.to_dict().items()) == list(ROWS.items())
    assert alignment.alphabet.name == "DNA"


INVALID_FILES = [
    ("", "empty"),
    (">a\n>b\n", "no sequences"),
    (">a\nACGT\n", "only one sequence"),
    (FASTA.replace(PUMA, PUMA[:-2]), "'Puma' has 10"),
    (FASTA.replace("Felis", "Puma"), "2 and 3 are both called 'Puma'"),
    (FASTA.replace("Felis", ""), "sequence 3 has no name"),
    (FASTA.replace(PUMA, "AC%" + PUMA[3:]), "'%' at column 3 of 'Puma'"),
    (FASTA.replace(PUMA, "ACE" + PUMA[3:]), "'E' at column 3 of 'Puma'"),
    (FASTA.replace("-", "–"), "'–' at column 7"),
    (FASTA.replace("\n>Puma", ">Puma"), "line break"),
    (FASTA.replace(PUMA, "ACGT..CGTTAT"), "dots could be"),
    (FASTA.encode().replace(b"Puma", b"Pum\x81"), "UTF-8"),
    (FASTA.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
    (FASTA.replace(PUMA, "ACgtT" + PUMA), "differ in length"),
    (FASTA.replace(PUMA, PUMA[1:]).lower(), "differ in length"),
    (gzip.compress(FASTA.encode())[:-12], "truncated"),
    ("{\\rtf1\\ansi " + FASTA, "rich text"),
    ("@read\nACGT\n+\nIIII\n", "FASTQ"),
    (">P1;a\ntitle\nACGT*\n", "PIR"),
    ("(a,b,c);", "swapped"),
    ("#NEXUS\nbegin trees; tree t = (a,b); end;", "swapped"),
    ("name,sequence\n", "not in a recognised format"),
    (PHYLIP.replace("3 ", "4 "), "declares 4 .* after 3"),
    (PHYLIP.replace("3 ", "2 "), "declares 2 .* more follow"),
    (PHYLIP.replace(PUMA, PUMA[:-1]), "'Puma' has 11"),
    (PHYLIP.replace(PUMA, "%" + PUMA[1:]), "'%' at column 1 of 'Puma'"),
    (f"2 10\nSample1 {LYNX}\nSample2 {PUMA}\n", "'Sample1' has 12"),
    ("2 4\na ACGT\nb ACGT\n\nAC\nAT\n", "more follow"),
    (PHYLIP * 2, "several alignments"),
    ("2000000 10\na ACGT\n", "limit"),
    (format_nexus(dimensions="ntax=4 nchar=12"), "NTAX is 4"),
    (format_nexus(MATRIX.replace(PUMA, PUMA[1:])), "'Puma' has 11"),
    (format_nexus(MATRIX.replace("Felis", "Puma")), "both called 'Puma'"),
    (format_nexus(options="datatype=continuous"), "only DNA"),
    (format_nexus(options="transpose"), "TRANSPOSE"),
    (format_nexus("[oops" + MATRIX), "line 6 is never closed"),
    ("CLUSTAL W\n\na ACGT\nb ACG\n", "not valid Clustal"),
    ("CLUSTAL W\n\n", "no sequences after"),
    ("# STOCKHOLM 1.0\n" + MATRIX, "closing //"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES])
def test_error_names_file_and_cause(tmp_path, content, message):
    with pytest.raises(PhyloemError, match=f"input.txt.*{message}"):
        read_content(tmp_path, content)


def iter_format_variants(rows, width):
    names, data = list(rows), list(rows.values())
    header, size = f"{len(data)} {len(data[0])}", f"ntax={len(data)} nchar={len(data[0])}"
    quoted = [f"'{name}' " for name in names]
    yield format_sequential([f">{name}\n" for name in names], data, width)
    yield format_nexus(format_sequential(quoted, data, width), "gap=-", size)
    yield format_nexus(format_interleaved(quoted, data, width, repeat=True), "interleave", size)
    label_styles = [[f"{name}  " for name in names], [name.ljust(10) for name in names]]
    if not any(" " in name for name in names):
        label_styles.append([f"{name} " for name in names])
        for format in ("clustal", "stockholm", "phylip", "phylip-relaxed", "phylip-sequential"):
            yield f"{read_alignment(rows).to_biopython():{format}}"
    for labels in label_styles:
        yield f"{header}\n{format_sequential(labels, data, width)}"
        yield f"{header}\n{format_interleaved(labels, data, width)}"
    yield f"{header}\n" + format_interleaved(label_styles[0], data, width, repeat=True)
    yield f"{header}\n" + format_sequential([f"{name}\n" for name in names], data, width)
    yield f"{header} I\n" + "\n".join(names) + "\n1\n" + format_interleaved([""] * len(names), data, width)


@pytest.mark.parametrize("seed", range(60))
def test_generated_alignment_round_trips_in_every_format(tmp_path, seed):
    rng = random.Random(seed)
    symbols = rng.choice(["ACGT" * 5 + "RY-", "ARNDCQEGHILKMFPSTWYV-"])
    prefixes = rng.choice([["t"], ["Cat", "Long_name", "x-"], ["B. vir", "Sp ", "Gulo gulo"], [""]])
    n_columns = rng.randint(25, 150)
    names = [f"{rng.choice(prefixes)}{number}" for number in range(1, rng.randint(3, 10))]
    rows = {name: "".join(rng.choices(symbols, k=n_columns)) for name in names}
    for text in dict.fromkeys(iter_format_variants(rows, rng.choice([20, 50, 60, 200]))):
        assert list(read_content(tmp_path, text).to_dict().items()) == list(rows.items()), text


@pytest.mark.parametrize("seed", range(25))
def test_missing_residue_or_wrong_count_is_rejected(tmp_path, seed):
    rng = random.Random(seed)
    symbols = rng.choice(["ACGT", "ARNDCQEGHILKMFPSTWYV"])
    prefix, n_columns = rng.choice(["t", "Sample", "Long_name", "Sp "]), rng.choice([40, 60, 73])
    rows = {f"{prefix}{letter}": "".join(rng.choices(symbols, k=n_columns)) for letter in "abcde"}
    for text in dict.fromkeys(iter_format_variants(rows, rng.choice([20, 200]))):
        run = rng.choice(list(re.finditer("[A-Z]{10}", text[20:])))
        corrupt_texts = [text[: run.start() + 20] + text[run.start() + 21 :]]
        for counts in [(4, n_columns), (6, n_columns), *((5, n_columns + d) for d in (-20, -2, -1, 1, 2))]:
            corrupt_texts.append(text.replace(f"5 {n_columns}", "{} {}".format(*counts), 1))
            corrupt_texts.append(text.replace(f"=5 nchar={n_columns}", "={} nchar={}".format(*counts), 1))
        for content in set(corrupt_texts) - {text}:
            with pytest.raises(PhyloemError):
                read_content(tmp_path, content)


def test_match_dots_resolve_when_reference_is_not_first():
    rows = read_alignment({"b": "....T...-..", "c": "..A........", "a": "ACGTACGTACG"}).to_dict()
    assert rows == {"b": "ACGTTCGT-CG", "c": "ACATACGTACG", "a": "ACGTACGTACG"}


def test_gap_dots_are_not_resolved():
    assert read_alignment({"a": "ACGTAC", "b": "AC..AC"}).to_dict()["b"] == "AC--AC"
    assert read_alignment({"a": "ACGTAC", "b": "..G-AC"}).to_dict()["b"] == "--G-AC"
    assert read_alignment({"a": "ACgtAC", "b": "AC..A-"}).to_dict()["b"] == "AC--A-"


def test_alphabet_is_detected_or_given(data):
    assert read_alignment(data / "chloroplast.fasta").alphabet.name == "protein"
    assert read_alignment({"a": "RYKMACGTSW", "b": "RYRYACGTNN"}).alphabet.name == "DNA"
    assert read_alignment({"a": "MKLNX*", "b": "MELNUB"}).to_dict() == {"a": "MKLN--", "b": "MELN-B"}
    assert read_alignment(ROWS, alphabet="Protein").alphabet.name == "protein"
    with pytest.raises(PhyloemError, match="Choose from dna"):
        read_alignment(ROWS, alphabet="codon")


def test_python_objects_keep_whole_headers(tmp_path):
    text = FASTA.replace("Puma", "Puma concolor c.12A>G")
    expected = read_content(tmp_path, text).to_dict()
    assert list(expected)[1] == "Puma concolor c.12A>G"
    records = list(SeqIO.parse(io.StringIO(text), "fasta"))
    for source in (
        records,
        iter(records),
        AlignIO.read(io.StringIO(text), "fasta"),
        {record.description: record.seq for record in records},
        read_content(tmp_path, text).to_biopython(),
    ):
        assert read_alignment(source).to_dict() == expected
    for invalid_source in (3, ["ACGT", "ACGT"], {"a": None, "b": 2}, {}, FASTA, "absent.fasta", "."):
        with pytest.raises(PhyloemError):
            read_alignment(invalid_source)


def test_fasta_imports_biopython_but_no_numerical_or_gui_library(data):
    script = (
        "import sys, phyloem; phyloem.read_alignment(sys.argv[1]); phyloem.read_tree(sys.argv[2]);"
        "print({'Bio', 'numba', 'scipy', 'ete3'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, data / "brown.fasta", data / "brown.nwk"]
    assert subprocess.check_output(command, text=True) == "{'Bio'}\n"


def read_tsv(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"))


def test_public_files_have_expected_shapes(shared):
    for row in read_tsv(shared / "formats" / "SOURCES.tsv"):
        path = shared / "formats" / row["file"]
        if row["columns"]:
            assert read_alignment(path).codes.shape == (int(row["sequences"]), int(row["columns"])), path
        else:
            assert len(read_tree(path).tips) == int(row["sequences"]), path


def test_reference_cases_give_expected_command_results(shared, run):
    input_directory = shared / "inputs"
    for case in read_tsv(input_directory / "cases.tsv"):
        options = ["-m", "JC", "--json", "-o", case["case"], *["--fix-lengths"] * (case["expect"] != "runs")]
        result = run("fit", input_directory / case["alignment"], "-t", input_directory / case["tree"], *options)
        assert bool(result.exit_code) == (case["expect"] == "refuse"), (case, result.stderr)
        if case["expect"] == "refuse":
            assert re.search(case["detail"], result.stderr, re.IGNORECASE), case
        elif case["expect"] == "same":
            log_likelihood = json.loads(result.stdout)["log_likelihood"]
            assert log_likelihood == pytest.approx(float(case["detail"]), abs=1e-3), case


def test_a3m_insertions_and_annotation_rows_are_removed(tmp_path):
    alignment = read_content(tmp_path, "#hhblits\n>ss_pred\nCCHHE\n>a\nMKLEF\n>b\nMKgskL-F\n>c\nppMELEFw\n")
    assert alignment.to_dict() == {"a": "MKLEF", "b": "MKL-F", "c": "MELEF"}
    assert "A3M: 6 lower-case" in alignment.notices[0]


def test_macse_frameshift_mark_is_unknown_in_protein():
    assert read_alignment({"a": "MK!EF", "b": "MKLEF"}).to_dict()["a"] == "MK-EF"


def test_mixed_nexus_encodes_state_sets_in_each_alphabet(tmp_path):
    matrix = "a AN{AG}N{ND}E\nb AUTN{AG}.\n"
    text = format_nexus(matrix, "datatype=mixed(RNA:1-3, Protein: 4-6) matchchar=.", "ntax=2 nchar=6")
    alignment = read_content(tmp_path, text)
    assert alignment.to_dict() == {"a": "A-RNBE", "b": "ATTN-E"}
    assert [alphabet.name for alphabet in alignment.alphabets] == ["DNA", "protein"]
    for old, new, message in [("4-6", "5-6", "column 4 has 0 data types"), ("Protein", "Continuous", "only DNA")]:
        with pytest.raises(PhyloemError, match=message):
            read_content(tmp_path, text.replace(old, new))


@pytest.mark.parametrize(
    ("block", "notice_count"),
    [
        ("assumptions; exset * ambiguous = 3-4", 1),
        ("mrbayes; exclude 3-4", 1),
        ("assumptions; exset unused = 3-4", 0),
        ("assumptions; exset * untitled = ", 0),
    ],
)
def test_nexus_exclusions_are_reported_and_not_applied(tmp_path, block, notice_count):
    path = tmp_path / "input.nex"
    path.write_text(f"#NEXUS\nbegin data; dimensions nchar=4; matrix\na ACGT\nb ACTT\n; end;\nbegin {block}; end;\n")
    alignment = read_alignment(path)
    assert alignment.n_columns == 4
    assert ["every column was read" in notice for notice in alignment.notices] == [True] * notice_count
