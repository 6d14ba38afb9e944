import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import phyloem

DATA = Path(__file__).parents[2] / "data"
ARGUMENTS = [str(DATA / "primates.fasta"), str(DATA / "primates.nwk"), "GTR+G4"]
SCRIPT = """
import json, sys, phyloem
from phyloem.engine import outer_products
outer_products.HAS_AVX512 = not outer_products.HAS_AVX512
fit = phyloem.fit(*sys.argv[1:])
print(json.dumps([fit.log_likelihood, fit.substitutions["hidden"]]))
"""


def test_accumulator_of_the_other_processor_gives_the_same_fit(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *ARGUMENTS], env=environment)
    fit = phyloem.fit(*ARGUMENTS)
    assert json.loads(output) == pytest.approx([fit.log_likelihood, fit.substitutions["hidden"]], rel=1e-7)
