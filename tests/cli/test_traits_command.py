import json
import pickle
import re
from pathlib import Path

import pytest

import phyloem

TREE = "(((a:1,b:1):1,(c:1,d:1):1):5,((e:1,f:1):1,(g:1,'h 1':1):1):5);"
TABLE = "host,name,region\nbat,a,=x\nBat,b,=x\nbat,c,=x\nbat,d,=x\npig,e,=x\npig,f,=x\npig,g,y\n?,h_1,y\ncow,other,z\n"


@pytest.fixture
def run_traits(run):
    def invoke(*arguments, tree=TREE, table=TABLE):
        Path("tree.nwk").write_text(tree)
        Path("table.csv").write_text(table)
        return run("traits", "tree.nwk", "table.csv", *arguments)

    return invoke


def test_result_is_printed_saved_and_loaded(run_traits):
    options = "--trait", "HOST", "--trait", "region", "--latest-date", "2020-07-02"
    output = run_traits(*options, "-o", "out", "--threads", 2)
    assert output.exit_code == 0 and "host: 2 states at 7 tips, 1 missing" in output.stdout
    result = phyloem.load("out")
    record = json.loads(run_traits(*options, "--json", "--threads", 1).stdout)
    assert record == result.to_dict() == pickle.loads(pickle.dumps(result)).to_dict()
    assert result.summary() in output.stdout and result.dates[0] == pytest.approx(2013.5, abs=0.01)
    assert [row.state for row in result.traits[0].states] == ["bat", "pig"]
    assert "region\tall\t\t\t'=x\ty\t" in Path("out/transitions.tsv").read_text()
    assert "host\th 1\tpig\t0.9" in Path("out/node_states.tsv").read_text()
    assert run_traits(*options, "-o", "out").exit_code != 0


def test_annotated_dates_give_periods(run_traits):
    tree = "((a[&date=2003]:2,b[&date=2002]:1)[&date=2001]:1,g[&date=2004]:4)[&date=2000];"
    (trait,) = json.loads(run_traits("--trait", "host", "--json", tree=tree).stdout)["traits"]
    assert (trait["periods"][0]["start"], trait["periods"][-1]["end"]) == (2000, 2004)


def test_outgroup_roots_an_unrooted_tree(run_traits):
    tree = "(a:1,b:1,(c:1,(d:1,(e:1,(f:1,g:1):1):9):1):1);"
    assert "unrooted" in run_traits("--trait", "host", tree=tree).stderr
    output = run_traits("--trait", "host", "--outgroup", "g", tree=tree)
    assert "unrooted" not in output.stderr and "Root         pig" in output.stdout


@pytest.mark.parametrize(
    ("inputs", "arguments", "message"),
    [
        ({}, ["--trait", "hots"], "no column 'hots'"),
        ({}, ["--latest-date", "03/04/2020"], "YYYY-MM-DD"),
        ({}, ["--min-tip-length", "-1"], "at least 0"),
        ({}, ["--latest-date", "2020", "--outgroup", "a"], "cannot be rerooted"),
        ({"table": "name,host\na,bat\nb,bat\n"}, [], "only the state 'bat'"),
        ({"table": "name,host\nx,bat\ny,pig\n"}, [], "holds tip names"),
        ({"table": TABLE + "pig,a,y\n"}, [], "line 11: 'a' has the host 'pig', and 'bat'"),
        ({"tree": "((a:1,b):1,e:1);"}, [], "above 'b' has no length"),
        ({"tree": "((a:0,b:0):0,e:0);"}, [], "All branch lengths are 0"),
        (
            {
                "tree": "(" + ",".join(f"t{tip}:1" for tip in range(201)) + ");",
                "table": "name,host\n" + "".join(f"t{tip},s{tip}\n" for tip in range(201)),
            },
            [],
            "201 states; the limit is 200",
        ),
    ],
)
def test_invalid_input_is_explained(run_traits, inputs, arguments, message):
    output = run_traits("--trait", "host", *arguments, **inputs)
    assert output.exit_code != 0 and message in output.stderr


def test_manual_examples_run(run, data, tmp_path):
    page = (data.parent / "docs/traits.md").read_text("utf-8")
    (tmp_path / "data").symlink_to(data)
    (tmp_path / "docs").symlink_to(data.parent / "docs")
    output = run(*re.search(r"```sh\nphyloem (.*)", page)[1].split())
    assert re.search(r"(?s)```\n(Trait .*?Transitions +[\d.]+)", page)[1] in output.stdout
    assert "Madagascar" in Path("regions.svg").read_text()
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {})
