import gzip
import io
import math
import random

import dendropy
import ete3
import numpy as np
import pytest
from Bio import Phylo

from phyloem import PhyloemError, read_tree
from phyloem.formats.matching import match_names
from phyloem.formats.newick import format_newick, format_nexus_tree
from phyloem.trees.edit import build_tree

PLAIN = "((A:0.1,B:0.2):0.3,C:0.4,D:0.5);"
NUMBERED = "((3:0.1,1:0.2):0.3,2:0.4,4:0.5);"
NAMES = [
    "Homo sapiens", "a_b", "Geoffroy's cat", "x (y)", "a[1]", "Müller é", "a:b,c;d", 'say "hi"',
    "A/b|c-1.2", "=1+1", "a\\b", "12", "a{b}", "#1", "x y_z",
]  # fmt: skip

EQUIVALENT_FILES = {
    "byte-order mark and crlf": "\ufeff" + PLAIN.replace(",", ",\r\n  "),
    "no semicolon": PLAIN[:-1],
    "quotes": PLAIN.replace("A", "'A'").replace("B", '"B"'),
    "blanks": PLAIN.replace(":", " : ").replace("(", "( "),
    "wrapped anywhere": "\n".join(PLAIN),
    "scientific": PLAIN.replace("0.1", "1e-1").replace("0.2", "2.0E-01"),
    "nhx": PLAIN.replace("0.1", "0.1[&&NHX:S=a:B=1]"),
    "beast": "[&R] " + PLAIN.replace(":", '[&h={1,2},s="a;b"]:[&rate=1]'),
    "root length": PLAIN.replace(";", ":0.0;"),
    "paml": " 4 1\n\n" + PLAIN.replace("0.3", "0.3 #1") + "\n// notes (it's [unclosed\n",
    "nexus": f"#nexus\nbegin trees;\n tree 'a = b' [&lnP=-1] = [&U] {PLAIN}\nend;",
    "translate": f"#NEXUS\nbegin trees; translate 1 B, 2 'C', 3 A, 4 D; tree t={NUMBERED} end;",
    "taxon numbers": f"#NEXUS\nbegin taxa; taxlabels B C A D; end; begin trees; tree t={NUMBERED} end;",
    "default tree": f"#NEXUS\nbegin trees; tree a = (A,B,C,D); tree * b = {PLAIN} end;",
    "repeated tree": PLAIN + "\n" + PLAIN,
}


@pytest.mark.parametrize("text", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_tree(tmp_path, text):
    (tmp_path / "tree").write_bytes(text.encode())
    (tmp_path / "tree.gz").write_bytes(gzip.compress(text.encode()))
    assert read_tree(tmp_path / "tree").newick() == read_tree(str(tmp_path / "tree.gz")).newick() == PLAIN


def test_labels_and_negative_lengths_are_preserved():
    text = "(((A:-0.01)95/100:0,B)'my clade':1,C:2)root;"
    assert read_tree(text).newick() == text
    assert read_tree("((A,B):0.1[87],C);").names[1] == "87"
    assert read_tree("(Homo sapiens:1,5'UTR:1,1_2#3:1,'it\\'s':1);").tip_names == (
        "Homo sapiens", "5'UTR", "1_2#3", "it's",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((A,B),C;", "unbalanced"),
        ("(A,B),C);", "unbalanced"),
        ("(A,B));", "unbalanced"),
        ("((A,B)(C,D));", "comma is missing"),
        ("(A:0.1 B:0.2,C);", "not a branch length"),
        ("(A:nan,B:1);", "not a branch length"),
        ("(A:1e999,B:1);", "not a branch length"),
        ("(A:0,1,B:0,2,C:0,3);", "decimal comma"),
        ("('A,B,C);", "quote is never closed"),
        ("(A[,B,C);", "never closed"),
        ("(A,,C);", "tip 2 has no name"),
        ("(A,B,A);", "both called 'A'"),
        ("(A,B,C);\n(A,(B,C));", "holds 2 trees"),
        (">A\nACGT\n", "swapped"),
        ("#NEXUS\nbegin data; matrix A ACGT; end;", "swapped"),
        ("A,B", "not a tree"),
        (" \n", "empty"),
    ],
)
def test_invalid_tree_is_rejected(tmp_path, text, message):
    (tmp_path / "bad.nwk").write_text(text)
    with pytest.raises(PhyloemError, match=f"bad.nwk.*{message}"):
        read_tree(tmp_path / "bad.nwk")


def assert_trees_equal(tree, other):
    assert (tree.names, tree.parents.tolist()) == (other.names, other.parents.tolist())
    np.testing.assert_allclose(tree.lengths, other.lengths, rtol=1e-11)


@pytest.mark.parametrize("seed", range(100))
def test_generated_tree_round_trips(seed):
    rng = random.Random(seed)
    size = rng.randint(3, 30)
    parents = [-1, *(rng.randrange(node) for node in range(1, size))]
    lengths = [rng.choice([math.nan, 0, rng.lognormvariate(-5, 5)]) for _ in parents]
    symbols = rng.choice(["ab_-/|.", "aé _'\"()[]{},:;=\\#$*&"])
    names = ["".join(rng.choices(symbols, k=rng.randint(1, 6))) for _ in parents]
    tree = build_tree(parents, lengths, [f"{name}{node}{name}" for node, name in enumerate(names)])
    assert_trees_equal(read_tree(format_newick(tree)), tree)
    assert_trees_equal(read_tree(format_nexus_tree(tree, {"note": names})), tree)
    assert_trees_equal(read_tree(tree.to_phylo()), tree)


def test_other_libraries_read_our_names_and_annotations():
    size = len(NAMES)
    tree = build_tree([-1] + [0] * size, [0.1] * (size + 1), ["", *NAMES])
    assert [tip.name for tip in Phylo.read(io.StringIO(format_newick(tree)), "newick").get_terminals()] == NAMES
    values = {"x": 0.25, "n": np.int64(3), "flag": np.True_, "ci": (1, 2.5), "no": None, "nan": math.nan}
    annotated = format_nexus_tree(tree, {key: [value] * (size + 1) for key, value in values.items()})
    for schema, text in (("newick", format_newick(tree)), ("nexus", annotated)):
        tips = dendropy.Tree.get(data=text, schema=schema, preserve_underscores=True).leaf_nodes()
        assert [tip.taxon.label for tip in tips] == NAMES
    assert tips[0].annotations.values_as_dict() == {"x": "0.25", "n": "3", "flag": True, "ci": ["1", "2.5"]}
    assert format_newick(read_tree("(A,B);"), ["r", "x y", "z"]) == "('x y',z)r;"


def test_ete3_and_biopython_trees_are_converted():
    text = "((A:0.1,B:0.2)95:0.3,C:0.4,D:0.5);"
    for source in (ete3.Tree(text), Phylo.read(io.StringIO(text), "newick"), read_tree(text).to_ete3()):
        assert read_tree(source).newick() == text
    assert read_tree(text).to_ete3().get_distance("A", "C") == pytest.approx(0.8)
    assert read_tree(text).to_phylo().distance("A", "C") == pytest.approx(0.8)
    with pytest.raises(PhyloemError, match="not int"):
        read_tree(3)


def test_conversion_preserves_full_support_and_quoted_names():
    assert read_tree(ete3.Tree("((a,b)1.0,(c,d)0.9,e);")).names == ("", "1", "a", "b", "0.9", "c", "d", "e")
    text = "#NEXUS\nbegin trees;\ntree t = ('Homo sapiens',b,c);\nend;"
    assert match_names(["b", "Homo sapiens"], read_tree(Phylo.read(io.StringIO(text), "nexus")).tip_names) == [1, 0]


def test_tree_in_notes_is_ignored_only_in_paml_files(tmp_path):
    text, path = "((a,b),c,d);\n// H2: a + c\n((a,c),b,d);\n", tmp_path / "two.trees"
    with pytest.raises(PhyloemError, match="2 trees"):
        read_tree(text)
    for content in ("4 1\n" + text, text.replace("H2: a + c", "end of file")):
        path.write_text(content)
        assert read_tree(path).tip_names == tuple("abcd")


def test_deep_caterpillar_tree_round_trips():
    text = "(" * 4999 + "t0:1" + "".join(f",t{tip}:1):1" for tip in range(1, 5000))[:-2] + ";"
    tree = read_tree(text)
    assert len(tree.tips) == 5000 and format_newick(tree) == text
    assert_trees_equal(read_tree(format_nexus_tree(tree, {})), tree)
    assert_trees_equal(read_tree(tree.to_phylo()), tree)
