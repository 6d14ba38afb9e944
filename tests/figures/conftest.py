import pytest

import phyloem


@pytest.fixture(scope="session")
def rabies(data):
    return phyloem.infer_time_tree(data / "rabies.fasta", data / "rabies.tsv", model="HKY", trait="state", threads=1)
