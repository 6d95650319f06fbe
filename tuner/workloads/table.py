"""A CSV or TSV of shapes: finds the header, and splits the rows beneath it."""

import csv
import re
from collections.abc import Iterable, Iterator

from tuner.kernels.errors import BadInput
from tuner.workloads.columns import column_named, give_a_problem, parse_row
from tuner.workloads.workload import Row, row_parser

_RULE = re.compile(r"[-=:+\s]*")  # Blank cells, or the line under a header.


def recognizes(line: str) -> bool:
    return _header(line) is not None


def read(lines: Iterable[str], dtype: str | None) -> Iterator[Row]:
    lines = iter(lines)
    delimiter, columns = next(filter(None, map(_header, lines)))
    rest = (line for line in lines if not line.lstrip(' "').startswith("#"))
    known = {column: i for i, column in enumerate(columns) if column}
    if twice := [column for column in known if columns.count(column) > 1]:
        raise BadInput(f"two columns give {twice[0]}. Rename or remove one.")

    parse = row_parser(lambda texts: parse_row(dict(zip(known, texts, strict=True)), dtype))
    try:
        for cells in _split(rest, delimiter):
            if any(map(str.strip, cells[len(columns) :])):
                raise BadInput(f"the row has {len(cells)} cells, but the header {len(columns)}.")
            cells += [""] * (len(columns) - len(cells))
            texts = tuple([cells[i].strip() for i in known.values()])
            # Files that were joined repeat their header.
            is_header = not texts[0].isdigit() and list(map(column_named, texts)) == list(known)
            if not is_header and not _RULE.fullmatch("".join(texts)):
                yield parse(texts)
    except csv.Error as error:
        raise BadInput(f"{error}. Is a quotation mark left open?") from None


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        return map(str.split, lines)
    trimmed = (line.strip(" ") for line in lines)
    return csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)


def _header(line: str) -> tuple[str, list[str]] | None:
    """The delimiter and each cell's column, if the line is a header."""
    if re.match(r'[\s"]*#[^,;\t"]', line):  # A comment, and not a column of row numbers.
        return None
    for delimiter in ",;\t| ":
        cells = (
            line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter), [])
        )
        columns = [column_named(cell) for cell in cells]
        # Other words with spaces between them make a title.
        if give_a_problem(columns) and (delimiter != " " or all(columns)):
            return delimiter, columns
    return None
