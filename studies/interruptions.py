"""Kill each command, or make its writes fail, and check that nothing is lost and that a rerun gives the same files.

python studies/interruptions.py [--trials 10] [--seed 1] [--disk DIRECTORY] [SCENARIO...]

Each trial runs the command in a forked process, with one fault:

  timer       SIGKILL after a random fraction of an undisturbed run's duration
  operation   SIGKILL just before a random file operation, which reaches the short intervals between renames
  size_limit  a random limit on the size of files, so that a write fails as on a full disk
  replace     the same limit, while --force replaces a finished result

--disk names a directory on a small file system of its own, such as a tmpfs of 8 MB. The trials run there, and fill it
until a random number of bytes is free:

  full_disk          in a directory without results
  full_disk_replace  while --force replaces a finished result
  full_disk_refuse   with a finished result and without --force, so that the run must be refused
"""

import argparse
import itertools
import os
import random
import resource
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

from click.testing import CliRunner

import phyloem
from phyloem.cli import main as run_cli

DATA_DIRECTORY = Path(__file__).resolve().parent.parent / "data"
OUTPUT_DIRECTORY = Path("results")
USER_FILE = OUTPUT_DIRECTORY / "notes.txt"
FIGURE_SUFFIXES = (".svg", ".html")
FAULTS = ("timer", "operation", "size_limit", "replace")
DISK_FAULTS = ("full_disk", "full_disk_replace", "full_disk_refuse")
MAX_DISK_BYTES = 2**28
SCENARIOS = {
    "bootstrap": "fit data/brown.fasta -m HKY --bootstrap 10",
    "mutations": "fit data/rabies.fasta -m HKY --mutations --search placement",
    "compare-trees": "compare-trees data/brown.fasta trees.nwk -m HKY",
    "dnds": "dnds genes/gene1.fasta -t data/brown.nwk --test m1a-m2a",
    "dnds-directory": "dnds genes -t data/brown.nwk --test m1a-m2a",
    "species-tree": "species-tree genes -m HKY",
    "timetree": "timetree data/rabies.fasta --metadata data/rabies.tsv -m HKY",
    "traits": "traits data/brown.nwk traits.tsv --trait region",
}


def write_inputs() -> None:
    """Write the scenarios' inputs to the working directory."""
    Path("data").symlink_to(DATA_DIRECTORY)
    Path("trees.nwk").write_text(
        "((Human,Chimpanzee),Gorilla,(Orangutan,Gibbon));\n((Human,Gorilla),Chimpanzee,(Orangutan,Gibbon));\n"
    )
    Path("traits.tsv").write_text(
        "name\tregion\nHuman\tAfrica\nChimpanzee\tAfrica\nGorilla\tAfrica\nOrangutan\tAsia\nGibbon\tAsia\n"
    )
    Path("genes").mkdir()
    for seed in 1, 2, 3:
        alignment = phyloem.simulate("data/brown.nwk", "M0{0.3,2}+FQ", sites=100, seed=seed).alignment
        records = (f">{name}\n{sequence}\n" for name, sequence in alignment.to_dict().items())
        Path(f"genes/gene{seed}.fasta").write_text("".join(records))


def read_files(directory: Path) -> dict[str, bytes]:
    return {str(path): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def reset_output_directory(files: dict[str, bytes]) -> None:
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    for name, content in {**files, str(USER_FILE): b"The user's own file\n"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def run_forked(arguments: list[str], set_up_fault: Callable[[], object] = lambda: None) -> tuple[int, str]:
    """Run the command in a child process group. Return its exit status, negative for a signal, and its output."""
    read_descriptor, write_descriptor = os.pipe()
    if (pid := os.fork()) == 0:
        exit_code, output = 99, ""
        try:
            os.setsid()
            set_up_fault()
            result = CliRunner().invoke(run_cli, arguments, catch_exceptions=False)
            exit_code, output = result.exit_code, result.output
        except BaseException:
            output = traceback.format_exc()
        finally:
            os.write(write_descriptor, output[-2000:].encode())
            os._exit(exit_code)
    os.close(write_descriptor)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # the child's subprocesses
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with os.fdopen(read_descriptor) as pipe:
        return exit_code, pipe.read()


def kill_after(seconds: float) -> None:
    """SIGALRM's default action ends the process without any cleanup, as SIGKILL does."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def watch_file_operations(callback: Callable[[], object]) -> None:
    """Call `callback` before each operation that creates, renames or removes a file in the output directory."""

    def handle_event(event: str, arguments: tuple) -> None:
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in ("os.rename", "os.remove", "os.mkdir")) and OUTPUT_DIRECTORY.name in str(arguments[0]):
            callback()

    sys.addaudithook(handle_event)


def kill_before_operation(index: int) -> None:
    counter = itertools.count()
    watch_file_operations(lambda: next(counter) == index and os.kill(os.getpid(), signal.SIGKILL))


def limit_file_size(max_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def fill_disk(free_bytes: int) -> None:
    """Leave `free_bytes` on the working directory's file system, until this process ends."""
    descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY)
    os.posix_fallocate(descriptor, 0, shutil.disk_usage(".").free - free_bytes)


def list_differences(actual: dict[str, bytes], expected: dict[str, bytes]) -> list[str]:
    return sorted(name for name in {*actual, *expected} if actual.get(name) != expected.get(name))


def run_scenario(
    name: str, trial_count: int, seed: int, faults: tuple[str, ...] = FAULTS
) -> Iterator[tuple[str, bool, list[str]]]:
    """Yield each trial's fault, whether it stopped the command, and its problems. Needs `write_inputs` first."""
    arguments = [*shlex.split(SCENARIOS[name]), "-o", str(OUTPUT_DIRECTORY), "--threads", "1"]
    reset_output_directory({})
    result = CliRunner().invoke(run_cli, arguments, catch_exceptions=False)  # loads the kernels for the children
    assert result.exit_code == 0, result.output
    expected_files = read_files(OUTPUT_DIRECTORY)
    numeric_files = {path: content for path, content in expected_files.items() if is_numeric_result(path)}

    reset_output_directory({})
    with tempfile.TemporaryFile(buffering=0) as operation_log:
        start_time = time.monotonic()
        run_forked(arguments, partial(watch_file_operations, partial(operation_log.write, b".")))
        duration, operation_count = time.monotonic() - start_time, operation_log.tell()

    rng = random.Random(seed)
    block_size = os.statvfs(".").f_frsize
    block_count = sum(-(-len(content) // block_size) for content in expected_files.values())
    for fault in faults * trial_count:
        max_bytes = rng.randrange(len(rng.choice([content for content in expected_files.values() if content])))
        set_up_fault = {
            "timer": partial(kill_after, rng.uniform(0.01, 1) * duration),
            "operation": partial(kill_before_operation, rng.randrange(operation_count)),
        }.get(fault, partial(limit_file_size, max_bytes))
        if fault in DISK_FAULTS:
            set_up_fault = partial(fill_disk, block_size * rng.randrange(block_count))
        has_earlier_result = fault.endswith(("replace", "refuse"))
        trial_arguments = arguments + ["--force"] * fault.endswith("replace")
        reset_output_directory(expected_files if has_earlier_result else {})
        exit_code, output = run_forked(trial_arguments, set_up_fault)
        problems = []
        expected_errors = ["Cannot write", *["holds finished results"] * fault.endswith("refuse")]
        if exit_code > 0 and (exit_code != 1 or not any(error in output for error in expected_errors)):
            problems.append(f"the error does not name its cause: {output}")
        if has_earlier_result and (lost_names := list_differences(read_files(OUTPUT_DIRECTORY), numeric_files)):
            problems += [f"lost {path}" for path in lost_names if path in numeric_files]
        rerun_exit_code, output = run_forked(trial_arguments)
        if rerun_exit_code and "holds finished results" not in output:
            problems.append(f"the rerun failed: {output}")
        problems += [f"{path} differs" for path in list_differences(read_files(OUTPUT_DIRECTORY), expected_files)]
        yield fault, exit_code != 0, [f"{problem} (fault arguments {set_up_fault.args})" for problem in problems]


def is_numeric_result(path: str) -> bool:
    """Figures are removed with the result that they show, and hidden files record the progress of a run."""
    return not path.endswith(FIGURE_SUFFIXES) and not Path(path).name.startswith(".")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), metavar="SCENARIO")
    parser.add_argument("--trials", type=int, default=10, help="for each scenario and fault")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--disk", type=Path, metavar="DIRECTORY", help="on a small file system that may be filled")
    options = parser.parse_args()
    if options.disk and shutil.disk_usage(options.disk).total > MAX_DISK_BYTES:
        parser.error(f"--disk must be on a file system of at most {MAX_DISK_BYTES:,} bytes, since it is filled")
    faults = DISK_FAULTS if options.disk else FAULTS
    total_failure_count = 0
    with tempfile.TemporaryDirectory(dir=options.disk) as working_directory, chdir(working_directory):
        write_inputs()
        for name in options.scenarios:
            stopped_count = failure_count = 0
            for fault, was_stopped, problems in run_scenario(name, options.trials, options.seed, faults):
                stopped_count += was_stopped
                failure_count += bool(problems)
                for problem in problems:
                    print(f"  {name}, {fault}: {problem}", flush=True)
            trial_count = options.trials * len(faults)
            print(f"{name}: {trial_count} trials, {stopped_count} stopped the run, {failure_count} failed", flush=True)
            total_failure_count += failure_count
    sys.exit(bool(total_failure_count))


if __name__ == "__main__":
    main()
