"""Brings a database to today's schema. Alembic is slow to import, so load this only when needed."""

import threading

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

_ALEMBIC = threading.Lock()  # It keeps the running migration in module globals.


def upgrade(connection: Connection) -> None:
    """Run the missing migrations inside the caller's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tuner.db:migrations")
    with _ALEMBIC:
        command.upgrade(config, "head")
