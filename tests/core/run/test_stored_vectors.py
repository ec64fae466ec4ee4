"""The verdict on a file of stored vectors covers all that the file holds."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cli, evaluate, make_folder, row, scores, stored
from torch import nn

import privplat
from privplat import InputError
from privplat.core.data.images import letterbox, read_image

PEOPLE = 900
SECRET, TASK = np.random.default_rng(1).integers(2, size=(2, PEOPLE))
NOISE = np.random.default_rng(2).normal(size=(PEOPLE, 4)).astype(np.float32)
USEFUL = NOISE + np.float32([3, 0, 0, 0]) * TASK[:, None].astype(np.float32)
LEAKY = USEFUL + np.float32([0, 3, 0, 0]) * SECRET[:, None].astype(np.float32)
FILES = np.array([f"{number}.png" for number in range(PEOPLE)])
EVERYONE = np.arange(PEOPLE)


def audit(values, *, files=FILES, order=EVERYONE, photos=1, more="", others=None, **options):
    """The summary of the hidden target, for a file of these rows in this order."""
    np.savez("e.npz", files=files[order], embeddings=values[order], **others or {})
    table = {"file": files, "subject": EVERYONE // photos, "secret": SECRET, "task": TASK}
    pd.DataFrame(table).to_csv("table.csv", index=False)
    study = {"dataset": "table.csv", "defense": f"embeddings:e.npz{more}", "hide": "secret", "max_leak": 0.25}
    report = evaluate(**study | {"attack": "attribute:linear", "metric": "accuracy", "folds": 1} | options)
    assert not report.failures
    return report.summary[0]


def blocked_by(summary):
    """Its obstacles, but for the suite that these quick studies leave out."""
    assert summary["verdict"] == "inconclusive"
    return [
        f"{one['message']}. {one['remedy']}"
        for one in summary["findings"]
        if one["blocks"] and one["code"] != "partial-suite"
    ]


def in_a_bit(dtype, place):
    codes = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (PEOPLE, 2), dtype)
    codes[:, 1] = codes[:, 1] & ~dtype(1 << place) | SECRET.astype(dtype) << dtype(place)
    return codes


START = np.random.default_rng(0).uniform(1.6e9, 1.7e9, PEOPLE)
HIDDEN = {
    "uint32": in_a_bit(np.uint32, 2),
    "uint64": in_a_bit(np.uint64, 0),
    "int8": in_a_bit(np.int8, 1),
    "whole floats": in_a_bit(np.int32, 3).astype(np.float64),
    "offset": np.column_stack([NOISE, 1.7e9 + 10 * SECRET]),
    "two offsets": np.column_stack([NOISE, 1.7e9 * np.sign(NOISE[:, 0]).astype(float) + 0.5 * SECRET]),
    "last bit": (START.view(np.int64) & ~1 | SECRET).view(np.float64)[:, None],
    "difference": np.column_stack([START, START + 0.1 * SECRET]),
    "tiny": np.column_stack([NOISE, 1e-60 * SECRET]),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_secret_that_float32_would_lose_is_found(name):
    summary = audit(HIDDEN[name])
    assert summary["verdict"] == "leak" and summary["score"] > 0.95


def test_packed_bits_link_people_and_stay_useful_and_slight_noise_does_not_hide_them():
    rng = np.random.default_rng(0)
    # The bits that weigh most in each byte are random.
    bits = np.dstack([rng.integers(2, size=(PEOPLE, 8, 4)), rng.integers(2, size=(PEOPLE // 3, 8, 4)).repeat(3, 0)])
    options = {"hide": "identity", "attack": "matcher:learned,gallery=released", "metric": "auc"}
    linked = audit(np.packbits(bits, axis=2)[..., 0], photos=3, **options)
    assert linked["attack"].endswith("with the bits") and linked["score"] > 0.99
    assert audit(HIDDEN["int8"], hide=[], keep="secret", max_leak=None)["score"] > 0.95
    assert audit(HIDDEN["int8"], more="+noise:sigma=0.05")["score"] > 0.95
    assert "drops bits" in blocked_by(audit(HIDDEN["uint32"], more="+noise:sigma=0.05"))[0]


@pytest.mark.parametrize(
    "column",
    [
        SECRET,
        np.array([f"{'ill' if one else 'well'} since {1900 + n}" for n, one in enumerate(SECRET)]),
        np.datetime64("2020-01-01") + 1000 * SECRET + EVERYONE,
        np.where(SECRET, np.nan, NOISE[:, 3]),
        np.stack([NOISE[:, 0], 2 * EVERYONE + SECRET]),
    ],
    ids=["number", "text", "date", "gaps", "transposed"],
)
def test_another_column_that_tells_is_a_leak_and_is_named(column):
    summary = audit(NOISE, others={"task": TASK, "Secret": column})
    assert summary["verdict"] == "leak" and summary["score"] > 0.95
    assert [flag[:38] for flag in summary["flags"]] == ["it can be told from the column Secret,"]


def test_a_file_is_cleared_again_once_the_telling_column_is_gone():
    audit(NOISE, others={"secret": SECRET})
    audit(NOISE)
    assert privplat.summary()["verdict"].tolist() == ["inconclusive"]


def test_a_secret_that_takes_the_vectors_and_a_column_together_is_found():
    summary = audit(NOISE, others={"key": SECRET ^ (NOISE[:, 0] > 0)}, attack="attribute:xgboost")
    assert summary["attack"] == "attribute:xgboost with the other columns" and summary["score"] > 0.8


def test_a_pseudonym_links_people_and_so_do_names_and_order():
    options = {"photos": 3, "hide": "identity", "attack": "matcher:cosine,gallery=released", "metric": "auc"}
    codes = np.array([f"{n:x}" for n in np.random.default_rng(0).integers(2**60, size=PEOPLE // 3)]).repeat(3)
    summary = audit(NOISE, others={"mrn": codes}, more=",names=private,order=private", **options)
    assert summary["score"] > 0.99 and "the column mrn" in summary["flags"][-1]
    shuffled = np.random.default_rng(0).permutation(PEOPLE)
    files = np.array([f"{number}_{code}.png" for number, code in zip(shuffled, codes, strict=True)])
    assert "the file names" in blocked_by(audit(NOISE, files=files, more=",order=private", **options))[0]
    assert "the row order" in blocked_by(audit(NOISE, more=",names=private", **options))[0]


@pytest.mark.parametrize(
    "name",
    ["{word}/{number}.png", "{number}{letter}.png", "scan {number} ({word}) 1.png", "{ranged}.png", "{parity}.png"],
)
def test_names_that_tell_bar_none_found_until_they_are_declared_private(name):
    def named(number, secret):
        words = {"word": ["sick", "well"][secret], "letter": "FM"[secret]}
        return name.format(number=number, ranged=5000 * secret + number, parity=2 * number + secret, **words)

    files = np.array([named(*one) for one in enumerate(SECRET)])
    (obstacle,) = blocked_by(audit(NOISE, files=files))
    assert "the file names" in obstacle and "names=private" in obstacle
    assert not blocked_by(audit(NOISE, files=files, more=",names=private"))


def test_rows_sorted_by_class_bar_none_found_until_the_order_is_declared_private():
    order = np.argsort(SECRET)
    (obstacle,) = blocked_by(audit(NOISE, order=order))
    assert "the row order" in obstacle and "order=private" in obstacle
    assert not blocked_by(audit(NOISE, order=order, more=",order=private"))


def test_a_kept_label_at_its_floor_bars_none_found():
    (obstacle,) = blocked_by(audit(np.random.default_rng(1).permutation(LEAKY), keep="task"))
    assert obstacle.startswith("the kept target task is at its floor, so the join or the pipeline may be broken")
    assert not blocked_by(audit(USEFUL, keep="task"))
    # The label itself, in the file, does not show that the vectors arrived.
    assert "at its floor" in blocked_by(audit(NOISE, keep="task", others={"task": TASK}))[0]


def test_names_that_were_sorted_apart_from_their_vectors_are_noticed_with_no_kept_label():
    order = np.argsort(FILES)
    (obstacle,) = blocked_by(audit(LEAKY[np.argsort(order)], order=order))
    assert "taken in the dataset's order" in obstacle


@pytest.mark.parametrize("split", ["development", "final"])
def test_shuffled_rows_are_not_taken_for_sorted_names_when_the_study_leaves_some_out(split):
    order, study = np.random.default_rng(0).permutation(PEOPLE), {"keep": "task", "max_leak": 0.1, "split": split}
    summary = audit(LEAKY, order=order, more="+bottleneck:vectors", **study)
    assert not any("taken in" in one["message"] for one in summary["findings"])


@pytest.mark.parametrize("filler", [0, -1, NOISE[0]], ids=["zeros", "constant", "one vector"])
def test_failed_rows_are_counted_and_the_others_are_the_headline(filler):
    failed = np.random.default_rng(0).random(PEOPLE) < 0.7
    summary = audit(np.where(failed[:, None], filler, LEAKY), folds=3)
    assert summary["score"] == pytest.approx(0.87, abs=0.07)
    assert f"{failed.sum()} of {PEOPLE} vectors are zeros" in summary["flags"][0]


@pytest.mark.parametrize("share", [1, 0.7])
def test_failing_can_itself_give_the_secret_away(share):
    failed = (SECRET == 1) & (np.random.default_rng(0).random(PEOPLE) < share)
    summary = audit(NOISE * ~failed[:, None], folds=3)
    assert summary["verdict"] == "leak" and summary["score"] == pytest.approx(share, abs=0.07)


def test_an_honest_file_passes_the_gate():
    pd.DataFrame({"file": FILES, "subject": EVERYONE, "secret": SECRET, "task": TASK}).to_csv("table.csv", index=False)
    vectors = pd.DataFrame(USEFUL * (EVERYONE[:, None] > 5)).add_prefix("e")
    vectors.assign(file=FILES, task=TASK, model="resnet").sample(frac=1, random_state=0).to_csv("e.csv")
    options = ["--hide", "secret", "--keep", "task", "--max-leak", 0.3, "--folds", 1, "--metric", "accuracy"]
    run = cli("run", "--dataset", "table.csv", "--defense", "embeddings:e.csv", *options)
    assert run.exit_code == 0 and "none-found" in run.stdout


def test_a_column_that_tells_of_the_pixels_is_a_leak():
    table = pd.read_csv(make_folder("data", subjects=30) / "labels.csv")
    np.savez("e.npz", files=table["file"].to_numpy(str), embeddings=NOISE[:60], tone=table["tone"].to_numpy(str))
    (summary,) = evaluate(dataset="data", defense="embeddings:e.npz", attack="inversion:linear").summary
    assert scores(summary)["scan of the column tone"] > 0.5 and summary["verdict"] == "leak"


def test_stored_vectors_score_as_the_encoder_that_made_them_in_whatever_order():
    def brightness(images):
        return images.mean((2, 3))

    paths = list((make_folder("data") / "img").iterdir())
    pictures = torch.from_numpy(np.stack([letterbox(read_image(path), 16) for path in paths])) / 255
    np.savez("e.npz", files=[path.name for path in paths], embeddings=brightness(pictures))
    study = {"dataset": "data", "attack": ["inversion:linear", "attribute:linear"], "hide": ["pixels", "tone"]}
    report = evaluate(defense=["embeddings:file=e.npz", brightness], **study)
    assert [one["score"] for one in report.summary[:2]] == pytest.approx([one["score"] for one in report.summary[2:]])
    assert report.summary[0]["score"] > 0.8
    chained = evaluate(**study | {"attack": "inversion:optimise"}, defense=[("embeddings:e.npz", nn.Linear(3, 2))])
    assert not chained.failures


def test_rows_that_do_not_join_are_named_and_stored_with_the_result():
    files = sorted(file.name for file in (make_folder("data") / "img").iterdir())
    np.savez("e.npz", files=["stray.png", *files[1:]], embeddings=np.random.default_rng(0).normal(size=(24, 2)))
    run = cli(
        "run", "--defense", "embeddings:e.npz", "--dataset", "data", "--hide", "tone", "--attack", "attribute:linear"
    )
    (summary,) = privplat.summary().to_dict("records")
    assert (run.exit_code, summary["images"]) == (0, 23) and "1 vectors match no file" in summary["reason"]
    assert all(name in text for name in ("stray.png", "img/0_0.png") for text in (run.stdout, str(summary["flags"])))


def test_a_table_without_images_is_attacked_for_labels_and_linkage():
    rng = np.random.default_rng(0)
    people = rng.normal(size=(60, 6)).repeat(3, axis=0)
    study = stored(people + 0.2 * rng.normal(size=people.shape), photos=3, sex=people[:, 0] > 0)
    report = evaluate(**study, hide=[], folds=1)
    (identity,) = report.summary
    assert (identity["target"], identity["verdict"], report.failures) == ("identity", "leak", [])
    assert "matcher:restored" not in scores(identity) and "did not run: the dataset has no images" in str(
        identity["flags"]
    )
    chain = ["embeddings:vectors.npz", "embeddings:vectors.npz+noise:sigma=30"]
    report = evaluate(**study | {"defense": chain}, hide="sex", attack="attribute:linear")
    assert [one["verdict"] for one in report.summary] == ["leak", "inconclusive"]
    assert row(report.summary, verdict="leak")["size"] == 0
    for options, message in (
        ({"hide": "pixels"}, "pixels cannot be a target"),
        ({"defense": "blur"}, "blur needs images"),
        ({"defense": "none+embeddings:vectors.npz", "dataset": make_folder("data")}, "must come first"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(**study | options)
