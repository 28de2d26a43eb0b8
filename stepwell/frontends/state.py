"""The option `state=`: which outputs feed which inputs, and with what sizes those start."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from stepwell.dialects.signature import aliases_of, inputs_of
from stepwell.errors import OptionError, quoted
from stepwell.frontends.ir import Feedback, rebuilt
from stepwell.frontends.options import ImportOptions, Needs, NeedsInputs, feeding_outputs
from stepwell.ir import Dim, Module, Value, dims
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.dims.polynomial import Call, Kind, Symbol, symbols_of
from stepwell.ir.levels import has_kernels
from stepwell.ir.rewriter import expand_composites
from stepwell.runtime.spec import TensorSpec

_TRIAL_SIZE = 64


def imported_with_state(read: Callable[[ImportOptions], Module], options: ImportOptions) -> Module:
    """Read a model, again if need be, and make state of the inputs and outputs that the options pair."""
    try:
        module = read(options)
    except NeedsInputs as error:
        raise NeedsInputs(_without_state(error.needs, options)) from None
    if has_kernels(module):
        raise OptionError("state cannot be added once a module has kernels")
    pairs = _pairs(options.state, inputs_of(module), aliases_of(module))
    outputs = module.main["outputs"]
    if missing := [name for name in dict.fromkeys(pairs.values()) if name not in outputs]:
        return imported_with_state(read, dataclasses.replace(options, outputs=[*outputs, *missing]))
    if set(outputs) <= set(pairs.values()):
        raise OptionError("state= leaves the model with no outputs")
    sizes = _Sizes(module, pairs)
    if misnamed := sizes.misnamed() - options.unshared:
        return imported_with_state(read, dataclasses.replace(options, unshared=options.unshared | misnamed))
    feedback = {name: Feedback(output, sizes.shape_of(name)) for name, output in pairs.items()}
    return rebuilt(module, ImportOptions(), feedback)


def _pairs(
    patterns: Mapping[str, str], inputs: Sequence[TensorSpec], aliases: Mapping[str, str]
) -> dict[str, str]:
    """The output that feeds each input which is state."""
    names = {spec.name: spec.name for spec in inputs} | dict(aliases)
    for pattern, output in patterns.items():
        if not any(feeding_outputs({pattern: output}, [name]) for name in names):
            listing = ", ".join(quoted(spec.name) for spec in inputs)
            raise OptionError(
                f"state= names {quoted(pattern)}, which matches no input; the inputs are {listing}"
            )
    pairs = {}
    for spec in inputs:
        # An input's own name is tried first, since a pattern may match its other names by chance.
        others = [alias for alias, name in aliases.items() if name == spec.name]
        found = feeding_outputs(patterns, [spec.name]) or feeding_outputs(patterns, others)
        if len(found) > 1:
            raise OptionError(
                f"state= feeds input {quoted(spec.name)} from {' and '.join(map(quoted, found))}"
            )
        if found:
            pairs[spec.name] = found[0]
    return pairs


def _without_state(needs: Needs, options: ImportOptions) -> Needs:
    pairs = _pairs(options.state, needs.inputs, needs.aliases)
    if rankless := [name for name in needs.ranks if name in pairs]:
        raise OptionError(f"the state {quoted(rankless[0])} has no rank; give it shapes= or --shape")
    inputs = [spec for spec in needs.inputs if spec.name not in pairs]
    outputs = [spec for spec in needs.outputs if spec.name not in pairs.values()]
    aliases = {alias: name for alias, name in needs.aliases.items() if name not in pairs}
    return dataclasses.replace(needs, inputs=inputs, outputs=outputs, aliases=aliases)


class _Sizes:
    """Tells an axis of the state that grows from one that must match an input, as a batch does."""

    def __init__(self, module: Module, pairs: Mapping[str, str]) -> None:
        self.module = module
        self.pairs = pairs
        body = module.main.regions[0]
        self.inputs = dict(zip(module.main["inputs"], body.arguments, strict=False))
        self.outputs = dict(zip(module.main["outputs"], body.yielded, strict=False))
        self.given = _named_dims(value for name, value in self.inputs.items() if name not in pairs)
        """The dims that each call's inputs give."""

    def axes(self, name: str) -> list[tuple[Dim, Dim]]:
        """Each size of a state, before and after a call."""
        before, after = self.inputs[name], self.outputs[self.pairs[name]]
        if (before.dtype, before.rank) != (after.dtype, after.rank):
            raise OptionError(
                f"output {quoted(self.pairs[name])} is {after.type}, so it cannot feed "
                f"input {quoted(name)}, which is {before.type}"
            )
        return list(zip(before.shape, after.shape, strict=True))

    def misnamed(self) -> frozenset[str]:
        """The dims that grow, though the file gives them the name of an input's."""
        growing = (
            before for name in self.pairs for before, after in self.axes(name) if _grows(before, after)
        )
        return frozenset(symbol.name for symbol in _symbols(growing) if symbol in self.given)

    def shape_of(self, name: str) -> tuple[int | str, ...]:
        shape: list[int | str] = []
        for axis, (before, after) in enumerate(self.axes(name)):
            symbol = dims.as_symbol(before)
            where = f"axis {axis} of the state {quoted(name)}"
            if symbol is None or symbol in self.given:
                if dims.refuted(dims.equal(before, after)) or _grows(before, after):
                    raise OptionError(
                        f"{where} goes from {before} to {after}; give it its own name with shapes="
                    )
                shape.append(before if isinstance(before, int) else str(symbol and symbol.name))
            elif isinstance(after, int):
                shape.append(after)
            elif not _grows(before, after) and not _may_grow(before, after) and symbol in self.ties:
                shape.append(self.ties[symbol].name)
            elif before == after:
                raise OptionError(f"nothing tells the size of {where}; give it with shapes= or --shape")
            else:
                shape.append(symbol.name)
        return tuple(shape)

    @functools.cached_property
    def ties(self) -> dict[Symbol, Symbol]:
        """The dims of the state that the model's checks hold equal to a dim of the inputs."""
        expanded = self.module.copy()
        expand_composites(expanded, DEFINITIONS)
        margins = {op["not_negative"]: None for op in expanded.body.walk() if op.name == "flow.require"}
        loose = [s for s in _named_dims(self.inputs[name] for name in self.pairs) if s not in self.given]
        ties: dict[Symbol, Symbol] = {}
        for symbol in loose * 2:  # one may be tied through a later one
            own = [margin for margin in margins if symbol in symbols_of(margin)]
            own = [
                dims.substitute(margin, {tied: other.dim for tied, other in ties.items()}) for margin in own
            ]
            if other := next((other for other in self.given if _hold_equal(own, symbol, other)), None):
                ties[symbol] = other
        return ties


def _hold_equal(margins: Sequence[Dim], first: Symbol, second: Symbol) -> bool:
    """Whether some checks pass when two dims are equal, and fail when either is the larger."""

    def at(margin: Dim, m: int, n: int) -> dims.Truth:
        others = {symbol: _TRIAL_SIZE for symbol in symbols_of(margin) if symbol.kind is Kind.NAMED}
        return dims.not_negative(dims.substitute(margin, {**others, first: m, second: n}))

    small, large = _TRIAL_SIZE, 2 * _TRIAL_SIZE
    passing = [margin for margin in margins if all(dims.proven(at(margin, n, n)) for n in (small, large))]
    unequal = [(small, large), (large, small)]
    return all(any(dims.refuted(at(margin, m, n)) for margin in passing) for m, n in unequal)


def _grows(before: Dim, after: Dim) -> bool:
    """Whether a call plainly adds to a size."""
    is_linear = not isinstance(before, int) and dims.coefficient(after, before) is not None
    return is_linear and after != before and dims.proven(dims.not_negative(after - before))


def _may_grow(before: Dim, after: Dim) -> bool:
    """Whether a call gives the larger of a size and another."""
    call = None if isinstance(after, int) else after.atom
    return isinstance(call, Call) and call.function == "max" and before in call.arguments


def _symbols(sizes: Iterable[Dim]) -> list[Symbol]:
    return list(dict.fromkeys(filter(None, map(dims.as_symbol, sizes))))


def _named_dims(values: Iterable[Value]) -> list[Symbol]:
    return _symbols(size for value in values for size in value.shape)
