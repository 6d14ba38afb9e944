import json
import shlex
import shutil
import subprocess
from pathlib import Path

import dating_data
import pytest

from phyloem.formats.dates import format_date


@pytest.fixture
def sample(run):
    sample = dating_data.simulate_set(1, tip_count=20)
    Path("virus.fasta").write_text("".join(f">{name}\n{text}\n" for name, text in sample.sequences.items()))
    Path("virus.nwk").write_text(sample.topology)
    regions = ["north", "south"] * 10
    rows = [f"{name},{format_date(sample.dates[name])},{regions.pop()}" for name in sample.dates]
    Path("samples.csv").write_text("\n".join(["strain,date,region", *rows]))
    return sample


def test_writes_dates_traits_and_mutations_for_auspice(run, sample):
    arguments = shlex.split("timetree virus.fasta --metadata samples.csv -t virus.nwk --trait region --threads 1")
    record = json.loads(run(*arguments, "--json").stdout)
    assert record == json.loads(Path("virus_timetree/timetree.json").read_text())
    assert record["clock_rate_interval"][0] < sample.rate < record["clock_rate_interval"][1]
    pending, nodes = [json.loads(Path("virus_timetree/auspice.json").read_text())["tree"]], []
    while pending:
        nodes.append(pending.pop())
        pending += nodes[-1].get("children", [])[::-1]
    for node, row, states in zip(nodes, record["nodes"], record["traits"][0]["nodes"], strict=True):
        assert (node["name"], node["node_attrs"]["num_date"]["value"]) == (row["node"], row["date"])
        assert node["branch_attrs"]["mutations"].get("nuc", []) == row["mutations"]
        assert node["node_attrs"]["region"]["value"] == states["state"]
    assert "--force" in run(*arguments).output
    if shutil.which("augur"):
        subprocess.run(["augur", "validate", "export-v2", "virus_timetree/auspice.json"], check=True)


def test_ambiguous_dates_ask_for_the_format(run, sample):
    rows = [
        f"{name},{1 + index % 12}/{1 + int(date % 1 * 12)}/{int(date)}"
        for index, (name, date) in enumerate(sample.dates.items())
    ]
    Path("samples.csv").write_text("\n".join(["strain,collected", *rows]))
    arguments = shlex.split("timetree virus.fasta --metadata samples.csv -t virus.nwk --date-column collected")
    refusal = run(*arguments)
    assert refusal.exit_code and "--date-format day-first" in refusal.output
    assert "20 dated" in run(*arguments, "--date-format", "day-first").output
