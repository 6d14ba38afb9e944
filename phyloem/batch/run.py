"""The iterator over the results of a batch, which accumulates the summary tables."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

from phyloem.batch.dispatch import ResultStream
from phyloem.batch.tasks import BatchConfig
from phyloem.callbacks import Progress
from phyloem.errors import PhyloemError
from phyloem.results.fit_summary import format_names
from phyloem.results.gene_directory import BatchDirectory
from phyloem.results.genes import CHANGED, OK, SUMMARY_FILENAME, GeneFit, GeneRow, GeneTables


class GeneRun(Iterator[GeneFit]):
    """Yields each gene's `GeneFit` in order of completion. `finish` returns the tables; `close` cancels the run."""

    def __init__(
        self,
        config: BatchConfig,
        results: ResultStream,
        n_genes: int,
        notices: tuple[str, ...],
        progress: Progress | None,
    ) -> None:
        self._results, self._n_genes, self._notices, self._progress = results, n_genes, notices, progress
        self._species = None if config.fit_options.get("search") else config.species
        self._count_sums = self._species.allocate_count_sums() if self._species else None
        self._rows: list[GeneRow] = []
        self._n_resumed = 0
        self._tables: GeneTables | None = None
        self._directory = BatchDirectory(config.output) if config.output else None
        # The directory is locked from the first gene until the tables are saved or the run is closed.
        self._lock_stack = ExitStack()
        self._needs_lock = True

    def __len__(self) -> int:
        return self._n_genes

    def __next__(self) -> GeneFit:
        try:
            if self._directory and self._needs_lock:
                self._lock_stack.enter_context(self._directory.hold_lock())
                self._needs_lock = False
            gene, counts, _ = next(self._results)
        except BaseException:
            self.close()
            raise
        self._rows.append(gene.row)
        self._n_resumed += gene.resumed
        if counts is not None and self._count_sums is not None:
            self._count_sums[counts[:, 0]] += counts[:, 1:]
        if len(self._rows) == self._n_genes:
            with self:
                self._results.close()
                tables = self._build_tables()
                if self._directory:
                    self._directory.save_tables(tables)
            self._tables = tables
        if self._progress:
            self._progress(len(self._rows) / self._n_genes, f"{len(self._rows):,} of {self._n_genes:,} genes")
        return gene

    def finish(self) -> GeneTables:
        """Fit the remaining genes.

        Returns
        -------
        GeneTables
            The rows of all `genes`, and the counts summed on the species tree's `branches`.

        Raises
        ------
        PhyloemError
            If the run was closed before its last gene, another run is using `output`, a result cannot be written,
            or the executor fails.
        """
        with self:
            for _ in self:
                pass
        if self._tables is None:
            raise PhyloemError("The run was stopped before its last gene. Call fit_many again.")
        return self._tables

    def close(self) -> None:
        """Cancel the pending genes and stop any local worker processes. Saved results are kept."""
        self._needs_lock = False
        with self._lock_stack:
            self._results.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _build_tables(self) -> GeneTables:
        rows, warnings = tuple(sorted(self._rows, key=lambda row: row.gene)), self._notices
        if genes_with_warnings := [row.gene for row in rows if row.status == OK and row.message]:
            warnings += (
                f"There are warnings for {format_names(genes_with_warnings)}: "
                f"see the message column of {SUMMARY_FILENAME}.",
            )
        if self._species is None or self._count_sums is None:
            return GeneTables(rows, None, (), self._n_resumed, warnings)
        if any(row.status == CHANGED for row in rows):
            warnings += ("The species tree's counts are not updated until the changed genes are refitted.",)
            return GeneTables(rows, None, (), self._n_resumed, warnings)
        return GeneTables(rows, *self._species.tabulate_counts(self._count_sums), self._n_resumed, warnings)
