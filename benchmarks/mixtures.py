"""Time fits of profile mixtures on a fixed topology, beside IQ-TREE.

python benchmarks/mixtures.py [DATA]... [--model MODEL]... [--no-peer | --max-ratio N]

DATA is "chloroplast" (data/chloroplast.fasta), a size such as 30x2000 (a simulation whose profiles are not C10 to C60),
or a FASTA file with its tree beside it as NAME.nwk. The default is 30x2000 and chloroplast, under C20 and C60, which
takes IQ-TREE many minutes; 16x500 takes seconds. The model "auto" is timed without IQ-TREE.
With --max-ratio, IQ-TREE is stopped at N times our time, and only its time is reported.

Each phyloem time is a Python call in a new process, after a small fit that loads the code. MB is the process's peak.
"""

import argparse
import re
import runpy
import sys
import tempfile
from pathlib import Path

from harness import find_installed_peers, format_peer_time, generate_random_tree, run_peer, time_process, write_fasta

ROOT = Path(__file__).resolve().parent.parent
TIMED_CALL = """
import sys, time, phyloem
alignment, tree, model, threads = sys.argv[1:]
phyloem.fit({"a": "ARND", "b": "ARNE", "c": "AKQE"}, "(a,b,c);", model, alphabet="protein")
start = time.perf_counter()
fit = phyloem.fit(alignment, tree, model, threads=int(threads))
print(time.perf_counter() - start, fit.log_likelihood)
"""


def prepare_dataset(name: str, directory: Path) -> Path:
    """Return the path of the alignment that `name` stands for. A simulation is written to `directory`."""
    if not (size := re.fullmatch(r"(\d+)x(\d+)", name)):
        return ROOT / "data/chloroplast.fasta" if name == "chloroplast" else Path(name)
    newick, path = generate_random_tree(int(size[1]), 0.2), directory / f"simulated{name}.fasta"
    write_fasta(
        path, runpy.run_path(str(ROOT / "studies/mixtures.py"))["simulate_alignment"](newick, int(size[2]), 1)[0]
    )
    path.with_suffix(".nwk").write_text(newick)
    return path


def print_row(alignment: Path, model: str, peers: list[str], max_ratio: float | None) -> None:
    tree = alignment.with_suffix(".nwk")
    runs = [time_process([sys.executable, "-c", TIMED_CALL, alignment, tree, model, threads]) for threads in (1, 2)]
    (seconds, log_likelihood), (parallel_seconds, _) = (map(float, run.output.split()[-2:]) for run in runs)
    cells = [alignment.stem, model, f"{log_likelihood:.3f}", f"{seconds:.2f}", f"{runs[0].megabytes:.0f}"]
    cells += [f"{seconds / parallel_seconds:.2f}", f"{runs[1].megabytes:.0f}"]
    for program in peers if model != "auto" else ():
        if max_ratio:
            with tempfile.TemporaryDirectory() as directory:
                command = [
                    program,
                    "-s",
                    alignment.resolve(),
                    "-te",
                    tree.resolve(),
                    "-m",
                    model,
                    "-T",
                    1,
                    "-pre",
                    "run",
                ]
                cells += ["", format_peer_time([command], Path(directory), seconds, max_ratio), "", ""]
            continue
        peer = run_peer(program, alignment, model, tree)
        cells += [f"{peer.log_likelihood:.3f}", f"{peer.seconds:.1f}", f"{peer.megabytes:.0f}"]
        cells.append(f"{peer.seconds / seconds:.0f}")
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", default=["30x2000", "chloroplast"])
    parser.add_argument("--model", action="append")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--max-ratio", type=float)
    options = parser.parse_args()
    peers = [] if options.no_peer else find_installed_peers("iqtree3", "iqtree2")[:1]
    header = ["data", "model", "lnL", "seconds", "MB", "gain of two threads", "their MB"]
    header += ["IQ-TREE lnL", "seconds", "MB", "ratio"] * len(peers)
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.data:
            alignment = prepare_dataset(name, Path(directory))
            for model in options.model or ["LG+C20+F+G4", "LG+C60+F+G4"]:
                print_row(alignment, model, peers, options.max_ratio)


if __name__ == "__main__":
    main()
