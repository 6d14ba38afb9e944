"""A dated tree as a dataset for Auspice, Nextstrain's viewer, in version 2 of its JSON schema."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from phyloem.formats.dates import format_date
from phyloem.results.record import Record
from phyloem.trees.tree import Tree

MAX_CONFIDENCE_STATES, MIN_CONFIDENCE = 4, 0.001
# The schema gives these keys of `node_attrs` a meaning, so a trait of such a name gets another key.
_RESERVED_KEYS = frozenset(
    {"div", "num_date", "vaccine", "hidden", "url", "author", "accession", "gt", "none", "labels", "date_outlier"}
)


def format_auspice_json(tree: Tree, nodes: Sequence[Record], traits: Sequence[Record], sites: int) -> Iterator[str]:
    """Yield the text of auspice.json. The nesting is written node by node, since `json` would recurse."""
    trait_keys = [trait["name"] + "_trait" * (trait["name"] in _RESERVED_KEYS) for trait in traits]
    has_outliers = any(row["outlier"] for row in nodes)
    titles = {key: trait["name"] for key, trait in zip(trait_keys, traits, strict=True)}
    titles |= {"date_outlier": "Date contradicts sequence"} if has_outliers else {}
    mutations = [_group_mutations(row["mutations"]) for row in nodes]
    meta: dict[str, Any] = {
        "title": "Time tree from phyloem",
        "updated": format_date(min(max(max(row["date"] for row in nodes), 1000), 9999)),  # the same in every run
        "panels": ["tree"],
        "colorings": [
            {"key": "num_date", "title": "Date", "type": "continuous"},
            *({"key": key, "title": title, "type": "categorical"} for key, title in titles.items()),
        ],
        "filters": list(titles),
        "display_defaults": {"distance_measure": "num_date", "color_by": [*trait_keys, "num_date"][0]},
    }
    if positions := [int(change[1:-1]) for groups in mutations for change in groups.get("nuc", ())]:
        meta["genome_annotations"] = {"nuc": {"start": 1, "end": max(sites, *positions), "strand": "+"}}
        meta["colorings"].append({"key": "gt", "title": "Genotype", "type": "categorical"})
        meta["panels"].append("entropy")
    yield f'{{"version": "v2", "meta": {json.dumps(meta)}, "tree":\n'
    open_nodes: list[int] = []
    for node, (row, next_parent) in enumerate(zip(nodes, [*tree.parents[1:].tolist(), -1], strict=True)):
        attributes = {"div": row["divergence"], "num_date": {"value": row["date"], "confidence": row["date_interval"]}}
        for key, trait in zip(trait_keys, traits, strict=True):
            attributes[key] = _describe_state(trait["nodes"][node]["probabilities"])
        if has_outliers and next_parent != node:
            attributes["date_outlier"] = {"value": "yes" if row["outlier"] else "no"}
        record = {"name": row["node"], "node_attrs": attributes, "branch_attrs": {"mutations": mutations[node]}}
        text = json.dumps(record, allow_nan=False)
        if next_parent == node:
            open_nodes.append(node)
            yield text[:-1] + ', "children": [\n'
            continue
        while open_nodes and open_nodes[-1] != next_parent:
            open_nodes.pop()
            text += "]}"
        yield text + (",\n" if open_nodes else "}\n")


def _group_mutations(mutations: Sequence[str]) -> dict[str, list[str]]:
    """Group labels such as A123G under "nuc", and those such as HA:A123G under their contig."""
    groups: dict[str, list[str]] = {}
    for label in mutations:
        contig, _, change = label.rpartition(":")
        groups.setdefault(re.sub(r"[^A-Za-z0-9_-]", "_", contig) or "nuc", []).append(change)
    return groups


def _describe_state(probabilities: dict[str, float]) -> dict[str, Any]:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])
    confidence = {state: min(value, 1.0) for state, value in ranked[:MAX_CONFIDENCE_STATES] if value >= MIN_CONFIDENCE}
    entropy = -sum(value * math.log(value) for _, value in ranked if value > 0)
    return {"value": ranked[0][0], "confidence": confidence, "entropy": max(entropy, 0.0)}
