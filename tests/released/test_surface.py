"""What programs may rely on. `surface.txt` may gain lines, and a line may gain optional parameters; no more.

`python -m tests.released.test_surface` writes the file anew, once a test has shown that nothing is lost.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import typer

import stepwell
from stepwell import extend, onnxruntime
from stepwell.cli import app
from stepwell.frontends.onnx import backend
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.types import name_of
from stepwell.target import TARGETS

RELEASED = Path(__file__).with_name("surface.txt")
REPOSITORY = Path(__file__).parents[2]

# The IR's own classes also serve the compiler, so only these members are public.
MEMBERS = {
    stepwell.Module: ["copy", "save", "walk"],
    extend.Op: ["attributes", "name", "nodes", "operands", "regions", "results", "walk"],
    extend.Value: ["constant", "dtype", "op", "rank", "shape"],
}


class Literal(str):
    __repr__ = str.__str__


def signature(function):
    def bare(parameter):
        default = parameter.default
        shown = Literal(name_of(default)) if isinstance(default, np.dtype) else default
        return parameter.replace(annotation=parameter.empty, default=shown)

    return str(inspect.Signature(map(bare, inspect.signature(function).parameters.values())))


def members(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    inherited = dir(Exception) if issubclass(cls, Exception) else ()
    return MEMBERS.get(cls) or sorted({*fields, *dir(cls)}.difference(inherited))


def public(name, item):
    if inspect.ismodule(item):
        for member in item.__all__:
            yield from public(f"{name}.{member}", getattr(item, member))
    elif inspect.isclass(item):
        yield name
        for member in members(item):
            if not member.startswith("_"):
                yield from public(f"{name}.{member}", getattr(item, member, None))
    else:
        yield name + signature(item) if inspect.isroutine(item) else name


def surface():
    yield from public("stepwell", stepwell)
    yield from public(backend.__name__, backend)
    yield from (f"{onnxruntime.__name__}.{name}" for name in onnxruntime.__all__)  # ONNX Runtime defines them
    group = typer.main.get_command(app)
    for words, command in [("stepwell", group), *((f"stepwell {n}", c) for n, c in group.commands.items())]:
        yield from (f"{words} {flag}" for parameter in command.params for flag in parameter.opts)
    yield from (f"pass {name}" for name in stepwell.Pipeline.default())
    yield from (f"target {name}" for name in TARGETS)
    for name, definition in DEFINITIONS.items():
        is_own = definition.build.__module__.startswith("stepwell.")
        if is_own and name.startswith(("nn.", "tensor.", "arith.", "flow.")):
            yield f"op {name}{signature(definition.build)}"


def parts(line):
    """The name, the positional parameters and the keyword ones."""
    name, _, parameters = line.removesuffix(")").partition("(")
    listed = re.split(r", (?![^(]*\))", parameters) if parameters else []
    star = next((k for k, parameter in enumerate(listed) if parameter.startswith("*")), len(listed))
    return name, listed[:star], set(listed[star:]) - {"*"}


def still_serves(new, old):
    (_, positional, keywords), (_, old_positional, old_keywords) = parts(new), parts(old)
    added = [*positional[len(old_positional) :], *(keywords - old_keywords)]
    is_kept = positional[: len(old_positional)] == old_positional and keywords >= old_keywords
    return is_kept and all("=" in parameter for parameter in added)


def test_nothing_that_was_released_is_lost():
    current = {parts(line)[0]: line for line in surface()}
    for old in RELEASED.read_text().splitlines():
        assert parts(old)[0] in current and still_serves(current[parts(old)[0]], old), old


def test_a_changed_signature_is_told_from_a_longer_one():
    assert still_serves("f(x, y=0, *, axis=(1, 2), mode=None)", "f(x, *, axis=(1, 2))")
    for new in ("f(y, *, axis=1)", "f(x, *, axis=2)", "f(x)", "f(x, y, *, axis=1)", "f(x, *, axis=1, mode)"):
        assert not still_serves(new, "f(x, *, axis=1)")


def test_nothing_is_public_by_accident():
    assert sorted(surface()) == RELEASED.read_text().splitlines()


def test_the_manual_names_everything_that_is_public():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text(encoding="utf-8") for page in pages)))
    names = {re.split(r"[ .]", parts(line)[0])[-1] for line in surface()}
    assert not names - words


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(surface())))
