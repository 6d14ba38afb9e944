"""`phyloem.fit`."""

from collections.abc import Sequence
from concurrent.futures import Executor

from phyloem.api.alignment_fit import fit_alignment
from phyloem.api.fit_arguments import FitArguments
from phyloem.callbacks import Progress
from phyloem.estimation.dataset import ModelLike
from phyloem.formats.alignments import AlignmentLike
from phyloem.formats.genome_formats import detect_genome_format
from phyloem.formats.output import PathLike
from phyloem.formats.partitions import PartitionsLike
from phyloem.formats.trees import TreeLike
from phyloem.results.fit import Fit


def fit(
    alignment: AlignmentLike,
    tree: TreeLike | None = None,
    model: ModelLike | None = None,
    *,
    partitions: PartitionsLike | None = None,
    constant_sites: Sequence[int] | None = None,
    codon_positions: str = "auto",
    ascertainment: str = "auto",
    allow_reversed: bool = False,
    merge_partitions: bool = False,
    genetic_code: int | None = None,
    fix_lengths: bool = False,
    search: str | None = None,
    outgroup: str | Sequence[str] = (),
    constraint: TreeLike | None = None,
    root: str | None = None,
    support: bool = False,
    bootstrap: int = 0,
    per_site: bool = False,
    ancestors: bool | str = False,
    intervals: bool = False,
    mutations: bool = False,
    reference: PathLike | None = None,
    mask: PathLike | None = None,
    annotation: PathLike | None = None,
    algorithm: str = "accelerated",
    trace: bool = False,
    format: str | None = None,
    alphabet: str | None = None,
    threads: int | None = None,
    seed: int = 1,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fit a substitution model and branch lengths, and count the substitutions on every branch.

    Parameters
    ----------
    alignment : path, MultipleSeqAlignment, list of SeqRecord or dict of str
        The aligned sequences. A file of genomes may also be in VCF, BCF or MAPLE format.
    tree : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        The topology, which is fixed unless `search` is given. By default, the tree is inferred.
    model : str or Model, optional
        For example ``"GTR+F+G4"``. ``"auto"`` selects the model with the lowest BIC. So does the default,
        except that partitions keep any models that the partition file specifies.
    partitions : path or dict, optional
        Sets of columns, each with its own model and rate.
    constant_sites : sequence of int, optional
        The number of constant columns of each state (A, C, G, T) that were removed from `alignment`.
    codon_positions : {"auto", "off"}, default "auto"
        With an automatic model, find reading frames in DNA, and give each codon position its own model where
        that lowers BIC. ``fit.partitions`` then holds them.
    merge_partitions : bool, default False
        Merge the `partitions`, and their codon positions, wherever that lowers BIC.
    genetic_code : int, optional
        The NCBI table number for a codon model, such as ``"M0"``; the standard code by default.
    ascertainment : {"auto", "off"}, default "auto"
        "auto" detects an alignment of SNPs, and adds +ASC to its model.
    allow_reversed : bool, default False
        Fit sequences that are reverse-complemented relative to the others, instead of refusing them.
    fix_lengths : bool, default False
        Keep the branch lengths of `tree`.
    search : {"normal", "fast", "placement"}, optional
        Search for the topology, starting from `tree` if it is given. With `tree`, the default is no search.
        Without it, the default is "normal", "fast" for a very large alignment, or "placement" for
        near-identical genomes.
    outgroup : str or sequence of str, optional
        Root the result on the branch to these tips. One string may list several, with commas between them.
    root : {"midpoint"}, optional
        Root the result midway between its two most distant tips.
    constraint : path, Newick text, ete3 tree or Bio.Phylo tree, optional
        A tree with polytomies, on all sequences or some. The search considers only trees with all its clades.
    support : bool, default False
        Add SH-aLRT and a fast approximate bootstrap to the internal branches.
    bootstrap : int, default 0
        Search this many bootstrap replicates, and add the standard and the transfer bootstrap, and `bootstrap_trees`.
    per_site : bool, default False
        Add the substitution counts of each column.
    ancestors : bool or {"marginal", "joint"}, default False
        Add ancestral sequences. True means "marginal".
    intervals : bool, default False
        Add 95% intervals.
    mutations : bool, default False
        Add each branch's substitutions and deletions, and the homoplasies, as `Fit.mutations`. DNA only.
    reference : path, optional
        A FASTA file of the genome to which the sequences were aligned, with a record for each contig.
    mask : path, optional
        A BED file of the positions to exclude.
    annotation : path, optional
        A GFF, GTF or GenBank file of the reference's genes. It implies `mutations`, and adds amino-acid changes.
    algorithm : {"accelerated", "em", "incremental"}, default "accelerated"
        The optimisation algorithm.
    trace : bool, default False
        Record every iteration's parameters and log-likelihood.
    format, alphabet : str, optional
        Override the file format and the alphabet, which are detected from the content by default.
    threads : int, optional
        The number of threads; all cores by default. The result does not depend on it.
    seed : int, default 1
        The random seed of the tree search and the branch support.
    executor : concurrent.futures.Executor, optional
        Runs the replicates of `bootstrap`. For Dask, ``client.get_executor(pure=False)``.
    checkpoint : path, optional
        A file in which the tree search saves its state, so that repeating the call resumes the search. The best
        tree so far and the finished bootstrap replicates go into files beside it.
    progress : callable, optional
        Called as ``progress(fraction, text)`` during the computation.

    Returns
    -------
    Fit
        The fitted `tree` and `model`, the `log_likelihood`, and the expected total, visible and hidden
        counts for the whole tree (`substitutions`) and for each branch (`branches`).

    Raises
    ------
    PhyloemError
        If an input cannot be read; the names in `tree` or `outgroup` do not match `alignment`; `model` is
        invalid or is for another alphabet; an option is out of range; or `fix_lengths` is given without
        `tree` or with `search`.

    Examples
    --------
    >>> import phyloem
    >>> sequences = {"a": "ACGTTGCAACGT", "b": "ACGTTGCAACGA", "c": "ACGCTGCTACGA", "d": "ATGCTGCTACGA"}
    >>> fit = phyloem.fit(sequences, "((a,b),c,d);", "JC")
    >>> fit.converged, round(fit.substitutions["visible"])
    (True, 4)
    """
    arguments, genomes = FitArguments(**locals()), None
    genome_format = detect_genome_format(alignment) if format in (None, "fasta") else None
    if genome_format not in (None, "fasta") or arguments.needs_sparse_alignment:
        from phyloem.api.genomes import fit_genomes, read_genomes

        genomes = read_genomes(arguments, genome_format)
        if genomes and genomes.dense_source is None:
            return fit_genomes(arguments, genomes)
    return fit_alignment(arguments, genomes)
