"""Validation and conversion of the scalar and collection arguments that several public functions take."""

import math
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from phyloem.errors import PhyloemError

NamesLike = str | Iterable[str]


def check_integer(name: str, value: object, *, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limits = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of at least {minimum}"
        raise PhyloemError(f"`{name}` must be an integer {limits}; not {value!r}.")


def check_run_options(threads: object, seed: object, progress: object) -> None:
    check_integer("threads", 1 if threads is None else threads)
    check_integer("seed", seed, minimum=0)
    if progress is not None and not callable(progress):
        raise PhyloemError(f"`progress` must be a callable that takes (fraction, text); not {progress!r}.")


def check_choice(name: str, value: object, allowed: Sequence[object]) -> None:
    if value not in allowed:
        raise PhyloemError(f"`{name}` must be one of {', '.join(map(repr, allowed))}; not {value!r}.")


def get_source_name(source: Any) -> str | None:
    """Return the base name of an input file, so that a shared result does not reveal its directory."""
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)  # noqa: PTH113 (never raises)
    return os.path.basename(source) if is_file else None  # noqa: PTH119


def convert_to_dict(name: str, mapping: Any) -> dict[Any, Any]:
    """Convert a mapping, a pandas Series or None to a dict. `name` identifies the parameter in errors."""
    if mapping is not None and not hasattr(mapping, "keys"):
        raise PhyloemError(f"`{name}` must be a dict from names to values; not a {type(mapping).__name__}.")
    return {} if mapping is None else dict(mapping)


def normalise_names(names: NamesLike | None) -> list[str]:
    """Convert one name or any iterable of names, such as a data frame's columns, to a list of strings."""
    if names is None:
        return []
    return [str(names)] if isinstance(names, str) or not isinstance(names, Iterable) else list(map(str, names))
