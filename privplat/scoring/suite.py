"""Which version of the standard suite is today's. Whoever shows a stored result must know, and needs no torch."""

import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from privplat.scoring.findings import Finding, finding

STANDARD = tomllib.loads((resources.files(__package__) / "suite.toml").read_text(encoding="utf-8"))


def is_older(suite: Mapping[str, Any] | None) -> bool:
    """Results that name no suite are from before it had versions."""
    return suite is None or suite["version"] < STANDARD["version"]


def age_findings(suite: Mapping[str, Any] | None) -> list[Finding]:
    message = "an older suite measured this, and today's stronger attackers may score higher"
    return [finding("older-suite", message)] * is_older(suite)
