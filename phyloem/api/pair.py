"""`phyloem.pair`."""

from collections.abc import Sequence

import numpy as np

from phyloem.api.arguments import normalise_names
from phyloem.errors import PhyloemError
from phyloem.estimation.pair import MAX_EVENTS, PairEM, PairParameters, fit_pair
from phyloem.formats.alignments import AlignmentLike, read_alignment
from phyloem.formats.matching import match_names
from phyloem.results.pair import Pair
from phyloem.sequences.alphabet import DNA

# Far from typical estimates, so that a trace shows several iterations.
DEFAULT_START = 0.1, 0.2, 0.25, 0.4, 0.15


def pair(
    alignment: AlignmentLike,
    names: Sequence[str] | None = None,
    *,
    start: Sequence[float] | None = None,
    trace: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
) -> Pair:
    """Estimate the distance between two DNA sequences under F81, by EM with hidden events.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The aligned DNA sequences.
    names : sequence of two str, optional
        The sequences to compare. Required if `alignment` has more than two.
    start : sequence of five float, optional
        The initial events per site, then the frequencies of A, C, G and T. By default
        ``(0.1, 0.2, 0.25, 0.4, 0.15)``.
    trace : bool, default False
        Record every iteration's parameters, log-likelihood, gain in Q, free energy and KL divergence.
    format, alphabet : str, optional
        Override the file format and the alphabet, which are detected from the content by default.

    Returns
    -------
    Pair
        The `distance` in expected substitutions per site, its `standard_error`, the `frequencies` and the
        expected `substitutions`. `distance` is None if the pair is `saturated`.

    Raises
    ------
    PhyloemError
        If `alignment` cannot be read or is not DNA, `names` does not identify two sequences, no column has
        a residue in both, or `start` is invalid.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> round(phyloem.pair(sequences, ["a", "c"]).distance, 1)
    0.3
    """
    parameters = _read_start(DEFAULT_START if start is None else start)
    requested_names = normalise_names(names)
    if len(requested_names) not in (0, 2):
        raise PhyloemError(f"A pair takes two names, not {len(requested_names)}. Quote a name that contains spaces.")
    sequences = read_alignment(alignment, format=format, alphabet=alphabet)
    if sequences.alphabet != DNA:
        raise PhyloemError(
            f"The alignment was read as {sequences.alphabet.name}, but pair requires DNA. "
            "Use distances, or set `alphabet`."
        )
    if sequences.n_sequences == 1:
        raise PhyloemError("The alignment has one sequence; a pair needs two.")
    if not requested_names and sequences.n_sequences > 2:
        raise PhyloemError(
            f"The alignment has {sequences.n_sequences:,} sequences. Name two of them, such as "
            f"{sequences.names[0]!r} and {sequences.names[1]!r}, or use distances for all pairs."
        )
    rows = [match_names([name], sequences.names, source_name="the alignment")[0] for name in requested_names] or [0, 1]
    first, second = (sequences.names[row] for row in rows)
    problem = PairEM(*sequences.codes[rows])
    if not problem.n_sites:
        raise PhyloemError(f"No column has a residue in both {first!r} and {second!r}. Choose sequences that overlap.")
    return fit_pair((first, second), problem, parameters, trace=trace)


def _read_start(start: Sequence[float]) -> PairParameters:
    try:
        values = np.array(start, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (5,):
        raise PhyloemError("`start` must be five numbers, S,A,C,G,T, such as 0.1,0.25,0.25,0.25,0.25.")
    if not (values >= 1e-12).all() or values[0] > MAX_EVENTS:
        raise PhyloemError(f"`start` must be above zero, a fixed point of EM, and have S at most {MAX_EVENTS:g}.")
    if abs(values[1:].sum() - 1) > 0.05:
        raise PhyloemError(f"The frequencies in `start` add up to {values[1:].sum():g}; expected 1.")
    return PairParameters(float(values[0]), values[1:] / values[1:].sum())
