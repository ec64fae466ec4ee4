"""A user's own encoder, and vectors that were stored elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from conftest import cli, evaluate, make_folder, row, scores, stored
from torch import nn

import privplat
from privplat import Attack, InputError, Vectors
from privplat.core.images import letterbox, read_image
from privplat.core.joining import join
from privplat.plugins.defenses.embeddings import Embeddings
from privplat.toolkit.programs import joined


def released(defense, **options):
    """The victims' vectors of all folds, in a fixed order."""
    seen = []

    class Look(Attack):
        name, targets, specialist = "look", ("label",), True

        def guess(self, task):
            seen.append(task.victims[:])
            return torch.zeros(len(task.victims), 2)

    report = evaluate(**{"dataset": "data", "defense": defense, "attack": Look, "hide": "tone"} | options)
    assert not report.failures
    return ordered(torch.cat(seen))


def ordered(vectors):
    return vectors[vectors[:, 0].argsort()].detach().numpy()


def pictures(side):
    return torch.tensor(np.stack([letterbox(read_image(file), side) for file in Path("data/img").iterdir()])) / 255


def network(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers)


@pytest.fixture(autouse=True)
def data(isolated):
    return make_folder("data")


def test_a_timm_model_sees_images_at_its_own_size_whatever_the_studys():
    model = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model((pictures(224) - mean) / deviation).detach()
    ours = released("encoder:model=timm/mobilenetv3_small_100.lamb_in1k")
    assert torch.cdist(torch.tensor(ours), expected).amin(0).max() < 1e-3 * expected.norm(dim=1).min()


@pytest.mark.parametrize("batch", [1, 5, "any"])
def test_an_exported_program_runs_whatever_batch_it_was_exported_for(batch):
    model, free = network().eval(), [{0: torch.export.Dim.DYNAMIC}] if batch == "any" else None
    program = torch.export.export(model, (torch.rand(2 if free else batch, 3, 24, 24),), dynamic_shapes=free)
    torch.export.save(program, "model.pt2")
    expected = model((pictures(24) - 0.5) / 0.5)
    assert released("encoder:model.pt2,normalize=half") == pytest.approx(ordered(expected), abs=1e-5)


def test_an_onnx_model_gives_all_its_outputs_and_new_weights_beside_it_are_noticed():
    class Keras(nn.Module):
        def __init__(self, seed):
            super().__init__()
            self.inner = network(seed)

        def forward(self, images):
            return self.inner(images.permute(0, 3, 1, 2)), images.amax((1, 2))

    model = Keras(0).eval()
    torch.onnx.export(model, (torch.rand(1, 20, 20, 3),), "model.onnx", external_data=True, verbose=False)
    expected = torch.cat(model(pictures(20).permute(0, 2, 3, 1)), dim=1)
    assert released("encoder:model=model.onnx") == pytest.approx(ordered(expected), abs=1e-5)
    study = {"dataset": "data", "defense": "encoder:model=model.onnx", "attack": "attribute:linear", "hide": "tone"}
    assert [evaluate(**study).steps["computed"] > 0 for _ in range(2)] == [True, False]
    Path("model.onnx.data").write_bytes(bytes(Path("model.onnx.data").stat().st_size))
    assert evaluate(**study).steps["computed"] > 0


def test_any_callable_is_a_defense_and_a_module_is_audited_in_eval_mode_and_left_alone():
    model = network()
    assert released(model) == pytest.approx(ordered(network().eval()(pictures(16))), abs=1e-5)
    assert model.training
    defenses = [lambda images: images.mean((2, 3), keepdim=True), (lambda images: images[:, 0, 0], "noise:sigma=99")]
    report = evaluate(dataset="data", defense=defenses, attack="attribute:linear", hide="tone")
    assert [(one["defense"], one["verdict"]) for one in report.summary] == [
        ("lambda", "leak"),
        ("lambda-2+noise:sigma=99.0", "inconclusive"),
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet81.a1_in1k", "Did you mean 'resnet18.a1_in1k'"),
        ("gone.onnx", "does not exist"),
        ("page.onnx", "not an ONNX model"),
        ("pickled.pt", "not a program saved by torch.export.save"),
        ("training.pt2", "training mode"),
        ("grey.pt2", "square RGB images, but takes [2, 1, 16, 16]"),
        ("resnet18,normalize=half", "normalises its own input"),
    ],
)
def test_a_model_that_cannot_be_audited_is_refused_before_any_training(model, message):
    Path("page.onnx").write_text("<html>")
    torch.save(network(), "pickled.pt")
    for name, module, channels in (("training.pt2", network(), 3), ("grey.pt2", nn.Flatten(), 1)):
        if name == model:
            torch.export.save(torch.export.export(module, (torch.rand(2, channels, 16, 16),)), name)
    run = cli("run", "--defense", f"encoder:model={model}", "--dataset", "data")
    assert run.exit_code == 2 and message in run.stderr and not Path(".privplat").exists()


FILES = ["a.png", "b.png", "c.png"]
VALUES = np.array([[0.5, -1], [1.25, 2e-9], [3, 4]])
WIDE = pd.DataFrame({"file": FILES, "e0": VALUES[:, 0], "e1": VALUES[:, 1]})
SAVED = {
    "plain.npz": lambda path: np.savez(path, files=FILES, embeddings=VALUES),
    "bytes.npz": lambda path: np.savez_compressed(path, Files=np.array(FILES, "S"), Embeddings=VALUES[:, None]),
    "plain.csv": lambda path: WIDE.to_csv(path, index=False),
    "indexed.CSV": lambda path: WIDE.rename(columns={"file": "Filename", "e0": "x", "e1": "y"}).to_csv(path),
    "german.csv": lambda path: WIDE.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "labelled.csv": lambda path: WIDE.assign(subject=[1, 2, 3], grade=[0, 1, 0]).to_csv(path, index=False),
    "lists.csv": lambda path: pd.DataFrame({"file": FILES, "embedding": VALUES.tolist()}).to_csv(path, index=False),
    "arrays.csv": lambda path: pd.DataFrame({"file": FILES, "embedding": list(VALUES)}).to_csv(path, index=False),
    "wide.parquet": lambda path: WIDE.to_parquet(path),
    "indexed.parquet": lambda path: pd.DataFrame(VALUES, FILES).to_parquet(path),
    "lists.parquet": lambda path: pd.DataFrame({"files": FILES, "embeddings": list(VALUES)}, [5, 1, 2]).to_parquet(
        path
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_vectors_read_the_same_however_they_were_saved(name):
    SAVED[name](name)
    vectors = Embeddings(file=name).read()
    assert np.array_equal(join(vectors, FILES[::-1], "e").values, VALUES[::-1].astype(np.float32))
    assert not join(vectors, FILES, "e", ["Grade"]).doubts


@pytest.mark.parametrize(
    ("name", "save", "doubt"),
    [
        ("e.npz", lambda path: np.savez(path, files=FILES, embeddings=VALUES, patches=VALUES), "not audited"),
        ("e.parquet", lambda path: WIDE.assign(tokens=list(VALUES)).to_parquet(path), "not audited"),
        ("e.csv", lambda path: WIDE.assign(file=[f"train/{n}" for n in FILES]).to_csv(path), "the wrong images"),
        ("e.csv", lambda path: WIDE.replace("c.png", "d.png").to_csv(path), "33% of the vectors"),
    ],
)
def test_a_file_that_is_not_wholly_and_surely_audited_is_doubted(name, save, doubt):
    save(name)
    (found,) = join(Embeddings(file=name).read(), [f"test/{file}" for file in FILES], "e").doubts
    assert doubt in found


def test_all_numbered_columns_and_long_printed_arrays_are_read():
    pd.DataFrame({"file": FILES, "resnet50_0": 1, "resnet50_1": 2, "umap1": 3, "umap2": 4}).to_csv("a.csv")
    pd.DataFrame({"file": FILES, "embedding": [np.arange(500.0)] * 3}).to_csv("b.csv")
    assert [Embeddings(file=name).read().values[0].tolist() for name in ("a.csv", "b.csv")] == [
        [1, 2, 3, 4],
        [*range(500)],
    ]


def test_no_output_of_a_program_is_dropped():
    assert joined([torch.ones(5), torch.ones(1, 2)], 1).shape == (1, 7)
    with pytest.raises(InputError, match="a row for each of 3 images"):
        joined([torch.ones(5, 3), torch.ones(3, 2)], 3)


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
    "bare.npy": (lambda p: np.save(p, VALUES), "from .npz, .csv or .parquet"),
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
    assert result.values[:4, 0].tolist() == [1, 0, 2, 3] and result.found.tolist() == [True] * 4 + [False]
    assert [remark.rpartition(" ")[2] for remark in result.remarks[1:]] == ["p4/left.jpg", "p3/left.jpg"]
    with pytest.raises(InputError, match=r"fit several images, so give their folders too: left\.jpg"):
        join(Vectors(["left.jpg"], np.ones(1)), files, "e")


def test_stored_vectors_score_as_the_encoder_that_made_them_in_whatever_order():
    def brightness(images):
        return images.mean((2, 3))

    files = [file.name for file in Path("data/img").iterdir()]
    np.savez("e.npz", files=files, embeddings=brightness(pictures(16)))
    study = {"dataset": "data", "attack": ["inversion:linear", "attribute:linear"], "hide": ["pixels", "tone"]}
    report = evaluate(defense=["embeddings:file=e.npz", brightness], **study)
    assert [one["score"] for one in report.summary[:2]] == pytest.approx([one["score"] for one in report.summary[2:]])
    assert report.summary[0]["score"] > 0.8
    chained = evaluate(**study | {"attack": "inversion:optimise"}, defense=[("embeddings:e.npz", nn.Linear(3, 2))])
    assert not chained.failures


def test_rows_that_do_not_join_are_named_and_stored_with_the_result():
    files = sorted(file.name for file in Path("data/img").iterdir())
    np.savez("e.npz", files=["stray.png", *files[1:]], embeddings=np.random.default_rng(0).normal(size=(24, 2)))
    run = cli(
        "run", "--defense", "embeddings:e.npz", "--dataset", "data", "--hide", "tone", "--attack", "attribute:linear"
    )
    (summary,) = privplat.summary().to_dict("records")
    assert (run.exit_code, summary["images"]) == (0, 23) and "4% of the vectors are not audited" in summary["reason"]
    assert all(name in text for name in ("stray.png", "img/0_0.png") for text in (run.stderr, str(summary["flags"])))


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
        ({"defense": "none+embeddings:vectors.npz", "dataset": "data"}, "must come first"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(**study | options)
