"""Import studies/traits.py, which is not in a package, as `study`."""

import importlib.util
from pathlib import Path

_spec = importlib.util.spec_from_file_location("study", Path(__file__).parent.parent / "studies/traits.py")
study = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(study)
