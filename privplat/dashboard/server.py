"""Starts the dashboard, with Streamlit's defaults made safe for a store of people's images."""

import os
import socket
from pathlib import Path

from privplat.errors import InputError
from privplat.storage.store import store_path

SCRIPT = Path(__file__).parent / "script" / "privplat_dashboard.py"
ADDRESS = "127.0.0.1"

# As flags, these win over any config.toml or environment variable.
OPTIONS = [
    ("server.address", ADDRESS),
    *(("server.allowedHosts", host) for host in (ADDRESS, "localhost")),
    ("server.enableCORS", "true"),
    ("server.enableXsrfProtection", "true"),
    ("server.enableStaticServing", "false"),
    ("server.enableAgentApi", "false"),
    ("server.fileWatcherType", "none"),
    ("server.headless", "true"),
    ("browser.gatherUsageStats", "false"),
    ("browser.serverAddress", ADDRESS),
    ("client.toolbarMode", "viewer"),
    ("client.showErrorLinks", "false"),
    ("runner.magicEnabled", "false"),
    ("runner.postScriptGC", "false"),
    ("theme.light.primaryColor", "#0072B2"),
    ("theme.dark.primaryColor", "#56B4E9"),
]


def serve(store: Path | None, port: int | None) -> None:
    """Runs until it is interrupted. With no port, it takes the first free one from 8501."""
    from streamlit.web import cli

    path = store_path(store).resolve()
    if path.is_file():
        raise InputError(f"{path} is a file. Give the store's folder")
    if port is not None:
        try:
            socket.create_server((ADDRESS, port)).close()
        except OSError as error:
            raise InputError(f"port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another") from None
    os.environ["PRIVPLAT_STORE"] = str(path)
    flags = [f"--{name}={value}" for name, value in [*OPTIONS, *([("server.port", port)] if port else [])]]
    cli.main(["run", str(SCRIPT.with_name("privplat_server.py")), *flags], "streamlit", standalone_mode=False)
