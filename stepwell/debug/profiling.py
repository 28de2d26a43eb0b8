"""Where a model's time goes, kernel by kernel, beside what this machine can do at best."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from stepwell.codegen.machine import build_program
from stepwell.codegen.translate import translate
from stepwell.debug.levels import Levels, kernel_calls
from stepwell.dialects import arith, flow, loop
from stepwell.dialects.signature import inputs_of
from stepwell.driver.job import Job
from stepwell.ir import Array, Dim, Location, Module, Op, Region, Value, dims
from stepwell.ir.dims.polynomial import Symbol
from stepwell.ir.types import F32, I64, BufferType
from stepwell.lowering.kernels.groups import root_name
from stepwell.lowering.loops.scope import Carried, Scope, widened_to
from stepwell.lowering.tensor.views import producer
from stepwell.runtime.executable import Executable
from stepwell.target import Target, target_named


@dataclass(frozen=True)
class KernelTime:
    """One call of a kernel in the model. Its work is None where sizes depend on data."""

    kernel: str
    location: Location
    seconds: float
    flops: int | None
    bytes: int | None


def timings(call: Callable[[], object], seconds: float) -> list[float]:
    """The duration of each of at least five calls, made over this long after a warm-up."""
    call()
    durations: list[float] = []
    end = time.perf_counter() + seconds
    while len(durations) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return durations


def profile(job: Job, inputs: Mapping[str, Array], threads: int, seconds: float) -> list[KernelTime]:
    """The median time of each kernel call in one inference, in program order."""
    module = job.imported()
    levels = Levels()
    translation = dataclasses.replace(job, observers=[levels]).translated(module, profile=True)
    executable = Executable(build_program(module, translation), threads)
    context, counters = executable.new_context(), np.zeros(len(translation.calls) + 1, I64)
    context.head.profile = counters.ctypes.data
    samples = []

    def sample() -> None:
        counters.fill(0)
        executable.state.reset()
        executable.run(inputs, context)
        samples.append(counters.copy())

    timings(sample, seconds)
    sizes: dict[Symbol, Dim] = {}
    for spec in inputs_of(module):
        for name, size in zip(spec.shape or (), np.shape(inputs.get(spec.name, ())), strict=False):
            if isinstance(name, str):
                sizes |= dims.bind([dims.symbol(name)], [size])

    def known(dim: Dim) -> int | None:
        value = dims.substitute(dim, sizes)
        return value if isinstance(value, int) else None

    work: dict[Op, tuple[int | None, int | None]] = dict.fromkeys(translation.calls, (None, None))
    if "kernels" in levels.modules:  # a dump from a later level no longer says what its kernels compute
        for kernel, call in kernel_calls(levels.modules["kernels"], translation.calls).items():
            work[call] = known(_flops(kernel)), known(_bytes(kernel))
    medians = np.median(samples, axis=0) * 1e-9
    return [
        KernelTime(call["callee"], call.location, float(time), *work[call])
        for call, time in zip(translation.calls, medians, strict=False)
    ]


def _flops(kernel: Op) -> Dim:
    """Two for each multiply-add of a product or a window. Other work is bound by memory."""
    if kernel.name == "kernel.chain":
        stages = kernel.regions[0].ops[:-1]
        return dims.total(_flops(stage) for stage in stages if root_name(stage) != "kernel.only_where")
    terms: Dim = 0
    for op in kernel.walk():
        if op.name == "kernel.matmul":
            terms += op.operands[0].size * op.result.shape[-1]
        elif op.name == "tensor.reduce" and op["combine"] == "add" and producer(op.operands[0], "arith.mul"):
            terms += op.operands[0].size
    return 2 * terms


def _bytes(kernel: Op) -> Dim:
    return dims.total(value.size * value.dtype.itemsize for value in (*kernel.operands, kernel.result))


def peak_flops(threads: int, target_name: str | None = None) -> float:
    """The float32 operations per second that a loop of nothing but multiply-adds reaches."""
    target, steps, tasks = target_named(target_name), 100_000, 16 * threads
    sums = target.registers * 3 // 4
    module = _multiply_add_loop(target, tasks, steps, sums)
    executable = Executable(build_program(module, translate(module, target)), threads)
    best = min(timings(lambda: executable.run({}), 0.3))
    return 2 * tasks * steps * sums * target.lanes(4) / best


def _multiply_add_loop(target: Target, tasks: int, steps: int, sums: int) -> Module:
    location, lanes = Location.of("peak", "benchmark"), target.lanes(4)

    def function(name: str, body: Region, **attributes: object) -> Op:
        return Op("flow.func", (), {"name": name, **attributes}, location, (), [body])

    kernel = Region([Value(BufferType(F32))])
    scope = Scope(kernel, location)

    def step(i: Dim, totals: Carried) -> Carried:
        return [total * 0.5 + total for total in totals]

    def task(position: list[Dim]) -> None:
        seed = widened_to(arith.cast(scope.index(position[0]), F32), lanes)
        totals = scope.fold(steps, step, [seed + k for k in range(sums)])
        for k, total in enumerate(totals):
            scope.store(kernel.arguments[0], (position[0] * sums + k) * lanes, total)

    with scope.active():
        scope.grid([tasks], steps, task)
        flow.yield_()
    main = Scope(Region([Value(BufferType(I64))]), location)
    with main.active():
        flow.call(loop.reserve(main.index(4 * tasks * sums * lanes), slot=0, dtype=F32), callee="peak")
        flow.yield_()
    nothing = dict.fromkeys(["inputs", "outputs", "input_types", "output_types"], ())
    functions = [function("peak", kernel), function("main", main.region, **nothing)]
    return Module(Region([], functions), target.name)
