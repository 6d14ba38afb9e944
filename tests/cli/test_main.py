"""The entry point of the command."""

import subprocess
import sys

import pytest

from phyloem.cli import COMMANDS

# Sends SIGINT when the module named by the first argument is imported.
INTERRUPTING_SCRIPT = """
import runpy, signal, sys
module_name = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == module_name and signal.raise_signal(2))
runpy.run_module("phyloem", run_name="__main__")
"""


@pytest.mark.parametrize("module_name", ["lazy_loader", "click", "phyloem.cli.options"])
def test_interrupt_during_startup_prints_no_traceback(module_name):
    command = [sys.executable, "-c", INTERRUPTING_SCRIPT, module_name, "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr.strip()) == (130, "Interrupted.")


def test_help_lists_every_command_with_its_whole_summary(run):
    lines = run("--help").stdout.splitlines()
    for name in COMMANDS:
        (line,) = [line for line in lines if line.startswith(f"  {name} ")]
        assert line.endswith(".") and not line.endswith("...")
