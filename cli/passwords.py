"""Passwords leave the arguments before they are parsed, so that no error can echo one.

Only a parameter that names a store gets its password back.
"""

import re
from collections.abc import Sequence

import typer


def conceal(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments without passwords, and what `reveal` needs as the context's `obj`."""
    if list(words[:2]) == ["db", "merge"]:  # All its arguments are stores.
        return list(words), {}
    values = [value for word in words for value in (word, word.removeprefix("--db="))]
    return list(map(_masked, words)), {_masked(value): value for value in values}


def reveal(context: typer.Context, value: str | None) -> str | None:
    originals: dict[str, str] = context.obj
    return value and originals.get(value, value)


def _masked(word: str) -> str:
    word = re.sub(r"(?s)(:/+[^:/]*:).*@", r"\1***@", word)
    return re.sub(r"(?i)((?:password|secret)\s*=)[^&]*", r"\1***", word)
