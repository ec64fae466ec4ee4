"""Record which run uses what, so that one can be deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_PARTS = "evaluations e JOIN attempts a ON a.evaluation_key = e.key"
# Older stores know each evaluation's latest run, and which run computed a step. A run that took an attack from the
# cache left no trace, so the latest run keeps all of an evaluation: deleting another never takes from it.
_KNOWN_USES = [
    "SELECT run_id, key FROM steps",
    "SELECT run_id, key FROM evaluations",
    "SELECT run_id, json_extract(artifacts, '$.originals') FROM evaluations",
    "SELECT run_id, value FROM evaluations, json_each(artifacts, '$.releases')",
    f"SELECT e.run_id, a.step_key FROM {_PARTS}",
    f"SELECT e.run_id, value FROM {_PARTS}, json_each(a.guesses)",
    f"SELECT e.run_id, r.step_key FROM {_PARTS} JOIN results r ON r.attempt_id = a.id",
    f"SELECT s.run_id, e.key FROM {_PARTS} JOIN steps s ON s.key = a.step_key",
    "SELECT u.run_id, e.setting_key FROM uses u JOIN evaluations e ON e.key = u.key",
    """SELECT r.id, u.key FROM runs r
       JOIN runs other ON json_extract(other.study, '$.dataset') = json_extract(r.study, '$.dataset')
       JOIN uses u ON u.run_id = other.id AND u.key IN (SELECT key FROM settings)
       WHERE r.id NOT IN (SELECT run_id FROM uses WHERE key IN (SELECT key FROM settings))""",
]


def upgrade() -> None:
    op.create_table(
        "uses",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_uses_run_id"),
        sa.PrimaryKeyConstraint("run_id", "key", name="pk_uses"),
        sqlite_with_rowid=False,
    )
    for query in _KNOWN_USES:
        op.execute(f"INSERT OR IGNORE INTO uses (run_id, key) {query}")
