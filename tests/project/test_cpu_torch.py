"""The script that the Makefile runs before it installs, with made-up wheels in a folder for an index."""

import os
import runpy
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest
from conftest import ROOT

SCRIPT = ROOT / "scripts" / "cpu_torch.py"


def wheel(name, version, source="", file=None):
    Path("wheels").mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(file or f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.fixture
def script():
    return runpy.run_path(str(SCRIPT))["main"].__globals__


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a CUDA build by default")
@pytest.mark.parametrize(
    ("vision", "source", "installed"),
    [("9.0+cpu", "", ["torch-9.0+cpu", "torchvision-9.0+cpu"]), ("9.0", "", []), ("9.0+cpu", "1 / 0", [])],
    ids=["both are offered", "only torch is", "they do not work"],
)
def test_a_cpu_build_is_installed_only_as_a_working_pair(vision, source, installed):
    for name, version in (("torch", "9.1"), ("torch", "9.0+cpu")):
        wheel(name, version)
    wheel("torchvision", vision, source)
    venv.create("env")
    packages = next(Path("env").glob("lib/*/site-packages"))
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    own = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(Path("wheels").absolute())}
    code = f"import runpy; s = runpy.run_path({str(SCRIPT)!r}); s['main'].__globals__['has_gpu'] = bool; s['main']()"
    subprocess.run(["env/bin/python", "-c", code], env=own, check=True)
    assert sorted(one.stem for one in packages.glob("*.dist-info")) == installed


@pytest.mark.parametrize(("settings", "asked"), [("", True), ("global.index-url='http://127.0.0.1:1'", False)])
def test_pytorchs_own_index_is_asked_only_if_pip_has_no_sources_of_its_own(script, settings, asked):
    commands = []
    script["output"] = lambda *command: commands.append(" ".join(command)) or settings
    assert script["from_pytorch"]() == asked == any("--torch-backend cpu torch>=" in one for one in commands)


def test_a_machine_with_a_gpu_is_left_to_the_usual_build(script, capsys):
    script.update(GPU_FILES=[__file__], find_spec=lambda name: None, output=pytest.fail)
    script["main"]()
    assert capsys.readouterr().out == ""
