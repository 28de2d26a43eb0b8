"""Lookup tables that a SavedModel fills from a text file among its assets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from stepwell.dialects.define import check
from stepwell.errors import ModelError, quoted, reason
from stepwell.frontends.provenance import consulted
from stepwell.frontends.stated import Stated
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.nodes import Node
from stepwell.frontends.tensorflow.translation import CONVERTERS
from stepwell.ir import Array

FROM_TEXT = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")

_LINE_NUMBER, _WHOLE_LINE = -1, -2


def read_vocabulary(node: Node, table: Node, path: Path) -> list[Array]:
    """The keys and the values. Each is a line's number, the whole line, or one of its fields."""
    attributes = Stated("attribute", node.attributes)
    options: dict[str, Any] = {
        "vocab_size": -1,
        "delimiter": "\t",
        "offset": 0,
        "key_index": _WHOLE_LINE,
        "value_index": _LINE_NUMBER,
    }
    given = {name: protos.to_python(attributes[name]) for name in options if name in attributes}
    size, delimiter, offset, *indices = (options | given).values()
    CONVERTERS.require_read(node.kind, [attributes])

    def column(index: int, role: str) -> Array:
        dtype = protos.to_dtype(table.attributes[f"{role}_dtype"].type)
        if index == _LINE_NUMBER:
            return np.arange(offset, offset + len(lines), dtype=dtype)
        return np.array(
            [line if index == _WHOLE_LINE else line.split(delimiter)[index] for line in lines], dtype
        )

    try:
        lines = consulted(path).read_text("utf-8-sig").splitlines()
        check(size <= len(lines), f"{quoted(str(path))} has {len(lines)} lines, but the table needs {size}")
        lines = lines if size < 0 else lines[:size]
        return list(map(column, indices, ("key", "value")))
    except (IndexError, OSError, OverflowError, ValueError) as error:
        raise ModelError(f"cannot read the table in {quoted(str(path))}: {quoted(reason(error))}") from None
