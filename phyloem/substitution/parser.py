"""Parses model strings, in IQ-TREE's notation and in RAxML-NG's, into parameter blocks.

A new kind of model adds its parser to `_MATRIX_PARSERS` or to `_TERM_PARSERS`.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phyloem.errors import PhyloemError
from phyloem.sequences.alphabet import DNA, PROTEIN
from phyloem.sequences.multistate import MULTISTATE, get_multistate_alphabet
from phyloem.substitution import catalogue, codon_parser
from phyloem.substitution.blocks import ParameterBlock, Role
from phyloem.substitution.continuous_rates import CONTINUOUS_RATES, ContinuousRates
from phyloem.substitution.definitions import expand_definitions
from phyloem.substitution.exchangeabilities import Exchangeabilities
from phyloem.substitution.frequencies import Frequencies, normalise_frequencies
from phyloem.substitution.multistate import MULTISTATE_MODELS, MultistateRates, parse_multistate_matrix
from phyloem.substitution.profile_parser import (
    PROFILE_TERM,
    add_default_matrix,
    complete_mixture,
    parse_category_matrices,
    parse_profiles,
)
from phyloem.substitution.rate_heterogeneity import (
    INITIAL_SHAPE,
    MIN_CATEGORY_RATE,
    FreeRates,
    GammaRates,
    InvariantSites,
    compute_gamma_rates,
)
from phyloem.substitution.rate_variants import CountedInvariantSites, FixedWeightRates, MedianGammaRates

MAX_CATEGORIES = 64
MAX_VALUES_FILE_BYTES = 2**20
# The range of the positive numbers in braces, within which no product or ratio of them overflows.
VALUE_BOUNDS = 1e-100, 1e100

_BRACES = r"((?:\s*\{[^{}]*\})*)"
_MODEL = re.compile(rf"(.*?){_BRACES}((?:\s*\+\s*\w+(?:\s*\{{[^{{}}]*\}})*)*)", re.DOTALL)
_TERM = re.compile(rf"\+\s*(\w+){_BRACES}")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
Blocks = dict[Role, ParameterBlock]
# The numbers in each pair of braces.
Values = list[NDArray[np.float64]]


def parse_model(text: str) -> tuple[Blocks, bool]:
    """Return the model's blocks, and whether it has the ascertainment correction."""
    if not isinstance(text, str):
        raise PhyloemError(f"`model` must be a string such as 'GTR+G4', or a Model; not {type(text).__name__}.")
    match = _MODEL.fullmatch(add_default_matrix(expand_definitions(text.strip())))
    assert match  # every group may be empty
    try:
        blocks = {block.role: block for block in _parse_matrix(match[1].strip(), _parse_numbers(match[2]))}
        kinds = set()
        for token, braces in _TERM.findall(match[3]):
            kind, parse_term = _find_term_parser(token)
            if kind in kinds:
                raise ValueError(f"it sets the {kind} twice. Keep one")
            kinds.add(kind)
            if block := parse_term(blocks, token.upper(), _parse_numbers(_add_default_weights(token, braces))):
                blocks[block.role] = block
        complete_mixture(blocks)
        codon_parser.check_codon_blocks(blocks)
        ascertained = _ASCERTAINMENT in kinds
        if ascertained and Role.INVARIANT_SITES in blocks:
            raise ValueError("+ASC says that no column is constant, so +I cannot apply. Keep one")
    except ValueError as error:
        raise PhyloemError(f"Cannot use the model {text!r}: {error}.") from None
    return blocks, ascertained


def _find_term_parser(token: str) -> tuple[str, Callable[[Blocks, str, Values], ParameterBlock | None]]:
    for pattern, kind, parse_term in _TERM_PARSERS:
        if re.fullmatch(pattern, token.upper()):
            return kind, parse_term
    raise ValueError(f"+{token} is unknown. Use +F, +FO, +FQ, +I, +G, +R, +C10 to +C60 or +ASC")


def _add_default_weights(token: str, braces: str) -> str:
    """RAxML-NG's ``+R2{r1/r2}`` has equal weights. Only its slashes distinguish it from IQ-TREE's ``+R2{w1,w2}``."""
    if re.fullmatch(r"[Rr]\d*", token) and braces.count("{") == 1:
        count = _parse_category_count(token)
        if braces.count("/") == count - 1 and "," not in braces:
            return braces + "{" + "/".join("1" * count) + "}"
    return braces


def _parse_numbers(braces: str) -> Values:
    groups = []
    for inside in re.findall(r"\{([^{}]*)\}", braces):
        try:
            values = np.array(re.split(r"\s*[,/]\s*|\s+", inside.strip()), float)
        except ValueError:
            values = _read_values_file(inside.strip())
        if not (np.isfinite(values).all() and values.min() >= 0):
            raise ValueError(f"the numbers in {{{inside}}} must be finite and not negative")
        if values.max() > VALUE_BOUNDS[1]:
            raise ValueError(f"the numbers in {{{inside}}} must be at most {VALUE_BOUNDS[1]:g}")
        groups.append(np.where(values < VALUE_BOUNDS[0], 0.0, values))
    return groups


def _read_values_file(path: str) -> NDArray[np.float64]:
    """Read the numbers at the start of a file that braces name, as in RAxML-NG's ``PROTGTR{rates.txt}``."""
    text = ""
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        with suppress(OSError), Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_VALUES_FILE_BYTES)
    numbers = list(takewhile(_NUMBER.fullmatch, re.findall(r"[^\s,/]+", text)))
    if not numbers:
        raise ValueError(f"{{{path}}} must hold numbers with commas between them, or name a file of numbers")
    return np.array(numbers, float)


def _require_value_count(values: Values, counts: tuple[int, ...], term_name: str) -> NDArray[np.float64]:
    if len(values) != 1 or len(values[0]) not in counts:
        raise ValueError(f"{term_name} takes {counts[0]} value(s) in braces, not {sum(map(len, values))}")
    return values[0]


def _parse_matrix(token: str, values: Values) -> list[ParameterBlock]:
    name = catalogue.CANONICAL_NAMES.get(token.upper(), token)
    for parse_matrix in _MATRIX_PARSERS:
        if blocks := parse_matrix(name, values):
            return blocks
    if re.search(r",[^,=]+=\s*\d", token):
        raise ValueError("it lists partitions, but one model is needed here. Give one partition's model")
    if re.search(r"[+*{}]", token):
        # Most of these arise where a shell expands an unquoted {a,b} into separate words.
        raise ValueError(
            "unknown model syntax. Put a + before each term and any values in braces, and in a shell quote "
            "the whole: 'HKY{4}+I+G4{0.5}'"
        )
    known = ", ".join(
        [
            *catalogue.DNA_MODELS,
            *codon_parser.CODON_MODELS,
            *MULTISTATE_MODELS,
            *catalogue.PROTEIN_MATRICES,
            catalogue.FREE_PROTEIN_MODEL,
        ]
    )
    raise ValueError(
        f"unknown model {token!r}. Use auto, a PAML matrix file, or one of {known}; then terms such as +I+G4"
    )


def _parse_dna_matrix(name: str, values: Values) -> list[ParameterBlock]:
    if not (match := catalogue.find_dna_model(name)):
        return []
    name, spec = match
    matrix = Exchangeabilities(name, DNA, np.array(list(spec.digits), int), np.ones(6), is_estimated=False)
    is_counted = not spec.equal_frequencies
    return [_apply_values(matrix, values), Frequencies("F" * is_counted, np.full(4, 0.25), is_estimated=is_counted)]


def _parse_protein_matrix(name: str, values: Values) -> list[ParameterBlock]:
    is_free = name == catalogue.FREE_PROTEIN_MODEL
    if is_free or name in catalogue.PROTEIN_MATRICES:
        exchangeabilities, frequencies = catalogue.load_protein_matrix("LG" if is_free else name)
    elif os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        exchangeabilities, frequencies = catalogue.read_paml_matrix(Path(name))
    else:
        return []
    is_counted, value_counts = is_free, list(map(len, values))
    if is_free and value_counts == [189]:  # IQ-TREE's order; 190 values are in RAxML-NG's, which is ours
        values = [np.append(values[0], 1.0)[np.argsort(catalogue.get_lower_triangle_order(20))]]
    elif is_free and value_counts == [210]:
        _check_frequency_sum(values[0][190:])
        given_rates, frequencies = catalogue.split_paml_numbers(values[0])
        values, is_counted = [given_rates], False
    matrix = Exchangeabilities(name, PROTEIN, np.arange(190) * is_free, exchangeabilities, is_estimated=False)
    frequencies = normalise_frequencies(frequencies)
    return [_apply_values(matrix, values), Frequencies("F" * is_free, frequencies, is_estimated=is_counted)]


def _apply_values(matrix: Exchangeabilities, values: Values) -> Exchangeabilities:
    """Fix the rates at `values`. Without any, they are estimated if the matrix has several rate classes."""
    rates = _expand_rate_classes(matrix.name, matrix.rate_classes, values) if values else matrix.values
    return matrix.replace(values=rates / rates.mean(), is_estimated=bool(matrix.rate_classes.any() and not values))


def _expand_rate_classes(name: str, rate_classes: NDArray[np.int64], values: Values) -> NDArray[np.float64]:
    """IQ-TREE leaves out the class of the last rate, which is 1; RAxML-NG lists every class."""
    n_classes = int(rate_classes.max()) + 1
    given = _require_value_count(values, (n_classes - 1, n_classes) if n_classes > 1 else (0,), name)
    rates = (given if len(given) == n_classes else np.insert(given, rate_classes[-1], 1.0))[rate_classes]
    if not rates.any():
        raise ValueError("at least one rate must be above zero")
    return rates


def _parse_frequencies(blocks: Blocks, token: str, values: Values) -> Frequencies:
    default = blocks[Role.FREQUENCIES].pack_values()
    if token in ("FQ", "FE") and not values:
        return Frequencies("FQ", np.full(len(default), 1 / len(default)), is_estimated=False)
    if token in ("F", "FC", "FO") and not values:
        return Frequencies("FO" if token == "FO" else "F", default, is_estimated=True)
    if token == "FU" and not values:  # the matrix's own frequencies, which for DNA are equal
        rule = ("FQ" if np.ptp(default) == 0 else "F") if blocks[Role.FREQUENCIES].name else ""
        return Frequencies(rule, default, is_estimated=False)
    matrix, count = blocks[Role.MATRIX], len(values[0]) if values else 0
    if isinstance(matrix, MultistateRates) and matrix.alphabet == MULTISTATE and 2 <= count <= len(default):
        blocks[Role.MATRIX] = MultistateRates.from_name(matrix.name, get_multistate_alphabet(count))
        default = default[:count]
    given = _require_value_count(values, (len(default),), f"+{token}")
    _check_frequency_sum(given)
    return Frequencies("F", normalise_frequencies(given), is_estimated=False)


def _check_frequency_sum(frequencies: NDArray[np.float64]) -> None:
    if abs(frequencies.sum() - 1) > 0.05:
        raise ValueError(f"the frequencies add up to {frequencies.sum():g}, not 1")


def _parse_invariant(blocks: Blocks, token: str, values: Values) -> InvariantSites:
    block_class = CountedInvariantSites if token == "IC" else InvariantSites
    if token != "IU" and not values:
        return block_class(0.1, is_estimated=True)
    proportion = float(_require_value_count(values, (1,), f"+{token}")[0])
    if proportion >= 1:
        raise ValueError(f"the proportion of invariant sites must be below 1, not {proportion:g}")
    return block_class(proportion, is_estimated=False)


def _parse_category_count(token: str) -> int:
    count = int(re.sub(r"\D", "", token) or 4)
    if not 1 <= count <= MAX_CATEGORIES:
        raise ValueError(f"the number of rate categories must be from 1 to {MAX_CATEGORIES}, not {count}")
    return count


def _parse_gamma_rates(blocks: Blocks, token: str, values: Values) -> GammaRates:
    count = _parse_category_count(token)
    shape = float(_require_value_count(values, (1,), f"+{token}")[0]) if values else INITIAL_SHAPE
    if not 1e-3 <= shape <= 1e6:
        raise ValueError(f"the gamma shape must be from 0.001 to 1,000,000, not {shape:g}")
    block_class = MedianGammaRates if re.fullmatch(r"G\d*A", token) else GammaRates
    return block_class.from_shape(shape, count, is_estimated=count > 1 and not values)


def _parse_free_rates(blocks: Blocks, token: str, values: Values) -> FreeRates:
    count = _parse_category_count(token)
    if not values:
        return FreeRates(compute_gamma_rates(INITIAL_SHAPE, count), np.full(count, 1 / count), is_estimated=count > 1)
    if [len(group) for group in values] == [count]:
        if abs(values[0].sum() - 1) > 0.05 or not values[0].all():
            raise ValueError(
                f"+{token} takes {2 * count} values, or {count} positive weights that add up to 1, "
                f"or {count} rates with slashes between them"
            )
        block = FixedWeightRates(compute_gamma_rates(INITIAL_SHAPE, count), values[0], is_estimated=count > 1)
        return block.unpack_values(block.rates)
    if [len(group) for group in values] == [count, count]:
        rates, weights = values
    else:
        weights, rates = _require_value_count(values, (2 * count,), f"+{token}").reshape(-1, 2).T
    if not weights @ rates > 0:
        raise ValueError("at least one category needs a weight and a rate above zero")
    weights = weights / weights.sum()
    return FreeRates(np.maximum(rates / (weights @ rates), MIN_CATEGORY_RATE), weights, is_estimated=False)


def _parse_continuous_rates(blocks: Blocks, token: str, values: Values) -> ContinuousRates:
    block = CONTINUOUS_RATES[token].from_shape()
    if not values:
        return block
    shape = float(_require_value_count(values, (1,), f"+{token}")[0])
    if not 1 / block.bounds[1] <= shape <= 1e6:
        raise ValueError(f"the shape of +{token} must be from {1 / block.bounds[1]:.3g} to 1,000,000, not {shape:g}")
    return block.with_shape(shape).replace(is_estimated=False)


def _parse_ascertainment(blocks: Blocks, token: str, values: Values) -> None:
    if values or token not in ("ASC", "ASC_LEWIS"):
        raise ValueError("give known numbers of constant columns as `constant_sites`, in the order A,C,G,T")


def _parse_partition_rate(blocks: Blocks, token: str, values: Values) -> None:
    """RAxML-NG's +B estimates a partition's rate, which is the default. A partition file's reader takes out +BU."""
    if values and _require_value_count(values, (1,), f"+{token}")[0] != 1:
        raise ValueError(f"+{token} fixes a partition's rate, so give it in the file of `partitions`")


_ASCERTAINMENT = "ascertainment correction"
# Each takes a canonical name and its values, and returns no blocks if it does not know the name.
_MATRIX_PARSERS = (
    _parse_dna_matrix,
    codon_parser.parse_codon_matrix,
    parse_category_matrices,
    parse_multistate_matrix,
    _parse_protein_matrix,
)
# The term's pattern, its kind (a model has at most one of each), and its parser.
_TERM_PARSERS = (
    (PROFILE_TERM, "profiles", parse_profiles),
    ("F[COEQU]?", "frequencies", _parse_frequencies),
    ("F[13]X4", "frequencies", codon_parser.parse_base_frequencies),
    ("MH", "multiple hits", codon_parser.parse_multiple_hits),
    (r"CODE\d+", "genetic code", codon_parser.parse_genetic_code),
    ("I[COU]?", "invariant sites", _parse_invariant),
    (r"G\d*[AM]?|GAMMA", "rate variation", _parse_gamma_rates),
    (r"R\d*", "rate variation", _parse_free_rates),
    ("|".join(CONTINUOUS_RATES), "rate variation", _parse_continuous_rates),
    ("BU?", "partition rate", _parse_partition_rate),
    (r"ASC\w*", _ASCERTAINMENT, _parse_ascertainment),
)
