"""An error in a plugin names its author's line, and --debug gives the traceback."""

from types import SimpleNamespace

import pytest
from conftest import cli, make_folder, write_plugin

from privplat.errors import describe

MINE = """
    class Mine(Defense):
        name = "mine"
        at: str = ""
        def check(self):
            if self.at == "check": {}["absent"]
        def uses(self, hide, keep):
            return {}["absent"] if self.at == "uses" else {}
        def fit(self, data):
            if self.at == "fit": data.column("absent")
        def load(self, state):
            if self.at == "load": {}["absent"]
        def release(self, images):
            return torch.nn.Linear(5, 5)(images) if self.at == "release" else images
    class Guess(Attack):
        name, targets = "guess", ("pixels",)
        def guess(self, task): return 1 / 0
    class Data(Dataset):
        name = "data"
        def load(self): return 1 / 0
    @hookimpl
    def privplat_defenses(): return [Mine]
    @hookimpl
    def privplat_attacks(): return [Guess]
    @hookimpl
    def privplat_datasets(): return [Data]
"""
SMALL = "--dataset phantom:subjects=30 --size 16 --hide pixels"
RUN = f"run {SMALL} --folds 2 --attack guess --defense"


@pytest.mark.parametrize(
    ("command", "marker"),
    [
        *((f"{RUN} mine:at={at}", f'== "{at}"') for at in ("check", "uses", "fit", "release")),
        (f"{RUN} none", "def guess"),
        ("inspect data", "def load(self):"),
        (f"export --out a.safetensors {SMALL} --defense mine:at=uses", '== "uses"'),
        (f"protect photos/img --out out {SMALL} --defense mine:at=release", '== "release"'),
        (f"protect photos/img --out out {SMALL} --defense mine:at=load", '== "load"'),
    ],
)
def test_the_authors_line_is_named_and_debug_adds_the_traceback_once(command, marker):
    make_folder("photos", subjects=1)
    lines = (write_plugin("plugins", "mine", MINE) / "mine.py").read_text().splitlines()
    (line,) = [number for number, text in enumerate(lines, 1) if marker in text]
    plain, debug = (cli(*command.split(), "--plugins-dir", "plugins", *more) for more in ([], ["--debug"]))
    assert plain.exit_code in (1, 2) and f"(mine.py:{line})" in plain.stderr and "Traceback" not in plain.stderr
    assert f'mine.py", line {line}, in' in debug.stderr and debug.exit_code == plain.exit_code
    assert "guess" not in marker or debug.stderr.count("Traceback") == 1


def test_errors_at_import_name_the_line_in_the_plugin_and_in_its_helper():
    write_plugin("plugins", "syntax", "def broken(:")
    write_plugin("plugins", "_failing", "\ntorch.zeros(-1)")
    write_plugin("plugins", "importing", "import _failing")
    shown = cli("plugins", "--plugins-dir", "plugins").stderr
    assert "SyntaxError: invalid syntax (syntax.py:3)" in shown
    assert "(_failing.py:4, called from importing.py:3)" in shown
    assert "Traceback" in cli("plugins", "--plugins-dir", "plugins", "--debug").stderr


@pytest.mark.parametrize(("package", "where"), [("theirs", " (code.py:1)"), ("library", ""), ("privplat", "")])
def test_an_installed_package_is_named_only_if_it_is_a_third_partys_plugin(package, where, monkeypatch):
    entries = [SimpleNamespace(module=name) for name in ("theirs.code", "privplat.plugins")]
    monkeypatch.setattr("privplat.errors.entry_points", lambda group: entries)
    file = f"/site-packages/{package}/code.py"
    with pytest.raises(ZeroDivisionError) as caught:
        exec(compile("1 / 0", file, "exec"), {"__name__": f"{package}.code", "__file__": file})
    error = caught.value.with_traceback(caught.tb.tb_next)
    assert describe(error) == f"ZeroDivisionError: division by zero{where}"
