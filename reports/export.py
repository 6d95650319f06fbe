"""Results for other programs to read."""

import dataclasses
import json
from datetime import datetime


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, default=_jsonable)


def _jsonable(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.isoformat() if isinstance(value, datetime) else str(value)
