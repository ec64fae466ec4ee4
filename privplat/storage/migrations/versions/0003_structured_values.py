"""Store findings, plugins and curves as structured values, in place of text that had to be parsed."""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _spec(label: str, parameters: dict[str, Any]) -> dict[str, Any]:
    name, _, rest = label.removesuffix(" (earlier version)").partition(":")
    settings = {key: value for key, value in parameters.items() if f",{key}=" in f",{rest}"}
    bare = rest[: min((f",{rest}".index(f",{key}=") for key in settings), default=len(rest) + 1)].removesuffix(",")
    positional = next((key for key, value in parameters.items() if str(value) == bare and key not in settings), None)
    if positional is not None:
        settings[positional] = parameters[positional]
    return {
        "name": name,
        "variant": None if positional else bare or None,
        "settings": settings,
        "positional": positional,
    }


def _curves(text: str) -> str:
    labelled = [(label.rpartition(", fold "), curves) for label, curves in json.loads(text).items()]
    return json.dumps([{"step": step, "fold": int(fold), "curves": curves} for (step, _, fold), curves in labelled])


def upgrade() -> None:
    op.alter_column("evaluations", "flags", new_column_name="findings")
    op.add_column("evaluations", sa.Column("chain", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("evaluations", sa.Column("suite", sa.JSON()))
    op.add_column("attempts", sa.Column("spec", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("attempts", sa.Column("threat_model", sa.JSON()))
    run = op.get_bind().exec_driver_sql
    for key, label, parameters, flags, curves in run(
        "SELECT key, defense, parameters, findings, curves FROM evaluations"
    ).all():
        links = re.split(r"\+(?=[a-z][\w-]*(?::|\+|$))", label)
        chain = [_spec(*link) for link in zip(links, json.loads(parameters), strict=False)]
        findings = [
            {"code": "older-flag", "message": flag, "remedy": "", "blocks": False} for flag in json.loads(flags)
        ]
        values = (json.dumps(chain), json.dumps(findings), _curves(curves), key)
        run("UPDATE evaluations SET chain = ?, findings = ?, curves = ? WHERE key = ?", values)
    for key, label, parameters, curves in run("SELECT id, attack, parameters, curves FROM attempts").all():
        spec = json.dumps(_spec(label, json.loads(parameters)))
        run("UPDATE attempts SET spec = ?, curves = ? WHERE id = ?", (spec, _curves(curves), key))
