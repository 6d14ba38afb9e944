"""The `phyloem` command. Each subcommand only parses, calls the function of its name, and prints."""

import atexit
import gc
import os
from importlib import import_module
from typing import Any

import click

from phyloem import PhyloemError, __version__
from phyloem.cli.flags import translate_parameter_names
from phyloem.resources import format_memory_error

# Each is `command` in the module of its name, which defers slow imports until it runs.
COMMAND_GROUPS = {
    "Trees and substitutions": ("fit", "species-tree", "draw"),
    "Evolution along a tree": ("timetree", "dnds", "shifts", "traits", "select"),
    "Model choice and tests": ("models", "check", "compare-trees", "simulate"),
    "Without a tree": ("distances", "pair", "abo"),
}
COMMANDS = tuple(name for names in COMMAND_GROUPS.values() for name in names)
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as a shell reports it


def _import_command(name: str) -> click.Command:
    return import_module(f"phyloem.cli.{name.replace('-', '_')}").command


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _import_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, COMMANDS))
        help_width = formatter.width - name_width - 4  # the indentation and the column gap
        for title, names in COMMAND_GROUPS.items():
            rows = [(name.ljust(name_width), _import_command(name).get_short_help_str(help_width)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PhyloemError as error:
            raise click.ClickException(translate_parameter_names(str(error), ctx)) from error
        except MemoryError as error:
            raise click.ClickException(translate_parameter_names(format_memory_error(error), ctx)) from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            raise  # click exits silently, as `| head` expects
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{prefix}{error.strerror or error}.") from error


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="phyloem")
def main() -> None:
    """Fit phylogenetic models by EM, and count the hidden substitutions on every branch."""
    # phyloem runs its own threads; starting the BLAS thread pool would only slow the import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Garbage collection of numba's many objects, at import and again at exit, would take a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    _defer_submodules()
    from phyloem.results.summary import message_formatter

    message_formatter.set(translate_parameter_names)


def _defer_submodules() -> None:
    """SciPy and Biopython import these modules, which most commands never use: a sixth of a short run."""
    import lazy_loader

    for name in "numpy.f2py", "numpy.testing", "Bio.Data.CodonTable":
        package, _, attribute = name.rpartition(".")
        setattr(import_module(package), attribute, lazy_loader.load(name, suppress_warning=True))
