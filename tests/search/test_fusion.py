from search_helpers import HKY, build_scored_tree, get_splits

import phyloem
from phyloem.search.fusion import fuse_trees


def test_fusion_combines_more_likely_region_of_each_tree():
    newick_template = "((({}:0.1,{}:0.1):0.1,{}:0.1):0.1,(({}:0.1,{}:0.1):0.1,{}:0.1):0.1,z:0.1);"
    sequences = phyloem.simulate(newick_template.format(*"abcdef"), HKY, sites=2000).alignment.to_dict()
    sequences = {"z": sequences["z"]} | sequences
    (evaluator, recipient), (_, donor) = (
        build_scored_tree(sequences, newick_template.format(*tips), HKY) for tips in ("acbdef", "abcdfe")
    )
    fused = fuse_trees(evaluator, recipient, [donor], map)
    assert get_splits(fused.tree.to_tree(tuple(sequences))) == get_splits(
        phyloem.read_tree(newick_template.format(*"abcdef"))
    )
    assert fused.log_likelihood > max(recipient.log_likelihood, donor.log_likelihood) + 10
