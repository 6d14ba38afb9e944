"""The model field of a partition file: a model string, a data type, or (in a charpartition) a partition's name."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from phyloem.errors import PhyloemError
from phyloem.formats.residues import DATA_TYPES
from phyloem.formats.source import format_excerpt
from phyloem.sequences.alphabet import DNA, PROTEIN, Alphabet
from phyloem.sequences.codons import CodonAlphabet

# Words that name no model. RAxML's suffixes F and X ask for counted and estimated frequencies.
_PLACEHOLDERS: dict[str, Alphabet | None] = {
    **DATA_TYPES,
    **dict.fromkeys(("dnaf", "dnax"), DNA),
    **dict.fromkeys(("autof", "autox"), PROTEIN),
    **dict.fromkeys(("", "auto")),
}
_FREQUENCY_SUFFIXES = {"F": "+F", "X": "+FO"}
_RATE_TERM = re.compile(r"(?i)\+B(?:U?\{([^{}]*)\}|U?\b)")
_MODEL_TERM = re.compile(r"(?i)\+(?:[GR]\d*[am]?|I[A-Z]?|F[A-Z]?|ASC\w*|BU?)(?:$|[+{])|\w\{")
# Models of IQ-TREE and RAxML-NG that phyloem lacks.
_EXTERNAL_MODEL = re.compile(
    r"(?i)N?Q\.\w+|CF4|EX[23]|EHO|EX_EHO|UL[23]|STMTREV|DEN|NONREV|UNREST|STRSYM|(?:RY|WS|MK)?\d+\.\d+[abc]?|GTRX"
    r"|MULTI\w*|GY\w{1,2}|MG[12]?K\w{0,2}|ECM\w+|KOSI07|SCHN05"
)


class ModelField(NamedTuple):
    """The `Partition` attributes that a model field sets."""

    model: str | None = None
    alphabet: Alphabet | None = None
    fixed_rate: float | None = None


def parse_model_field(text: str, location: str) -> ModelField:
    """Parse a model field. An invalid model string is returned unchanged, since the caller may override it."""
    rate_term = _RATE_TERM.search(text)
    fixed_rate = None if not rate_term or rate_term[1] is None else _parse_rate(rate_term[1], location)
    text = _RATE_TERM.sub("", text).strip()
    if text.lower() in _PLACEHOLDERS:
        return ModelField(None, _PLACEHOLDERS[text.lower()], fixed_rate)
    matrix_name = _get_matrix_name(text)
    alphabet = _find_model_alphabet(matrix_name)
    frequency_term = _FREQUENCY_SUFFIXES.get(matrix_name[-1:].upper())
    if not alphabet and frequency_term and (alphabet := _find_model_alphabet(matrix_name[:-1])):
        text = matrix_name[:-1] + frequency_term + text[len(matrix_name) :]
    return ModelField(text, alphabet, fixed_rate)


def _parse_rate(text: str, location: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise PhyloemError(f"{location}: the rate in +BU{{...}} must be a number above 0, not {format_excerpt(text)}.")
    return rate


def _get_matrix_name(model_text: str) -> str:
    return re.split(r"[+{]", model_text)[0].strip()


def _find_model_alphabet(matrix_name: str) -> Alphabet | None:
    """Return the alphabet of a rate matrix, or None if `matrix_name` names none."""
    from phyloem.substitution.model import Model  # slow to import, and NEXUS alignments do not need it

    try:
        alphabet = Model(matrix_name).alphabet
    except PhyloemError:
        return None
    return DNA if isinstance(alphabet, CodonAlphabet) else alphabet  # codons are read as nucleotides


class _LabelKind(Enum):
    NEUTRAL = auto()  # empty, or a subset's number
    MODEL_STRING = auto()  # has model terms, as in HKY+G4, so it cannot be a name
    MODEL_NAME = auto()  # a bare model name, as in TIM, which is also a gene
    DATA_TYPE = auto()
    NAME = auto()


def _classify_label(label: str, charset_names: Sequence[str]) -> _LabelKind:
    if _MODEL_TERM.search(label):
        return _LabelKind.MODEL_STRING
    if label.lower() in _PLACEHOLDERS:
        return _LabelKind.DATA_TYPE if label else _LabelKind.NEUTRAL
    if label.isdigit():
        return _LabelKind.MODEL_NAME if re.fullmatch(r"0[0-5]{5}", label) else _LabelKind.NEUTRAL
    if [label.lower()] == [name.lower() for name in charset_names]:
        return _LabelKind.NAME
    is_model = _find_model_alphabet(label) or (charset_names and _EXTERNAL_MODEL.fullmatch(label))
    return _LabelKind.MODEL_NAME if is_model else _LabelKind.NAME


def flag_model_labels(
    labels: Sequence[str], charset_names: Sequence[Sequence[str]], scheme_name: str, location: str
) -> tuple[list[bool], list[str]]:
    """Return whether each label of a charpartition is a model field, and notices.

    IQ-TREE writes a model where PAUP* and Mesquite write the subset's name, and its subsets are always charsets.
    A scheme has one convention, so its labels are classified together.

    charset_names : for each label, the charsets of its subset; empty if the subset has a literal range
    """
    kinds = [_classify_label(label, names) for label, names in zip(labels, charset_names, strict=True)]
    labels_by_kind = {kind: [labels[index] for index, k in enumerate(kinds) if k is kind] for kind in _LabelKind}
    names, model_names = labels_by_kind[_LabelKind.NAME], labels_by_kind[_LabelKind.MODEL_NAME]
    has_charsets = all(charset_names)
    models = labels_by_kind[_LabelKind.MODEL_STRING]
    models += [label for label in model_names if has_charsets and not label.islower()]
    is_gene_list = len(labels) == 1 and not has_charsets and labels[0].islower() and bool(model_names)
    if not names and not is_gene_list:
        return [kind is not _LabelKind.NEUTRAL for kind in kinds], []
    is_iqtree_scheme = has_charsets and scheme_name == "mymodels"  # the name that IQ-TREE writes
    if models or is_iqtree_scheme:
        reason = f"{format_excerpt(models[0])} is a model" if models else "IQ-TREE labels this scheme with models"
        raise PhyloemError(
            f"{location}: {reason}, but the label {format_excerpt(names[0])} is an unknown model. "
            "Label every subset with a known model, or label the subsets 1, 2, ... to use the charsets' names."
        )
    notices = [f"{location}: the label {label!r} was read as a partition's name, not a model." for label in model_names]
    return [False] * len(labels), notices
