"""Keep how a score grows with the photos of each person, and with the attacker's data."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("growth", sa.JSON()))
