import re
import runpy
import shlex

import pytest
import torch
from conftest import ROOT, cli, evaluate, row
from torchvision.models import resnet18
from torchvision.transforms import Normalize

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
BLOCKS = [block for page in PAGES for block in BLOCK.findall(page.read_text())]


@pytest.mark.parametrize(("file", "text"), [pytest.param(file, text, id=file) for file, _, text in BLOCKS if file])
def test_quoted_files_are_the_real_ones(file, text):
    assert text == (ROOT / file).read_text()


@pytest.mark.parametrize(
    "code", [text for file, language, text in BLOCKS if language == "python" and not file], ids=len
)
def test_python_examples_run(code):
    namespace = {"__name__": "example"}
    exec(code, namespace)
    assert len(namespace["frame"]) and not namespace["frame"].attrs["failures"]


@pytest.mark.parametrize(
    "command",
    sorted({c for page in PAGES for c in re.findall(r"privplat (run [^`\n]*examples/[^`\n]*)", page.read_text())}),
)
def test_commands_on_the_examples_run(command):
    arguments = [ROOT / word if word.startswith("examples/") else word for word in shlex.split(command)]
    if "checkpoint=mine.pt" in command:
        torch.save(resnet18(num_classes=128).state_dict(), "mine.pt")
    if "--attack" not in command and ".toml" not in command:  # The whole suite has tests of its own.
        arguments += ["--attack", "inversion:linear", "--attack", "attribute:linear"]
    run = cli(*arguments, *["--size", 16] * ("--size" not in arguments), "--folds", 1)
    assert run.exit_code == 0 and "Audited: " in run.stdout


def test_the_checkpoint_example_releases_what_the_checkpoint_computes():
    network, images = resnet18(num_classes=128), torch.rand(4, 3, 32, 32)
    network(images)  # Batch norm's statistics are part of a checkpoint.
    torch.save(network.state_dict(), "mine.pt")
    defense = runpy.run_path(str(ROOT / "examples/networks/my_encoder.py"))["MyEncoder"](checkpoint="mine.pt")
    normalised = Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images)
    assert torch.allclose(defense.release(images), network.eval()(normalised), atol=1e-5)


def test_the_training_example_learns_the_kept_label():
    options = {"plugins_dir": ROOT / "examples/networks", "attack": "attribute:linear", "keep": "eye", "folds": 1}
    found = evaluate(defense="task-code:code=2", dataset="phantom:subjects=60,photos=2", **options)
    assert not found.failures and row(found.results, metric="accuracy")["value"] > 0.8  # Untrained: 0.35.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-").replace(":", "") for heading in headings]
