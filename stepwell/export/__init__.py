"""Writes a program as a C library: its object file, its weights, and the files in `templates` filled in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np

from stepwell.errors import OptionError, quoted
from stepwell.ir.types import MAX_RANK
from stepwell.runtime.program import ALIGNMENT, Program
from stepwell.runtime.saving import check_replaceable, holds, make_folder, replacing
from stepwell.runtime.spec import TensorSpec, described
from stepwell.target import target_named

# NAME_create, libNAME.so or NAME.h would hide a part of the system.
_TAKEN_NAMES = (
    "c m dl rt pthread timer assert cpuid ctype errno fcntl features float inttypes limits math sched signal "
    "stdarg stdbool stddef stdint stdio stdlib string strings time unistd"
)


def library_name(path: Path) -> str:
    """The name to use for a model if its user gives none."""
    name = re.sub(r"\W+", "_", path.absolute().stem, flags=re.ASCII).strip("_")
    return name if _is_usable(name) else f"model_{name}".rstrip("_")


def symbol_prefix(name: str) -> str:
    """The prefix to compile with. Each library has its own, so that several link into one program."""
    if not _is_usable(name):
        raise OptionError(
            f"{quoted(name)} cannot name a C library: use letters, digits and _, starting with a letter, "
            "and no name of a system library or header"
        )
    return f"stepwell_code_{name}"


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and name.lower() not in _TAKEN_NAMES.split()


def check_folder(folder: Path, name: str) -> None:
    """Refuse a folder in which exporting would replace anything but an earlier export of this name."""
    for template in _templates():
        text = template.read_text(encoding="utf-8")
        # The example and the Makefile invite changes, so they must be just as they were written.
        mark = text.partition("\n")[0] if "NAME" in template.name else text
        pattern = re.escape(mark.replace("@name@", name).replace("@NAME@", name.upper()))
        pattern = re.sub(r"@\w+@", lambda _: r"[\w-]+", pattern) + r"\Z" * (mark == text)
        check_replaceable(folder / template.name.replace("NAME", name), holds(pattern))
    check_replaceable(folder / f"{name}.o", holds(f".*{symbol_prefix(name)}_run\0"))
    api = folder / f"{name}_api.c"

    def is_known_to_api(weights: Path) -> object:
        return api.exists() and holds(f".*weight_bytes = {weights.stat().st_size}u;")(api)

    check_replaceable(folder / f"{name}.weights", is_known_to_api)


def _templates() -> Iterator[Traversable]:
    return resources.files(__package__).joinpath("templates").iterdir()


def export(program: Program, name: str, folder: Path) -> None:
    check_folder(folder, name)
    weights, state_offsets = _weights_and_state(program)
    target = target_named(program.target)
    state = [TensorSpec(spec.name, spec.initial.dtype, spec.shape) for spec in program.state]
    inputs, outputs = [*program.inputs, *state], [*program.outputs, *state]
    values = {
        "name": name,
        "NAME": name.upper(),
        "prefix": program.prefix,
        "target": target.name,
        "architecture": target.architecture,
        "features": _items(map(_string, target.features)),
        "most_rank": MAX_RANK,
        "signature": "\n".join([*_summary("input", program.inputs), *_summary("output", program.outputs)]),
        "input_count": len(program.inputs),
        "output_count": len(program.outputs),
        "state_count": len(state),
        "inputs": _items(map(_spec, inputs)),
        "outputs": _items(map(_spec, outputs)),
        "state_offsets": _items(f"{offset}u" for offset in state_offsets),
        "first_sizes": _items(_first_sizes(program)),
        "table_size": sum(1 + _rank(spec) for spec in inputs) + sum(2 + _rank(spec) for spec in outputs),
        "failures": _items(f"{{{_string(where)}, {_string(what)}}}" for where, what in program.failures),
        "weight_bytes": len(weights),
        "checksum": _checksum(weights),
    }
    (code,) = program.objects
    files: dict[str, bytes | bytearray] = {f"{name}.o": code, f"{name}.weights": weights}
    for template in _templates():
        text = re.sub(r"@(\w+)@", lambda match: str(values[match[1]]), template.read_text(encoding="utf-8"))
        files[template.name.replace("NAME", name)] = text.encode()
    make_folder(folder)
    for file_name, content in files.items():
        with replacing(folder / file_name) as file:
            file.write(content)


def _weights_and_state(program: Program) -> tuple[bytearray, list[int]]:
    """The weights and then the first value of each state, and where those start. It is never empty."""
    content, offsets = bytearray(program.weights.data), []
    for spec in program.state:
        content += bytes(-len(content) % ALIGNMENT)
        offsets.append(len(content))
        content += spec.initial.tobytes()
    content += bytes(ALIGNMENT - len(content) % ALIGNMENT)
    return content, offsets


def _first_sizes(program: Program) -> Iterator[str]:
    """The axes of the state that start with the size of an input's axis."""
    places = {
        size: f"{k}, {axis}"
        for k, spec in enumerate(program.inputs)
        for axis, size in enumerate(spec.shape or ())
    }
    for k, state in enumerate(program.state):
        for axis, size in enumerate(state.shape):
            if isinstance(size, str) and size in places:
                yield f"{{{k}, {axis}, {places[size]}}}"


def _checksum(content: bytearray) -> int:
    """A sum that C repeats in one line. Each word has an odd factor of its own, so their order counts."""
    words = np.frombuffer(content, "<u8")
    return int(words @ np.arange(1, 2 * words.size, 2, dtype=np.uint64))


def _rank(spec: TensorSpec) -> int:
    return len(spec.shape or ())


def _spec(spec: TensorSpec) -> str:
    sizes = ", ".join(str(size if isinstance(size, int) else -1) for size in spec.shape or [0])
    dtype, zero_point = np.dtype(spec.dtype).name.upper(), spec.zero_point or 0
    scale = spec.scale if spec.scale is not None and np.isfinite(spec.scale) else 0
    return f"{{{_string(spec.name)}, STEPWELL_{dtype}, {_rank(spec)}, {{{sizes}}}, {scale}, {zero_point}}}"


def _summary(role: str, specs: Sequence[TensorSpec]) -> list[str]:
    return [f" *   {role} {k}: {_string(s.name)}, {_escaped(described(s))}" for k, s in enumerate(specs)]


def _items(items: Iterable[str]) -> str:
    return "".join(f"\n    {item}," for item in items)


def _string(text: str) -> str:
    return f'"{_escaped(text)}"'


def _escaped(text: str) -> str:
    """Text that can neither end a string or a comment, nor form a trigraph."""
    data = text.encode(errors="replace")
    return re.sub(rb'[^ -~]|["\\*]|\?(?=\?)', lambda match: b"\\%03o" % match[0][0], data).decode()
