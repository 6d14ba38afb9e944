import pytest
from alignment_files import write_input

from phyloem import PhyloemError
from phyloem.formats.genome_files import read_mask


@pytest.mark.parametrize("header", ["", "chrom\tchromStart\tchromEnd\n", "chr start end\n", "track name=mask\n"])
def test_mask_header_is_skipped(tmp_path, header):
    assert read_mask(write_input(tmp_path, header + "chr\t1\t3\n"), [("chr", 4)]).tolist() == [False, True, True, False]


def test_position_written_as_an_empty_range_is_refused(tmp_path):
    with pytest.raises(PhyloemError, match="line 2: the range is empty.*position 3 is written as 2 3"):
        read_mask(write_input(tmp_path, "chr\t0\t1\nchr\t3\t3\n"), [("chr", 4)])
