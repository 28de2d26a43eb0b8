"""`stepwell inspect`"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import typer

from stepwell.cli.loading import saved_program, settled
from stepwell.cli.options import Importing, Json
from stepwell.cli.reports import print_json, print_table
from stepwell.cli.samples import sample_sizes
from stepwell.debug.arithmetic import multiply_adds
from stepwell.dialects.signature import inputs_of, outputs_of
from stepwell.errors import quoted
from stepwell.frontends.converters import UnsupportedOps
from stepwell.frontends.options import NeedsInputs
from stepwell.frontends.survey import surveying
from stepwell.ir import Array, Region
from stepwell.runtime.spec import TensorSpec, described
from stepwell.runtime.spec import as_json as spec_as_json

_HIGH_DIALECTS = {"nn", "tensor", "arith", "flow"}


def inspect(
    options: Importing,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs, ops, parameters and arithmetic, and every op that is not supported."""
    job = options.job()
    if (program := saved_program(job)) is not None:
        sizes = {"code_bytes": program.code_bytes, "weight_bytes": program.weights.nbytes}
        _show(program.inputs, program.outputs, {"target": program.target, **sizes}, as_json)
        return
    given = options.arrays()
    try:
        _, module = settled(job, given)
    except UnsupportedOps as error:
        with surveying() as survey:
            settled(job, given)
        unsupported = [{"node": node.name, "op": node.kind} for node in error.nodes]
        contents = _contents(survey.body, survey.inputs, given) | {"unsupported": unsupported}
        note = "these figures are for the ops before the first that is not supported"
        _show(survey.inputs, survey.outputs, contents | {"note": note}, as_json)
        raise
    except NeedsInputs as error:
        needs = error.needs
        _show(needs.inputs, needs.outputs, {"note": f"compiled at its first call: {needs}"}, as_json)
    else:
        inputs = inputs_of(module)
        _show(inputs, outputs_of(module), _contents(module.body, inputs, given), as_json)


def _contents(body: Region, inputs: Sequence[TensorSpec], given: Mapping[str, Array]) -> dict[str, Any]:
    ops, sizes = list(body.walk()), sample_sizes(inputs, given)
    nodes = {source for op in ops for source in op.location.sources if source.kind not in ("model", "input")}
    counts = Counter(node.kind for node in nodes)
    constants = {op["value"] for op in ops if op.name in ("tensor.constant", "loop.weights")}
    blobs = [blob for blob in constants if blob.type.shape]
    return {
        "ops": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        "parameters": sum(blob.array.size for blob in blobs),
        "parameter_bytes": sum(blob.array.nbytes for blob in blobs),
        # Once there are kernels, products have other forms.
        "multiply_adds": None
        if {op.dialect for op in ops} - _HIGH_DIALECTS
        else multiply_adds(body.ops, sizes),
        "sizes": sizes,
        "unsupported": [],
    }


def _show(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], contents: dict[str, Any], as_json: bool
) -> None:
    if as_json:
        specs = {"inputs": inputs, "outputs": outputs}
        print_json({role: [spec_as_json(spec) for spec in found] for role, found in specs.items()} | contents)
        return
    roles = [*(("input", spec) for spec in inputs), *(("output", spec) for spec in outputs)]
    print_table(["", "name", "type"], [(role, spec.name, described(spec)) for role, spec in roles])
    if "ops" in contents:
        typer.echo()
        print_table(["op", "nodes>"], contents["ops"].items())
        typer.echo(f"\n{contents['parameters']:,} parameters in {contents['parameter_bytes'] / 1e6:.1f} MB")
    if contents.get("multiply_adds") is not None:
        sizes = ", ".join(f"{quoted(name)} = {size}" for name, size in contents["sizes"].items())
        typer.echo(f"{contents['multiply_adds']:,} multiply-adds in products" + f", at {sizes}" * bool(sizes))
    if "target" in contents:
        typer.echo(
            f"\ncompiled for {quoted(contents['target'])}: {contents['code_bytes'] / 1e3:.0f} kB of code "
            f"and {contents['weight_bytes'] / 1e6:.1f} MB of weights"
        )
    if "note" in contents:
        typer.echo(f"\n{contents['note']}")
