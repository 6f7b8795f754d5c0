"""What the readers of tables share. src/data/corpus/table_reader.h is their other end.

They send rows in batches: the bytes of the file read so far, the number of rows, then for each column the rows + 1
offsets of its strings and their bytes. Numbers are int64, and a null is an empty string.
"""

import struct
from collections.abc import Sequence

from . import ScriptError

BATCH_BYTES = 4 << 20
MOST_BATCH_ROWS = 8192
FLAGS = ("--text-field", "--domain-field")


def batch_header(bytes_read: int, rows: int) -> bytes:
    return struct.pack("=qq", bytes_read, rows)


def no_column(name: str, field: str, flag: str, present: Sequence[str]) -> ScriptError:
    has = ", ".join(f"'{other[:40]}'" for other in present[:12]) or "none"
    return ScriptError(f"{name}: no column '{field}' (it has {has}); choose one with {flag}")
