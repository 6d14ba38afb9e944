"""Detecting a text file's format from its first characters."""

import re

from phyloem.errors import PhyloemError

CLUSTAL_HEADER = r"CLUSTALW?|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython"
_SIGNATURES = {
    "fasta": r"(?:[;#].*\n\s*)*>",
    "nexus": r"(?i:#nexus|begin\s+\w+\s*;)",
    "stockholm": r"# STOCKHOLM",
    "clustal": CLUSTAL_HEADER,
    "newick": r"(?:\d+(?:[ \t]+\d+)?\s+)?(?:\[[^]]*\]\s*)*\(",
    "phylip": r"\d+[ \t]+\d+(?:[ \t]+[A-Za-z \t]*)?$",
}
_UNSUPPORTED_SIGNATURES = {
    r"\{\\rtf": "is rich text (RTF). Save it as plain text",
    r"PK\x03\x04": "is a zip archive, or a Word or Excel file that cannot be read here. Save it as plain text",
    r"(?s:.{0,200}\x00)": "is binary, or UTF-16 without a byte-order mark. Save it as plain text in UTF-8",
    r"@.*\n.*\n\+": "holds FASTQ reads, not an alignment. Assemble and align them first",
    r"##fileformat=VCF": "is a VCF file, which only fit and timetree read, from a path. Convert it to FASTA",
    r"LOCUS  ": "is a GenBank file, not an alignment. Export the sequences as FASTA and align them",
    r">(?:P1|F1|DL|DC|RL|RC|XX);": "is in PIR format. Export it as FASTA",
    r"PileUp|!![AN]A_MULTIPLE": "is in MSF format. Export it as FASTA",
    r"##maf": "is a MAF file of many blocks. Join them, and export them as FASTA",
    r"(?i:#mega)": "is in MEGA's format. Export it as FASTA",
    r"(?i:<!doctype|<html|<\?xml)": "is a web page or XML. Save the data as plain text",
}


def detect_format(text: str, source_name: str) -> str | None:
    """Return the format whose signature starts `text`, if any. Raises on empty text and known unsupported formats."""
    head = text.lstrip()[:20_000]
    if not head:
        raise PhyloemError(f"{source_name} is empty. Check the step that made it.")
    for signature, message in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise PhyloemError(f"{source_name} {message}.")
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.MULTILINE)), None)
