"""Results follow the pretrained weights that made them. The weights come from a hub of the test's own."""

import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from conftest import PLANTED, evaluate
from huggingface_hub import constants

import privplat
from privplat import Attack, PrivplatError
from privplat.toolkit.backbones import Backbone

TINY = "test_resnet.r160_in1k"
STUDY = {"dataset": "tones:subjects=24", "hide": "tone", "metric": "accuracy", "folds": 1}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", hashlib.sha1(self.server.weights).hexdigest())
        self.send_header("ETag", hashlib.sha256(self.server.weights).hexdigest())
        self.send_header("Content-Length", str(len(self.server.weights)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.weights)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts weights on the hub: with a gain of 0, a network that sees nothing."""

    def weights(gain):
        torch.manual_seed(0)
        state = timm.create_model(TINY).state_dict()
        server.weights = safetensors.torch.save({name: gain * value for name, value in state.items()})

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield weights
        server.shutdown()


def network():
    return Backbone(TINY, 0, 32, True).frozen(torch.device("cpu"))


class Nearest(Attack):
    """It makes its network itself, so no plan shows which weights it needs."""

    name = "nearest"
    targets = ("label",)
    specialist = True
    kept = None

    def guess(self, task):
        features = Nearest.kept or network()
        nearest = torch.cdist(features(task.victims[:]), features(task.learn_release[:])).argmin(1)
        return torch.eye(2)[task.learn.labels["tone"][nearest]]


@pytest.mark.parametrize("kept", [False, True])
def test_new_weights_under_the_same_name_recompute_what_used_them(kept, publish, monkeypatch):
    study = STUDY | {"defense": "none", "attack": Nearest}
    publish(0)
    if kept:
        monkeypatch.setattr(Nearest, "kept", network())
    else:
        assert privplat.dry_run(**study, plugins_dir=PLANTED)["if_it_fits"] and not Path("hub").exists()
    first = evaluate(**study)
    assert first.summary[0]["score"] == 0
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert evaluate(**study).steps["computed"] == 0

    publish(1)
    fetched = network()
    monkeypatch.setattr(Nearest, "kept", fetched if kept else None)
    second = evaluate(**study)
    assert second.summary[0]["score"] == privplat.summary()["score"].item() == 1
    assert second.steps["computed"] == 3  # The attack, its score and its metric.
    assert evaluate(**study).steps["computed"] == 0


def test_a_run_that_fetches_new_weights_does_not_mix_them_with_the_old(publish):
    study = STUDY | {"defense": "none", "attack": Nearest}
    publish(0)
    evaluate(**study)
    publish(1)
    study["defense"] = ["none", "negative"]
    with pytest.raises(PrivplatError, match=f"the weights timm/{TINY}:model.safetensors changed during the run"):
        evaluate(**study)
    assert [row["score"] for row in evaluate(**study).summary] == [1, 1]


def test_weights_that_were_deleted_are_fetched_again_before_a_result_is_trusted(publish):
    study = STUDY | {"defense": "none", "attack": Nearest, "folds": 3}
    publish(0)
    evaluate(**study)
    shutil.rmtree("hub")
    assert evaluate(**study).steps["computed"] == 1
    shutil.rmtree("hub")
    publish(1)
    assert evaluate(**study).summary[0]["score"] == 1
