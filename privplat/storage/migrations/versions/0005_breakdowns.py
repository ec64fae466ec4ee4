"""Keep who is most exposed, the scores of groups, and the score with the faces masked."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("exposed", "grouping", "groups", "masked"):
        op.add_column("evaluations", sa.Column(name, sa.JSON()))
