import pytest
from alignment_files import write_input

from phyloem import PhyloemError
from phyloem.formats.gene_annotations import read_genes


@pytest.mark.parametrize(
    ("strand", "phase", "expected"), [("+", 0, [[8, 9, 10], [11, 0, 1]]), ("-", 1, [[1, 0, 11], [10, 9, 8]])]
)
def test_gff_feature_crosses_the_origin_only_of_a_circular_contig(tmp_path, strand, phase, expected):
    text = f"chr . region 1 12 . + . Is_circular=true\nchr . CDS 9 15 . {strand} {phase} gene=P\n".replace(" ", "\t")
    (gene,) = read_genes(write_input(tmp_path, text), [("chr", 12)])
    assert gene.columns.tolist() == expected
    with pytest.raises(PhyloemError, match="positions 9 to 15"):
        read_genes(write_input(tmp_path, text.replace("true", "false")), [("chr", 12)])
