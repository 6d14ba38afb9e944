"""`load`, and compatibility with the directories that released versions wrote (tests/released)."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from figure_helpers import reuse_qt_process

import phyloem
from phyloem.results.registry import RESULT_CLASSES
from phyloem.results.saved_result import SavedResult

RELEASED_ROOT = Path(__file__).parent.parent / "released"
RELEASED_FITS = sorted(path.parent.relative_to(RELEASED_ROOT).as_posix() for path in RELEASED_ROOT.rglob("fit.json"))
FIT_ARGUMENTS = ["fit", "alignment.fasta", "-t", "tree.nwk", "-m", "JC"]


@pytest.fixture
def released_copy(tmp_path):
    shutil.copytree(RELEASED_ROOT / "0840567", tmp_path, dirs_exist_ok=True)


def list_visible_files(directory):
    return {path.name for path in Path(directory).glob("[!.]*")}


def test_every_shared_release_is_copied_here(shared):
    shared_root = shared / "released"
    assert {path.parent.relative_to(shared_root).as_posix() for path in shared_root.rglob("fit.json")} <= {
        *RELEASED_FITS
    }


@pytest.mark.parametrize("name", RELEASED_FITS)
def test_released_fit_loads_completely(name, tmp_path):
    """Saving the loaded fit reproduces every table and key, so nothing was dropped."""
    directory = RELEASED_ROOT / name
    phyloem.load(directory).save(tmp_path)
    filenames = list_visible_files(tmp_path) - {"support.nwk", "partitions.nex"}
    assert filenames == list_visible_files(directory) - {"shifts.json", "shifts.tsv"}
    for filename in filenames - {"fit.json"}:
        expected = (directory / filename).read_text()
        if filename.startswith("tree."):  # labels no longer hold support, and comments no longer hold names
            expected = re.sub(
                r'(?<=\d)/[\d.]+/[\d.]+|\[&node="\w+"\]|node="\w+",|,species_branches="[^"]*"', "", expected
            )
        assert (tmp_path / filename).read_text() == expected, filename
    record = json.loads((tmp_path / "fit.json").read_text())
    if directory.name == "shifts":
        del record["branch_models"]  # derived from shifts.json on loading
    released_record = json.loads((directory / "fit.json").read_text())
    assert {key: record[key] for key in released_record} == released_record


@pytest.mark.parametrize("name", RELEASED_FITS)
@reuse_qt_process()
def test_released_fit_draws(run, name):
    directory = RELEASED_ROOT / name
    for filename in "tree.svg", "report.html":
        assert run("draw", directory, filename).exit_code == 0
        assert all(tip in Path(filename).read_text("utf-8") for tip in phyloem.load(directory).tree.tip_names)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("name", ["full", "shifts", "select"])
def test_released_directory_is_replaced_only_with_force(run, released_copy, name, has_manifest):
    if not has_manifest:
        Path(name, ".phyloem-files").unlink(missing_ok=True)
    Path(name, "notes.txt").touch()
    assert "finished results. Use --force" in run(*FIT_ARGUMENTS, "-o", name).stderr
    assert run(*FIT_ARGUMENTS, "-o", name, "--force").exit_code == 0
    assert list_visible_files(name) == {"fit.json", "tree.nwk", "tree.nex", "branches.tsv", "types.tsv", "notes.txt"}


def test_batch_of_an_earlier_version_is_kept_until_forced(run, released_copy):
    def read_saved_files():
        return {path: path.read_bytes() for path in [*Path("batch/a").iterdir(), *Path("batch").glob("species_*")]}

    shutil.rmtree("batch/b")
    saved_files = read_saved_files()
    arguments = "fit", "genes", "-t", "tree.nwk", "-m", "HKY+G4", "-o", "batch", "--threads", 1
    resumed = run(*arguments)
    assert resumed.exit_code == 1 and "Changed since it was fitted: phyloem's version." in resumed.stderr
    assert read_saved_files() == saved_files
    assert [phyloem.load(f"batch/{gene}").version for gene in "ab"] == ["0.1.0", phyloem.__version__]
    assert "2 ok (1 from an earlier run)" in run(*arguments, "--force").stdout
    assert phyloem.load("batch/a").version == phyloem.__version__


@dataclass
class CountResult(SavedResult):
    count: int

    def to_dict(self):
        return {"format": self.format_version, "count": self.count}

    def summary(self):
        return str(self.count)

    def format_files(self):
        return {"count.json": [self.to_json()]}

    @classmethod
    def list_saved_filenames(cls, record):
        return ["count.json"]

    @classmethod
    def from_record(cls, record, path, *, ancestors):
        return cls(record["count"])


def test_registered_result_class_is_saved_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setitem(RESULT_CLASSES, "count.json", f"{__name__}:CountResult")
    CountResult(3).save(tmp_path)
    with pytest.raises(phyloem.PhyloemError, match="finished results"):
        CountResult(4).save(tmp_path)
    assert phyloem.load(tmp_path) == CountResult(3)


def test_unloadable_results_are_explained(tmp_path):
    (tmp_path / "fit.json").write_text('{"format": 1000}')
    with pytest.raises(phyloem.PhyloemError, match="newer phyloem"):
        phyloem.load(tmp_path)
    with pytest.raises(phyloem.PhyloemError, match="holds a Selection"):
        phyloem.load(RELEASED_ROOT / "0840567/select")


def test_fit_imports_its_optional_tables_on_first_use():
    script = "import sys, phyloem.results.fit; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "phyloem.results.fit_files" in modules
    assert not {f"phyloem.results.{name}" for name in ("ancestors", "mutations", "branch_models")} & set(modules)
