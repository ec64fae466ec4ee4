import functools
import http.server
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pooch
import pytest
import torch.nn.functional as F
from hypothesis import settings
from PIL import Image
from typer.testing import CliRunner

from privplat import api
from privplat.cli.main import app
from privplat.plugins.datasets import phantom
from privplat.plugins.models.pretrained import Foundation

ROOT = Path(__file__).parents[1]
PLANTED = ROOT / "tests" / "support" / "planted"
SAVED = ROOT / "tests" / "saved"
HOSTILE = "=<img src=x onerror=alert(1)>*a*|$b$ \\input{c}:red[d]"

# Most tests draw the same few people, which would take a sixth of their time.
phantom.photograph = functools.lru_cache(2000)(phantom.photograph)

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test touches the user's store, and data and face recognisers come from a test's own server or not at all."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PRIVPLAT_STORE", raising=False)
    monkeypatch.setenv("PRIVPLAT_DOWNLOADS", str(tmp_path / "downloads"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    retrieve = pooch.retrieve

    def from_loopback(url, *arguments):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        return retrieve(url, *arguments)

    def offline(*arguments):
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", from_loopback)
    hub = SimpleNamespace(hf_hub_download=offline, try_to_load_from_cache=lambda *arguments: None)
    monkeypatch.setattr("privplat.toolkit.files.huggingface_hub", hub)


@pytest.fixture(autouse=True)
def quick_views(request, monkeypatch):
    """Thumbnails stand in for CLIP's and DINOv2's features, which are slow, unless a test is marked `foundation`."""
    if not request.node.get_closest_marker("foundation"):
        monkeypatch.setattr(Foundation, "apply", lambda self, images: F.adaptive_avg_pool2d(images, 4).flatten(1))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder, and its address on a loopback server."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("PRIVPLAT_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data in {folder}: set PRIVPLAT_TEST_DATA")
    return folder


@pytest.fixture
def brief_training(monkeypatch):
    """For tests in which the fine-tuned networks must run, but need not learn."""
    monkeypatch.setattr("privplat.toolkit.backbones.FEWEST_STEPS", 1)


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    """A store with two settings, a sweep, a failure, a third party's plugins, and names that look like markup."""
    folder = make_folder(tmp_path_factory.mktemp("filled") / "data", subjects=18)
    table = folder / "labels.csv"
    table.write_text(table.read_text().replace("tone", HOSTILE).replace("dark", f"{HOSTILE} dark"))
    store = folder.parent / "store"
    common = {"store": store, "plugins_dir": [PLANTED, PLANTED.parent / "third_party"], "folds": 1}
    evaluate(dataset=folder, defense="thumb", attack="attribute:linear", hide=HOSTILE, **common)
    evaluate(
        dataset="phantom:subjects=45,photos=2",
        defense=["none", "thumb:side=1/4/2", "colorspace:epochs=2"],
        attack=["inversion:linear", "inversion:decoder,epochs=2", "attribute:linear", "matcher:learned", "grey:jam=0"],
        hide=["pixels", "identity"],
        keep="eye",
        **common,
    )
    failing = {"defense": "thumb:side=2", "attack": "grey:jam=1", "hide": "pixels"}
    evaluate(dataset="phantom:subjects=45,photos=2", **failing, **common)
    return store


def evaluate(**options):
    """A small, quick study, with the planted plugins at hand."""
    small = {"dataset": "phantom:subjects=30,photos=2", "size": 16, "plugins_dir": PLANTED, "device": "cpu"}
    if "keep" not in options:
        small["hide"] = "pixels"
    return api.evaluate(progress=False, **small | options)


def row(rows, **wanted):
    (found,) = [candidate for candidate in rows if all(candidate[key] == value for key, value in wanted.items())]
    return found


def scores(summary):
    return {one["attack"]: one["score"] for one in summary["attackers"]}


def stored(vectors, photos=1, **labels):
    """The options of a study of these vectors, with a table and no images."""
    files = [f"{number:05}.png" for number in range(len(vectors))]
    np.savez("vectors.npz", files=files, embeddings=vectors)
    pd.DataFrame({"file": files, "subject": np.arange(len(files)) // photos, **labels}).to_csv("table.csv", index=False)
    return {"dataset": "table.csv", "defense": "embeddings:file=vectors.npz"}


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def write_plugin(folder, name, source):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text("import torch\nfrom privplat import *\n" + textwrap.dedent(source))
    return folder


def make_folder(folder, subjects=12, photos=2):
    """Noise images whose brightness tells the label `tone`."""
    folder = Path(folder)
    (folder / "img").mkdir(parents=True)
    rng = np.random.default_rng(0)
    lines = ["file,subject,tone"]
    for subject in range(subjects):
        for photo in range(photos):
            light = (subject + photo) % 2
            pixels = rng.integers(0, 100, (16, 16, 3)) + 150 * light
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "img" / f"{subject}_{photo}.png")
            lines.append(f"img/{subject}_{photo}.png,s{subject},{'light' if light else 'dark'}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder
