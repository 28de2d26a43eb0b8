"""From a StableHLO program to a module: its inputs and outputs, and their names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.dialects import arith
from stepwell.dialects.define import check
from stepwell.errors import OptionError, UnsupportedError, quoted
from stepwell.frontends import provenance
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.stablehlo.node import CONVERTERS, Item, as_declared, check_calls, leaves, run_main
from stepwell.frontends.stablehlo.program import TOKEN, Program, Slot
from stepwell.ir import Module, Value


def import_model(source: Any, options: ImportOptions) -> Module:
    """`source` is a path, the contents of a file, or a `jax.export.Exported`."""
    is_file = isinstance(source, Path | bytes)
    program = _read(provenance.contents(source) if is_file else source.mlir_module_serialized, source)
    platforms = () if is_file else source.platforms
    slots = _array_arguments(program, platforms)
    inputs = [Input(_argument_name(program, slot), slot.dtype, slot.shape) for slot in slots]
    used = range(len(inputs)) if is_file else source.module_kept_var_idx
    if not is_file:
        inputs = _with_signature(dict(zip(used, inputs, strict=True)), source.in_avals)
    names = _distinct((spec.name for spec in inputs), "arg")
    inputs = [replace(spec, name=name) for spec, name in zip(inputs, names, strict=True)]
    with Graph(options, output_names=options.outputs or _result_names(program)) as graph:
        values = graph.inputs(inputs)
        results = _run(program, [values[position] for position in used], platforms, "")
        outputs = dict(zip(_result_names(program, len(results)), results, strict=True))
        for name in options.outputs or outputs:
            if name not in outputs:
                listed = ", ".join(map(quoted, outputs))
                raise OptionError(f"the model has no output {quoted(name)}; its outputs are {listed}")
            graph.output(name, outputs[name])
    return graph.module


def call_module(
    contents: bytes, arguments: Sequence[Value], platforms: Sequence[str], name: str
) -> list[Value]:
    """Build a program that a node of another format holds, and give its results."""
    return _run(_read(contents, None), arguments, [platform.lower() for platform in platforms], f"{name}/")


def _read(contents: bytes, source: object) -> Program:
    try:
        from stepwell.frontends.stablehlo.isolation import read_safely
    except ModuleNotFoundError:
        message = "reading StableHLO needs the extra stepwell[stablehlo]: pip install jaxlib"
        raise UnsupportedError(message) from None
    what = "its module" if source is None else provenance.named(source)
    program = read_safely(contents, what, CONVERTERS.converters)
    check_calls(program)
    return program


def _takes_platform(program: Program, platforms: Sequence[str]) -> bool:
    """A program for several platforms is first told which of them it runs on."""
    notes = program.argument_notes
    return len(platforms) > 1 or (bool(notes) and notes[0].get("jax.global_constant") == "_platform_index")


def _array_arguments(program: Program, platforms: Sequence[str]) -> list[Slot]:
    return [s for s in program.main.arguments[_takes_platform(program, platforms) :] if s.element != TOKEN]


def _run(program: Program, arrays: Sequence[Value], platforms: Sequence[str], prefix: str) -> list[Value]:
    main, slots = program.main, _array_arguments(program, platforms)
    check(len(arrays) == len(slots), f"the program takes {len(slots)} inputs, not {len(arrays)}")
    if any("complex" in slot.element for slot in main.results):
        raise UnsupportedError("a complex output is not supported; return its real and imaginary parts")
    given: dict[Slot, Item] = dict(zip(slots, map(as_declared, arrays, slots), strict=True))
    if _takes_platform(program, platforms):
        position = platforms.index("cpu") if "cpu" in platforms else 0
        given[main.arguments[0]] = arith.scalar(position, main.arguments[0].dtype)
    return leaves(run_main(program, [given.get(slot, ()) for slot in main.arguments], prefix))


def _with_signature(used: dict[int, Input], signature: Sequence[Any]) -> list[Input]:
    """All of an `Exported`'s inputs, those that its program leaves out too, with the names of their sizes."""
    inputs = []
    for position, array in enumerate(signature):
        sizes = [size if isinstance(size, int) else str(size) for size in array.shape]
        spec = used.get(position, Input("", array.dtype, sizes))
        # A random key has a last axis of words that its type hides.
        inputs.append(replace(spec, shape=[*sizes, *(spec.shape or ())[len(sizes) :]]))
    return inputs


def _argument_name(program: Program, slot: Slot) -> str:
    """With symbolic shapes, JAX's names are on the function that the entry hands its arguments to."""
    for op in program.main.ops:
        if not slot.name and op.kind == "func.call" and slot in op.operands:
            if op.attributes["callee"].startswith("_wrapped_jax_export"):
                return program.functions[op.attributes["callee"]].arguments[op.operands.index(slot)].name
    return slot.name


def _result_names(program: Program, count: int | None = None) -> list[str]:
    """`count` is that of the tensors, which differs from that of the results if some are tuples."""
    noted = zip(program.main.results, program.result_notes, strict=True)
    paths = [str(notes.get("jax.result_info", "")) for slot, notes in noted if slot.element != TOKEN]
    if count not in (None, len(paths)):
        paths = [""] * (count or 0)
    return _distinct((re.sub(r"^result(?=\['|\.)", "", path) for path in paths), "result")


def _distinct(paths: Iterable[str], fallback: str) -> list[str]:
    """Names from paths such as `params['dense'][0]`, which becomes "params_dense_0"."""
    names: dict[str, None] = {}
    for position, path in enumerate(paths):
        name = "_".join(re.findall(r"\w+", path)) or f"{fallback}{position}"
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)
