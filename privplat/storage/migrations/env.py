"""Alembic's entry point. The store passes in its connection, inside the transaction that it holds."""

from alembic import context

from privplat.storage.schema import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()
