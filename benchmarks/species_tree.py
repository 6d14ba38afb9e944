"""`--merge-partitions` and `species-tree` against the IQ-TREE runs that they replace, and their growth with the loci.

    python benchmarks/species_tree.py merge LOCI [--no-peer]    # LOCI is a directory of FASTA files,
    python benchmarks/species_tree.py whole LOCI [--no-peer]    # or ALIGNMENT PARTITIONS
    python benchmarks/species_tree.py scale [--loci 200 2000] [--taxa 50] [--model MODEL]
    python benchmarks/species_tree.py quick                     # all three on small simulations

--max-ratio N stops IQ-TREE at N times our time, and --first-loci N takes only the first N loci.
Everything runs on one thread. `scale` simulates loci of 500 columns under the coalescent, and includes --intervals.
"""

import argparse
import json
import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import find_installed_peers, format_peer_time, time_process, write_fasta

from phyloem.batch.loci import read_loci
from phyloem.phylogenomics.supermatrix import Supermatrix

STUDY = runpy.run_path(str(Path(__file__).parent.parent / "studies/species_tree.py"))
COMMAND = [sys.executable, "-m", "phyloem"]


def write_inputs(loci, directory):
    """Write loci/, their concatenation all.fasta, and its partitions all.nex."""
    (directory / "loci").mkdir()
    for name, locus in loci.items():
        write_fasta(directory / "loci" / f"{name}.fasta", locus.to_dict())
    supermatrix = Supermatrix.from_loci(loci)
    write_fasta(directory / "all.fasta", supermatrix.alignment.to_dict())
    charsets = [f"charset {locus.name} = {locus.columns[0] + 1}-{locus.columns[-1] + 1};" for locus in supermatrix.loci]
    (directory / "all.nex").write_text("\n".join(["#nexus", "begin sets;", *charsets, "end;\n"]))


def simulate_loci(locus_count, taxon_count):
    generator = np.random.default_rng(1)
    design = STUDY["Design"](taxon_count, locus_count, column_range=(500, 500), mutation_rate=0.1 / taxon_count)
    return STUDY["simulate_loci"](generator, design, STUDY["draw_speciations"](generator, design))


def run_phyloem(arguments, directory):
    run = time_process([*COMMAND, *arguments.split(), "--threads", 1, "--quiet", "--force", "-o", "ours"], directory)
    return run, json.loads((directory / "ours/fit.json").read_text())


def format_iqtree_time(program, steps, directory, our_seconds, max_ratio):
    commands = [[program, *step.split(), "-T", 1, "-seed", 1, "-redo"] for step in steps]
    return f"{program}  {format_peer_time(commands, directory, our_seconds, max_ratio)}"


def compare_merging(directory, program, max_ratio):
    """Both programs merge the same partitions on the same tree, so codon positions are off."""
    tree = run_phyloem("fit all.fasta --search fast --codon-positions off", directory)[1]["tree"]
    (directory / "tree.nwk").write_text(tree)
    run, fit = run_phyloem("fit all.fasta -p all.nex -t tree.nwk --merge-partitions --codon-positions off", directory)
    print(f"merge  phyloem  {run.seconds:8.1f} s  BIC {fit['bic']:.1f}  {len(fit['partitions'])} partitions")
    if program:
        step, report = "-s all.fasta -p all.nex -te tree.nwk -m MF+MERGE -pre merge", directory / "merge.iqtree"
        timing = format_iqtree_time(program, [step], directory, run.seconds, max_ratio)
        bic = re.search(r"\(BIC\) score: (\S+)", report.read_text()) if report.exists() else None
        print(f"merge  {timing}", f" BIC {float(bic[1]):.1f}" if bic else "")


def compare_whole_command(directory, program, max_ratio):
    run = run_phyloem("species-tree loci", directory)[0]
    print(f"whole  phyloem  {run.seconds:8.1f} s  {run.megabytes:.0f} MB")
    if program:
        steps = (
            "-s all.fasta -p all.nex -m MFP+MERGE -B 1000 -alrt 1000 -pre concat",
            "-S loci -pre genes",
            "-t concat.treefile --gcf genes.treefile -s all.fasta --scf 100 -pre concord",
        )
        print(f"whole  {format_iqtree_time(program, steps, directory, run.seconds, max_ratio)}")


def measure_scaling(locus_counts, taxon_count, model):
    for count in locus_counts:
        with tempfile.TemporaryDirectory() as name:
            write_inputs(simulate_loci(count, taxon_count), Path(name))
            run = run_phyloem(f"species-tree loci --intervals -m {model}", Path(name))[0]
        print(f"scale  {count:5} loci  {run.seconds:8.1f} s  {run.megabytes:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["merge", "whole", "scale", "quick"])
    parser.add_argument("source", nargs="?")
    parser.add_argument("partitions", nargs="?")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--max-ratio", type=float)
    parser.add_argument("--first-loci", type=int)
    parser.add_argument("--loci", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--taxa", type=int, default=50)
    parser.add_argument("--model", default="auto")
    arguments = parser.parse_args()
    program = None if arguments.no_peer else next(iter(find_installed_peers("iqtree3", "iqtree2")), None)
    if arguments.job == "scale":
        measure_scaling(arguments.loci, arguments.taxa, arguments.model)
        return
    if arguments.job == "quick":
        loci = simulate_loci(4, 6)
    else:
        options = dict.fromkeys(("tree", "output", "format", "alphabet"))
        loci = read_loci(arguments.source, arguments.partitions, **options).alignments
    with tempfile.TemporaryDirectory() as name:
        write_inputs(dict(list(loci.items())[: arguments.first_loci]), Path(name))
        if arguments.job != "whole":
            compare_merging(Path(name), program, arguments.max_ratio)
        if arguments.job != "merge":
            compare_whole_command(Path(name), program, arguments.max_ratio)
    if arguments.job == "quick":
        measure_scaling([5, 50], 6, "HKY+G4")


if __name__ == "__main__":
    main()
