"""`phyloem.infer_time_tree`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from phyloem.api.arguments import NamesLike, check_choice, check_run_options, get_source_name, normalise_names
from phyloem.api.fit import fit
from phyloem.callbacks import Progress, ignore_progress
from phyloem.dating.analysis import check_dates, estimate_time_tree
from phyloem.dating.sample_dates import check_date_format, read_name_dates, read_table_dates
from phyloem.errors import PhyloemError
from phyloem.estimation.dataset import ModelLike, resolve_model
from phyloem.formats.alignments import AlignmentLike, read_alignment
from phyloem.formats.genome_formats import detect_genome_format
from phyloem.formats.matching import find_name_indices
from phyloem.formats.output import PathLike
from phyloem.formats.partitions import PartitionsLike, is_scheme
from phyloem.formats.sparse_alignments import read_sparse_alignment
from phyloem.formats.tables import Table, TableLike, read_table
from phyloem.formats.trees import TreeLike
from phyloem.results.fit_summary import format_names
from phyloem.results.time_tree import TimeTree
from phyloem.sequences.alphabet import DNA
from phyloem.threads import open_thread_pool

# Dates depend little on the model, so DNA skips the model selection.
DEFAULT_DNA_MODEL = "GTR+F+G4"
MIN_CLOCK_RATE, MAX_CLOCK_RATE = 1e-15, 1000.0


def infer_time_tree(
    alignment: AlignmentLike,
    metadata: TableLike | None = None,
    tree: TreeLike | None = None,
    model: ModelLike | None = None,
    *,
    trait: NamesLike | None = None,
    date_column: str | None = None,
    date_format: str | None = None,
    date_pattern: str | None = None,
    clock: str = "auto",
    clock_rate: float | None = None,
    clock_rate_sd: float | None = None,
    outgroup: str | Sequence[str] = (),
    keep_root: bool = False,
    keep_outliers: bool = False,
    fix_topology: bool = False,
    partitions: PartitionsLike | None = None,
    constant_sites: Sequence[int] | None = None,
    reference: PathLike | None = None,
    mask: PathLike | None = None,
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> TimeTree:
    """Root and date a tree from the dates at which its sequences were sampled.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The aligned sequences. A file of genomes may also be in VCF, BCF or MAPLE format.
    metadata : path, data frame, dict of columns, or dict of name to date, optional
        A table with the sequence names and their dates. By default, the dates are read from the names.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The topology. Its lengths are refitted, and its root is moved. By default, the tree is inferred.
    model : str or Model, optional
        The substitution model, as for `fit`. The default for DNA is GTR with rate variation.
    trait : str or sequence of str, optional
        Columns of `metadata` to reconstruct on the dated tree, as `reconstruct_traits` does.
    date_column : str, optional
        The column of `metadata` that has the dates; "date" by default.
    date_format : str, optional
        For dates with several readings: "day-first", "month-first", "year-first", "excel" (day numbers),
        "number" (years on any scale), or a pattern such as ``"%d/%m/%Y"``.
    date_pattern : str, optional
        Read the dates from the names, as the first group of this regular expression.
    clock : {"auto", "strict", "relaxed"}, default "auto"
        Whether the rate varies among branches. "auto" weights the two clocks by their probability.
    clock_rate : float, optional
        Fix the substitutions per site and year. The data then need no temporal signal.
    clock_rate_sd : float, optional
        The standard deviation of `clock_rate`, which then is a prior and is not fixed.
    outgroup : str or sequence of str, optional
        Put the root on the branch to these tips.
    keep_root : bool, default False
        Keep the root of `tree`.
    keep_outliers : bool, default False
        Use every date, even one that contradicts its sequence.
    fix_topology : bool, default False
        Treat the branches of `tree` that have no substitution as known, and not as arbitrary.
    partitions, constant_sites, reference, mask, ascertainment, allow_reversed, format, alphabet, checkpoint : optional
        As for `fit`.
    threads : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    seed : int, default 1
        The random seed of the tree search and of the sampler.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    TimeTree
        The `clock_rate`, the `root_date`, the `outliers`, the `tree` in years, and the date of each of its `nodes`,
        with 95% intervals.

    Raises
    ------
    PhyloemError
        If an input cannot be read, a date is invalid or ambiguous, or the data have no temporal signal and
        `clock_rate` is not set.

    Examples
    --------
    >>> import phyloem
    >>> tree = "((a_2001:0.01,b_2005:0.05):0.01,(c_2003:0.02,(d_2009:0.04,e_2012:0.07):0.04):0.02);"
    >>> sequences = phyloem.simulate(tree, "JC", sites=5000).alignment
    >>> result = phyloem.infer_time_tree(sequences, tree=tree)
    >>> round(result.clock_rate, 2), int(result.root_date)
    (0.01, 1999)
    """
    check_run_options(threads, seed, progress)
    check_choice("clock", clock, ("auto", "strict", "relaxed"))
    check_date_format(date_format)
    _check_clock_rate(clock_rate, clock_rate_sd)
    trait_columns, has_outgroup = normalise_names(trait), bool(normalise_names(outgroup))
    if tree is None and (keep_root or fix_topology):
        raise PhyloemError("`keep_root` and `fix_topology` require `tree`.")
    if metadata is None and (trait_columns or date_column):
        raise PhyloemError("`trait` and `date_column` name columns of `metadata`. Set it.")
    if date_column and date_pattern:
        raise PhyloemError("Set `date_column` or `date_pattern`, not both.")
    sources = {"alignment": alignment, "metadata": metadata, "tree": tree}
    options: dict[str, Any] = {
        "clock": clock,
        "clock_rate": clock_rate and float(clock_rate),
        "clock_rate_sd": clock_rate_sd and float(clock_rate_sd),
        "keep_root": bool(keep_root or has_outgroup),
        "keep_outliers": bool(keep_outliers),
        "fix_topology": bool(fix_topology),
        "seed": int(seed),
    }

    date_columns = [date_column or "date"] * (date_pattern is None)
    table = None if metadata is None else _read_metadata(metadata, trait_columns or date_columns)
    if table is not None and date_columns and not table.find_column(date_columns[0]):
        raise PhyloemError(
            f"{table.source_name} has no column {date_columns[0]!r}. Set `date_column` to one of "
            f"{format_names(table.names)}, or set `date_pattern` to read the dates from the sequence names."
        )
    genome_format = detect_genome_format(alignment) if format in (None, "fasta") else None
    requested_model = None if is_scheme(model) else resolve_model(model)
    is_dna = requested_model is None or requested_model.alphabet == DNA
    if genome_format in ("vcf", "maple") or (genome_format == "large fasta" and is_dna and alphabet != "protein"):
        names = read_sparse_alignment(alignment, genome_format, reference=reference).names
    else:
        alignment = read_alignment(alignment, format=format, alphabet=alphabet)
        names, is_dna, format = alignment.names, is_dna and alignment.alphabet == DNA, None
        model = DEFAULT_DNA_MODEL if is_dna and model is None and partitions is None else model
    if table is None or date_pattern is not None:
        date_ranges, warnings = read_name_dates(names, date_pattern, date_format)
    else:
        date_ranges, warnings = read_table_dates(table, date_columns[0], names, date_format)
    check_dates(date_ranges, has_rate=clock_rate is not None)
    if trait_columns:
        from phyloem.traits.reconstruction import reconstruct_on_tree
        from phyloem.traits.tip_states import read_tip_states

        tip_states, trait_warnings = read_tip_states(table, trait_columns, names)
        warnings += trait_warnings

    fitted = fit(
        alignment,
        tree,
        model,
        partitions=partitions,
        constant_sites=constant_sites,
        ascertainment=ascertainment,
        allow_reversed=allow_reversed,
        outgroup=outgroup,
        mutations=is_dna,
        reference=reference,
        mask=mask,
        format=format,
        alphabet=alphabet,
        threads=threads,
        seed=seed,
        checkpoint=checkpoint,
        progress=progress,
    )
    # The fit spells the names as the tree does.
    tip_names = fitted.tree.tip_names
    rows = {tip: row for row, tip in enumerate(find_name_indices(names, tip_names))}
    if len(rows.keys() - {None}) < len(tip_names):
        raise PhyloemError("The tips of `tree` must have the names of the sequences, not numbers or marks.")
    result = estimate_time_tree(
        fitted,
        date_ranges[[rows[tip] for tip in range(len(tip_names))]],
        **options,
        collapse=tree is None,
        progress=progress or ignore_progress,
    )
    if trait_columns:
        spellings = {names[row]: tip_names[tip or 0] for tip, row in rows.items()}
        tip_states = [
            states._replace(state_by_tip={spellings[name]: state for name, state in states.state_by_tip.items()})
            for states in tip_states
        ]
        dates = np.array([row["date"] for row in result.nodes])
        with open_thread_pool(threads) as mapper:
            traits = reconstruct_on_tree(
                result.tree, tip_states, dates=dates, seed=seed, mapper=mapper, progress=progress or ignore_progress
            )
        result = replace(result, traits=traits.traits, warnings=result.warnings + tuple(traits.warnings))
    settings = {key: get_source_name(source) for key, source in sources.items()} | options
    return replace(result, warnings=(*warnings, *result.warnings), settings=settings)


def _check_clock_rate(rate: object, standard_deviation: object) -> None:
    for name, value in ("clock_rate", rate), ("clock_rate_sd", standard_deviation):
        if value is not None and not (isinstance(value, Real) and MIN_CLOCK_RATE < float(value) < MAX_CLOCK_RATE):
            raise PhyloemError(f"`{name}` must be positive, in substitutions per site and year; not {value!r}.")
    if rate is None and standard_deviation is not None:
        raise PhyloemError("`clock_rate_sd` requires `clock_rate`.")


def _read_metadata(metadata: Any, columns: list[str]) -> Table:
    """Read a table. A mapping of names to dates, such as a dict or a pandas Series, becomes one."""
    is_series = getattr(metadata, "ndim", None) == 1 and hasattr(metadata, "items")
    if is_series or (isinstance(metadata, Mapping) and not any(map(np.ndim, metadata.values()))):
        metadata = [{"name": name, "date": date} for name, date in metadata.items()]
    return read_table(metadata, required_columns=columns)
