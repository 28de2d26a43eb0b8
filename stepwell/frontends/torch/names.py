"""What to call a program's ops, inputs and outputs, in terms that its author knows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from stepwell.dialects.define import check

T = TypeVar("T")

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_IN_PYTORCH = re.compile(r"(^|[/\\])torch[/\\](nn|fx|export|utils|tracing|_\w+)[/\\]|^<")
_SUBSCRIPT = re.compile(r"(?:\._modules)?\['?([^]']*)'?\]")
_DYNAMO_ROOT = re.compile(r"^[LG]\['\w+'\]")


def call_name(name: str, module_path: str, stack_trace: str) -> str:
    """Such as "encoder.layer.0/linear_3 at bert.py:120". The line is the last one outside PyTorch."""
    path = _SUBSCRIPT.sub(r".\1", _DYNAMO_ROOT.sub("", module_path)).strip(".")
    if path and not path.startswith("_empty_nn_module_stack"):
        name = f"{path}/{name}"
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not _IN_PYTORCH.search(frame[0])] or frames
    if not frames:
        return name
    file, line = frames[-1]
    return f"{name} at {PureWindowsPath(file).name}:{line}"  # which knows both kinds of slash


@dataclass(frozen=True)
class Tree:
    """How tensors are nested in tuples, dicts and the like."""

    children: Sequence[Tree] | None
    """None for a leaf."""
    keys: Any = None
    """Whatever PyTorch keeps to rebuild the container. That of a dict is its keys."""

    def labels(self) -> list[str]:
        count = len(self.children or ())
        are_names = isinstance(self.keys, list | tuple) and all(type(key) in (str, int) for key in self.keys)
        return list(map(str, self.keys if are_names and len(self.keys) == count else range(count)))

    def paths(self, *prefix: str) -> Iterator[tuple[str, ...]]:
        if self.children is None:
            yield prefix
        for label, child in zip(self.labels(), self.children or (), strict=True):
            yield from child.paths(*prefix, label)


def input_names(tree: Tree, parameters: Sequence[str] | None) -> list[str]:
    """A name for each leaf of (args, kwargs): its parameter's, and then the keys that lead to it."""
    positional, keywords = tree.children or ()
    count = len(positional.children or ())
    labels = [*(parameters or [f"arg{k}" for k in range(count)])[:count], *keywords.labels()]
    arguments = Tree([*(positional.children or ()), *(keywords.children or ())], labels)
    return ["_".join(filter(None, path)) for path in arguments.paths()]


def output_names(tree: Tree) -> list[str]:
    """Keys name outputs where there are any. Others are "output", or "output_0", "output_1"..."""
    paths = [path if path and not path[0].isdigit() else ("output", *path) for path in tree.paths()]
    return ["_".join(path) for path in paths]


def by_name(names: Sequence[str], items: Sequence[T | None]) -> dict[str, T]:
    """The items that are not None. A name that is taken gets the item's position too."""
    check(len(names) == len(items), f"the program's signature has {len(names)} values for {len(items)}")
    found: dict[str, T] = {}
    for position, (name, item) in enumerate(zip(names, items, strict=True)):
        while name in found:
            name += f"_{position}"
        if item is not None:
            found[name] = item
    return found
