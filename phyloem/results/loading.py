"""Reading a saved result."""

import json
import os
from pathlib import Path
from typing import Any

from phyloem.errors import PhyloemError
from phyloem.formats.output import PathLike
from phyloem.results.fit_files import FIT_FILENAME
from phyloem.results.registry import RESULT_CLASSES, get_result_class


def load(folder: PathLike, *, ancestors: bool = True) -> Any:
    """Read the result that a command or a result's `save` wrote.

    Parameters
    ----------
    folder : path
        The output directory, or its JSON file, such as fit.json.
    ancestors : bool, default True
        False skips the ancestral sequences and their tables, which can be very large.

    Returns
    -------
    Fit, or the result of another analysis
        What the function that saved it returned; for the directory of `shifts`, the `Fit` under the chosen model.
        A fit's `by_type`, `per_site` and `ancestors` come from the tables beside fit.json, to the digits written
        there; each is None if its files are missing.

    Raises
    ------
    PhyloemError
        If `folder` holds no finished result, a file is damaged, or a newer version of phyloem wrote the result.

    Examples
    --------
    >>> import phyloem, tempfile
    >>> fit = phyloem.fit({"a": "ACGTAC", "b": "ACGTAA", "c": "ACCTAA"}, "(a,b,c);", "JC")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     fit.save(directory)
    ...     phyloem.load(directory).log_likelihood == fit.log_likelihood
    True
    """
    if not isinstance(folder, str | os.PathLike):
        raise PhyloemError(f"`folder` must be the directory of a finished fit, not {type(folder).__name__}.")
    return read_result(Path(folder), ancestors=ancestors)[0]


def read_result(path: Path, *, ancestors: bool) -> tuple[Any, dict[str, Any]]:
    """Return what `load` returns, and its JSON record."""
    try:
        if path.is_dir():
            path /= next((name for name in RESULT_CLASSES if (path / name).exists()), FIT_FILENAME)
        # A file of another name is the redirected output of `phyloem fit --json`.
        result_class = get_result_class(path.name if path.name in RESULT_CLASSES else FIT_FILENAME)
        record = json.loads(path.read_text("utf-8-sig"))
        if record["format"] > result_class.format_version:
            raise PhyloemError(
                f"{path} was written by a newer phyloem (format {record['format']}). Upgrade to read it."
            )
        return result_class.from_record(record, path, ancestors=ancestors), record
    except OSError as error:
        raise PhyloemError(
            f"Cannot read {error.filename or path}: {error.strerror}. Give the directory of a finished fit."
        ) from error
    except (ValueError, LookupError, TypeError) as error:
        raise PhyloemError(f"{path} is not a phyloem fit, or is damaged ({error!r}). Run the fit again.") from error
