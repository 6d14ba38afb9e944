import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from gene_sets import (
    COMMAND,
    SPECIES,
    read_directory_contents,
    simulate_sequences,
    start_process,
    wait_until,
    write_fasta,
    write_genes,
)

import phyloem
from phyloem.batch import tasks

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")


def test_process_pool_and_executor_match_serial_output(tmp_path):
    write_genes(tmp_path, 4)
    (tmp_path / "codons").write_text("JC, first = 1-.\\2\nHKY, second = 2-.\\2\n")
    with ThreadPoolExecutor(2) as pool:
        for name, options in {"one": {"threads": 1}, "two": {"threads": 2}, "pool": {"executor": pool}}.items():
            run = phyloem.fit_many(
                tmp_path / "genes", SPECIES, partitions=tmp_path / "codons", output=tmp_path / name, **options
            )
            assert [gene.row.model for gene in run] == ["JC,HKY+F"] * 4
    assert (
        read_directory_contents(tmp_path / "one")
        == read_directory_contents(tmp_path / "two")
        == read_directory_contents(tmp_path / "pool")
    )


@requires_linux
def test_killed_worker_fails_only_its_gene(tmp_path, monkeypatch):
    def fit_or_kill_worker(**arguments):
        if arguments["alignment"].n_columns == 222:
            os.kill(os.getpid(), signal.SIGKILL)
        return phyloem.fit(**arguments)

    write_genes(tmp_path, 12)
    write_fasta(tmp_path / "genes/g003.fasta", simulate_sequences(1, sites=222))
    monkeypatch.setattr(tasks, "fit", fit_or_kill_worker)
    monkeypatch.setattr("phyloem.batch.dispatch._choose_start_method", lambda: "fork")
    tables = phyloem.fit_many(tmp_path / "genes", SPECIES, "JC", threads=2).finish()
    assert len(tables.genes) == 12 and [row.gene for row in tables.filter_by_status("failed")] == ["g003"]


@requires_linux
def test_a_killed_or_interrupted_command_leaves_no_process_and_resumes(run, tmp_path):
    arguments = [*write_genes(tmp_path, 100), "--threads", "2"]
    run(*arguments, "-o", "uninterrupted")
    for send_signal, signal_number, status in (os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130):
        n_finished = len(list(tmp_path.glob("out/g*")))
        with start_process(
            [*COMMAND, *arguments, "-o", "out"], stderr=subprocess.PIPE, start_new_session=True
        ) as process:
            wait_until((tmp_path / f"out/g{n_finished + 10:03}").exists)
            send_signal(process.pid, signal_number)
            # The workers inherit this pipe, so EOF implies that they have all exited.
            assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == status
    assert run(*arguments, "-o", "out").exit_code == 0
    assert read_directory_contents(tmp_path / "out") == read_directory_contents(tmp_path / "uninterrupted")
