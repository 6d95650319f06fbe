"""Records to table rows and back. What is read is checked: a store may come from anywhere."""

import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Table

from tuner.db import schema
from tuner.db.errors import StoreError
from tuner.db.records import Miss, Pin, Trial, Winner

Row: TypeAlias = Mapping[Any, Any]
R = TypeVar("R")


def first_objection(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))


class Rows(Generic[R]):
    """A table whose columns are the fields of a record."""

    def __init__(self, record: type[R], table: Table) -> None:
        self.record, self.table = record, table
        self.key_names = [column.name for column in table.primary_key]

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[R]:
        return TypeAdapter(self.record)

    def key(self, record: R) -> tuple[str, ...]:
        return tuple(getattr(record, name) for name in self.key_names)

    def encode(self, record: R) -> Row:
        return {name: storable(value) for name, value in vars(record).items()}

    def decode(self, row: Row) -> R:
        try:
            return self._adapter.validate_python(self._fields(row))
        except ValueError as error:
            cause = first_objection(error) if isinstance(error, ValidationError) else error
            kind = self.record.__name__.lower()
            raise StoreError(
                f"the store's {kind} for {row['problem']!r} is damaged: {cause}."
            ) from None

    def fetch(self, connection: Connection, **wanted: str) -> list[R]:
        query = self.table.select().filter_by(**wanted)
        return [self.decode(row) for row in connection.execute(query).mappings()]

    def _fields(self, row: Row) -> Row:
        return dict(row)


class TrialRows(Rows[Trial]):
    def encode(self, record: Trial) -> Row:
        row = dict(super().encode(record))
        return {f"{name}_version": x for name, x in vars(row.pop("versions")).items()} | row

    def _fields(self, row: Row) -> Row:
        versions = {x: row[f"{x}_version"] for x in ("kernel", "triton", "torch", "driver")}
        return {**row, "versions": versions}


class WinnerRows(Rows[Winner]):
    def encode(self, record: Winner) -> Row:
        rest = self._adapter.dump_json(record, exclude=set(self.key_names)).decode()
        row = dict(zip(self.key_names, self.key(record), strict=True), record=rest)
        return row | {"checksum": zlib.crc32(" ".join(row.values()).encode())}

    def _fields(self, row: Row) -> Row:
        rest = json.loads(row["record"])
        if not isinstance(rest, dict):
            raise ValueError("its record is not a JSON object")
        return {**rest, **row}


def storable(value: object) -> object:
    """A crashed worker's last words can hold NULs and stray bytes, which a database refuses."""
    if isinstance(value, str):
        return value.replace("\0", "?").encode(errors="replace").decode()
    return value


TRIALS = TrialRows(Trial, schema.trials)
WINNERS = WinnerRows(Winner, schema.winners)
PINS = Rows(Pin, schema.pins)
MISSES = Rows(Miss, schema.misses)
