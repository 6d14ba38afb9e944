"""Reading PHYLIP: Biopython parses the standard dialects, and `phylip_dialects` the others.

A file does not declare its dialect, and a parser can scramble another dialect without an error. So a parse is
accepted only if it agrees with the header's counts and the alphabet, and no different parse does.
"""

import io
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.data_types import detect_alphabet, has_digit_states
from phyloem.formats.phylip_dialects import (
    NAME_SPLITTERS,
    DialectMismatchError,
    Parse,
    extract_residues,
    parse_interleaved,
    parse_sequential,
    split_paml_name,
    split_relaxed_name,
)
from phyloem.formats.residues import STATE_SET, Record, count_illegal_symbols, replace_state_sets
from phyloem.formats.source import MAX_CELLS, MAX_SEQUENCES, format_excerpt
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import MULTISTATE

_HEADER = re.compile(r"\s*(\d{1,18})\s+(\d{1,18})([A-Za-z\s]*)")
_STATE_WORD = re.compile(rf"(?<!\S)(?:[\dA-V?-]|{STATE_SET})++(?!\S)")
_DIALECT_PARSERS = {"sequential": parse_sequential, "interleaved": parse_interleaved}
_MAX_POSITION_DIGITS = 8
_STOP_CODONS = ("TAA", "TAG", "TGA", "AGA", "AGG")  # in the standard and vertebrate mitochondrial codes
# Biopython's sequential parser copies the sequence for each of its lines, which takes quadratic time.
_MAX_BIOPYTHON_LINES_PER_SEQUENCE = 1000


class _Shape(NamedTuple):
    n_sequences: int
    n_columns: int
    digit_states: bool = False  # whether digits are states, and not position numbers


def parse_phylip(text: str, source_name: str, layout: str = "") -> tuple[list[Record], tuple[str, ...]]:
    """Return the sequences and notices. `layout` is "sequential", "interleaved", or "" to detect it."""
    header_line, *lines = [line for line in text.split("\n") if line and not line.isspace()]
    shape, options = _parse_header(header_line, source_name)
    lines = _skip_gene_lines(lines) if "G" in options else lines
    has_name_marks = bool(lines) and lines[0].startswith(">")
    if has_name_marks:  # PAML ignores a > before a name, even on a line of its own
        lines = [unmarked for line in lines if (unmarked := line.removeprefix(">")).strip()]
    declaration = f"{source_name}: the header declares {shape.n_sequences} sequences of {shape.n_columns} columns"

    mismatches: list[DialectMismatchError] = []
    layouts = [layout] if layout else list(_DIALECT_PARSERS)
    digit_states = _are_states_digits(lines)
    parses = _list_parses(lines, shape._replace(digit_states=digit_states), layouts, mismatches)
    # A few multistate columns may be among those of sequences. The errors of that second reading are not reported.
    parses = parses or _list_parses(lines, shape._replace(digit_states=not digit_states), layouts, [])
    notices: tuple[str, ...] = ()
    if parses:
        records, trailing_lines = _select_parse(parses, source_name)
    elif layout != "interleaved" and (parse := _parse_paml_surplus(lines, shape, bool(options) or has_name_marks)):
        names = [name for name, sequence in parse.records if len(sequence) > shape.n_columns]
        records = [(name, sequence[: shape.n_columns]) for name, sequence in parse.records]
        trailing_lines = parse.trailing_lines
        notices = (
            f"{declaration}. As in PAML, the surplus residues at the end of {len(names)} sequence(s), "
            f"such as {names[0]!r}, were ignored.",
        )
    else:
        reason = max(mismatches, key=lambda mismatch: mismatch.progress).reason
        raise PhyloemError(f"{declaration}, but {reason}. Correct the header or the sequences.")

    if trailing_lines and _HEADER.fullmatch(trailing_lines[0]) and _has_residues(trailing_lines[1:3], records):
        raise PhyloemError(f"{source_name} holds several alignments. Put each in its own file.")
    if _has_residues(trailing_lines[:2], records):
        surplus = f"{declaration}, but more follow, from {format_excerpt(trailing_lines[0])}"
        if not (_has_paml_terminator(trailing_lines) and _starts_with_sequence(trailing_lines, shape)):
            raise PhyloemError(f"{surplus}. Correct the header.")
        notices += (f"{surplus}. As in PAML, they were ignored.",)
    return records, notices


def _are_states_digits(lines: list[str]) -> bool:
    """Test the last word of each of the first lines, without the short words that may be position numbers."""
    words = [word for line in lines[:200] if len(word := line.rsplit(None, 1)[-1][-1000:]) > _MAX_POSITION_DIGITS]
    return has_digit_states(np.frombuffer("".join(words).encode(), np.uint8))


def _replace_line_state_sets(line: str) -> str:
    """Replace the sets in the words that consist of states, which spares a name such as Homo(12)."""
    has_sets = re.search(STATE_SET, line)
    return _STATE_WORD.sub(lambda word: replace_state_sets(word[0]), line) if has_sets else line


def _parse_header(line: str, source_name: str) -> tuple[_Shape, str]:
    """Return the counts, and PAML's option letters in upper case."""
    header = _HEADER.fullmatch(line)
    if not header or not int(header[1]) or not int(header[2]):
        raise PhyloemError(
            f"{source_name}: a PHYLIP file starts with its numbers of sequences and columns, both above 0, "
            f"not with {format_excerpt(line)}. Correct the header."
        )
    shape, options = _Shape(int(header[1]), int(header[2])), header[3].strip().upper()
    if shape.n_sequences > MAX_SEQUENCES or shape.n_sequences * shape.n_columns > MAX_CELLS:
        raise PhyloemError(
            f"{source_name}: the header declares {shape.n_sequences} sequences of {shape.n_columns} columns, but the "
            f"limit is {MAX_SEQUENCES:,} sequences and {MAX_CELLS:,} cells. Split the alignment."
        )
    if "P" in options:
        raise PhyloemError(f"{source_name} holds site pattern counts (PAML's option P). Give the full alignment.")
    return shape, options


def _skip_gene_lines(lines: list[str]) -> list[str]:
    """Skip PAML's "G n" line, and the gene lengths or per-column gene numbers after it."""
    if not lines or not re.fullmatch(r"\s*G[\s\d]+", lines[0]):
        return lines
    start = 1
    while start < len(lines) and "".join(lines[start].split()).isdigit():
        start += 1
    return lines[start:]


def _list_parses(
    lines: list[str], shape: _Shape, layouts: list[str], mismatches: list[DialectMismatchError]
) -> list[Parse]:
    """Return the parse of each layout that has one, and append the reasons for failures to `mismatches`."""
    if len(lines) == shape.n_sequences:  # the layouts coincide
        layouts = ["sequential"]
    if shape.digit_states:
        lines = list(map(_replace_line_state_sets, lines))
    parses = []
    for layout in layouts:
        parse = _parse_with_biopython(lines, shape, layout)
        if parse := parse or _parse_dialect(_DIALECT_PARSERS[layout], lines, shape, mismatches):
            parses.append(parse)
    return parses


def _parse_with_biopython(lines: list[str], shape: _Shape, layout: str) -> Parse | None:
    """Return the first parse, with relaxed and then strict names, that is valid and consumes every character."""
    from Bio import AlignIO  # slow to import

    n_lines_per_sequence, n_remaining_lines = divmod(len(lines), shape.n_sequences)
    if layout == "interleaved" or len(lines) == shape.n_sequences:
        formats = [] if n_remaining_lines else ["phylip-relaxed", "phylip"]
    else:
        formats = ["phylip-sequential"] if 0 < n_lines_per_sequence <= _MAX_BIOPYTHON_LINES_PER_SEQUENCE else []
    if not formats or not lines:
        return None
    # Biopython rejects dots, so NUL stands in for them.
    header, body = f"{shape.n_sequences} {shape.n_columns}\n", "\n".join(lines)
    if "\0" in body or (shape.digit_states and not body.isascii()):
        return None
    content = (header + body.replace(".", "\0").replace("\t", " ")).encode()
    n_characters = len(body) - sum(map(body.count, " \t\n"))
    del body
    for format in formats:
        try:
            alignment = AlignIO.read(io.TextIOWrapper(io.BytesIO(content), "utf-8"), format)
        except ValueError:
            continue
        records = [(record.id.replace("\0", "."), str(record.seq).replace("\0", ".")) for record in alignment]
        n_consumed = sum(len(name.replace(" ", "")) + len(sequence) for name, sequence in records)
        if n_consumed == n_characters and _is_valid_parse(records, shape):
            return Parse(records, [])
    return None


def _is_valid_parse(records: list[Record], shape: _Shape) -> bool:
    if not all(name and len(sequence) == shape.n_columns for name, sequence in records):
        return False
    alphabet = _detect_record_alphabet(records)
    has_illegal_symbols = any(count_illegal_symbols(sequence, alphabet) for _, sequence in records)
    return not has_illegal_symbols and not _have_residues_in_names(records)


def _parse_dialect(
    parse_layout: Callable[..., Parse], lines: list[str], shape: _Shape, mismatches: list[DialectMismatchError]
) -> Parse | None:
    """Return the parse of the first name splitter that gives `shape`. Any other would split the lines equally."""
    for split_name in NAME_SPLITTERS:
        try:
            parse = parse_layout(lines, split_name, *shape)
        except DialectMismatchError as mismatch:
            mismatches.append(mismatch)
            continue
        if not _have_residues_in_names(parse.records):
            return parse
        mismatches.append(DialectMismatchError(-2, "the sequences are longer"))
    return None


def _parse_paml_surplus(lines: list[str], shape: _Shape, has_paml_syntax: bool) -> Parse | None:
    """Return a sequential parse with sequences longer than the header declares, which PAML truncates.

    The file must have PAML's syntax or closing notes. The surplus must be equally long in all sequences or be a stop
    codon, because any other could come from an insertion that shifts the columns.
    """
    try:
        parse = parse_sequential(lines, split_paml_name, *shape, allow_surplus=True)
    except DialectMismatchError:
        return None
    if not (has_paml_syntax or parse.trailing_lines) or _has_residues(parse.trailing_lines[:2], parse.records):
        return None
    surpluses = {sequence[shape.n_columns :].upper() for _, sequence in parse.records}
    is_uniform = len(set(map(len, surpluses))) == 1
    is_stop_codon = shape.n_columns % 3 == 0 and surpluses <= {"", *_STOP_CODONS}
    return parse if (is_uniform or is_stop_codon) and not _have_residues_in_names(parse.records) else None


def _has_paml_terminator(lines: list[str]) -> bool:
    return any(line.startswith("//") for line in lines)


def _starts_with_sequence(lines: list[str], shape: _Shape) -> bool:
    return _parse_dialect(parse_sequential, lines, shape._replace(n_sequences=1), []) is not None


def _select_parse(parses: list[Parse], source_name: str) -> Parse:
    """Return the parse with the fewest illegal symbols, and then the fewest trailing lines. Raises on a tie."""
    if len(parses) == 1:
        return parses[0]
    alphabets = [_detect_record_alphabet(records) for records, _ in parses]
    alphabet = next(alphabet for alphabet in (DNA, MULTISTATE, PROTEIN) if alphabet in alphabets)
    penalties = [
        (sum(count_illegal_symbols(sequence, alphabet) for _, sequence in records), len(trailing_lines))
        for records, trailing_lines in parses
    ]
    best, *ties = [parse for parse, penalty in zip(parses, penalties, strict=True) if penalty == min(penalties)]
    if any(parse.records != best.records for parse in ties):
        raise PhyloemError(
            f"{source_name} can be read as both sequential and interleaved PHYLIP, with different results. "
            'Set `format="phylip-sequential"` or `format="phylip-interleaved"`.'
        )
    return best


def _have_residues_in_names(records: list[Record]) -> bool:
    """Return whether the parse meets too small a column count by including each row's first residues in its name."""
    alphabet, is_lower = _detect_record_alphabet(records), records[0][1].islower()
    if all(len(name) > 15 and _resembles_residues(name[-10:], alphabet, is_lower) for name, _ in records):
        return True
    splits = [split_relaxed_name(name) for name, _ in records]
    are_first_words_unique = len({word for word, _ in splits}) == len(records)
    return are_first_words_unique and all(
        _resembles_residues(extract_residues(rest), alphabet, is_lower) for _, rest in splits
    )


def _resembles_residues(text: str, alphabet: Alphabet, is_lower: bool) -> bool:
    """Most words are legal protein, so `text` must also have the letter case of the sequences."""
    has_same_case = text == (text.lower() if is_lower else text.upper())
    return bool(text) and has_same_case and not count_illegal_symbols(text, alphabet)


def _detect_record_alphabet(records: list[Record]) -> Alphabet:
    sample = "".join(sequence[:10_000] for _, sequence in records[:100])
    return detect_alphabet(np.frombuffer(sample.encode(), np.uint8))


def _has_residues(lines: list[str], records: list[Record]) -> bool:
    """Return whether `lines`, which follow the last sequence, are more data and not the notes that PAML allows."""
    lines = [line for line in lines if line.strip("- ")]  # notes may start with a rule of dashes
    if not lines:
        return False
    alphabet, first_sequence = _detect_record_alphabet(records), records[0][1]
    whole_lines = [extract_residues(line, alphabet is MULTISTATE) for line in lines]
    after_names = [
        extract_residues(split_name(line)[1], alphabet is MULTISTATE) for line in lines for split_name in NAME_SPLITTERS
    ]
    candidates = [text for text in whole_lines + after_names if len(text) >= min(10, len(first_sequence))]
    # Prose is unlikely to be legal in these, so their letter case is not checked.
    strong_candidates = [
        text
        for text in candidates
        if len(text) == len(first_sequence) or (alphabet is DNA and len(text) >= 10 and _is_mostly_bases(text))
    ]
    strong_candidates += [word for line in lines for word in line.split() if len(word) >= 30]
    if any(not count_illegal_symbols(text, alphabet) for text in strong_candidates):
        return True
    if len(lines) == 2 and len(whole_lines[0]) == len(whole_lines[1]):  # a last block may be very short
        candidates += whole_lines
    return any(_resembles_residues(text, alphabet, first_sequence.islower()) for text in candidates)


def _is_mostly_bases(text: str) -> bool:
    """A word such as "mtCDNAmam.nuc" is legal DNA only through ambiguity codes."""
    return sum(map(text.upper().count, "ACGTUN-?.")) >= 0.75 * len(text)
