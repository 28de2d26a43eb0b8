"""Printing tables and JSON. Text from a model is never read as markup or as terminal codes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from stepwell.errors import quoted


def print_json(report: object) -> None:
    typer.echo(json.dumps(report, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that ends in ">" marks a column of numbers."""
    columns = [
        Column(h.removesuffix(">"), justify="right" if h.endswith(">") else "left", overflow="fold")
        for h in headers
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(text if text.isprintable() else quoted(text)) for text in map(str, row)))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)
