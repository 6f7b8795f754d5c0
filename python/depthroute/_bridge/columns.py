"""Sends the text and domain columns of pyarrow's batches, for Parquet and Arrow files on disk or on the Hub."""

import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from . import Request, ScriptError, Send
from .tables import BATCH_BYTES, FLAGS, MOST_BATCH_ROWS, batch_header, no_column


def holds_strings(kind: Any) -> bool:
    kinds = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in kinds or pa.types.is_null(kind)


def find_column(schema: Any, field: str, flag: str, name: str) -> list[str]:
    """The names that lead to a column: `meta.source` is a column of that name, or else a field of the struct `meta`."""
    route = [field] if field in schema.names else field.split(".")
    kind = pa.struct(list(schema))
    for part in route:
        present = [child.name for child in kind] if pa.types.is_struct(kind) else []
        if part not in present:
            raise no_column(name, field, flag, present or schema.names)
        kind = kind.field(present.index(part)).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_label = flag == "--domain-field" and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
    if not holds_strings(kind) and not is_label:
        raise ScriptError(f"{name}: the column '{field}' must hold strings, not {kind}; choose another with {flag}")
    return route


def partition_value(path: str, field: str) -> str | None:
    """pyarrow and Spark keep the column by which they partition in the folders' names: lang=en/part-0.parquet."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    value = {key: value for key, equals, value in folders if equals}.get(field)
    return value and unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")


def strings_of(batch: Any, route: list[str]) -> Any:
    column = batch.column(route[0])
    for part in route[1:]:
        column = column.flatten()[column.type.get_field_index(part)]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not holds_strings(column.type):
        column = column.cast(pa.string())
    column = column.cast(pa.large_binary())
    return column.fill_null(b"") if column.null_count else column


def is_utf8(strings: Any) -> bool:
    try:
        strings.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def rows_per_batch(rows: int, size: int) -> int:
    return min(MOST_BATCH_ROWS, 1 + rows * BATCH_BYTES // max(1, size))


def open_source(request: Request, cache_type: str = "none") -> Any:
    if not request["remote"]:
        return pa.OSFile(bytes(request["path_bytes"]))  # a path need not be UTF-8
    from huggingface_hub import HfFileSystem

    return HfFileSystem().open(request["path"], cache_type=cache_type, size=request["bytes"])


class ColumnSender:
    """Of one file: `choose` from its schema, then `send` each batch, all within `explaining_failures`."""

    def __init__(self, request: Request, send: Send) -> None:
        self.request = request
        self.name: str = request["path"]
        self.send_message = send
        self.routes: list[list[str]] = []
        self.label: str | None = None
        self.rows_sent = 0

    def choose(self, schema: Any) -> list[str]:
        """Returns the dotted names of the columns to read."""
        fields = self.request["fields"]
        if len(fields) > 1 and fields[1] not in schema.names:
            self.label = partition_value(self.name, fields[1])
        stored = zip(fields if self.label is None else fields[:1], FLAGS, strict=False)
        self.routes = [find_column(schema, field, flag, self.name) for field, flag in stored]
        return sorted({".".join(route) for route in self.routes})

    def send(self, batch: Any, bytes_read: int) -> None:
        if not batch.num_rows:
            return
        columns = [self.checked_strings(batch, route) for route in self.routes]
        if self.label is not None:
            columns.append(pa.repeat(self.label, batch.num_rows).cast(pa.large_binary()))
        parts = [batch_header(bytes_read, batch.num_rows)]
        for strings in columns:
            _, offsets, data = strings.buffers()
            offsets = offsets.slice(8 * strings.offset, 8 * (len(strings) + 1))
            first, last = (struct.unpack_from("=q", offsets, 8 * row)[0] for row in (0, len(strings)))
            parts += [offsets, data.slice(first, last - first) if last > first else b""]
        self.send_message(b"".join(parts))
        self.rows_sent += batch.num_rows

    def checked_strings(self, batch: Any, route: list[str]) -> Any:
        strings = strings_of(batch, route)
        if not is_utf8(strings):
            row = next(row for row in range(len(strings)) if not is_utf8(strings.slice(row, 1)))
            raise ScriptError(f"{self.name}, row {self.rows_sent + row + 1}: '{'.'.join(route)}' is not valid UTF-8")
        return strings

    @contextmanager
    def explaining_failures(self, format_name: str) -> Iterator[None]:
        downloading: AbstractContextManager[None] = nullcontext()
        if self.request["remote"]:
            from .hub import explaining_stream_failures

            downloading = explaining_stream_failures(self.name)
        with downloading:
            try:
                yield
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                # The kinds of OSError are the system's or the network's.
                if isinstance(error, OSError) and type(error) is not OSError:
                    raise
                if self.routes:
                    raise ScriptError(
                        f"{self.name} is damaged at or after row {self.rows_sent + 1}: {error}"
                    ) from error
                fault = f"is truncated or damaged, and cannot be read as {format_name}"
                raise ScriptError(f"{self.name} {fault}: {error}") from error
