"""Benchmark utilities: timing, single-threaded runs of other programs, random trees and FASTA output."""

import os
import re
import shutil
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phyloem.formats.fasta import format_fasta_lines

RAXML_LIKELIHOOD, IQTREE_LIKELIHOOD = r"Final LogLikelihood: (\S+)", r"BEST SCORE FOUND : (\S+)"


@dataclass
class ProcessResult:
    seconds: float
    megabytes: float
    output: str
    log_likelihood: float = float("nan")
    tree: str = ""


def time_process(command: list, working_directory: Path | None = None) -> ProcessResult:
    """Measure the wall time and peak RSS of `command`. GNU time, if installed, excludes the parent's RSS."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("w+") as memory:
        gnu_time = ["/usr/bin/time", "-f", "%M", "-o", memory.name] if Path("/usr/bin/time").exists() else []
        start = time.perf_counter()
        child = subprocess.Popen(
            [*gnu_time, *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=working_directory,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, status
        output.seek(0)
        if status:
            raise RuntimeError(f"{command[0]} failed:\n{output.read()[-2000:]}")
        return ProcessResult(seconds, int(memory.read() or usage.ru_maxrss) / 1024, output.read())


def format_peer_time(commands: list[list], directory: Path, our_seconds: float, max_ratio: float | None) -> str:
    """Run `commands` in turn, and compare their time with ours. They are stopped at `max_ratio` times ours."""
    start, limit = time.perf_counter(), max_ratio * our_seconds if max_ratio else None
    for command in commands:
        timeout = limit and start + limit - time.perf_counter()
        try:
            subprocess.run(list(map(str, command)), cwd=directory, timeout=timeout, capture_output=True, check=True)
        except subprocess.TimeoutExpired:
            return f"stopped after {limit:.1f} s, more than {max_ratio:g}x our time"
    seconds = time.perf_counter() - start
    return f"{seconds:.1f} s, {seconds / our_seconds:.1f}x our time"


def measure_min_seconds(call: Callable[[], object], repeat_count: int = 3) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeat_count))


def generate_random_tree(n_tips: int, mean_length: float) -> str:
    """Return Newick for an unrooted tree with exponential branch lengths, seeded by `n_tips`."""
    rng, clades = np.random.default_rng(n_tips), [f"t{tip}" for tip in range(n_tips)]
    while len(clades) > 1:
        size = 3 if len(clades) == 3 else 2
        children = [f"{clades.pop(rng.integers(len(clades)))}:{rng.exponential(mean_length):.6f}" for _ in range(size)]
        clades.append(f"({','.join(children)})")
    return clades[0] + ";"


def write_fasta(path: Path, sequences: Mapping[str, str]) -> None:
    path.write_text("".join(format_fasta_lines(sequences, sequences.values())))


def find_installed_peers(*names: str) -> list[str]:
    return [name for name in names or ("raxml-ng", "iqtree3", "iqtree2") if shutil.which(name)]


def run_peer(
    program: str, alignment: Path, model: str, tree: Path | None = None, *extra_arguments: str, seed: int = 1
) -> ProcessResult:
    """Run `program` on the fixed `tree`, or run its tree search if `tree` is None."""
    alignment, tree = Path(alignment).resolve(), tree and Path(tree).resolve()
    if program == "raxml-ng":
        job = ["--evaluate", "--tree", tree] if tree else ["--search", "--tree", "pars{1}"]
        options = ["--msa", alignment, "--model", re.sub(r"\+F\b", "+FC", model), "--threads", 1, "--seed", seed]
        command, pattern, tree_filename = [*job, *options, "--prefix", "run"], RAXML_LIKELIHOOD, "run.raxml.bestTree"
    elif program == "fasttree":
        command = [*(["-nt", "-gtr"] if model.startswith("GTR") else ["-lg"]), "-gamma", "-out", "run", alignment]
        pattern, tree_filename = r"Gamma\(20\) LogLk = (\S+)", "run"
    else:
        command = ["-s", alignment, "-m", model, *(["-te", tree] if tree else []), "-T", 1, "-seed", seed]
        command, pattern, tree_filename = [*command, "-keep-ident", "-pre", "run"], IQTREE_LIKELIHOOD, "run.treefile"
    with tempfile.TemporaryDirectory() as working_directory:
        run = time_process([program, *command, *extra_arguments], Path(working_directory))
        match = re.search(pattern, run.output)
        run.log_likelihood = float(match[1]) if match else run.log_likelihood
        run.tree = (Path(working_directory) / tree_filename).read_text()
    return run
