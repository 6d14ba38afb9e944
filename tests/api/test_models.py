"""`phyloem.models` says where `phyloem.fit` selects a model that it does not rank."""

import numpy as np

import phyloem
from phyloem.api.models import CODON_POSITIONS_WARNING, PROFILES_WARNING

TREE = "(((a:0.5,b:0.5):0.3,(c:0.5,d:0.5):0.3):0.2,((e:0.5,f:0.5):0.3,(g:0.5,h:0.5):0.3):0.2);"


def test_codon_positions_are_reported(data):
    inputs = data / "brown.fasta", data / "brown.nwk"
    ranking, fit = phyloem.models(*inputs), phyloem.fit(*inputs)
    assert fit.partitions and fit.bic < ranking.models[0].bic
    assert ranking.warnings == (CODON_POSITIONS_WARNING,)
    assert not phyloem.models(*inputs, candidates=["JC", "HKY"]).warnings


def test_excess_homoplasy_is_reported():
    """Each column accepts only its own two amino acids."""
    amino_acids, generator = np.array(list("ARNDCQEGHILKMFPSTWYV")), np.random.default_rng(1)
    alignment = phyloem.simulate(TREE, "JC2", sites=40).alignment
    columns = [generator.permutation(amino_acids)[codes] for codes in alignment.codes.T]
    sequences = dict(zip(alignment.names, map("".join, np.transpose(columns)), strict=True))
    assert phyloem.models(sequences, TREE).warnings == (PROFILES_WARNING,)
