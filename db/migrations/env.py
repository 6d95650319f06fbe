"""The script that Alembic runs for each upgrade."""

from alembic import context

from tuner.db.schema import VERSION_TABLE

if __name__ == "env_py":  # As Alembic loads it. A plain import has no migration to run.
    context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()
