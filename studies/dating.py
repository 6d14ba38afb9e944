"""Coverage, accuracy and outlier detection of `phyloem timetree`, on simulated samples of 30 to 50 sequences.

python studies/dating.py run DESIGN FIRST_SEED COUNT >> FILE        one line of JSON for each replicate
python studies/dating.py treetime DESIGN FIRST_SEED COUNT >> FILE   the same sets and trees, dated by TreeTime
python studies/dating.py report FILE...

Even seeds give the true topology with a random root; odd seeds give the tree that `phyloem fit` infers.
The designs are listed in `DESIGNS`. `treetime` needs the package phylo-treetime.
"""

import contextlib
import io
import json
import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import phyloem
from phyloem.trees.edit import build_tree

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import dating_data  # noqa: E402

SITES, OUTLIER_STANDARD_ERRORS = 2000, 10
DESIGNS = {
    "strict": "a constant population and a strict clock",
    "relaxed": "independent lognormal rates, with a coefficient of variation of 0.3 to 0.7",
    "growth": "a population that grows e-fold every 1.5 to 4 years",
    "birth-death": "an epidemic in its exponential phase",
    "autocorrelated": "rates that follow a random walk along the tree",
    "sparse": "about one substitution for every two branches",
    "incomplete": "a third of the dates are a year only, and a tenth are missing",
    "outlier": f"one date is wrong by {OUTLIER_STANDARD_ERRORS} of its standard errors; either clock",
    "shuffled": "the dates are permuted among the samples",
    "no-signal": "the dates span a week; either clock",
    "deep-split": "the root is 3 to 10 population sizes older than a coalescent makes it; either clock",
    "dense": "300 samples, with about one substitution on each branch; either clock",
}


def simulate_design(design: str, seed: int) -> dating_data.DatedSet:
    rng = np.random.default_rng([seed, list(DESIGNS).index(design)])
    tip_count, size, rate = int(rng.integers(30, 51)), 10 ** rng.uniform(0, 1), 5e-4 * 8 ** rng.random()
    tip_count = 300 if design == "dense" else tip_count
    is_relaxed = design in ("relaxed", "autocorrelated") or ("either clock" in DESIGNS[design] and seed % 4 > 1)
    rate_variation = rng.uniform(0.3, 0.7) * is_relaxed
    tip_dates = dating_data.LAST_DATE - (0.02 if design == "no-signal" else 10) * rng.random(tip_count)
    if design == "birth-death":
        tree, dates = dating_data.simulate_birth_death(rng, tip_count, rng.uniform(0.7, 1.5))
    elif design == "growth":
        tree, dates = dating_data.simulate_coalescent(rng, tip_dates, 50 * size, 1 / rng.uniform(1.5, 4))
    else:
        tree, dates = dating_data.simulate_coalescent(rng, tip_dates, size)
    if design == "deep-split":
        dates[0] -= rng.uniform(3, 10) * size
        tree = replace(tree, lengths=np.r_[np.nan, (dates - dates[tree.parents])[1:]])
    elif design in ("sparse", "dense"):
        rate = (1 if design == "sparse" else 2) * tip_count / np.nansum(tree.lengths) / SITES
    data = dating_data.simulate_sequences(
        rng, tree, dates, rate, SITES, rate_variation=rate_variation, is_autocorrelated=design == "autocorrelated"
    )
    if seed % 2:
        data = data._replace(topology=phyloem.fit(data.sequences, None, "HKY", search="fast", threads=1).tree.newick())
    return data


def score_dates(data: dating_data.DatedSet, tree, dates: np.ndarray, rate: float) -> dict:
    """Compare each true inner node with the common ancestor of its tips in `tree`. Errors are in tree heights."""
    inner = np.flatnonzero(list(map(len, data.tree.children)))
    errors = dates[dating_data.find_common_ancestors(data.tree, tree)][inner] - data.node_dates[inner]
    errors /= np.ptp(data.node_dates)
    return {"rate_error": np.log(rate / data.rate), "root_error": errors[0], "node_error": np.abs(errors[1:]).mean()}


def run_phyloem(design: str, seed: int) -> dict:
    data, rng = simulate_design(design, seed), np.random.default_rng(seed)
    dates, names, row = dict(data.dates), list(data.dates), {}

    def date_tree(dates: dict):
        return phyloem.infer_time_tree(data.sequences, dates, data.topology, threads=1)

    try:
        if design == "incomplete":
            for name, draw in zip(names, rng.random(len(names)), strict=True):
                dates[name] = None if draw < 0.1 else int(dates[name]) if draw < 0.43 else dates[name]
        elif design == "shuffled":
            dates = dict(zip(names, rng.permutation(list(dates.values())), strict=True))
        elif design == "outlier":
            name = names[rng.integers(len(names))]
            low, high = next(
                node["date_interval"] for node in date_tree(dates | {name: None}).nodes if node["node"] == name
            )
            dates[name] += rng.choice([-1, 1]) * OUTLIER_STANDARD_ERRORS * (high - low) / 3.92
        result = date_tree(dates)
    except phyloem.PhyloemError as error:
        if "temporal signal" not in str(error):
            raise
        return {"refused": True}
    if design == "outlier":
        row["outlier_found"] = name in result.outliers
    truth = data.node_dates[dating_data.find_common_ancestors(result.tree, data.tree)]
    low, high = np.array([node["date_interval"] for node in result.nodes]).T
    is_covered, is_inner = (low <= truth) & (truth <= high), np.array(list(map(bool, result.tree.children)))
    if (is_undated := ~is_inner & [node["given_date"] is None for node in result.nodes]).any():
        row["undated_covered"] = is_covered[is_undated].mean()
    return row | {
        "refused": False,
        "rate_covered": result.clock_rate_interval[0] <= data.rate <= result.clock_rate_interval[1],
        "root_covered": bool(is_covered[0]),
        "nodes_covered": is_covered[is_inner][1:].mean(),
        "sample_lost": len(result.outliers) > row.get("outlier_found", 0),
        "relaxed": result.clock == "relaxed",
        "effective_size": result.effective_sample_size,
        **score_dates(data, result.tree, np.array([node["date"] for node in result.nodes]), result.clock_rate),
    }


def run_treetime(design: str, seed: int) -> dict:
    """Use the defaults of TreeTime's command, with --covariation on every second pair of seeds."""
    from Bio.Align import MultipleSeqAlignment
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord
    from treetime import TreeTime

    data, use_covariation = simulate_design(design, seed), seed % 4 > 1
    tree = phyloem.fit(data.sequences, data.topology, "HKY", threads=1).tree.to_phylo()
    alignment = MultipleSeqAlignment(SeqRecord(Seq(text), name, name) for name, text in data.sequences.items())
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            peer = TreeTime(dates=data.dates, tree=tree, aln=alignment, gtr="JC69", verbose=0, rng_seed=seed)
            peer.run(
                root="best",
                Tc=0.0,
                max_iter=2,
                n_iqd=4.0,
                use_covariation=use_covariation,
                raise_uncaught_exceptions=True,
            )
    except Exception:
        return {"refused": True}
    clades = list(peer.tree.find_clades(order="preorder"))
    parents = [clades.index(clade.up) if clade.up else -1 for clade in clades]
    tree = build_tree(parents, np.zeros(len(clades)), [clade.name for clade in clades])
    dates = np.array([clade.numdate for clade in clades])
    return {"refused": False, **score_dates(data, tree, dates, peer.date2dist.clock_rate)}


def print_report(paths: list[str]) -> None:
    groups = defaultdict(dict)
    for path in paths:
        for row in map(json.loads, Path(path).read_text().splitlines()):
            groups[row.pop("design"), row.pop("program")][row.pop("seed")] = row
    for (design, program), rows in groups.items():
        if program == "treetime":
            continue
        for label, remainders in ("all", (0, 1)), ("true topology", (0,)), ("inferred tree", (1,)):
            selected = [row for seed, row in rows.items() if seed % 2 in remainders]
            keys = dict.fromkeys(key for row in selected for key in row)
            means = (f"{key} {np.mean([row[key] for row in selected if key in row]):.3f}" for key in keys)
            print(f"{design}, {label}, n = {len(selected)}:", ", ".join(means))
        peer_rows = groups.get((design, "treetime"), {})
        for label, remainders in ("all", range(4)), ("defaults", (0, 1)), ("--covariation", (2, 3)):
            seeds = [seed for seed in peer_rows if seed in rows and seed % 4 in remainders]
            seeds = [seed for seed in seeds if not (rows[seed]["refused"] or peer_rows[seed]["refused"])]
            for key in ("rate_error", "root_error", "node_error") * bool(seeds):
                errors = np.abs([[rows[seed][key], peer_rows[seed][key]] for seed in seeds])
                print(
                    f"  |{key}| of phyloem and TreeTime ({label}), n = {len(seeds)}:",
                    f"mean {np.nanmean(errors, 0).round(4)}, median {np.nanmedian(errors, 0).round(4)}",
                )


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("run", "treetime", "report"):
        sys.exit(__doc__)
    if sys.argv[1] == "report":
        print_report(sys.argv[2:])
        return
    program, design, first_seed, count = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    for seed in range(first_seed, first_seed + count):
        row = (run_phyloem if program == "run" else run_treetime)(design, seed)
        print(json.dumps({"design": design, "program": program, "seed": seed, **row}, default=float), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
