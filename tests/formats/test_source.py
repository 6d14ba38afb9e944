import gzip
import io
import os
import sys
import tracemalloc

import numpy as np
import pytest
from alignment_files import FASTA, PHYLIP, ROWS, format_sequential, read_content, write_input
from xopen import xopen

from phyloem import PhyloemError, read_alignment, read_tree
from phyloem.formats import alignments, residues, source
from phyloem.formats.partitions import read_partitions
from phyloem.formats.source import read_text, read_text_chunks
from phyloem.formats.tables import read_table


def compress_bytes(content, format):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", format=format, threads=0) as stream:
        stream.write(content)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["gz", "bz2", "xz", "zst"])
def test_compression_is_detected_from_content(tmp_path, format):
    assert read_content(tmp_path, compress_bytes(FASTA.encode(), format)).to_dict() == ROWS
    assert read_tree(write_input(tmp_path, compress_bytes(b"(a,b,c);", format))).tip_names == ("a", "b", "c")
    assert read_table(write_input(tmp_path, compress_bytes(b"id,x\na,1\n", format))).get_text("id") == ["a"]
    assert read_alignment(write_input(tmp_path, FASTA, f"plain.{format}")).to_dict() == ROWS
    with pytest.raises(PhyloemError, match="corrupt or truncated"):
        read_content(tmp_path, compress_bytes(FASTA.encode(), format)[:-12])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["Müller", "é", "Ærø_Š€", "plain"])
def test_text_encoding_is_detected_in_every_reader(tmp_path, encoding, name):
    def write_encoded(text):
        return write_input(tmp_path, text.encode(encoding))

    assert read_alignment(write_encoded(f">{name}\r\nAC\r\n>b\r\nAT\r\n")).to_dict() == {name: "AC", "b": "AT"}
    assert read_tree(write_encoded(f"({name}:0.1,b:0.2);")).tip_names == (name, "b")
    assert read_partitions(write_encoded(f"DNA, {name} = 1-4"), 4)[0][0].name == name
    assert read_table(write_encoded(f"id\tx\n{name}\t1\n")).get_text("id") == [name]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("padding", ["", "x"])
def test_encoding_sample_may_end_inside_a_character(tmp_path, encoding, padding):
    text = f">Müller\nAC\n;{padding}{'é' * 1_100_000}\n>Köln\nAT\n"
    assert read_content(tmp_path, text.encode(encoding)).names == ("Müller", "Köln")


def test_standard_input_and_pipes_are_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(PHYLIP.encode()))))
    assert read_alignment("-").to_dict() == ROWS
    read_end, write_end = os.pipe()
    os.write(write_end, FASTA.encode())
    os.close(write_end)
    assert read_alignment(f"/dev/fd/{read_end}").to_dict() == ROWS
    os.close(read_end)


def test_size_limits_are_enforced(tmp_path, monkeypatch):
    assert source.MAX_SEQUENCES >= 100_000 and source.MAX_CELLS >= 2e9
    monkeypatch.setattr(residues, "MAX_CELLS", 30)
    with pytest.raises(PhyloemError, match="limit is 30 cells"):
        read_content(tmp_path, FASTA)
    monkeypatch.setattr(source, "MAX_SEQUENCES", 1)
    with pytest.raises(PhyloemError, match="too many sequences"):
        read_content(tmp_path, ">a\nA\n>b\nA\n")


def measure_peak_memory(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("max_bytes", [4 * len(PHYLIP), 1000 * len(PHYLIP)], ids=["streamed", "buffered"])
def test_compressed_content_is_read_whole(tmp_path, max_bytes):
    (tmp_path / "input.gz").write_bytes(gzip.compress(PHYLIP.encode()))
    assert read_text(tmp_path / "input.gz", max_bytes) == PHYLIP
    assert "".join(read_text_chunks(tmp_path / "input.gz", max_bytes)) == PHYLIP


def test_oversized_gzip_file_is_rejected_in_bounded_memory(tmp_path, monkeypatch):
    compressed = gzip.compress(b">a\n" + b"A" * 40_000_000)
    monkeypatch.setattr(alignments, "MAX_ALIGNMENT_BYTES", 30_000_000)
    error, peak_bytes = measure_peak_memory(lambda: pytest.raises(PhyloemError, read_content, tmp_path, compressed))
    assert "too large" in str(error.value) and peak_bytes < 8e6


def test_large_fasta_file_needs_under_twice_its_size(tmp_path):
    codes = np.random.default_rng(1).integers(4, size=(400, 40_000), dtype=np.uint8)
    rows = [row.tobytes().decode() for row in np.frombuffer(b"ACGT", np.uint8)[codes]]
    content = format_sequential([f">s{number}\n" for number in range(400)], rows, 70).encode()
    alignment, peak_bytes = measure_peak_memory(lambda: read_content(tmp_path, content))
    assert np.array_equal(alignment.codes, codes) and peak_bytes < 2 * codes.size
