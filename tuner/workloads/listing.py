"""Problems in our own notation, one a line, with `#` comments and optional call counts."""

import re
from collections.abc import Iterable, Iterator

from tuner.kernels import notation
from tuner.kernels.errors import BadInput
from tuner.kernels.problems import OPERATIONS, parse_problem
from tuner.workloads.workload import Row, counted, row_parser

PADDING = ' \t\N{NO-BREAK SPACE}",;'  # What a spreadsheet puts around a column of text.
_START = re.compile(
    rf"(?:(?:{'|'.join(OPERATIONS)})\s*:|-?\d+\s*[x\N{{MULTIPLICATION SIGN}}]\s*-?\d)", re.I
)
_COUNT = re.compile(r"[\s,]count\s*=\s*(-?[0-9]+)$", re.I)


def recognizes(line: str) -> bool:
    return bool(_START.match(line.strip(PADDING)))


def read(lines: Iterable[str], dtype: str | None) -> Iterator[Row]:
    parse = row_parser(lambda text: parse_row(text, dtype))
    for line in lines:
        if text := line.partition("#")[0].strip(PADDING):
            yield parse(text)


def parse_row(text: str, dtype: str | None) -> Row:
    """`PROBLEM [count=N]`, in `dtype` unless it names its own."""
    count = _COUNT.search(text[: notation.MAX_TEXT])
    text = text[: count.start()] + text[count.end() :] if count else text
    problem = parse_problem(text)
    name, values = notation.split(text, BadInput)
    if dtype and "dtype" not in values:
        problem = parse_problem(notation.join(name, values | {"dtype": dtype}))
    return counted(problem, int(count[1]) if count else 1)
