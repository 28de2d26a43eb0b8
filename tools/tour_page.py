"""Writes `docs/tour.md` by compiling the model that it shows: `python -m tools.tour_page`."""

import inspect
import platform
import textwrap
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

import stepwell
from stepwell import nn
from stepwell.codegen.machine import assembly
from stepwell.debug.levels import Levels, native_lines
from stepwell.driver.job import Job
from stepwell.ir.text.printer import Printer

PAGE = Path(__file__).parents[1] / "docs" / "tour.md"
TARGET = "x86-64-v3"
TOOLCHAIN = f"LLVM {llvm.llvm_version_info[0]} on {platform.system()}"
"""What the last section depends on, besides stepwell."""

TEXT = """\
# A tour of the levels

This page follows `group_norm` and `silu`, the pair that opens every block of a diffusion model, from Python
to machine code for `{target}`. Each listing is the compiler's own output, less source locations; `make docs`
writes it, and a test keeps it current. [dialects.md](dialects.md) defines every op, and
[debugging.md](debugging.md) says how to get these listings for your own model.

```python
{source}
```

## Imported

A frontend, or here `Graph`, gives one `nn` op for each of the model's. `batch` is a dim: it stays a symbol
all the way down, so one compile serves every batch size.

{imported}

## Decomposed

An `nn` op is a composite: a Python function that builds it from other ops. The `decompose` pass runs those
functions, and stops at building blocks such as `nn.mean`. Nothing below this level knows what a group norm
is.

{decomposed}

## Primitives

`to-primitives` leaves only the small `tensor` and `arith` dialects, and the passes after it fold constants
and choose layouts. A `tensor.view` says where in its operand each element is found, with `#0`, `#1`... for
the result's own indices. That one op is every broadcast, transpose and slice, and two of them compose into
one.

{primitives}

## Kernels

`fuse` gathers ops into groups, each of which becomes one loop nest, so that the values inside never reach
memory. `chain` then gathers groups that can run tile by tile. Here a tile is one sample, so its mean and
variance are used while it is still in the cache. Kernels have results, like any other op, and this is the
level against which `stepwell check` compares each native kernel.

{kernels}

## Tiles

`place` gives each kernel the memory that it writes, and `tile` makes a function of it. A `tile.grid` runs its
stages for each tile. Each stage computes one box, into the result or into its thread's scratch, from a
formula for one element in which every view has become an address. `schedule` says how each stage is
vectorised, and `plan-memory` gives each allocation a slot. This is the last level that NumPy can evaluate.

{tiles}

## Loops

Each kernel becomes a function over buffers, scalars and vectors. Functions like `exp`
are spelled out in arithmetic. This is the end of `silu`, in the kernel that writes the result:

{kernel}

`main` reads the addresses and sizes of the inputs from a table, checks them, finds memory and calls the
kernels:

{main}

## LLVM IR

The translation is close to one instruction for each op. The body of a `loop.parallel` becomes a function of
its own, which the thread pool calls with a range of tasks.

{llvm}

## Assembly

The loops are vectorised already, so only LLVM's code generator runs. It selects instructions and allocates
registers. This is the same kernel from {toolchain}:

{assembly}
"""


def model():
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["batch", 4, 8, 8])
        scale = nn.constant([1, 2, 3, 4], np.float32)
        graph.output("y", nn.silu(nn.group_norm(x, scale, groups=2)))
    return graph.module


def listing(lines, language="mlir"):
    return "\n".join([f"```{language}", *lines, "```"])


def around(word, lines, language="mlir"):
    """A function's first line, and those that lead up to the last one with this word."""
    last = max(k for k, line in enumerate(lines) if word in line)
    start, stop = max(last - 24, 1), last + 6
    before, after = ([f"  ... {count} lines"] * (count > 0) for count in (start - 1, len(lines) - stop))
    return listing([lines[0], *before, *lines[start:stop], *after], language)


def lines_of(function):
    printer = Printer()
    printer.op(function, "")
    return [line for line, _ in printer.lines]


def page():
    levels, module = Levels(), model()
    translation = Job(module, target=TARGET, observers=[levels]).translated(module)
    name = translation.calls[-1]["callee"]
    (kernel,) = [function for function in module.body.ops if function["name"] == name]

    def native(text, language, division):
        return around(division, [line for line, owner in native_lines(text) if owner == name], language)

    return TEXT.format(
        target=TARGET,
        toolchain=TOOLCHAIN,
        source=textwrap.dedent("".join(inspect.getsourcelines(model)[0][1:-1])).rstrip(),
        **{
            level: listing([line for f in kept.body.ops for line in lines_of(f)])
            for level, kept in levels.modules.items()
        },
        kernel=around("arith.div", lines_of(kernel)),
        main=around("flow.call", lines_of(module.main)),
        llvm=native(translation.text, "llvm", "fdiv"),
        assembly=native(assembly(translation), "asm", "vdivps"),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
