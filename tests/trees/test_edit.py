import random
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from phyloem import PhyloemError, read_tree
from phyloem.trees.edit import (
    assign_node_names,
    build_tree,
    ladderise_tree,
    prune_tree,
    prune_with_spans,
    reroot_tree,
    root_at_midpoint,
    root_by_outgroup,
)


def build_random_tree(seed):
    """With polytomies, one-child nodes and sometimes a stem."""
    rng = random.Random(seed)
    parents = [-1, 0, 1, 1] if seed % 5 == 0 else [-1, 0, 0]
    for node in range(len(parents), rng.randint(4, 25)):
        parents.append(rng.randrange(node))
    names = ["" if node in parents else f"t{node}" for node in range(len(parents))]
    return build_tree(parents, [rng.random() for _ in parents], names), rng


def get_path_to_root(tree, node):
    path = set()
    while node:
        path.add(node)
        node = tree.parents[node]
    return path


def compute_tip_distances(tree, names):
    paths = {name: get_path_to_root(tree, tree.names.index(name)) for name in names}
    return [sum(tree.lengths[list(paths[a] ^ paths[b])]) for a, b in combinations(sorted(names), 2)]


def get_bipartition(tree, node):
    clade_names = frozenset(name for name in tree.names[node : tree.clade_ends[node]] if name)
    return {clade_names, frozenset(tree.tip_names) - clade_names}


def test_build_tree_sorts_nodes_into_preorder():
    tree = build_tree([3, 4, 3, 4, -1], [1, 2, 3, 4, 5], "abcde")
    assert tree.newick() == "(b:2,(a:1,c:3)d:4)e;"
    with pytest.raises(ValueError, match="one tree"):
        build_tree([-1, 2, 1], [0, 0, 0], "abc")


@pytest.mark.parametrize("seed", range(60))
def test_edits_preserve_tip_distances(seed):
    tree, rng = build_random_tree(seed)
    names = tree.tip_names
    rooted = reroot_tree(tree, rng.randrange(1, tree.n_nodes), rng.random())
    assert sorted(rooted.tip_names) == sorted(names)
    assert compute_tip_distances(rooted, names) == pytest.approx(compute_tip_distances(tree, names))

    kept_names = rng.sample(names, rng.randint(2, len(names)))
    pruned, spans = prune_with_spans(tree, kept_names)
    assert sorted(pruned.tip_names) == sorted(kept_names)
    assert compute_tip_distances(pruned, kept_names) == pytest.approx(compute_tip_distances(tree, kept_names))
    assert [tree.lengths[span].sum() for span in spans[1:]] == pytest.approx(pruned.lengths[1:])

    midpoint_tree, origins = root_at_midpoint(tree)
    assert compute_tip_distances(midpoint_tree, names) == pytest.approx(compute_tip_distances(tree, names))
    depths = sorted(
        midpoint_tree.lengths[list(get_path_to_root(midpoint_tree, tip))].sum() for tip in midpoint_tree.tips
    )
    assert depths[-2:] == pytest.approx([max(compute_tip_distances(tree, names)) / 2] * 2)
    assert all(
        get_bipartition(midpoint_tree, node) == get_bipartition(tree, origins[node])
        for node in range(1, midpoint_tree.n_nodes)
    )


def test_pruning_merges_branches_and_roots_at_common_ancestor():
    tree = read_tree("(((A:1,B:2)x:3,(C:4)u:1)y:5,D:6)r;")
    assert prune_tree(tree, "AC").newick() == "(A:4,(C:4)u:1)y;"
    assert prune_tree(tree, "ABD").newick() == "((A:1,B:2)x:8,D:6)r;"


def test_reroot_keeps_numeric_labels_on_branches_and_names_on_nodes():
    tree = read_tree("(((A:4,B:1)90:2,C:1)80:3,D:1,(E:1,F:1)cats:1);")
    assert reroot_tree(tree, 3, 0.25).newick() == "((((D:1,(E:1,F:1)cats:1)80:3,C:1)90:2,B:1):3,A:1);"


def test_root_by_outgroup_bisects_branch_or_raises():
    tree = read_tree("((A:1,B:1):1,(C:1,(D:1,E:1):2):3);")
    for outgroup in ("A", "DE", "AB", "ABC", "BCDE"):
        rooted = root_by_outgroup(tree, outgroup)
        left, right = rooted.children[0]
        assert frozenset(outgroup) in get_bipartition(rooted, left) and rooted.lengths[left] == rooted.lengths[right]
        assert compute_tip_distances(rooted, "ABCDE") == pytest.approx(compute_tip_distances(tree, "ABCDE"))
    for outgroup, message in (("AC", "not a clade"), ("ABCDE", "every tip"), ("Z", "'Z'"), ("", "No tip")):
        with pytest.raises(PhyloemError, match=message):
            root_by_outgroup(tree, outgroup)


def test_assign_node_names_returns_unique_names():
    tree = read_tree("(((node2,7)95/100,(A,B)x)x,((C,D)apes,E)A);")
    assert assign_node_names(tree) == (
        "node1", "node3", "node4", "node2", "7", "node5", "A", "B", "node6", "apes", "C", "D", "E",
    )  # fmt: skip


def test_edits_of_deep_tree_do_not_recurse():
    depth = 5000
    parents = [*range(-1, depth - 1), *range(depth), depth - 1]
    tree = build_tree(parents, np.ones(len(parents)), [""] * depth + [f"t{tip}" for tip in range(depth + 1)])
    assert len(root_at_midpoint(tree)[0].tips) == len(root_by_outgroup(tree, ["t4999"]).tips) == depth + 1
    assert prune_tree(tree, ["t0", "t4999"]).newick() == "(t4999:5000,t0:1);"


@pytest.mark.parametrize("seed", range(30))
def test_edits_keep_attributes_on_their_nodes_and_branches(seed):
    tree, rng = build_random_tree(seed)
    names = tuple(name or f"n{node}" for node, name in enumerate(tree.names))
    all_tips = frozenset(tree.tip_names)

    def get_clade(tree, node):
        return all_tips.intersection(tree.names[node : tree.clade_ends[node]])

    tree = replace(tree, names=names, node_attributes={"name": names})
    tree = replace(tree, branch_attributes={"clade": tuple(get_clade(tree, node) for node in range(tree.n_nodes))})
    for edited in (
        reroot_tree(tree, rng.randrange(1, tree.n_nodes)),
        ladderise_tree(tree, large_first=bool(seed % 2)),
        root_at_midpoint(tree)[0],
        root_by_outgroup(tree, tree.tip_names[-1:]),
        prune_tree(tree, rng.sample(tree.tip_names, rng.randint(2, len(all_tips)))),
    ):
        kept_tips = frozenset(edited.tip_names)
        assert edited.node_attributes["name"] == tuple(name or None for name in edited.names)
        for node, clade in enumerate(edited.branch_attributes["clade"][1:], 1):
            assert get_clade(edited, node) in (kept_tips & clade, kept_tips - clade)


def test_merged_root_branch_takes_attribute_from_either_side():
    tree = read_tree("((A,B)x,(C,D)y);")
    for weights in (None, 7, None, None, None, None, None), (None, None, None, None, 7, None, None):
        rooted = reroot_tree(replace(tree, branch_attributes={"weight": weights}), tree.names.index("A"))
        values = zip(rooted.names, rooted.branch_attributes["weight"], strict=True)
        assert {name: weight for name, weight in values if weight} == {"y": 7}


@pytest.mark.parametrize("label", ["85.2/1/100", "2020/11/12"])
def test_label_of_three_numbers_is_not_a_name_with_support(label):
    tree = read_tree(f"((A,B){label},C,D);")
    assert tree.names[1] == label and not tree.branch_attributes


def test_support_in_labels_becomes_attributes_and_follows_its_branch():
    text = "(((A/1/2,B)x/98.2/100,C)y/0/7.5,D,(E,F)2020/05/12);"
    tree = read_tree(text)
    assert tree.names == ("", "y", "x", "A/1/2", "B", "C", "D", "2020/05/12", "E", "F")
    assert tree.branch_attributes["alrt"] == (None, 0, 98.2, *[None] * 7)
    assert tree.newick() == text
    assert reroot_tree(tree, 4).newick() == "((((D,(E,F)2020/05/12)0/7.5,C)y/98.2/100,A/1/2)x,B);"
