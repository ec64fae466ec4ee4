"""Vectors whose names stand elsewhere, and data that is in memory."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from conftest import evaluate, row

import privplat
from privplat import InputError, Vectors
from privplat.plugins.defenses.embeddings import Embeddings

FILES = [f"img/{number}.png" for number in range(12)]
VALUES = np.arange(36, dtype=np.float32).reshape(12, 3)


def shards(count=11, **columns):
    """As clip-retrieval writes them. Shard 10 sorts before shard 2 as text."""
    for folder in ("img_emb", "text_emb", "metadata", "stats"):
        Path("out", folder).mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(12), count)):
        np.save(f"out/img_emb/img_emb_{number}.npy", VALUES[rows].astype(np.float16))
        np.save(f"out/text_emb/text_emb_{number}.npy", -VALUES[rows])
        pd.DataFrame({"image_path": FILES, **columns}).iloc[rows].reset_index(drop=True).to_parquet(
            f"out/metadata/metadata_{number}.parquet"
        )
        Path(f"out/stats/{number}.json").write_text("{}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("E.txt", "\n".join(FILES)),
        ("names.txt", "\ufeff" + "\r\n".join(FILES) + "\r\n\r\n"),
        ("E_files.csv", "\n".join(["Filename", *FILES])),
        ("ids.txt", "\n".join(["photo", *FILES])),
        ("E.json", json.dumps(FILES)),
    ],
)
def test_an_npy_file_finds_its_list_of_names(name, text):
    np.save("E.npy", VALUES)
    Path(name).write_text(text)
    read = Embeddings(file="E.npy").read()
    assert read.files == FILES and np.array_equal(read.values, VALUES)


def test_a_list_is_audited_with_its_other_columns_unless_it_is_private():
    np.save("E.npy", VALUES)
    pd.DataFrame({"file": FILES, "sex": ["f", "m"] * 6}).to_csv("list.csv", index=False)
    assert list(Embeddings(file="E.npy", files="list.csv").read().others) == ["sex"]
    assert not Embeddings(file="E.npy", files="list.csv", names="private").read().others


def test_a_bad_npy_file_or_list_gets_its_cause():
    np.save("E.npy", VALUES)
    with pytest.raises(InputError, match=r"Save them beside it as E\.txt"):
        Embeddings(file="E.npy").read()
    with pytest.raises(InputError, match="Give their list as files="):
        Embeddings(file="E.npy", names="E.txt")
    for names in (FILES[1:], [*FILES, "img/12.png"]):
        Path("E.txt").write_text("\n".join(names))
        with pytest.raises(InputError, match=f"has {len(names)} names, for 12 vectors"):
            Embeddings(file="E.npy").read()
    np.save("E.npy", np.array([{}] * 13))
    with pytest.raises(InputError, match="never unpickled"):
        Embeddings(file="E.npy").read()


@pytest.mark.parametrize("given", ["out", "out/img_emb"])
def test_shards_are_joined_by_number_with_all_that_lies_beside_them(given):
    shards(caption=["a cat", "a dog"] * 6)
    Path("out/notes.txt").write_text("who is who")
    read = Embeddings(file=given).read()
    assert read.files == FILES and np.array_equal(read.values, VALUES) and read.left_out == ["notes.txt"]
    assert list(read.others) == ["caption", "text_emb"] and np.array_equal(read.others["text_emb"], -VALUES)


def test_shards_that_do_not_fit_their_metadata_are_refused():
    shards(2)
    np.save("out/img_emb/img_emb_0.npy", VALUES[:5])
    np.save("out/img_emb/img_emb_1.npy", VALUES[5:])
    with pytest.raises(InputError, match="has 6 rows, for 5 vectors"):
        Embeddings(file="out").read()
    Path("out/metadata/metadata_1.parquet").unlink()
    with pytest.raises(InputError, match="shard 1 must have both"):
        Embeddings(file="out").read()


def test_safetensors_hold_a_matrix_or_a_tensor_for_each_image():
    values = torch.from_numpy(VALUES)
    tensors = {"embeddings": values.bfloat16(), "label": torch.arange(12), "weights": torch.ones(40, 40)}
    safetensors.torch.save_file(tensors, "a.safetensors", {"files": json.dumps(FILES)})
    read = Embeddings(file="a.safetensors").read()
    assert (read.files, list(read.others), read.left_out) == (FILES, ["label"], ["weights"])
    assert np.array_equal(read.values, VALUES)
    safetensors.torch.save_file({"image_embeds": values}, "b.safetensors")
    Path("b.txt").write_text("\n".join(FILES))
    assert privplat.inspect(pd.DataFrame({"file": FILES}), defense="embeddings:file=b.safetensors")["releases"] == {
        "embeddings:b.safetensors": {"holds": "12 vectors of 3 numbers", "joined": 12, "findings": []}
    }
    safetensors.torch.save_file(dict(zip(FILES, map(torch.clone, values), strict=True)), "c.safetensors")
    read = Embeddings(file="c.safetensors").read()
    assert np.array_equal(read.values, VALUES[[FILES.index(name) for name in read.files]])


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=120)
    return pd.DataFrame({"secret": secret}), (rng.normal(size=(120, 4)) + 8 * secret[:, None]).astype(np.float32)


def test_vectors_in_memory_join_by_order_or_by_name(people):
    table, vectors = people
    shuffled = pd.DataFrame(vectors).sample(frac=1, random_state=0)
    forms = [vectors, torch.tensor(vectors, requires_grad=True), pd.DataFrame(vectors), shuffled]
    forms += [Vectors(list(shuffled.index), shuffled.to_numpy()), (vectors, "noise:sigma=0.1")]
    for form in forms:
        (found,) = evaluate(dataset=table, defense=[form], hide="secret", attack="attribute:linear", folds=1).summary
        assert found["score"] == 1 and found["images"] == 120
    assert not any(Path().glob("*.np*"))
    with pytest.raises(InputError, match="119 rows and no file names"):
        evaluate(dataset=table, defense=vectors[1:], hide="secret")


def test_two_arrays_are_two_releases_and_no_command_repeats_them(people):
    table, vectors = people
    noise = np.random.default_rng(1).normal(size=vectors.shape)
    evaluate(dataset=table, defense=[vectors, noise], hide="secret", attack="attribute:linear", store="s")
    assert sorted(privplat.summary("s")["verdict"]) == ["inconclusive", "leak"]
    privplat.report("r.html", "s")
    assert "privplat run" not in Path("r.html").read_text()


def test_images_and_their_copies_can_be_tensors(people):
    table, _ = people
    images = torch.rand(120, 3, 16, 16, generator=torch.Generator().manual_seed(0)) / 2
    images += torch.tensor(table["secret"].to_numpy())[:, None, None, None] / 2
    copies = (images.flip(3).permute(0, 2, 3, 1) * 255).byte().numpy()
    found = evaluate(dataset=table, images=images, defense=[copies, "thumb"], hide="secret", attack="attribute:linear")
    assert [one["score"] for one in found.summary] == [1, 1] and found.summary[0]["defense"].startswith("copies:array")
    plain = evaluate(dataset=images, defense="none", attack="as-is", folds=1)
    assert row(plain.results, metric="mse")["value"] < 1e-5
    with pytest.raises(InputError, match=r"in 0\.\.1 or 0\.\.255"):
        evaluate(dataset=images - 1, defense="none")
