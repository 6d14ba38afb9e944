"""A short run of studies/interruptions.py: a kill or a failed write loses nothing, and a rerun gives the same files."""

import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(not hasattr(os, "waitid"), reason="the study forks and waits for processes")
def test_interrupted_commands_give_the_same_files_when_rerun(data):
    scenarios = ["bootstrap", "species-tree"]
    command = [sys.executable, data.parent / "studies/interruptions.py", "--trials", "1", *scenarios]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    stopped_counts = [int(line.split(", ")[1].split()[0]) for line in result.stdout.splitlines()]
    assert len(stopped_counts) == len(scenarios) and min(stopped_counts) >= 3  # a timer may expire after the run
