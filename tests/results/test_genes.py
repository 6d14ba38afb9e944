"""The tables of a run on many genes."""

from contextvars import copy_context

import pytest

from phyloem.results.dnds_genes import DnDsGenes
from phyloem.results.genes import FAILED, SUMMARY_FILENAME, GeneRow, GeneTables
from phyloem.results.record import Record
from phyloem.results.summary import message_formatter

ROW = GeneRow("cox1", FAILED, message="Set `genetic_code`.")


@pytest.mark.parametrize(
    "result", [GeneTables((ROW,), None, (), 0, ()), DnDsGenes.from_rows(["gene"], [(ROW, Record())], 0, ())]
)
def test_message_formatter_applies_to_the_summary_table(result):
    def read_message():
        return list(result.format_files()[SUMMARY_FILENAME])[1].split("\t")[-1]

    context = copy_context()
    context.run(message_formatter.set, lambda message: message.replace("`genetic_code`", "--genetic-code"))
    assert (read_message(), context.run(read_message)) == (f"{ROW.message}\n", "Set --genetic-code.\n")
