"""Foreground branches from marks and from names."""

import pytest

import phyloem
from phyloem.dnds.foreground import get_branch_classes, mark_given_tree, mark_inferred_tree


@pytest.mark.parametrize(
    ("newick", "expected"),
    [
        ("((a,b) #1,(c,d),e #2);", [0, 1, 0, 0, 0, 0, 0, 2]),
        ("((a,b #0)$1,(c,d),e);", [0, 1, 1, 0, 0, 0, 0, 0]),
        ("((a:1 #1,b:1):1,(c:1,d:1):1 $1,e:1);", [0, 0, 1, 0, 1, 1, 1, 0]),
        ("((a{Foreground}:1,b{Background}:1):1,(c:1,d:1)Node3{Test}:1,e:1);", [0, 0, 1, 0, 1, 0, 0, 0]),
    ],
)
def test_marks_give_branch_classes(newick, expected):
    tree = mark_given_tree(phyloem.read_tree(newick), [])
    assert get_branch_classes(tree).tolist() == expected
    assert tree.tip_names == tuple("abcde")


@pytest.mark.parametrize(("specification", "node"), [("c", 5), ("cd", 4), ("a, b", 1), ("c,d,e", 1)])
def test_names_replace_marks(specification, node):
    tree = mark_given_tree(phyloem.read_tree("((a,b),(c,d)cd,e #1);"), [specification])
    assert get_branch_classes(tree).nonzero()[0].tolist() == [node]


def test_foreground_of_inferred_tree_does_not_depend_on_its_root():
    tree, rerooted = map(phyloem.read_tree, ("(a,e,(b,(c,d)));", "(c,d,(b,(a,e)));"))
    assert get_branch_classes(mark_inferred_tree(tree, ["b,c,d"])).nonzero()[0].tolist() == [3]
    assert get_branch_classes(mark_inferred_tree(rerooted, ["b,c,d"])).nonzero()[0].tolist() == [5]
    assert get_branch_classes(mark_given_tree(tree, ["b,c"])).nonzero()[0].tolist() == [3]
    for inferred_tree in tree, rerooted:
        with pytest.raises(phyloem.PhyloemError, match="No branch of the inferred tree separates 'b,c'"):
            mark_inferred_tree(inferred_tree, ["b,c"])


@pytest.mark.parametrize(("specification", "message"), [("a,c", "is the root"), ("a,b,c,d,e", "lists every tip")])
def test_foreground_above_a_unary_root_is_refused(specification, message):
    with pytest.raises(phyloem.PhyloemError, match=message):
        mark_given_tree(phyloem.read_tree("(((a,b),(c,d),e));"), [specification])
