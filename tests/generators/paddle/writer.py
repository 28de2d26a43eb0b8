"""Saves a case's model, and asks Paddle for the answers."""

import json
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, static

from tests.generators.paddle.case import PIR, Random

SUFFIX = ".json" if PIR else ".pdmodel"


def drawn(run, rng):
    return {name: value.draw(rng) if isinstance(value, Random) else value for name, value in run.items()}


def signature(runs):
    """(name, shape, dtype) of each input, with -1 where the runs disagree."""
    for name, first in runs[0].items():
        sizes = zip(*(run[name].shape for run in runs), strict=True)
        yield name, [dim[0] if len(set(dim)) == 1 else -1 for dim in sizes], str(first.dtype)


def weight(rng, shape, dtype, positive=False):
    """Random everywhere, so that a tensor bound to the wrong name changes the result."""
    if positive:
        return rng.uniform(0.5, 1.5, shape).astype("float32").astype(dtype)
    std = 0.7 if len(shape) < 2 else np.prod(shape[1:]) ** -0.5
    return rng.normal(0, std, shape).astype("float32").astype(dtype)


def save_static(case, runs, folder, rng):
    paddle.enable_static()
    main, startup = static.Program(), static.Program()
    executor = static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()), static.program_guard(main, startup):
        inputs = [static.data(*spec) for spec in signature(runs)]
        outputs = case.build(*inputs)
        outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
        executor.run(startup)
        for name in sorted(p.name for p in main.global_block().all_parameters()):
            tensor = static.global_scope().find_var(name).get_tensor()
            old = np.array(tensor)
            tensor.set(weight(rng, old.shape, old.dtype), paddle.CPUPlace())
        prefix = str(folder / "model")
        options = {"separate_parameters": True} if case.separate_params and PIR else {}
        static.save_inference_model(prefix, inputs, outputs, executor, program=main, **options)
        if case.separate_params and not PIR:  # the layout that Paddle 1.x wrote
            (folder / "model.pdmodel").rename(folder / "__model__")
            (folder / "model.pdiparams").unlink()
            static.save_vars(executor, str(folder), main, vars=main.all_parameters())


def save_jit(case, runs, folder, rng):
    paddle.disable_static()
    layer = case.build()
    for name, tensor in layer.state_dict().items():
        tensor.set_value(weight(rng, list(tensor.shape), "float32", name.endswith("_variance")))
    layer.eval()
    specs = [static.InputSpec(shape, dtype, name) for name, shape, dtype in signature(runs)]
    paddle.jit.save(layer, str(folder / "model"), input_spec=specs)


def strip_call_stacks(path):
    """Drop op_callstack, which holds source paths of the machine that saved the file."""
    from paddle.base.proto import framework_pb2

    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in (op for block in program.blocks for op in block.ops):
        for index in reversed(range(len(op.attrs))):
            if op.attrs[index].name == "op_callstack":
                del op.attrs[index]
    path.write_bytes(program.SerializeToString())


def save(case, runs, folder):
    """Save the model and return its program file."""
    rng = np.random.RandomState(zlib.crc32(b"weights " + case.name.encode()))
    with paddle.utils.unique_name.guard():
        (save_jit if case.jit else save_static)(case, runs, folder, rng)
    if case.separate_params:
        path = folder / ("__model__.json" if PIR else "__model__")
    else:
        path = folder / f"model{SUFFIX}"
    if not PIR:
        strip_call_stacks(path)
        path.with_suffix(".pdiparams.info").unlink(missing_ok=True)
    return path


def run_saved(path, feeds):
    """The outputs of each call. One copy of the model takes them all, and so keeps its state."""
    paddle.enable_static()
    executor = static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()), static.program_guard(static.Program()):
        if path.stem != "__model__":
            loaded = static.load_inference_model(str(path.with_suffix("")), executor)
        elif PIR:
            loaded = load_separate_pir(path, executor)
        else:
            loaded = static.load_inference_model(str(path.parent), executor, model_filename=path.name)
        program, names, fetches = loaded
        if sorted(names) != sorted(feeds[0]):
            raise AssertionError(f"the saved inputs are {names}")
        calls = (executor.run(program, feed=feed, fetch_list=fetches, return_numpy=False) for feed in feeds)
        return [list(map(np.array, outputs)) for outputs in calls]


def replace_by_optimised(path, for_onednn):
    parameters = path.with_suffix(".pdiparams")
    config = inference.Config(str(path), str(parameters))
    config.disable_glog_info()
    config.enable_save_optim_model(True)
    config.set_optim_cache_dir(str(path.parent))
    if PIR:
        config.set_optimization_level(3)
    if for_onednn:
        config.enable_mkldnn()
    elif PIR:
        config.disable_mkldnn()
    inference.create_predictor(config)
    for file in (path, parameters):
        file.with_stem("_optimized").replace(file)


def load_separate_pir(path, executor):
    """load_inference_model wants one parameter file, so load the pieces by hand."""
    program = static.Program()
    paddle.base.core.deserialize_pir_program(str(path), program)
    static.pir_io.load_vars_pir(executor, str(path.parent), program)
    return program, *static.pir_io.get_pir_feed_and_fetch(program)


def run_float64_twin(case, runs):
    wide = [{name: array.astype("float64") for name, array in run.items()} for run in runs]
    with tempfile.TemporaryDirectory() as scratch:
        path = save(case, wide, Path(scratch))
        return [[out.astype("float32") for out in outputs] for outputs in run_saved(path, wide)]


def confirm_refusal(path, feed):
    try:
        run_saved(path, [feed])
    except (ValueError, paddle.base.core.EnforceNotMet):
        return
    raise AssertionError("Paddle accepts this case")


def write_case(case, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rng = np.random.RandomState(zlib.crc32(case.name.encode()))
    runs = [drawn(run, rng) for run in case.runs]
    path = save(case, runs, folder)
    meta = {
        "model": "." if case.separate_params else path.name,
        "about": case.about,
        "reference": f"paddlepaddle {paddle.__version__}",
        "rtol": case.tolerance[0],
        "atol": case.tolerance[1],
    }
    if case.refuse:
        meta["refuse"] = case.refuse
        if case.damage:
            case.damage(folder)
            results = []
        else:
            meta["compiles"] = True
            for run in runs:
                confirm_refusal(path, run)
            results = [[] for _ in runs]
    elif case.float64_twin:
        meta["reference"] += " (the same model saved and run in float64)"
        results = run_float64_twin(case, runs)
    else:
        results = run_saved(path, runs)
    if case.optimiser:
        meta["reference"] += ", before optimising"
        replace_by_optimised(path, case.optimiser == "onednn")
    for index, (run, outputs) in enumerate(zip(runs, results, strict=False)):
        arrays = {f"in:{name}": array for name, array in run.items()}
        arrays.update({f"out:{k}": array for k, array in enumerate(outputs)})
        np.savez_compressed(folder / f"run{index}.npz", **arrays)
    (folder / "case.json").write_text(json.dumps(meta, indent=2) + "\n")
