"""The dense kernels against the reference, on inputs that the shared engine tests do not reach."""

import string

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import phyloem
from phyloem.engine import dense_pruning
from phyloem.engine.likelihood import Likelihood
from phyloem.engine.process import Process
from phyloem.engine.topology import Topology
from phyloem.sequences.alignment import Alignment
from phyloem.sequences.alphabet import Alphabet
from phyloem.sequences.patterns import compress_patterns
from phyloem.substitution.eigensystem import EigenSystem

STATES = string.ascii_uppercase + "0"
AMBIGUITIES = {"+": "ABC", "=": "CZ0"}


@pytest.mark.parametrize(
    ("tip_count", "max_transition_bytes", "fastest_rate"), [(6, 0, 1.8), (60, 2**30, 1.8), (6, 0, 300)]
)
def test_ambiguous_and_rescaled_columns_match_reference(monkeypatch, tip_count, max_transition_bytes, fastest_rate):
    monkeypatch.setattr(dense_pruning, "MAX_TRANSITION_BYTES", max_transition_bytes)
    monkeypatch.setitem(reference.AMBIGUITIES, STATES, AMBIGUITIES)
    rng = np.random.default_rng(1)
    tree = reference.generate_random_tree(rng, tip_count, rooted=True)
    exchangeabilities, frequencies = rng.gamma(2, 1, 27 * 13), rng.dirichlet(np.full(27, 5))
    mixture = np.array([0.2, fastest_rate]), np.array([0.5, 0.5]), 0.0
    alphabet = Alphabet("27 states", tuple(STATES), tuple(AMBIGUITIES.items()))
    codes = rng.choice(alphabet.n_codes, (tip_count, 20)).astype(np.uint8)
    alignment = Alignment(tuple(f"t{tip}" for tip in range(tip_count)), codes, alphabet)
    matrix = reference.build_rate_matrix(exchangeabilities, frequencies)
    expected = reference.compute_expectations(
        tree, alignment.to_dict(), reference.Process(matrix, frequencies, *mixture, states=STATES)
    )

    topology = Topology.from_tree(phyloem.read_tree(tree.newick()), alignment.names, rooted=True)
    eigensystem = EigenSystem.from_exchangeabilities(exchangeabilities, frequencies)
    process = Process(eigensystem, frequencies, *mixture, topology.gather_lengths(tree.lengths))
    likelihood = Likelihood(compress_patterns(alignment), topology.children)
    (chunk,), nodes = likelihood.get_chunks(process), topology.branch_index[1:]
    pruning_pass = dense_pruning.DensePruningPass(chunk, topology.children, alphabet, process, likelihood.workspace)
    assert (pruning_pass.postorder.scales[:, 0].min() < -1) == (tip_count == 60)
    assert_allclose(pruning_pass.log_likelihoods, expected.column_log_likelihoods, 1e-9)
    counts = pruning_pass.compute_statistics().by_branch - pruning_pass.compute_statistics(clade_only=True).by_branch
    assert_allclose(counts[::2, nodes], [expected.total[1:], expected.visible[1:]], 1e-6, 1e-9)
    outside, inside = pruning_pass.compute_branch_posteriors(nodes, np.arange(20))
    transitions = eigensystem.compute_transition_matrix(np.outer(process.lengths[nodes], process.rates))
    assert_allclose(np.einsum("npci,ncij,npcj->npj", outside, transitions, inside), expected.states[1:], 1e-6, 1e-10)
