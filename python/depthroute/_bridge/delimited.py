"""Streams the text and domain columns of CSV or TSV. Every field is text, whatever it looks like.

The parent decompresses and decodes the file, and answers each empty message with more of it. The first other message
says that the columns are there. The parser is Python's: pyarrow's takes an unclosed or stray quote without a word, and
refuses a row that is longer than its blocks.
"""

import csv
import re
import sys
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, dropwhile, islice
from typing import Any

from . import Request, ScriptError, Send
from .tables import BATCH_BYTES, FLAGS, MOST_BATCH_ROWS, batch_header, no_column

SEPARATORS = ",\t;|"
# No text has this, so a lone column keeps its commas, which spreadsheets that separate by semicolons do not quote.
NO_SEPARATOR = "\uffff"
LONGEST_FIELD = 256_000_000
LINES_TO_JUDGE = 1000
ZERO_FILL = "\0" * 4096

Dialect = dict[str, Any]


def fetch_lines(send: Send, name: str) -> Iterator[str]:
    unfinished: list[str] = []
    while True:
        send(b"")
        block = sys.stdin.buffer.read(int(sys.stdin.buffer.readline())).decode()
        if not block:
            break
        if ZERO_FILL in block:
            raise ScriptError(f"{name} is damaged or unfinished: a stretch of it is filled with zero bytes")
        *lines, rest = block.split("\n")
        for line in lines:
            yield "".join([*unfinished, line, "\n"])
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished)


def columns_named(field: str, names: list[str]) -> list[int]:
    """A header is typed by hand, so its case and spaces count only where they tell columns apart."""
    alike = [index for index, name in enumerate(names) if name.strip().casefold() == field.strip().casefold()]
    return [index for index in alike if names[index] == field] or alike


def read_header(line: str, field: str) -> tuple[list[str], Dialect]:
    """The separator is the one that gives the text column, or else the most columns."""
    readings = []
    for separator in SEPARATORS:
        # Spaces at the start of a text are kept, unless the header shows that one follows every separator.
        is_spaced = line.count(separator + " ") == line.count(separator) > 0
        dialect: Dialect = {"delimiter": separator, "skipinitialspace": is_spaced}
        readings.append((next(csv.reader([line], **dialect)), dialect))
    names, dialect = max(readings, key=lambda reading: (bool(columns_named(field, reading[0])), len(reading[0])))
    return names, dialect if len(names) > 1 else {"delimiter": NO_SEPARATOR}


def has_stray_quotes(lines: Iterable[str], dialect: Dialect) -> bool:
    try:
        for _ in csv.reader(lines, strict=True, **dialect):
            pass
    except csv.Error as error:
        return "expected after" in str(error)
    return False


def explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a field has over {LONGEST_FIELD:,} characters; perhaps its quote is never closed"
    if "end of data" in str(error):
        return "a quote is never closed; the file is truncated, or the quote is a stray one"
    return 'text follows a closing quote; within a quoted field, write a quote as ""'


def read_rows(lines: Iterable[str], dialect: Dialect, width: int, name: str, header_line: int) -> Iterator[list[str]]:
    reader = csv.reader(lines, strict=True, **dialect)
    line = header_line + 1
    try:
        for row in reader:
            if len(row) == width or (len(row) > width and not "".join(row[width:]).strip()):
                yield row
            elif "".join(row).strip():
                raise ScriptError(
                    f"{name}:{line}: the header has {width} columns, but this row has {len(row)}; "
                    f"a text with {dialect['delimiter']!r} or a line break in it must be in quotes"
                )
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise ScriptError(f"{name}:{line}: {explain(error)}") from error


def choose_column(field: str, flag: str, names: list[str], name: str) -> int:
    found = columns_named(field, names)
    if not found:
        raise ScriptError(f"{no_column(name, field, flag, names)}, and see that the first line names the columns")
    if len(found) > 1:
        raise ScriptError(f"{name}: {len(found)} columns are named '{field}'; rename all but one")
    return found[0]


def send_batches(rows: Iterator[list[str]], indices: list[int], send: Send) -> None:
    while True:
        batch, size = [], 0
        for row in islice(rows, MOST_BATCH_ROWS):
            batch.append([row[index].encode() for index in indices])
            size += sum(map(len, batch[-1]))
            if size >= BATCH_BYTES:
                break
        if not batch:
            return
        parts = [batch_header(0, len(batch))]
        for column in zip(*batch, strict=True):
            parts += [array("q", accumulate(map(len, column), initial=0)).tobytes(), *column]
        send(b"".join(parts))


def run(request: Request, send: Send) -> None:
    csv.field_size_limit(LONGEST_FIELD)
    name, fields = request["path"], request["fields"]
    lines = fetch_lines(send, name)
    # Excel's own first line may be `sep=;`.
    numbered = dropwhile(lambda entry: re.fullmatch(r"(sep=.)?\s*", entry[1]), enumerate(lines, 1))
    header_line, header = next(numbered, (0, ""))
    names, dialect = read_header(header, fields[0])
    if request["is_column_optional"] and not columns_named(fields[0], names):
        return
    indices = [choose_column(field, flag, names, name) for field, flag in zip(fields, FLAGS, strict=False)]
    send({})
    first_lines = list(islice(lines, LINES_TO_JUDGE))
    # Spreadsheets and pandas quote TSV as they do CSV, but many programs write it with no quoting at all.
    if dialect["delimiter"] == "\t" and has_stray_quotes(first_lines, dialect):
        dialect["quoting"] = csv.QUOTE_NONE
    send_batches(read_rows(chain(first_lines, lines), dialect, len(names), name, header_line), indices, send)
