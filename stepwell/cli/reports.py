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
    """A header that ends in ">" marks a column of numbers, and in "..." one that is cut to fit a terminal."""
    console = Console()
    is_cut = console.is_terminal and any(header.endswith("...") for header in headers)
    table = Table(*map(_column, headers), box=None, pad_edge=False, collapse_padding=is_cut, expand=is_cut)
    for row in rows:
        table.add_row(*(Text(text if text.isprintable() else quoted(text)) for text in map(str, row)))
    (console if console.is_terminal else Console(width=10_000)).print(table)


def _column(header: str) -> Column:
    if header.endswith("..."):
        return Column(header.removesuffix("..."), no_wrap=True, overflow="ellipsis", ratio=1)
    return Column(
        header.removesuffix(">"), justify="right" if header.endswith(">") else "left", overflow="fold"
    )
