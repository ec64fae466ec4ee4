"""On Linux with no GPU, install PyTorch's CPU build, which saves about 5 GB. Run it before installing privplat.

Where none can be had it installs nothing, and privplat's own install then brings the usual build.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("torch", "torchvision")
GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
PIP = [sys.executable, "-m", "pip"]


def output(*command: str) -> str | None:
    """None if it fails."""
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else done.stdout


def has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(Path(file).exists() for file in GPU_FILES)


def lowest_torch() -> str:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    return next(line for line in project["dependencies"] if re.match(r"torch\b", line))


def from_pip() -> bool:
    """Both must be CPU builds: the usual torchvision cannot be imported beside a CPU torch."""
    offered = [re.findall(r"[\d.]+\+cpu", output(*PIP, "index", "versions", name) or "") for name in PACKAGES]
    wanted = [f"{name}=={versions[0]}" for name, versions in zip(PACKAGES, offered, strict=True) if versions]
    return len(wanted) == len(PACKAGES) and output(*PIP, "install", lowest_torch(), *wanted) is not None


def from_pytorch() -> bool:
    """uv knows PyTorch's own index. Whoever has given pip other sources wants nothing fetched past them."""
    if re.search(r"index|find-links|constraint", output(*PIP, "config", "list") or ""):
        return False
    with tempfile.TemporaryDirectory() as tools:
        options = ["--python", sys.executable, "--torch-backend", "cpu", lowest_torch(), "torchvision"]
        ready = output(*PIP, "install", "--target", tools, "uv>=0.8") is not None
        return ready and output(str(Path(tools, "bin", "uv")), "pip", "install", *options) is not None


def main() -> None:
    # Elsewhere the usual build has no CUDA in it.
    if sys.platform != "linux" or has_gpu() or find_spec("torch"):
        return
    print("There is no GPU here, so looking for PyTorch's CPU build.", flush=True)
    if (from_pip() or from_pytorch()) and output(sys.executable, "-c", "import torchvision") is not None:
        print("Installed it.")
    else:
        output(*PIP, "uninstall", "--yes", *PACKAGES)
        print("None can be had from here. The usual build works too, and takes about 5 GB more.")


if __name__ == "__main__":
    main()
