"""Many genes, the bootstrap and gene trees on a Dask cluster of separate processes."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from gene_sets import COMMAND, read_directory_contents, start_process, wait_until, write_genes
from species_study import simulate_loci

import phyloem

distributed = pytest.importorskip("distributed")

# Schedulers and workers open an HTTP port even without a dashboard, so bind that to loopback too.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yield a client, and the two worker processes by name. The tests' relative paths do not resolve on a worker."""
    worker_directory = tmp_path_factory.mktemp("workers")
    with ExitStack() as stack:

        def start_dask(kind, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *LOOPBACK, *options]
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(worker_directory)}
            return stack.enter_context(
                start_process(command, cwd=worker_directory, env=environment, stderr=subprocess.DEVNULL)
            )

        scheduler_file = worker_directory / "scheduler.json"
        start_dask("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        workers = {
            name: start_dask("worker", address, "--nthreads", "1", "--no-nanny", "--name", name) for name in "ab"
        }
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def test_bootstrap_and_gene_trees_match_serial_output(run, data, tmp_path, cluster):
    client, loci = cluster[0], simulate_loci(3)
    arguments = "fit", data / "primates.fasta", "-m", "HKY+G4", "--search", "fast", "--bootstrap", 8
    assert run(*arguments, "--threads", 1, "-o", "serial").exit_code == 0
    with distributed.get_task_stream(client) as tasks:
        result = run(*arguments, "--scheduler", client.scheduler.address, "-o", "cluster")
    assert result.exit_code == 0 and len(tasks.data) == 8, result.output
    assert read_directory_contents(tmp_path / "cluster") == read_directory_contents(tmp_path / "serial")
    species = phyloem.infer_species_tree(loci, search="fast", threads=1, executor=client.get_executor(pure=False))
    assert species.to_json() == phyloem.infer_species_tree(loci, search="fast", threads=1).to_json()


def test_cluster_with_a_killed_worker_matches_serial_output(run, tmp_path, cluster):
    client, workers = cluster
    write_genes(tmp_path, 120)
    arguments = ["fit", "genes", "-t", "species.nwk", "-m", "HKY"]
    run(*arguments, "--threads", 1, "-o", "serial")
    names = {address: worker["name"] for address, worker in client.scheduler_info()["workers"].items()}
    with start_process(
        [*COMMAND, *arguments, "--scheduler", client.scheduler.address, "-o", "cluster", "-q"]
    ) as command:
        wait_until(lambda: len(list(tmp_path.glob("cluster/g*"))) >= 10)
        tasks_by_worker = client.processing()
        busiest_worker = max(tasks_by_worker, key=lambda address: len(tasks_by_worker[address]))
        workers[names[busiest_worker]].kill()
        assert tasks_by_worker[busiest_worker] and not (tmp_path / "cluster/summary.tsv").exists()
        assert command.wait(120) == 0
    assert read_directory_contents(tmp_path / "cluster") == read_directory_contents(tmp_path / "serial")


def test_invalid_scheduler_address_is_reported(run, tmp_path):
    result = run(*write_genes(tmp_path, 2), "--scheduler", "tpc://127.0.0.1:0")
    assert result.exit_code == 1 and "Cannot reach a Dask scheduler" in result.stderr
