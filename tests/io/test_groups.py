"""Gene sets and other groups of columns."""

import pytest

from mil_socp.exceptions import FileFormatError, ReadingWarning
from mil_socp.io.tables.groups import read_groups

pytestmark = pytest.mark.filterwarnings("error::mil_socp.exceptions.ReadingWarning")
SETS = {"growth": ["EGFR", "MYC", "TP53"], "repair": ["TP53"]}
FORMS = {
    "g.gmt": "growth\tna\tEGFR\tMYC\tTP53\tMYC\n\nrepair\t\tTP53\t\t\r\n",
    "g.json": '{"growth": ["EGFR", "MYC", "TP53"], "repair": ["TP53"]}',
    "wide.csv": "growth,repair\nEGFR,TP53\nMYC,\nTP53\n",
    "indexed.csv": ",growth,repair,Notes\n0,EGFR,TP53,seen\n1,MYC,,seen\n2,TP53,,\n",
    "long.csv": "Sets, May\n\nGene;Pathway\nEGFR;growth\nMYC;growth\nTP53;repair\nTP53;growth\n",
    "swapped.tsv": "set\tgene_symbol\ngrowth\tEGFR\ngrowth\tMYC\ngrowth\tTP53\nrepair\tTP53\n",
    "marks.csv": "gene,growth,repair\nEGFR,1,0\nMYC,1,0\nTP53,1,1\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(name, text=None):
        (tmp_path / name).write_text(text or FORMS[name])
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_sets(saved, name):
    assert read_groups(saved(name)) == SETS
    assert read_groups(saved(name), columns=["TP53", "MYC", "EGFR"]) == SETS


def test_absent_members_are_counted_and_spare_columns_make_a_group(saved):
    told = r"2 of 3 members are no column.*1 of 2 groups are left empty; 1 of 3 columns.*'other'"
    with pytest.warns(ReadingWarning, match=told):
        groups = read_groups(saved("g.gmt"), columns=["rna::Myc", "cnv::MYC|4609", "rna::ACTB"])
    assert groups == {"growth": ["rna::Myc", "cnv::MYC|4609"], "other": ["rna::ACTB"]}


def test_the_spare_group_is_as_deep_as_the_tree(saved):
    path = saved("t.csv", "column,region,electrode\n0,back,PO7\nb,back,PO8\n")
    with pytest.warns(ReadingWarning, match="in no group"):
        groups = read_groups(path, columns=list("abc"))
    assert groups == {"back": {"PO7": ["a"], "PO8": ["b"]}, "other": {"other": ["c"]}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.gmt", "s\tna\t0\t1\n", "no member, such as '0', '1', is a column, such as 'a'"),
        ("g.gmt", "s na a b\n", "line 1: .* parted by tabs"),
        ("g.gmt", "s\tna\ta\ns\tna\tb\n", "line 2: the set 's' is on line 1 too"),
        ("g.csv", "a,s\nb,t\n", "needs a header"),
        ("g.csv", "probe,set\na,s\nb,s\n", "needs a header"),
    ],
)
def test_faults(saved, name, text, message):
    with pytest.raises(FileFormatError, match=message):
        read_groups(saved(name, text), columns=["a", "b"])


def test_the_hallmark_sets(data_dir):
    sets = read_groups(data_dir / "files/gene_sets/hallmark.gmt")
    assert (len(sets), max(map(len, sets.values()))) == (50, 200)


@pytest.mark.parametrize("name", ["g.gmt", "g.json"])
def test_only_a_table_has_levels(saved, name):
    with pytest.raises(FileFormatError, match="levels= names columns of a table"):
        read_groups(saved(name), levels=["pathway"])
