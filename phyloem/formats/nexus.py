"""The matrices and trees in NEXUS files."""

import re

import numpy as np

from phyloem.errors import PhyloemError
from phyloem.formats.column_ranges import parse_columns
from phyloem.formats.residues import DATA_TYPES, Record, build_encoding
from phyloem.formats.source import format_excerpt
from phyloem.formats.statements import QUOTED_WORD, iter_nexus_commands, split_words, unquote_word
from phyloem.sequences.alignment import MixedEncoding
from phyloem.sequences.alphabet import DNA, Alphabet

_NAME = re.compile(rf"\s*({QUOTED_WORD}|\S+)")
_STATE_SET = re.compile(r"[({]([^(){}]*)[)}]")
_RESIDUE_WORD = re.compile(rf"\s*(?:[^\s({{]+|{_STATE_SET.pattern}|\S)++")
# A starred set is the one in effect. Editors also write empty ones.
_ACTIVE_SET = re.compile(r"\*[^=]*=\s*\S")
_TREE_NAME = re.compile(rf"(?:{QUOTED_WORD}|[^=(])*+=?\s*")


def parse_nexus_matrix(
    text: str, source_name: str
) -> tuple[list[Record], Alphabet | MixedEncoding | None, tuple[str, ...]]:
    """Return the sequences, the data type if the file declares one, and notices."""
    notices: tuple[str, ...] = ()
    settings: dict[str, str] = {}
    matrices, taxa, has_trees = [], [], False
    for block, keyword, arguments in iter_nexus_commands(text, source_name):
        has_trees |= block == "trees"
        if keyword in ("eliminate", "exclude") or (keyword == "exset" and _ACTIVE_SET.match(arguments)):
            notices = (
                f"{source_name} excludes columns with {keyword.upper()}, but every column was read. "
                "Delete those columns from the matrix to leave them out.",
            )
        if block not in ("data", "characters", "taxa"):
            continue
        if keyword in ("dimensions", "format"):
            settings |= _parse_settings(arguments)
        elif keyword == "taxlabels":
            taxa = split_words(arguments)
        elif keyword == "matrix":
            matrices.append(arguments)
    if not matrices:
        hint = "It holds a tree: are the arguments swapped?" if has_trees else "Check that it is complete."
        raise PhyloemError(f"{source_name} is not an alignment: it has no DATA or CHARACTERS matrix. {hint}")
    if len(matrices) > 1:
        raise PhyloemError(f"{source_name} holds {len(matrices)} matrices. Join them, or give each its own file.")
    for layout in ("transpose", "nolabels"):
        if settings.get(layout, "no").lower() != "no":
            raise PhyloemError(f"{source_name}: {layout.upper()} matrices cannot be read. Export it as FASTA.")
    if not re.fullmatch(r"[0-9]{1,18}", settings.get("nchar", "")):
        raise PhyloemError(f"{source_name} does not give its number of columns. Add DIMENSIONS NCHAR=...;")
    data_types = _parse_data_types(settings, source_name)
    # The symbol of a state set depends on the alphabet, so a mixed matrix is parsed once for each.
    rows_by_alphabet = [
        _apply_format_symbols(_parse_matrix_rows(matrices[0], settings, alphabet, source_name), settings, alphabet)
        for alphabet in dict.fromkeys([alphabet for alphabet, _ in data_types] or [DNA])
    ]
    rows = rows_by_alphabet[0]
    encoding = _build_declared_encoding(data_types, int(settings["nchar"]), source_name) if rows else None
    if isinstance(encoding, MixedEncoding):
        rows = [_merge_rows(versions, encoding) for versions in zip(*rows_by_alphabet, strict=True)]
    numbers = [str(number + 1) for number in range(len(taxa))]
    if [name for name, _ in rows] == numbers and set(numbers) != set(taxa):
        rows = [(taxon, row) for taxon, (_, row) in zip(taxa, rows, strict=True)]
    return rows, encoding, notices


def _parse_settings(text: str) -> dict[str, str]:
    pairs = re.findall(rf"(\w+)(?:\s*=\s*({QUOTED_WORD}|\w+\s*\([^)]*\)|\S+))?", text)
    return {key.lower(): unquote_word(value) for key, value in pairs}


def _parse_data_types(settings: dict[str, str], source_name: str) -> list[tuple[Alphabet, str]]:
    """Return (alphabet, range text) pairs from DATATYPE, which may be "mixed(DNA:1-600, protein:601-840)"."""
    data_type = settings.get(
        "datatype", "standard" * settings.get("symbols", "").strip().startswith(("0", "1"))
    ).lower()
    if not data_type:
        return []
    pairs = [(data_type, "all")]
    if data_type.startswith("mixed"):
        pairs = re.findall(r"([a-z]+)\s*:([^a-z)]*)", data_type)
    if not pairs or not all(name in DATA_TYPES for name, _ in pairs):
        raise PhyloemError(
            f"{source_name}: DATATYPE is {format_excerpt(settings['datatype'])}, but only DNA, RNA, protein, "
            "standard and restriction data can be read. Export those columns alone."
        )
    return [(DATA_TYPES[name], ranges) for name, ranges in pairs]


def _build_declared_encoding(
    data_types: list[tuple[Alphabet, str]], n_columns: int, source_name: str
) -> Alphabet | MixedEncoding | None:
    alphabets = {alphabet for alphabet, _ in data_types}
    if len(alphabets) < 2:
        return next(iter(alphabets), None)
    location = f"{source_name}, DATATYPE"
    column_alphabets = [(alphabet, parse_columns(ranges, n_columns, location, {})) for alphabet, ranges in data_types]
    type_counts = np.bincount(np.concatenate([columns for _, columns in column_alphabets]), minlength=n_columns)
    if len(invalid_columns := np.flatnonzero(type_counts != 1)):
        column = invalid_columns[0]
        raise PhyloemError(f"{location}: column {column + 1} has {type_counts[column]} data types. Give it one.")
    return build_encoding(column_alphabets, n_columns)


def _merge_rows(versions: tuple[Record, ...], encoding: MixedEncoding) -> Record:
    """Take each column from the version of a row that was parsed in that column's alphabet."""
    code_points = [np.frombuffer(row.encode("utf-32-le"), np.uint32) for _, row in versions]
    return versions[0][0], np.choose(encoding.alphabet_indices, code_points).tobytes().decode("utf-32-le")


def _parse_matrix_rows(matrix: str, settings: dict[str, str], alphabet: Alphabet, source_name: str) -> list[Record]:
    n_columns, n_taxa = int(settings["nchar"]), settings.get("ntax", "").lstrip("0")
    rows = _parse_rows_by_line(matrix, alphabet)
    if settings.get("interleave", "no").lower() == "no" and any(len(row) != n_columns for _, row in rows):
        free_form = _parse_rows_by_length(matrix, n_columns, alphabet)
        if str(len(rows)) != n_taxa or all(len(row) == n_columns for _, row in free_form):
            rows = free_form
    for name, row in rows:
        if len(row) != n_columns:
            raise PhyloemError(
                f"{source_name}: NCHAR is {n_columns}, but {format_excerpt(name)} has {len(row)} columns. "
                "Correct NCHAR or the sequence, and check that names are unique, and quoted if they contain spaces."
            )
    if n_taxa not in ("", str(len(rows))):
        raise PhyloemError(f"{source_name}: NTAX is {n_taxa}, but the matrix has {len(rows)} sequences. Correct it.")
    return rows


def _parse_rows_by_line(matrix: str, alphabet: Alphabet) -> list[Record]:
    """Parse a matrix whose every line starts with a name, which recurs in each interleaved block."""
    fragments: dict[str, list[str]] = {}
    for line in matrix.split("\n"):
        if name := _NAME.match(line):
            fragments.setdefault(unquote_word(name[1]), []).append(_extract_residues(line[name.end() :], alphabet))
    return [(name, "".join(row)) for name, row in fragments.items()]


def _parse_rows_by_length(matrix: str, n_columns: int, alphabet: Alphabet) -> list[Record]:
    """Parse a matrix whose line ends are insignificant: a name follows each `n_columns` residues."""
    rows, offset = [], 0
    while name := _NAME.match(matrix, offset):
        fragments, n_residues, offset = [], 0, name.end()
        while n_residues < n_columns and (word := _RESIDUE_WORD.match(matrix, offset)):
            fragments.append(_extract_residues(word[0], alphabet))
            n_residues, offset = n_residues + len(fragments[-1]), word.end()
        rows.append((unquote_word(name[1]), "".join(fragments)))
    return rows


def _extract_residues(text: str, alphabet: Alphabet) -> str:
    if "{" in text or "(" in text:
        text = _STATE_SET.sub(lambda states: _get_ambiguity_symbol(states[1], alphabet), text)
    return "".join(text.split())


def _get_ambiguity_symbol(states: str, alphabet: Alphabet) -> str:
    """Return the symbol for a set of states, or "?" if it has none, as for most sets of amino acids."""
    synonyms = dict(alphabet.synonyms)
    allowed = {synonyms.get(symbol, symbol) for symbol in states.upper()} - set(", \t")
    if len(allowed) == 1:
        return allowed.pop()
    return next((symbol for symbol, state_set in alphabet.ambiguities if set(state_set) == allowed), "?")


def _apply_format_symbols(rows: list[Record], settings: dict[str, str], alphabet: Alphabet) -> list[Record]:
    """Apply the file's MISSING, GAP, EQUATE and MATCHCHAR symbols."""
    equates = re.findall(r"(\S)\s*=\s*([({][^)}]*|\S)", settings.get("equate", ""))
    replacements = {symbol: _get_ambiguity_symbol(states.lstrip("({"), alphabet) for symbol, states in equates}
    replacements |= {settings[key]: "-" for key in ("missing", "gap") if settings.get(key, "-") not in "-?"}
    table = {
        ord(case): replacement
        for symbol, replacement in replacements.items()
        for case in (symbol.lower(), symbol.upper())
        if len(case) == 1
    }
    if table:
        rows = [(name, row.translate(table)) for name, row in rows]
    if rows and len(match := settings.get("matchchar", "")) == 1:
        reference = rows[0][1]
        runs = re.compile(re.escape(match) + "+")
        rows = [(name, runs.sub(lambda run: reference[run.start() : run.end()], row)) for name, row in rows]
    return rows


def parse_nexus_trees(text: str, source_name: str) -> tuple[list[str], dict[str, str], list[str]]:
    """Return the Newick text of each tree (or only the starred default), the TRANSLATE table and the taxa."""
    trees, default_trees, translation, taxa, has_matrix = [], [], {}, [], False
    for block, keyword, arguments in iter_nexus_commands(text, source_name):
        has_matrix |= keyword == "matrix"
        if keyword == "taxlabels":
            taxa = split_words(arguments)
        elif block == "trees" and keyword == "translate":
            entries = re.findall(rf"([^\s,]+)\s+({QUOTED_WORD}|[^,]+)", arguments)
            translation = {unquote_word(key): unquote_word(name.strip()) for key, name in entries}
        elif block == "trees" and keyword in ("tree", "utree"):
            trees.append(_TREE_NAME.sub("", arguments, count=1))
            if arguments.startswith("*"):
                default_trees.append(trees[-1])
    if not trees:
        hint = "It holds an alignment: are the arguments swapped?" if has_matrix else "Check that it is complete."
        raise PhyloemError(f"{source_name} is not a tree: it has no TREES block with a tree. {hint}")
    return default_trees if len(default_trees) == 1 else trees, translation, taxa
