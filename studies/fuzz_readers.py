"""Feed mutated files to each reader, and report anything raised that is not a PhyloemError.

python studies/fuzz_readers.py [--seconds 120] [--seed 1] [READER...]
"""

import argparse
import bz2
import faulthandler
import gzip
import lzma
import random
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import closing
from pathlib import Path

import cyvcf2

from phyloem import PhyloemError, read_alignment, read_tree
from phyloem.formats.dates import parse_date_ranges
from phyloem.formats.gene_annotations import read_genes
from phyloem.formats.genome_files import read_mask
from phyloem.formats.genome_formats import detect_genome_format
from phyloem.formats.newick import format_newick
from phyloem.formats.partitions import read_partitions
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.formats.tables import read_table

ROWS = b"Lynx_rufus ACGTRC-GTTAC\nPuma       ....A.C....T\nFelis      ATGTACCGYTAC\n"
FASTA = b">Lynx rufus\nACGTRC\n-GTTAC\n>Puma\nACGTACCGTTAT\n>Felis\nATGTACCGYTAC\n"
NEWICK = b"[&R] (('a b':0.1,'it''s':2e-1[&&NHX:S=x])95/100:0.3 #1,(c,d):0.4[90],e:0.5)root;"
TAXA = b"#NEXUS\n[a [nested] note]\nbegin taxa; dimensions ntax=3; taxlabels a 'b c' d; end;\n"
MAPLE = b">chr x\nACGTACGTAC\nGTACGTNCGT\n>a b\nt\t2\nn\t4\t3\n-\t12\t2\n>c\n>d\nr 1\nA 20\n"
VCF = b"""##fileformat=VCFv4.2
##contig=<ID=1,length=60>
##contig=<ID=2,length=9>
##INFO=<ID=END,Number=1,Type=Integer,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=FT,Number=1,Type=String,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c
1 3 . A G,T 9 PASS . GT 0/1 2|2 ./.
1 7 . ACG A,ACGG,* . . . GT:FT 1:PASS 2:low 3
1 20 . CT GA . q . GT 1 0 .
1 30 . C <DEL> . . END=40 GT 0 1 1
2 9 . N C . . . GT 1/1 0 1
""".replace(b" ", b"\t")
CONTIGS = [("1", 60), ("2", 9)]
GFF = b"""1 . region 1 60 . + . Is_circular=true
1 . CDS 1 9 . + 0 ID=a;gene=x;transl_table=2
1 . CDS 50 70 . - 1 Parent=b
1 . CDS 20 30 . - 0 Parent=b
""".replace(b" ", b"\t")
GENBANK = b"""LOCUS       1                         60 bp    DNA     linear   VRL 18-JUL-2020
FEATURES             Location/Qualifiers
     CDS             complement(join(1..9,13..24))
                     /gene="x"
                     /codon_start=2
ORIGIN
//
"""


def convert_to_bcf(content: bytes) -> bytes:
    """Return uncompressed BCF, because a mutation of compressed BCF only fails its checksum."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "calls.vcf"), Path(directory, "calls.bcf")
        source.write_bytes(content.replace(b"#CHROM", b'##FILTER=<ID=q,Description="">\n#CHROM'))
        reader = cyvcf2.VCF(str(source))
        with closing(cyvcf2.Writer(str(target), reader, "wb")) as writer:
            for record in reader:
                writer.write_record(record)
        return gzip.decompress(target.read_bytes())


def check_alignment(path: Path) -> None:
    alignment = read_alignment(path)
    assert len(alignment.to_dict()) == alignment.n_sequences
    assert alignment.codes.max() <= max(alphabet.unknown_code for alphabet in alignment.alphabets)


def check_genomes(path: Path) -> None:
    alignment = read_sparse_alignment(path, detect_genome_format(path))
    runs = alignment.runs
    assert ((runs.starts >= 0) & (runs.starts < runs.ends) & (runs.ends <= alignment.n_columns)).all()
    assert ((runs.starts[1:] >= runs.ends[:-1]) | (runs.rows[1:] > runs.rows[:-1])).all()
    assert len(alignment.to_dense().to_dict()) == alignment.n_sequences


def check_mask(path: Path) -> None:
    assert len(read_mask(path, CONTIGS)) == 69


def check_genes(path: Path) -> None:
    assert all(0 <= gene.columns.min() <= gene.columns.max() < 69 for gene in read_genes(path, CONTIGS))


def check_dates(path: Path) -> None:
    for reading in parse_date_ranges(path.read_text("utf-8", "replace").split("\n")):
        assert all(low <= high for low, high in reading.values())


def check_tree(path: Path) -> None:
    tree = read_tree(path)
    assert read_tree(format_newick(tree)).names == tree.names


def check_partitions(path: Path) -> None:
    partitions, _ = read_partitions(path, 12)
    assert sorted(column for partition in partitions for column in partition.columns) == list(range(12))


def check_table(path: Path) -> None:
    table = read_table(path)
    for name in table.names:
        get_values = table.get_dates if table.is_date(name) else table.get_categories
        assert len(table.get_numbers(name) if table.is_numeric(name) else get_values(name)) == len(table.line_numbers)


READERS = {
    "tables": (check_table, [b'Title\nid;x;date;diet\na;1,5;2021-07-02;"Seed"\nb;1.200,25;13/01/21;seed\n']),
    "fasta": (
        check_alignment,
        [
            FASTA,
            gzip.compress(FASTA, mtime=0),
            bz2.compress(FASTA),
            lzma.compress(FASTA),
            FASTA.decode().encode("utf-16"),
            b">a\nMKLEF\n>b\nMKgsL-F\n",
        ],
    ),
    "maple": (check_genomes, [MAPLE, MAPLE, gzip.compress(MAPLE, mtime=0)]),
    "vcf": (check_genomes, [VCF, VCF, VCF, gzip.compress(VCF, mtime=0)]),
    "bed": (check_mask, [b"chrom start end\n1\t0\t5\tprimer\n2\t3\t9\n"]),
    "annotations": (check_genes, [GFF, GENBANK]),
    "dates": (check_dates, [b"2016-06-XX\n13/06/16\n[2016.1:2016.5]\n201X\n2 Jul 2021 10:00\n2,016.25"]),
    "phylip": (
        check_alignment,
        [
            b"3 12\n" + ROWS,
            b"3 16\n" + ROWS + b"\nACGT\nACGT 16\nAC-T\n",
            b"2 6 G\n>\na b\nACGTACTAG\n>\nc\nACGTAT\nd  ACGTAA\n// notes\n",
            b"2 8 I G\nG 2 4 4\nA b\nc\n1\nMKLV\nMELV\n5\nACDE\n....\nnotes\n",
        ],
    ),
    "nexus": (
        check_alignment,
        [
            TAXA + b'begin characters; dimensions nchar=4; format datatype=dna missing=0 equate="1={AG}";\n'
            b"matrix\na A{CT}\n1T\n'b c' AC0T d (A,C)CGT;\nend;",
            b"#NEXUS\nbegin data; dimensions ntax=3 nchar=24; format interleave matchchar=.;\nmatrix\n"
            + ROWS * 2
            + b";end;",
            b"#NEXUS\nbegin data; dimensions nchar=4; format datatype=mixed(dna:1-2,protein:3-4);\n"
            b"matrix\na A{CT}E{ND}\nb ACLF;end;",
        ],
    ),
    "biopython": (
        check_alignment,
        [
            b"CLUSTAL W\n\n" + ROWS + b"    *\n\n" + ROWS,
            b"# STOCKHOLM 1.0\n#=GS Puma AC x\n" + ROWS + b"//\n",
        ],
    ),
    "newick": (check_tree, [NEWICK, b" 3 1\n(1,2,3);\n(1,2,3);\nnotes", b"3 12\n" + ROWS + b"1\n(a,b,c);"]),
    "nexus-trees": (
        check_tree,
        [TAXA + b"begin trees; translate 1 a, 2 'b c', 3 d; tree * t = [&U] (1[&h={1,2}]:1,2:1,3:1); end;"],
    ),
    "partitions": (
        check_partitions,
        [
            b"DNA, a = 1-6\\3, 2-6\\3\nGTR{1,2}+G, b = 7-.\n",
            b"#nexus\nbegin sets; charset a=1-6; charset b = 7-.\\2; charpartition p = HKY{2}:a, GTR:b 8;end;",
            b"LGF+BU{2}, a = 1-6\nDNAF, b = 7-12",
            b"#nexus\nbegin sets; charset a = x.fa:DNA, 1-6; charset b = x.fa: 7-9; charpartition p = tim:a, b:b;end;",
            b"#nexus\nbegin mrbayes; charset a = 1-6; partition p = 2: a, 7-12; set partition=p; end;",
        ],
    ),
    # Last, because htslib ends the process if a mutation changes the byte that gives the genotypes' data type.
    "bcf": (check_genomes, [convert_to_bcf(VCF)]),
}
INSERTIONS = [
    *(symbol.encode() for symbol in "\n\r\t\0\x0c\x1c\x85 ()[]{}'\",:;=.-\\#*>0179Aaßİ²٣\ufeff\u2028"),
    b"\xff",
    b"9" * 30,
    b"1e999",
]


def mutate_content(content: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 0, 1, 1, 3, 10, 1000])
        source = rng.randrange(len(content) + 1)
        patch = rng.choice([b"", rng.choice(INSERTIONS), rng.choice(INSERTIONS), content[source : source + 15]])
        if content.startswith(b"BCF") and rng.random() < 0.8:  # BCF stores lengths, so a shift is rejected at once
            patch, end = rng.randbytes(1), start + 1
        content = content[:start] + patch + content[end:]
    return content


def fuzz_reader(name: str, seconds: float, rng: random.Random, path: Path) -> int:
    check_file, samples = READERS[name]
    crash_sites, n_files, n_accepted, deadline = set(), 0, 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        faulthandler.dump_traceback_later(30, exit=True)  # detects an infinite loop
        path.write_bytes(content := mutate_content(rng.choice(samples), rng))
        n_files += 1
        try:
            check_file(path)
            n_accepted += 1
        except PhyloemError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (frame.filename, frame.lineno) not in crash_sites:
                crash_sites.add((frame.filename, frame.lineno))
                print(f"{frame.filename}:{frame.lineno}: {error!r} on {content!r}")
    print(f"{name}: {n_files} files, {n_accepted} accepted, {len(crash_sites)} crash sites", flush=True)
    return len(crash_sites)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(READERS))
    parser.add_argument("--seconds", type=float, default=120, help="for each reader")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    faulthandler.enable()  # reports a crash in htslib
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as directory:
        generator, file = random.Random(options.seed), Path(directory, "input")
        sys.exit(sum(fuzz_reader(name, options.seconds, generator, file) for name in options.readers) > 0)
