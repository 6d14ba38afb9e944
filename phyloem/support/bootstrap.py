"""Felsenstein's bootstrap and the transfer bootstrap, with a tree search for each replicate."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Semaphore

import numpy as np
from numpy.typing import NDArray

from phyloem import __version__
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.formats.newick import parse_newick
from phyloem.formats.output import PathLike, translate_write_errors, write_text
from phyloem.results.fit import Fit
from phyloem.results.output_directory import get_replicate_checkpoint_path
from phyloem.search.checkpoint import compute_fingerprint
from phyloem.search.constraint import index_constraint
from phyloem.support.reference_tree import ReferenceTree
from phyloem.support.replicates import ReplicateSearch
from phyloem.threads import Mapper
from phyloem.trees.splits import list_splits
from phyloem.trees.tree import Tree

# Each task of an executor carries a copy of the site patterns, so replicates are batched into this many at most.
MAX_EXECUTOR_TASKS = 250
# The transfer distances of this many splits are computed at a time, which bounds the memory on large trees.
SPLIT_BATCH_SIZE = 256


def add_bootstrap(
    fit: Fit,
    reference: ReferenceTree,
    n_replicates: int,
    seed: int,
    *,
    constraint: Tree | None = None,
    mapper: Mapper = map,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Add the standard and the transfer bootstrap to each inner branch of `fit`, and the replicate trees."""
    names, evaluator, scored_tree = reference.names, reference.evaluator, reference.scored_tree
    search = ReplicateSearch(
        tuple(evaluator.partition_patterns),
        names,
        scored_tree,
        fit.length_scale,
        seed,
        index_constraint(constraint, names),
    )
    inputs = [names, seed, search.constraint and search.constraint.newick(), scored_tree.parameters.rates]
    for patterns, model in zip(search.partition_patterns, scored_tree.parameters.models, strict=True):
        inputs += [patterns.codes, patterns.weights, model.text]
    cancel_event = Event()
    with ExitStack() as stack:
        stack.callback(cancel_event.set)  # after Ctrl-C, other threads must not finish their replicates
        log = _ReplicateLog(checkpoint, inputs)
        indices = range(len(log.trees), n_replicates)
        if executor:
            new_trees = _search_on_executor(search, indices, executor, stack)
        else:
            worker_slots = Semaphore(int(min(evaluator.get_max_worker_count(scored_tree.parameters.models), 2**16)))
            new_trees = iter(mapper(partial(_search_locally, search, worker_slots, cancel_event), indices))
        for index in indices:
            if progress:
                progress(index / n_replicates, f"Bootstrap replicate {index + 1:,} of {n_replicates:,}")
            log.append_tree(next(new_trees))
    trees = tuple(log.trees[:n_replicates])
    split_by_node = list_splits(fit.tree, names)
    splits = [split_by_node[nodes[0]] for nodes in reference.nodes_by_branch.values()]
    standard, transfer = compute_split_support(splits, (parse_newick(tree, "A replicate") for tree in trees), names)
    percentages = {
        key: dict(zip(reference.nodes_by_branch, 100 * proportions, strict=True))
        for key, proportions in (("standard_bootstrap", standard), ("transfer_bootstrap", transfer))
    }
    return replace(reference.annotate_fit(fit, percentages), bootstrap_trees=trees)


def _search_locally(search: ReplicateSearch, worker_slots: Semaphore, cancel_event: Event, index: int) -> str:
    with worker_slots:  # as many searches at a time as fit in memory
        return search.search_replicate(index, cancel_event)


def _search_batch(search: ReplicateSearch, indices: range, version: str) -> list[str]:
    if version != __version__:
        raise PhyloemError(f"A worker has phyloem {__version__}, not {version}. Install one version on all.")
    return [search.search_replicate(index) for index in indices]


def _search_on_executor(search: ReplicateSearch, indices: range, executor: Executor, stack: ExitStack) -> Iterator[str]:
    """Yield the trees of the replicates `indices` in order. Unfinished tasks are cancelled when `stack` closes."""
    batch_size, futures = -(-len(indices) // MAX_EXECUTOR_TASKS), []
    try:
        for start in range(0, len(indices), batch_size):
            futures.append(executor.submit(_search_batch, search, indices[start:][:batch_size], __version__))
            stack.callback(futures[-1].cancel)
        for future in futures:
            yield from future.result()
    except PhyloemError:
        raise
    except Exception as error:
        raise PhyloemError(f"The cluster or executor failed ({error!r}). Restart it and run again.") from error


class _ReplicateLog:
    """The finished replicates' trees. With `checkpoint`, they are appended to a file of JSON lines, and resumed."""

    def __init__(self, checkpoint: PathLike | None, inputs: Iterable[object]) -> None:
        self.path = get_replicate_checkpoint_path(Path(checkpoint)) if checkpoint else None
        self.trees: list[str] = []
        if self.path is None:
            return
        fingerprint = compute_fingerprint(inputs)
        with suppress(OSError, ValueError), self.path.open(encoding="ascii") as lines:  # a kill may cut the last line
            if json.loads(lines.readline()) == fingerprint:
                for line in lines:
                    self.trees.append(json.loads(line))  # noqa: PERF401 (keeps the trees before an error)
        if self.trees:
            logging.getLogger("phyloem").info("Resuming the bootstrap after %d replicates.", len(self.trees))
        write_text(self.path, "".join(f"{json.dumps(text)}\n" for text in (fingerprint, *self.trees)))

    def append_tree(self, tree: str) -> None:
        self.trees.append(tree)
        if self.path:
            with translate_write_errors(self.path), self.path.open("a", encoding="ascii") as file:
                file.write(f"{json.dumps(tree)}\n")


def compute_split_support(splits: Sequence[int], trees: Iterable[Tree], names: Sequence[str]) -> NDArray[np.float64]:
    """Return (2, n_splits): the proportion of `trees` with each split, and its transfer bootstrap expectation.

    The transfer distance is the fewest tips to move to obtain the split from a branch of the tree. The expectation is
    1 less its mean as a fraction of the maximum, which is one less than the tip count of the split's smaller side.
    """
    n_tips, row_by_name = len(names), {name: row for row, name in enumerate(names)}
    split_bytes = np.frombuffer(b"".join(split.to_bytes(n_tips // 8 + 1, "little") for split in splits), np.uint8)
    is_member = np.unpackbits(split_bytes.reshape(-1, n_tips // 8 + 1), axis=1, count=n_tips, bitorder="little")
    sizes = is_member.sum(1, dtype=np.int32)
    totals, n_trees = np.zeros((2, len(splits))), 0
    for tree in trees:
        n_trees += 1
        tip_rows = [row_by_name[name] for name in tree.tip_names]
        starts, ends = np.searchsorted(tree.tips, [np.arange(tree.n_nodes), tree.clade_ends]).astype(np.int32)
        for start in range(0, len(splits), SPLIT_BATCH_SIZE):
            batch = slice(start, start + SPLIT_BATCH_SIZE)
            member_counts = np.pad(is_member[batch, tip_rows].cumsum(1, dtype=np.int32), ((0, 0), (1, 0)))
            differences = sizes[batch, None] + (ends - starts) - 2 * (member_counts[:, ends] - member_counts[:, starts])
            distances = np.minimum(differences, n_tips - differences).min(1)
            totals[:, batch] += distances == 0, 1 - distances / (np.minimum(sizes, n_tips - sizes)[batch] - 1)
    return totals / n_trees
