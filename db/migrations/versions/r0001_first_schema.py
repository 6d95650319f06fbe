"""Trials, winners, pins and misses."""

from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, Double, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    def key(*names: str) -> list[Column[str]]:
        return [Column(name, Text, primary_key=True) for name in names]

    def text(*names: str) -> list[Column[str]]:
        return [Column(name, Text, nullable=False) for name in names]

    op.create_table(
        "tuner_trials",
        *key("id"),
        *text("problem", "target", "basis", "config"),
        Column("time_us", Double),
        Column("failure", Text),
        *text("detail", "code_hash"),
        *text("kernel_version", "triton_version", "torch_version", "driver_version"),
        Column("created", DateTime, nullable=False),
    )
    op.create_index("tuner_trials_by_problem", "tuner_trials", ["problem", "target", "basis"])
    op.create_table(
        "tuner_winners",
        *key("problem", "target", "basis"),
        *text("record"),
        Column("checksum", BigInteger, nullable=False),
    )
    op.create_index("tuner_winners_checksums", "tuner_winners", ["checksum", "target"])
    op.create_table(
        "tuner_pins",
        *key("problem", "target"),
        *text("config"),
        Column("created", DateTime, nullable=False),
    )
    op.create_table(
        "tuner_misses",
        *key("problem", "target"),
        Column("calls", BigInteger, nullable=False),
        *text("set_aside"),
        Column("last_seen", DateTime, nullable=False),
    )
