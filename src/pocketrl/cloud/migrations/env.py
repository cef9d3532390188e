"""What Alembic runs for each command."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="pocketrl_alembic")
context.run_migrations()
