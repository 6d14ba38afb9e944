"""The table of results that are saved as a directory."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phyloem.results.saved_result import SavedResult

# The name of each result's JSON record, and its class, which is imported on first use.
# `load` reads the first of these files that a directory holds.
RESULT_CLASSES = {
    "timetree.json": "phyloem.results.time_tree:TimeTree",
    "shifts.json": "phyloem.results.shifts:Shifts",
    "species_tree.json": "phyloem.results.species_tree:SpeciesTreeAnalysis",
    "fit.json": "phyloem.results.fit:Fit",
    "selection.json": "phyloem.results.selection:Selection",
    "dnds_genes.json": "phyloem.results.dnds_genes:DnDsGenes",
    "dnds.json": "phyloem.results.dnds:DnDs",
    "comparison.json": "phyloem.results.tree_comparison:TreeComparison",
    "traits.json": "phyloem.results.traits:TraitReconstruction",
}


def get_result_class(record_filename: str) -> "type[SavedResult]":
    return resolve_name(RESULT_CLASSES[record_filename])
