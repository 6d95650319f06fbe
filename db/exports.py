"""Files that hold only what dispatch needs: winners and pins."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from tuner.db import upkeep
from tuner.db.errors import StoreError
from tuner.db.location import Where, locate
from tuner.db.records import Contents, Pin, Winner
from tuner.db.store import Store


@dataclass(frozen=True)
class JsonExport:
    format: Literal[1]
    winners: tuple[Winner, ...]
    pins: tuple[Pin, ...]


JSON_EXPORT = TypeAdapter(JsonExport)


def export(store: Store, where: Where) -> upkeep.Counts:
    """Write sorted JSON to a `.json` file, and a SQLite store to any other, whole or not at all."""
    path = locate(where)
    if not isinstance(path, Path):
        raise StoreError(f"an export is a file. To fill {path}, use `tuner db merge`.")
    winners, pins = tuple(store.winners()), tuple(store.pins())
    try:
        _check_replaceable(path)
        with TemporaryDirectory(dir=path.parent, prefix=".tuner-") as folder:
            draft = Path(folder, path.name)
            if _is_json(path):
                text = JSON_EXPORT.dump_json(JsonExport(1, winners, pins), indent=2)
                draft.write_bytes(text + b"\n")
            else:
                upkeep.merge(Store(draft), [Contents(winners, pins)], is_stale=lambda _: False)
            draft.replace(path)
    except OSError as error:
        raise StoreError(f"can't write {path}: {error.strerror}.") from None
    return upkeep.Counts(winners=len(winners), pins=len(pins))


def read_source(where: Where) -> Contents:
    """All that a store or an export holds."""
    path = locate(where)
    if not (isinstance(path, Path) and _is_json(path)):
        return upkeep.contents(Store(where, read_only=True))
    try:
        found = JSON_EXPORT.validate_json(path.read_bytes())
    except OSError as error:
        raise StoreError(f"can't read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        if (first["loc"], first["type"]) == (("format",), "literal_error"):
            raise StoreError(f"{path} is from a newer release. Upgrade tiletune.") from None
        place = ".".join(map(str, first["loc"])) or "the file"
        raise StoreError(f"{path} is not an export of winners: {place}: {first['msg']}.") from None
    return Contents(found.winners, found.pins)


def _check_replaceable(path: Path) -> None:
    """An export replaces an earlier one, but never a store with work in it or some other file."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    with contextlib.suppress(StoreError):
        found = read_source(path)
        if not found.trials and not found.misses:
            return
    raise StoreError(f"{path} exists and is not an export. Remove it, or choose another name.")


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"
