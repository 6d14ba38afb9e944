"""Time `phyloem traits` against ape's `ace`, and on large simulated trees.

python benchmarks/traits.py [--sizes 500x10 500x30 5000x30 20000x30]

A size is tips x states. Both programs fit equal rates, and each is timed as a whole process. phyloem also samples the
intervals, which `ace` does not give. `ace` is run up to `--max-peer-tips`.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import generate_random_tree, time_process

import phyloem
from phyloem.trees.edit import root_at_midpoint

ACE_SCRIPT = """paths <- commandArgs(TRUE); tree <- ape::read.tree(paths[1]); table <- read.csv(paths[2])
cat("lnL", format(ape::ace(setNames(table$state, table$name), tree, "discrete", model = "ER")$loglik, digits = 12))"""


def write_inputs(directory: Path, tip_count: int, state_count: int) -> tuple[Path, Path]:
    """Simulate a trait that is drawn anew on one branch in ten."""
    tree = root_at_midpoint(phyloem.read_tree(generate_random_tree(tip_count, 1.0)))[0]
    rng, states = np.random.default_rng(0), np.zeros(tree.n_nodes, int)
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        states[node] = rng.integers(state_count) if rng.exponential(10) < tree.lengths[node] else states[parent]
    tree_path, table_path = directory / "tree.nwk", directory / "states.csv"
    tree_path.write_text(tree.newick())
    table_path.write_text("name,state\n" + "".join(f"{tree.names[tip]},s{states[tip]}\n" for tip in tree.tips))
    return tree_path, table_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["500x10", "500x30", "5000x30", "20000x30"])
    parser.add_argument("--max-peer-tips", type=int, default=5000)
    options = parser.parse_args()
    print("  tips  states  phyloem (s)     MB  ace (s)  lnL difference")
    for tip_count, state_count in (map(int, size.split("x")) for size in options.sizes):
        with tempfile.TemporaryDirectory() as directory:
            paths = write_inputs(Path(directory), tip_count, state_count)
            settings = ["--trait", "state", "-m", "ER", "--min-tip-length", 0, "--threads", 1, "-o", f"{directory}/out"]
            run = time_process([sys.executable, "-m", "phyloem", "traits", *paths, *settings])
            (trait,) = json.loads(Path(directory, "out/traits.json").read_text())["traits"]
            line = f"{tip_count:6}  {len(trait['states']):6}  {run.seconds:11.2f}  {run.megabytes:5.0f}"
            if tip_count <= options.max_peer_tips and shutil.which("Rscript"):
                peer = time_process(["Rscript", "-e", ACE_SCRIPT.replace("\n", "; "), *paths])
                # ace sums over the root's states without their prior.
                log_likelihood = float(peer.output.partition("lnL")[2].split()[0]) - np.log(len(trait["states"]))
                line += f"  {peer.seconds:7.2f}  {trait['log_likelihood'] - log_likelihood:14.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
