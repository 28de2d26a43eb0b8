"""Damages model files, and takes what is left through compiling and running."""

import contextlib
import functools
import json
import math
import re
import shutil
import struct
from pathlib import Path
from random import Random

import numpy as np
import onnx
from google.protobuf import text_format

import stepwell
from stepwell.dialects.signature import inputs_of
from stepwell.driver.job import Job
from stepwell.frontends.options import ImportOptions, NeedsInputs
from stepwell.frontends.paddle.schema import ProgramMessage
from stepwell.frontends.tensorflow import containers
from stepwell.frontends.tensorflow.protos import schema
from stepwell.ir.text.printer import print_module
from tests.fuzz.graphs import random_array
from tests.fuzz.guards import GuardedModel
from tests.fuzz.steps import random_sample

CASES = Path(__file__).parents[1] / "cases"
INTEGERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, 9, -1, -1, -2, -5, 33, 255, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)
FLOATS = (0.0, -1.0, 0.5, 1e30, -1e30, 1e-30, math.inf, math.nan)
LARGEST_FILE = 12_000
"""Larger files are mostly weights, and slow to compile."""


# Damage. Each function gives a file's bytes with one thing changed.


def damage_bytes(random, data):
    at, length = random.randrange(len(data) + 1), random.choice((1, 1, 2, 4, 16))
    word = struct.pack("<q", random.choice(INTEGERS))[: random.choice((1, 4, 8))]
    return random.choice(
        (
            data[:at],
            data[:at] + data[at + length :],
            data[:at] + data[at : at + length] + data[at:],
            data[:at] + random.randbytes(length) + data[at + length :],
            *[data[:at] + word + data[at + len(word) :]] * 3,
        )
    )


def damage_words(random, data):
    """Change a small 32-bit number, which in a flatbuffer is a size, an index, an option or an offset."""
    words = np.frombuffer(data[: len(data) // 4 * 4], "<i4").copy()
    at = random.choice(np.flatnonzero((words >= -1) & (words < random.choice((12, 12, 200)))).tolist())
    words[at] = random.choice([n for n in INTEGERS if abs(n) < 2**31])
    return words.tobytes()


def damage_text(random, data):
    """Change a token for another of its kind, or move a line."""
    text = data.decode()
    if random.random() < 0.15:
        lines = text.splitlines(keepends=True)
        line = lines.pop(random.randrange(len(lines)))
        for _ in range(random.randrange(3)):
            lines.insert(random.randrange(len(lines) + 1), line)
        return "".join(lines).encode()
    kinds = (
        r"(?<![\w%.])\d+\b",
        r"(?<![\w%.])\d+\b",
        r"%\d+",
        r"[#?$n]\d+",
        r"\w+\.[a-z_]+",
        r'"[^"]*"',
        r"\w+",
    )
    tokens = list(re.finditer(random.choice(kinds), text)) or list(re.finditer(r"\S", text))
    token = random.choice(tokens)
    other = str(random.choice(INTEGERS)) if token[0].isdigit() else random.choice(tokens)[0]
    if random.random() < 0.15:
        other = random.choice(re.findall(r"[#?$]?[\w.]+|\[[^][]*\]", text))
    return (text[: token.start()] + other + text[token.end() :]).encode()


def changed(random, value, others):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice((*INTEGERS, value + 1, value - 1) if isinstance(value, int) else FLOATS)
    if isinstance(value, bytes) and random.random() < 0.7:
        return damage_bytes(random, value)
    return random.choice([other for other in others if type(other) is type(value)])


def damage_json(random, data):
    def places(node):
        keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
        for key in keys:
            yield node, key
            if key not in ("OA", "DA"):  # notes for training, which no reader looks at
                yield from places(node[key])

    root = json.loads(data)
    found = list(places(root))
    (node, key), values = random.choice(found), [node[key] for node, key in found]
    if (kind := random.random()) < 0.15:
        del node[key]
    else:
        node[key] = json.loads(
            json.dumps(random.choice(values) if kind < 0.25 else changed(random, node[key], values))
        )
    return json.dumps(root).encode()


def damage_message(kind, random, data, *, is_text=False):
    def places(message):
        for field, value in message.ListFields():
            is_map = field.message_type is not None and field.message_type.GetOptions().map_entry
            is_list = hasattr(value, "append")
            for key in sorted(value) if is_map else range(len(value)) if is_list else [None]:
                item = value if key is None else value[key]
                if key not in ("op_callstack", "_output_shapes") and field.name != "object_graph_def":
                    yield message, field.name, key, item
                    if hasattr(item, "ListFields"):
                        yield from places(item)

    root = text_format.Parse(data, kind()) if is_text else kind.FromString(data)
    found = list(places(root))
    for message, name, key, item in random.choices(found, k=20):
        try:
            if hasattr(item, "ListFields") or random.random() < 0.1:
                message.ClearField(name) if key is None else getattr(message, name).__delitem__(key)
            elif key is None:
                setattr(message, name, changed(random, item, [place[-1] for place in found]))
            else:
                getattr(message, name)[key] = changed(random, item, [place[-1] for place in found])
        except (ValueError, TypeError):  # the field cannot hold that
            continue
        break
    return text_format.MessageToBytes(root) if is_text else root.SerializePartialToString()


# Files to damage. Each function gives the file, the model, its outputs and its inputs.


@functools.cache
def corpus(pattern):
    paths = sorted(CASES.glob(pattern), key=lambda path: (path.stat().st_size, path))
    return [path for k, path in enumerate(paths) if k < 3 or path.stat().st_size <= LARGEST_FILE]


def copied_case(random, pattern, folder):
    original = random.choice(corpus(pattern))
    case = CASES.joinpath(*original.relative_to(CASES).parts[:2])
    shutil.copytree(case, folder, dirs_exist_ok=True)
    spec = json.loads((case / "case.json").read_text())
    arrays = [item for path in case.glob("run0.npz") for item in np.load(path).items()]
    inputs = {key[3:]: array for key, array in arrays if key.startswith("in:")}
    return folder / original.relative_to(case), folder / spec["model"], spec.get("outputs"), inputs


def written_ir(random, folder):
    sample, path = random_sample(random), folder / "model.ir"
    last = random.choice(["infer-types", "to-primitives", "simplify", "layout"])
    stepwell.Pipeline.default().until(last).run(sample.module).save(path, locations=False)
    text = path.read_text()
    # Without stated types, damage to one op carries on into the next ones instead of contradicting them.
    path.write_text(
        re.sub(r" : \w+\[[^]?$]*\]$", "", text, flags=re.MULTILINE) if random.random() < 0.6 else text
    )
    return path, path, None, sample.inputs[0]


@functools.cache
def _saveable(seed):
    sample = random_sample(Random(seed))
    return stepwell.compile(sample.module), sample.inputs[0]


def saved_swell(random, folder):
    (model, inputs), path = _saveable(random.randrange(3)), folder / "model.swell"
    model.save(path)
    return path, path, None, inputs


def as_message(kind, **options):
    return functools.partial(damage_message, kind, **options)


FORMATS = {
    "onnx": ("onnx/*/*.onnx", as_message(onnx.ModelProto)),
    "paddle-legacy": ("paddle2/*/*.pdmodel", as_message(ProgramMessage)),
    "paddle-pir": ("paddle3/*/model.json", damage_json),
    "paddle-parameters": (
        "paddle?/*/*.pdiparams",
        lambda random, data: damage_bytes(random, data[:64]) + data[64:],
    ),
    "graphdef": ("tensorflow/*/model.pb", as_message(schema("graph").GraphDef)),
    "pbtxt": ("tensorflow/*/*.pbtxt", as_message(schema("graph").GraphDef, is_text=True)),
    "saved-model": ("tensorflow/*/*/saved_model.pb", as_message(containers.MESSAGES["SavedModel"])),
    "variables": ("tensorflow/*/*/variables/variables.*", damage_bytes),
    "tflite": ("tflite/*/*.tflite", damage_words),
    "ir": (written_ir, damage_text),
    "swell": (saved_swell, damage_bytes),
}
"""Where the files of each format come from, and the damage that gets past its decoder."""


# Trials


def fits(array, sizes):
    return array.ndim == len(sizes) and all(n in (None, m) for n, m in zip(sizes, array.shape, strict=True))


def fitting_inputs(specs, given):
    rng, inputs = np.random.default_rng(0), {}
    for spec in specs:
        array, sizes = given.get(spec.name), [n if isinstance(n, int) else None for n in spec.shape or ()]
        if array is None or (spec.shape is not None and not fits(array, sizes)):
            sizes = [2 if n is None else n for n in sizes]
            array = random_array(rng, spec.dtype, sizes if math.prod(n or 1 for n in sizes) < 10**6 else ())
        inputs[spec.name] = array.astype(spec.dtype)
    return inputs


_sound_modules = set()


def compile_and_run(path, outputs, given):
    if path.suffix == ".swell":
        stepwell.load(path).run(given)
        return
    job = Job(path, ImportOptions(outputs=outputs))
    try:
        module = job.imported()
    except NeedsInputs as error:
        stepwell.compile(path, outputs=outputs).run(fitting_inputs(error.needs.inputs, given))
        return
    # Much damage, as to a name, leaves the very module that has already been run.
    if (key := hash(print_module(module, locations=False))) in _sound_modules:
        return
    inputs = fitting_inputs(inputs_of(module), given)
    model = GuardedModel(job, module)
    with contextlib.suppress(TimeoutError):  # a model may loop for ever, as long as it can be cancelled
        model.run(inputs, seconds=0.2)
    _sound_modules.add(key)


def try_file(name, seed, folder):
    """Says whether the damaged model ran. Raises unless it did that or was refused properly."""
    random, (source, damage) = Random(seed), FORMATS[name]
    victim, path, outputs, inputs = (
        source(random, folder) if callable(source) else copied_case(random, source, folder)
    )
    victim.write_bytes((damage_bytes if random.random() < 0.2 else damage)(random, victim.read_bytes()))
    try:
        with np.errstate(all="ignore"):
            compile_and_run(path, outputs, inputs)
    except stepwell.CompilerError:
        raise
    except stepwell.StepwellError:
        return False
    return True
