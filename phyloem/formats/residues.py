"""Validating named strings of residues and encoding them as an alignment, for every file format."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.formats.data_types import find_multistate_alphabet, has_digit_states
from phyloem.formats.source import MAX_CELLS, MAX_SEQUENCES, check_names
from phyloem.sequences.alignment import Alignment, MixedEncoding
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.multistate import (
    BINARY,
    MULTISTATE,
    N_SET_STATES,
    SET_CHARACTER_OFFSET,
    get_set_character,
    is_multistate,
)

Record = tuple[str, str]

# The words for a data type in NEXUS and partition files, in lower case.
DATA_TYPES = {
    **dict.fromkeys(("dna", "rna", "nt", "nuc", "nucleotide"), DNA),
    **dict.fromkeys(("aa", "prot", "protein"), PROTEIN),
    **dict.fromkeys(("bin", "binary", "restriction"), BINARY),
    **dict.fromkeys(("morph", "multi", "standard"), MULTISTATE),
}

_BLOCK_SIZE = 1 << 20
ILLEGAL_CODE = 255
STATE_SET = r"[({\[]\d(?:[ ,/&]*+\d)*+[)}\]]"  # a polymorphic or uncertain state, such as {01} or (0,2)
_SET_BYTES = {SET_CHARACTER_OFFSET + byte: byte for byte in range(128, 256)}
_A3M_INSERT_SYMBOLS = b"abcdefghijklmnopqrstuvwxyz."
_A3M_ANNOTATION_NAME = re.compile(r"s[sa]_(?:pred|conf|dssp)\b")


@dataclass(frozen=True, eq=False)
class SymbolMatrix:
    """An alignment before it is encoded.

    symbols : (n_sequences, n_columns), ASCII
    declared_encoding : the data type that the source declares, if any
    """

    names: tuple[str, ...]
    symbols: NDArray[np.uint8]
    source_name: str
    declared_encoding: Alphabet | MixedEncoding | None = None
    notices: tuple[str, ...] = ()

    @property
    def n_columns(self) -> int:
        return self.symbols.shape[1]


def build_symbol_matrix(records: Iterable[Record], source_name: str, alphabet: Alphabet | None = None) -> SymbolMatrix:
    """Validate the names and lengths of (name, residues) pairs. Whitespace among the residues is ignored."""
    names, widths, cells = [], [], bytearray()
    for name, text in records:
        if _A3M_ANNOTATION_NAME.match(name):
            continue
        row = _encode_symbols(name, text, source_name).translate(None, b" \t\n\r\v\f")
        names.append(name)
        widths.append(len(row))
        check_cell_count(len(cells) + len(row), source_name)
        if len(names) > MAX_SEQUENCES:
            break
        cells += row
    check_names(names, "sequence", source_name)
    if not cells:
        raise PhyloemError(f"{source_name} holds no sequences, or only empty ones. Check the step that made it.")
    if len(names) < 2:
        raise PhyloemError(f"{source_name} holds only one sequence, {names[0]!r}. An alignment needs at least two.")
    notices: tuple[str, ...] = ()
    if len(set(widths)) > 1:
        n_symbols, cells = len(cells), _remove_a3m_inserts(names, widths, cells, source_name, alphabet)
        notices = (f"{source_name} was read as A3M: {n_symbols - len(cells):,} lower-case insertion(s) were removed.",)
    symbols = np.frombuffer(cells, np.uint8).reshape(len(names), -1)
    if b"." in cells:
        _resolve_dots(symbols, source_name)
    return SymbolMatrix(tuple(names), symbols, source_name, notices=notices)


def check_cell_count(n_cells: int, source_name: str) -> None:
    if n_cells > MAX_CELLS:
        raise PhyloemError(f"{source_name} is too large: the limit is {MAX_CELLS:,} cells. Split it.")


def _remove_a3m_inserts(
    names: list[str], widths: list[int], cells: bytearray, source_name: str, alphabet: Alphabet | None
) -> bytearray:
    """Return the match columns of rows that differ in width. Raises if those differ in number too."""
    rows = np.split(np.frombuffer(cells, np.uint8), np.cumsum(widths)[:-1])
    match_cells, match_widths = bytearray(), set()
    alphabet = alphabet or (MULTISTATE if has_digit_states(np.frombuffer(cells, np.uint8)) else PROTEIN)
    for name, row in zip(names, rows, strict=True):
        # An illegal symbol is the more specific cause. Every DNA symbol is legal in the protein alphabet.
        if (column := row.tobytes().translate(build_code_table(alphabet)).find(ILLEGAL_CODE)) >= 0:
            raise _build_residue_error(source_name, name, column + 1, chr(row[column]), None)
        match_row = row.tobytes().translate(None, _A3M_INSERT_SYMBOLS)
        match_cells += match_row
        match_widths.add(len(match_row))
    if len(match_widths) == 1 and re.search(b"[A-Z]", match_cells):
        return match_cells
    modal_width = Counter(widths).most_common(1)[0][0]
    outliers = [f"{name!r} has {width}" for name, width in zip(names, widths, strict=True) if width != modal_width]
    listed_outliers = ", ".join(outliers[:3]) + (f" (and {len(outliers) - 3} more differ)" if outliers[3:] else "")
    raise PhyloemError(
        f"{source_name}: the sequences differ in length. {names[widths.index(modal_width)]!r} has {modal_width} "
        f"columns, but {listed_outliers}. Align them first, for example with MAFFT, or check that the file is complete."
    )


def build_encoding(
    column_alphabets: Sequence[tuple[Alphabet, NDArray[np.int64]]], n_columns: int
) -> Alphabet | MixedEncoding:
    """Combine (alphabet, columns) pairs. Columns in no pair get the first alphabet."""
    alphabets = tuple(dict.fromkeys(alphabet for alphabet, _ in column_alphabets))
    if len(alphabets) == 1:
        return alphabets[0]
    alphabet_indices = np.zeros(n_columns, np.uint8)
    for alphabet, columns in column_alphabets:
        alphabet_indices[columns] = alphabets.index(alphabet)
    return MixedEncoding(alphabets, alphabet_indices)


def encode_alignment(matrix: SymbolMatrix, encoding: Alphabet | MixedEncoding) -> Alignment:
    """Replace the symbols of `matrix` with their codes, in place, and return the alignment that shares that array."""
    encoding = _resolve_state_count(matrix, encoding)
    alphabets = (encoding,) if isinstance(encoding, Alphabet) else encoding.alphabets
    n_block_rows = max(1, _BLOCK_SIZE // matrix.n_columns)
    for start in range(0, len(matrix.names), n_block_rows):
        symbols = matrix.symbols[start : start + n_block_rows]
        codes = _translate_columns(symbols, encoding, [build_code_table(alphabet) for alphabet in alphabets])
        if codes.max() == ILLEGAL_CODE:
            row, column = divmod(int(codes.argmax()), matrix.n_columns)
            alphabet = encoding if isinstance(encoding, Alphabet) else alphabets[encoding.alphabet_indices[column]]
            name, symbol = matrix.names[start + row], chr(symbols[row, column])
            raise _build_residue_error(matrix.source_name, name, column + 1, symbol, alphabet)
        symbols[:] = codes
    return Alignment(matrix.names, matrix.symbols, encoding, matrix.notices)


def _resolve_state_count(matrix: SymbolMatrix, encoding: Alphabet | MixedEncoding) -> Alphabet | MixedEncoding:
    """Replace `MULTISTATE` with the states up to the highest in any of its columns, as IQ-TREE does."""
    if isinstance(encoding, Alphabet):
        return find_multistate_alphabet(matrix.symbols) if encoding == MULTISTATE else encoding
    pairs = [(item, np.flatnonzero(encoding.alphabet_indices == i)) for i, item in enumerate(encoding.alphabets)]
    resolved_pairs = [
        (find_multistate_alphabet(matrix.symbols[:, columns]) if alphabet == MULTISTATE else alphabet, columns)
        for alphabet, columns in pairs
    ]
    return build_encoding(resolved_pairs, matrix.n_columns)


def decode_alignment(alignment: Alignment) -> SymbolMatrix:
    """Return a copy of `alignment` as symbols."""
    tables = [alphabet.symbol_bytes.ljust(256) for alphabet in alignment.alphabets]
    symbols = _translate_columns(alignment.codes, alignment.encoding, tables).copy()
    return SymbolMatrix(alignment.names, symbols, "The alignment", alignment.encoding, alignment.notices)


def _translate_columns(
    values: NDArray[np.uint8], encoding: Alphabet | MixedEncoding, tables: list[bytes]
) -> NDArray[np.uint8]:
    """Map each column of `values` through the 256-byte table of its alphabet."""
    if isinstance(encoding, Alphabet):
        return np.frombuffer(values.tobytes().translate(tables[0]), np.uint8).reshape(values.shape)
    return np.array([list(table) for table in tables], np.uint8)[encoding.alphabet_indices, values]


def replace_state_sets(text: str) -> str:
    """Replace each set of digits, such as {01}, with the one character that stands for it."""
    if not ("{" in text or "(" in text or "[" in text):
        return text
    return re.sub(STATE_SET, lambda match: get_set_character(re.sub(r"\D", "", match[0])), text, flags=re.ASCII)


def _encode_symbols(name: str, text: str, source_name: str) -> bytes:
    text = replace_state_sets(text)
    if not text.isascii():
        text = re.sub(r"[\s\ufeff\u200b]+", "", text)
        if non_ascii := re.search(r"[^\x00-\x7f\ue080-\ue0ff]", text):
            raise _build_residue_error(source_name, name, non_ascii.end(), non_ascii[0], None)
        return text.translate(_SET_BYTES).encode("latin-1")
    return text.encode()


def _build_residue_error(
    source_name: str, name: str, column: int, symbol: str, alphabet: Alphabet | None
) -> PhyloemError:
    expected, subject = f"a {alphabet.name} residue" if alphabet else "a residue", repr(symbol)
    remedy = "Correct it, or write ? for an unknown residue"
    if symbol == ">":
        remedy = "If a new sequence starts here, put a line break before it"
    elif alphabet and not symbol.isascii():
        subject = "{" + "".join(str(state) for state in range(N_SET_STATES) if ord(symbol) >> state & 1) + "}"
    elif is_multistate(alphabet):
        expected = f"one of the states 0 to {alphabet.states[-1]}"
    elif symbol.isdigit():
        remedy = "Remove any position numbers, or give multistate characters their own partition"
    elif symbol.isascii() and symbol.isalpha():
        remedy = 'Correct it, or set `alphabet="protein"` if these are amino acids'
    return PhyloemError(f"{source_name}: {subject} at column {column} of {name!r} is not {expected}. {remedy}.")


@cache
def build_code_table(alphabet: Alphabet) -> bytes:
    """Return the code of each byte, in either letter case, for `bytes.translate`."""
    codes = dict.fromkeys(alphabet.unknown_symbols, alphabet.unknown_code)
    codes |= {chr(byte): code for code, byte in enumerate(alphabet.symbol_bytes)}
    codes |= {synonym: codes[symbol] for synonym, symbol in alphabet.synonyms}
    codes = {symbol.swapcase(): code for symbol, code in codes.items() if symbol.isascii()} | codes
    return bytes(codes.get(chr(byte), ILLEGAL_CODE) for byte in range(256))


def count_illegal_symbols(text: str, alphabet: Alphabet) -> int:
    """Count the bytes of `text` that are not symbols of `alphabet`."""
    symbols = text.encode() if text.isascii() else text.translate(_SET_BYTES).encode("latin-1", "backslashreplace")
    return symbols.translate(build_code_table(alphabet)).count(ILLEGAL_CODE)


def _resolve_dots(symbols: NDArray[np.uint8], source_name: str) -> None:
    """Replace match dots with the reference sequence's symbol, in place. Dots that are gaps are not changed.

    The reference is the first sequence without dots. If dots are matches, an explicit residue differs from the
    reference's. If they are gaps, it often equals it.
    """
    dot = ord(".")
    reference = next((row for row in symbols if dot not in row), None)  # not row 0 if the rows were sorted
    if reference is None:
        return
    dotted_rows = [row for row in symbols if dot in row]
    explicit_rows = [row for row in dotted_rows if _is_residue(row).any()] or list(symbols[1:])
    n_letters = n_repeats = 0
    for row in explicit_rows:
        letters = _is_residue(row) & _is_residue(reference)
        n_letters += int(np.count_nonzero(letters))
        n_repeats += int(np.count_nonzero(letters & (row | 32 == reference | 32)))
    if n_repeats <= 0.05 * n_letters:
        for row in dotted_rows:
            np.copyto(row, reference, where=row == dot)
        return
    if (
        dot not in symbols[0]
        and any(ord("-") in row for row in symbols)
        and not all(_are_dots_padding(row, reference) for row in dotted_rows)
    ):
        raise PhyloemError(
            f"{source_name}: its dots could be gaps, or matches to the first sequence. "
            "Write gaps as - and matches as residues."
        )


def _is_residue(symbols: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (symbols >= ord("0")) & (symbols != ord("?"))


def _are_dots_padding(row: NDArray[np.uint8], reference: NDArray[np.uint8]) -> bool:
    """Return whether the dots are all terminal (SILVA) or all in columns of lower-case insertions (A2M)."""
    reference_symbols = reference[row == ord(".")]
    return b"." not in row.tobytes().strip(b".") or bool((reference_symbols >= ord("a")).all())
