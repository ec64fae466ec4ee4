"""Files of stored vectors, as people save them, are read exactly or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes, unsigned_integer_dtypes

from privplat import InputError, Listing, Vectors
from privplat.core.data.stored import precision
from privplat.core.data.stored.failures import failure_kinds
from privplat.core.data.stored.join import join_vectors
from privplat.core.data.stored.vectors import contents_of
from privplat.plugins.defenses.embeddings import Embeddings


def join(vectors, files, label, columns=()):
    return join_vectors(vectors, Listing(files, None, labels=dict.fromkeys(columns, ())), label)


def contents(name, files=None):
    files = files or FILES
    joined = join(Embeddings(file=name).read(), files, "e")
    return contents_of(joined, np.flatnonzero(joined.found), files, np.arange(joined.found.sum()))


def listed(cells):
    pd.DataFrame({"file": range(len(cells)), "embedding": cells}).to_csv("e.csv", index=False)
    return Embeddings(file="e.csv").read().values


FILES = ["a.png", "b.png", "c.png"]
VALUES = np.array([[0.5, -1], [1.25, 2e-9], [3, 4]])
WIDE = pd.DataFrame({"file": FILES, "e0": VALUES[:, 0], "e1": VALUES[:, 1]})
SAVED = {
    "plain.npz": lambda path: np.savez(path, files=FILES, embeddings=VALUES),
    "bytes.npz": lambda path: np.savez_compressed(path, Files=np.array(FILES, "S"), Embeddings=VALUES[:, None]),
    "noted.npz": lambda path: np.savez(path, files=FILES, embeddings=VALUES, model="resnet18", classes=["cat", "dog"]),
    "plain.csv": lambda path: WIDE.to_csv(path, index=False),
    "indexed.CSV": lambda path: WIDE.rename(columns={"file": "Filename", "e0": "x", "e1": "y"}).to_csv(path),
    "german.csv": lambda path: WIDE.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "labelled.csv": lambda path: WIDE.assign(subject=[1, 2, 3], grade=[0, 1, 0]).to_csv(path, index=False),
    "lists.csv": lambda path: pd.DataFrame({"file": FILES, "embedding": VALUES.tolist()}).to_csv(path, index=False),
    "arrays.csv": lambda path: pd.DataFrame({"file": FILES, "embedding": list(VALUES)}).to_csv(path, index=False),
    "text.parquet": lambda path: WIDE.astype(str).to_parquet(path),
    "wide.parquet": lambda path: WIDE.to_parquet(path),
    "indexed.parquet": lambda path: pd.DataFrame(VALUES, FILES).to_parquet(path),
    "lists.parquet": lambda path: pd.DataFrame({"files": FILES, "embeddings": list(VALUES)}, [5, 1, 2]).to_parquet(
        path
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_vectors_read_the_same_however_they_were_saved(name):
    SAVED[name](name)
    found = contents(name, FILES[::-1])
    assert np.array_equal(found.values, VALUES[::-1].astype(np.float32)) and not found.findings


def with_attributes(path):
    table = WIDE.copy()
    table.attrs = {"hiv": dict.fromkeys(range(50), "yes")}
    table.to_parquet(path)


def two_sheets(path):
    with pd.ExcelWriter(path) as book:
        WIDE.to_excel(book, index=False)
        pd.DataFrame({"hiv": [1, 0, 1]}).to_excel(book, sheet_name="key")


@pytest.mark.parametrize(
    ("name", "save", "doubt"),
    [
        ("e.npz", lambda path: np.savez(path, files=FILES, embeddings=VALUES, patches=np.ones(70)), "not audited"),
        (
            "e.npz",
            lambda path: np.savez(path, files=FILES, embeddings=VALUES, sex=np.array(FILES, object)),
            "not audited",
        ),
        ("e.parquet", with_attributes, "not audited"),
        ("e.csv", lambda path: pd.concat([WIDE.assign(value=1), WIDE.assign(value=2)]).to_csv(path), "not audited"),
        ("e.xlsx", two_sheets, "not audited"),
        ("e.parquet", lambda path: WIDE.assign(image=[b"a", b"b", b"c"]).to_parquet(path), "not audited"),
        (
            "e.csv",
            lambda path: WIDE.assign(file=[f"train/{n}" for n in FILES]).to_csv(path),
            "their folders or names differ",
        ),
        ("e.csv", lambda path: WIDE.replace("c.png", "d.png").to_csv(path), "1 vectors match no file"),
    ],
)
def test_a_file_that_is_not_wholly_and_surely_audited_is_doubted(name, save, doubt):
    save(name)
    (found,) = [one for one in contents(name, [f"test/{file}" for file in FILES]).findings if one["blocks"]]
    assert doubt in found["message"]


def test_the_widest_numbered_columns_and_long_printed_arrays_are_the_vectors():
    pd.DataFrame({"file": FILES, "x1": 8, "x2": 9} | {f"resnet50_{n}": n + 1 for n in range(4)}).to_csv("a.csv")
    pd.DataFrame({"file": FILES, "id": [4, 5, 6], "emb": [np.arange(500.0)] * 3}).to_csv("b.csv")
    assert [Embeddings(file=name).read().values[0].tolist() for name in ("a.csv", "b.csv")] == [
        [1, 2, 3, 4],
        [*range(500)],
    ]


BROKEN = {
    "objects.npz": (lambda p: np.savez(p, files=np.array(FILES, object), embeddings=VALUES), "never unpickled"),
    "unnamed.npz": (lambda p: np.savez(p, FILES, VALUES), "must hold the arrays files and embeddings"),
    "short.npz": (lambda p: np.savez(p, files=FILES, embeddings=VALUES[:2]), "3 file names, but vectors of shape"),
    "nan.npz": (lambda p: np.savez(p, files=FILES, embeddings=VALUES * [[1], [np.nan], [1]]), "infinity: b.png"),
    "twice.npz": (lambda p: np.savez(p, files=["a.png", "b.png", "A.PNG"], embeddings=VALUES), "different vectors: a"),
    "others.npz": (lambda p: np.savez(p, files=["x", "y", "z"], embeddings=VALUES), "none of its names"),
    "page.npz": (lambda p: Path(p).write_text("<html>"), "not an .npz file"),
    "page.parquet": (lambda p: Path(p).write_text("<html>"), "not a Parquet file"),
    "gap.csv": (lambda p: WIDE.replace(3, None).to_csv(p, index=False), r"not a number: line 4 \(c.png\)"),
    "bare.npy": (lambda p: np.save(p, VALUES), "holds no file names"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_vectors_that_cannot_be_used_are_refused_with_the_cause(name):
    save, message = BROKEN[name]
    save(name)
    with pytest.raises(InputError, match=message):
        join(Embeddings(file=name).read(), FILES, "e")


def test_names_join_through_folders_slashes_case_and_suffixes_but_never_by_guessing():
    files = ["p1/left.jpg", "p2/left.jpg", "Images/7/7_r1.jpg", "x/1.2.840.png", "p3/left.jpg"]
    names = ["D:\\scans\\P2\\LEFT.JPG", "./p1/left.png", "train/7/7_r1.jpg", "1.2.840", "p4/left.jpg"]
    result = join(Vectors(names, np.arange(5)), files, "e")
    assert result.source[:4].tolist() == [1, 0, 2, 3] and result.found.tolist() == [True] * 4 + [False]
    assert [one["message"].rpartition(" ")[2] for one in result.findings[1:]] == ["p4/left.jpg", "p3/left.jpg"]
    with pytest.raises(InputError, match=r"fit several images, so give their folders too: left\.jpg"):
        join(Vectors(["left.jpg"], np.ones(1)), files, "e")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5;-1,25", "2;3,5"], [[0.5, -1.25], [2, 3.5]]),
        (["[0,5 -1,25]", "[2 3,5e-1]"], [[0.5, -1.25], [2, 0.35]]),
        (["[0,5, -1,25]", "[2,0, 3,5]"], [[0.5, -1.25], [2, 3.5]]),
        (["0,5", "-1"], [[0.5], [-1]]),
        (["[12,5]", "[3,40]"], [[12, 5], [3, 40]]),
        (["12,5,-7", "3,40,0"], [[12, 5, -7], [3, 40, 0]]),
        (["0.5,1", "2,3"], [[0.5, 1], [2, 3]]),
        (["[[1,2], [3,4]]"], [[1, 2, 3, 4]]),
        (["0110", "1001"], [[0, 1, 1, 0], [1, 0, 0, 1]]),
        (["1" * 70, "101"], [[1] * 70, [0] * 67 + [1, 0, 1]]),
        (["[True False]", "[False False]"], [[1, 0], [0, 0]]),
        ([f"[{2**64 - 1}, 1]", f"[{2**53 + 1}, 0]"], [[2**64 - 1, 1], [2**53 + 1, 0]]),
    ],
)
def test_a_cell_is_read_as_it_was_meant(cells, values):
    assert listed(cells).tolist() == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0,05,1,25", "2,5,3,5"], "both decimal and between numbers"),
        (["0,512,1,257,2,941,0,333"] * 5, "both decimal and between numbers"),
        ([str(2**70), "5"], "more than 64 bits"),
        (["1.200,5", "2.500,25"], "thousands separators or brackets"),
        (["(1.25)", "2.5"], "thousands separators or brackets: write it plainly: line 2"),
        (["[0.1 0.2 ... 0.9]"], "not a number"),
        (["a3f0", "1e50"], "not a number: line 2"),
        (["[1 2]", "[1 2]", "[1]"], "does not have 2 numbers: line 4"),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        listed(cells)


@pytest.mark.parametrize(
    ("text", "values", "others"),
    [
        ("file,,\na,5,6\nb,7,8", [[5, 6], [7, 8]], []),
        ("file,embedding,,\na,4,5,6\nb,9,7,8", [[4, 5, 6], [9, 7, 8]], []),
        (",file,,\n0,a,5,6\n1,b,7,8", [[5, 6], [7, 8]], ["1 (no header)"]),
        ("file,e0,e1,\na,5,6,ill\nb,7,8,well", [[5, 6], [7, 8]], ["4 (no header)"]),
        ("file,e0,e1,e2,dx1,dx2\na,5,6,7,x,y\nb,7,8,9,y,y", [[5, 6, 7], [7, 8, 9]], ["dx1", "dx2"]),
        (f"file,e0,e1\na,0.5,{2**60}\nb,1,{2**60 + 1}", [[0.5, 2**60], [1, 2**60]], ["e1"]),
    ],
)
def test_no_column_is_dropped(text, values, others):
    Path("e.csv").write_text(text)
    vectors = Embeddings(file="e.csv").read()
    assert (vectors.values.tolist(), list(vectors.others)) == (values, others)


@given(arrays(st.one_of(integer_dtypes(endianness="="), unsigned_integer_dtypes(endianness="=")), (12, 2)))
def test_the_bits_of_integers_are_all_there(integers):
    codes = precision.codes(integers)
    found = {tuple(column > 0) for column in precision.bits(codes).T}
    wanted = np.unpackbits(np.ascontiguousarray(codes).view(np.uint8), axis=1).T > 0
    assert found == {tuple(column) for column in wanted if 0 < column.sum() < 12}
    assert codes.shape[1] == sum(len(set(column)) > 2 for column in integers.T.tolist())


@pytest.mark.parametrize(
    ("offset", "step"), [(1.7e9, 10.0), (-1e15, 1.0), (0.0, 1e-200), (0.0, 1e200), (np.uint64(2**63), np.uint64(1))]
)
def test_the_cast_to_float32_keeps_a_columns_shape_and_leaves_ordinary_ones_alone(offset, step):
    steps = np.random.default_rng(0).integers(0, 5, 50).astype(np.asarray(step).dtype)
    cast = precision.as_float32(np.column_stack([offset + step * steps, steps + 3]))
    assert np.corrcoef(cast[:, 0], steps)[0, 1] == pytest.approx(1) and np.array_equal(cast[:, 1], steps + 3)


def test_failed_rows_are_told_from_a_release_of_a_few_codes_and_from_one_vector_for_each_person():
    rng, people = np.random.default_rng(0), np.arange(300)
    vectors = rng.normal(size=(300, 8))
    assert not failure_kinds(np.eye(8)[rng.integers(8, size=300)] * (people[:, None] > 30), people).any()
    assert not failure_kinds(vectors[people // 10], people // 10).any()
    vectors[0], vectors[1], vectors[2:20] = 0, -1, vectors[2]
    assert np.flatnonzero(failure_kinds(vectors, people)).tolist() == list(range(20))


def test_gaps_in_a_category_and_the_number_of_an_images_rows_reach_the_scans():
    table = WIDE.assign(dx=pd.Categorical(["ill", None, None]))
    pd.concat([table, table[1:2]], ignore_index=True).to_parquet("e.parquet")
    dx, copies = contents("e.parquet").columns.values()
    assert (dx[0] != dx[1]).any() and (dx[1] == dx[2]).all() and copies[:, 0].tolist() == [1, 2, 1]


def test_a_column_of_the_dataset_is_no_part_of_the_vectors():
    pd.DataFrame({"file": FILES, "x": [1, 2, 3], "Grade": [0, 1, 0], "y": [4, 5, 6]}).to_csv("e.csv", index=False)
    vectors = join(Embeddings(file="e.csv").read(), FILES, "e", ["grade"]).release
    assert vectors.values.tolist() == [[1, 4], [2, 5], [3, 6]] and vectors.others["Grade"].tolist() == [0, 1, 0]
