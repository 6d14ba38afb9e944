"""Small protein data for the tests of profile mixtures."""

from pathlib import Path

import phyloem
from phyloem.api.inputs import read_inputs
from phyloem.estimation.tree_fit import build_problem

_CHLOROPLAST = phyloem.read_alignment(Path(__file__).parents[1] / "data" / "chloroplast.fasta").to_dict()
SEQUENCES = {f"t{index}": sequence[300:420] for index, sequence in enumerate(list(_CHLOROPLAST.values())[:6])}
TREE = "((t0:0.1,t1:0.3):0.05,(t2:0.2,t3:0.4):0.1,(t4:0.15,t5:0.25):0.2);"
DEEP_TREE = "((t0:0.6,t1:0.8):0.2,(t2:0.7,t3:0.9):0.3,(t4:0.5,t5:0.8):0.2);"

# Two long branches that are not neighbours, which a single matrix joins.
LONG_BRANCH_TREE = "((a:1.5,b:0.05):0.04,c:1.5,d:0.05);"


def build_fixed_problem(sequences, tree, model):
    """Return the likelihood and its parameters, with the lengths of `tree`."""
    return build_problem(*read_inputs(sequences, tree, model, alphabet="protein")[:2], fix_lengths=True)[1:]


def simulate_sequences(tree: str, site_count: int, model: str = "Poisson+C10+G4{2}", seed: int = 1) -> dict[str, str]:
    return phyloem.simulate(tree, model, sites=site_count, seed=seed).alignment.to_dict()
