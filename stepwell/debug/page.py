"""Writes the page that `stepwell explain` gives: one HTML file, with its data as JSON."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import string
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

from stepwell.codegen.machine import assembly
from stepwell.debug import picture
from stepwell.debug.levels import Levels, kernel_calls, native_lines
from stepwell.debug.profiling import KernelTime
from stepwell.driver.job import Job
from stepwell.errors import OptionError
from stepwell.ir import Module, Op
from stepwell.ir.location import Source
from stepwell.ir.text.printer import module_lines

_TITLES = {
    "imported": ("Imported", "framework-neutral ops"),
    "decomposed": ("Decomposed", "building blocks"),
    "primitives": ("Primitives", "simplified and laid out"),
    "kernels": ("Kernels", "fused and chained"),
    "tiles": ("Tiles", "stages, formulas and schedules"),
    "loops": ("Loops", "vectors and memory"),
}


def explain(job: Job, module: Module, title: str, times: Sequence[KernelTime] = ()) -> str:
    """Compile the module that a job imported, and give the page. `times` has one entry for each call."""
    if any(op.name == "kernel.group" or op.dialect in ("tile", "loop") for op in module.body.walk()):
        raise OptionError("the module is fused already; give the model, or an earlier dump")
    levels = Levels()
    dataclasses.replace(job, observers=[*job.observers, levels]).translated(module)
    return _html(_Contents(levels).data(title, times))


def _html(data: object) -> str:
    files = resources.files(__package__) / "assets"
    script, style, template = (
        (files / name).read_text("utf-8") for name in ("script.js", "style.css", "template.html")
    )
    return string.Template(template).substitute(
        # All text from the model is in here, and with no "<" it cannot end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )


class _Contents:
    """Every line has a tag: the model's nodes that it came from, and the kernel calls that it is part of."""

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        scheduled = levels.modules.get("kernels")
        self.calls = {} if scheduled is None else kernel_calls(scheduled, levels.translation.calls)
        self.graph = picture.model_graph(levels.modules["imported"])
        self.nodes = {node: k for k, node in enumerate(self.graph)}
        self.tags: dict[tuple[tuple[int, ...], tuple[int, ...]], int] = {((), ()): 0}
        own = picture.own_nodes(list(self.calls))
        self.call_tags = [self.tag(nodes, [k]) for k, nodes in enumerate(own)]
        # Equal kernels share one function, whose lines belong to all of its calls.
        callers: dict[str, list[int]] = defaultdict(list)
        for k, call in enumerate(self.calls.values()):
            callers[call["callee"]].append(k)
        self.function_tags = {
            name: self.tag((node for k in calls for node in own[k]), calls) for name, calls in callers.items()
        }

    def tag(self, sources: Iterable[Source], calls: Iterable[int] = ()) -> int:
        nodes = {self.nodes.setdefault(s, len(self.nodes)) for s in sources if s.kind != "model"}
        return self.tags.setdefault((tuple(sorted(nodes)), tuple(calls)), len(self.tags))

    def data(self, title: str, times: Sequence[KernelTime]) -> dict[str, Any]:
        translation, modules = self.levels.translation, self.levels.modules
        panes = []
        for level, (heading, about) in _TITLES.items():
            panes += [self.ir_pane(name, "your pass", left) for name, left in self.levels.after_users[level]]
            if level in modules:
                panes.append(self.ir_pane(heading, about, modules[level]))
        panes.append(self.native_pane("LLVM", "SSA form", translation.text))
        panes.append(self.native_pane("Assembly", translation.target.name, assembly(translation)))
        homes = picture.home_kernels(list(self.calls))
        return {
            "title": title,
            "target": translation.target.name,
            "panes": panes,
            "picture": self.picture(),
            "tags": list(self.tags),
            "nodes": [
                {**node._asdict(), "home": homes.get(node), **self.graph.nodes.get(node, {})}
                for node in self.nodes
            ],
            "kernels": [
                {"name": call["callee"], "tag": tag, **(_figures(times[k]) if times else {})}
                for k, (call, tag) in enumerate(zip(self.calls.values(), self.call_tags, strict=True))
            ],
        }

    def ir_pane(self, title: str, about: str, module: Module) -> dict[str, Any]:
        tags = {op: self.tag(op.location.sources) for op in module.body.walk()}
        for function in module.body.ops:
            if function["name"] in self.function_tags:
                tags.update(dict.fromkeys(function.walk(), self.function_tags[function["name"]]))
        for k, (group, call) in enumerate(self.calls.items()):
            tags[group] = tags[call] = self.call_tags[k]
            tags.update((op, self.tag(op.location.sources, [k])) for op in group.regions[0].walk())
        launches = [op for op in module.body.walk() if op.name == "tile.launch"]
        tags.update(zip(launches, self.call_tags, strict=False))
        lines = module_lines(module, locations=False)[1:]
        tags |= self.constant_tags(module)
        return _pane(title, about, [(text, tags[op] if op else 0) for text, op in lines])

    def constant_tags(self, module: Module) -> dict[Op, int]:
        """Equal constants are merged, and keep only the first one's location. So each goes by its readers."""
        numbers = {kernel: k for k, kernel in enumerate(self.calls)}
        inside = {op for kernel in self.calls for op in kernel.regions[0].walk()}
        sources: dict[Op, list[Source]] = defaultdict(list)
        calls: dict[Op, dict[int, None]] = defaultdict(dict)
        for reader in module.body.walk():
            for position, value in enumerate(reader.operands):
                if value.op is not None and value.op.name == "tensor.constant" and value.op not in inside:
                    sources[value.op] += _reading_nodes(reader, position)
                    calls[value.op] |= {numbers[reader]: None} if reader in numbers else {}
        if module is self.levels.modules["imported"]:  # where nothing has been merged yet
            for constant, nodes in sources.items():
                nodes += constant.location.sources
        return {constant: self.tag(nodes, calls[constant]) for constant, nodes in sources.items()}

    def native_pane(self, title: str, about: str, text: str) -> dict[str, Any]:
        tagged = [(line, self.function_tags.get(name or "", 0)) for line, name in native_lines(text)]
        return _pane(title, about, tagged)

    def picture(self) -> dict[str, Any]:
        boxes, edges = picture.lay_out(self.graph, list(self.calls))
        number = {box: k for k, box in enumerate(boxes)}
        return {
            "width": picture.BOX_WIDTH,
            "row": picture.ROW_HEIGHT,
            "header": picture.HEADER_HEIGHT,
            "boxes": [{**vars(box), "nodes": [self.nodes[node] for node in box.nodes]} for box in boxes],
            "edges": [(number[a], number[b]) for a, b in edges],
        }


def _reading_nodes(reader: Op, position: int) -> Sequence[Source]:
    """The nodes for which an op reads an operand. A kernel reads it for only some of its own."""
    if reader.dialect != "kernel" or not reader.regions:
        return reader.location.sources
    (body,) = reader.regions
    uses = [
        (op, k) for op in body.ops for k, value in enumerate(op.operands) if value is body.arguments[position]
    ]
    return [source for op, k in uses for source in _reading_nodes(op, k)]


def _pane(title: str, about: str, lines: Sequence[tuple[str, int]]) -> dict[str, Any]:
    return {
        "title": title,
        "about": about,
        "lines": [text for text, _ in lines],
        "tags": [tag for _, tag in lines],
    }


def _figures(time: KernelTime) -> dict[str, Any]:
    return {"seconds": time.seconds, "flops": time.flops}
