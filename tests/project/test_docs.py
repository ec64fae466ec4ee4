import re
import shlex

import pytest
from conftest import ROOT, cli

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
    run = cli(*arguments, "--size", 16, "--folds", 1)
    assert run.exit_code == 0 and "Summary" in run.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-").replace(":", "") for heading in headings]
