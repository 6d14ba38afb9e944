"""A command's inputs and outputs, checked against one another before the computation starts."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path

import click

from phyloem.errors import PhyloemError
from phyloem.formats.output import check_output_file, get_file_stem

OutputPaths = Mapping[str, Path | None]


def build_default_directory(alignment: str, suffix: str) -> Path:
    """Return the output directory for one `alignment` without -o."""
    return Path(f"{'stdin' if alignment == '-' else get_file_stem(alignment)}_{suffix}")


def check_inputs(*sources: str | None, model: str | None = None) -> list[str | None]:
    """Return every source that a command may read, including the files that `model` may name, and that of --mdef."""
    if sources.count("-") > 1:
        raise PhyloemError("Standard input (-) can give one input only. Put the others in files.")
    definitions_path = click.get_current_context().meta.get("definitions")
    sources += (definitions_path,) if definitions_path else ()
    return [*sources, *([model.partition("+")[0], *re.findall(r"\{\s*([^{}]*?)\s*\}", model)] if model else [])]


def check_paths_distinct(outputs: OutputPaths) -> None:
    """Raise PhyloemError if two `outputs`, keyed by option, are equal or one is inside the other."""
    resolved_paths = [(option, Path(os.path.realpath(path))) for option, path in outputs.items() if path]
    for (option, path), (other_option, other_path) in permutations(resolved_paths, 2):
        if path == other_path:
            raise PhyloemError(f"{option} and {other_option} name the same file. Give each its own.")
        if path in other_path.parents:
            raise PhyloemError(f"{outputs[option]} cannot be both the file of {option} and a directory. Rename one.")


def check_outputs(inputs: Sequence[object], files: OutputPaths, figures: OutputPaths, *, force: bool) -> None:
    """Raise PhyloemError if any of `files` and `figures`, keyed by option, cannot or must not be written."""
    check_paths_distinct(outputs := {**files, **figures})
    for option, path in outputs.items():
        if path is None:
            continue
        if path == Path("-"):
            raise PhyloemError(f"{option} cannot write to standard output (-). Name a file, or print with --json.")
        if option in figures:
            from phyloem.api.draw import check_figure

            check_figure(path, force=force, inputs=inputs)
        else:
            check_output_file(path, force=force, inputs=inputs)
