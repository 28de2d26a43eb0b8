"""Checks published PyTorch models against eager mode.

    python -m tests.frameworks.torch_models [NAME]...

Each model is compiled once from its module, and run at two shapes. The language model must give the same
greedy tokens through torch.compile, and as an exported program with its cache as state. It needs torch,
transformers and timm, and downloads the models.
"""

import importlib
import sys
import warnings

import numpy as np
import torch
import transformers
from torch import randint, randn

import stepwell

TOLERANCE = 1e-3
"""The largest error, as a share of the largest magnitude in that output."""

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The three largest cities in Europe are"
NEW_TOKENS = 16


def pretrained(kind, name, **options):
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32, **options).eval()


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -3:] = 0
    return {"input_ids": randint(1000, 20000, (batch, length)), "attention_mask": mask}


def bert():
    return pretrained("AutoModel", "google-bert/bert-base-uncased"), text(2, 12), text(1, 37)


def t5():
    def run(batch, length, decoded):
        return text(batch, length) | {
            "decoder_input_ids": randint(20000, (batch, decoded)),
            "use_cache": False,
        }

    return pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small"), run(2, 12, 5), run(3, 21, 9)


def whisper():
    def run(batch, decoded):
        ids = randint(20000, (batch, decoded))
        return {"input_features": randn(batch, 80, 3000), "decoder_input_ids": ids, "use_cache": False}

    return pretrained("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"), run(2, 4), run(1, 7)


def images(name):
    return {name: randn(2, 3, 224, 196)}, {name: randn(1, 3, 154, 252)}


def dinov2():
    return pretrained("AutoModel", "facebook/dinov2-small"), *images("pixel_values")


def detr():
    return pretrained("AutoModelForObjectDetection", "facebook/detr-resnet-50"), *images("pixel_values")


def wav2vec2():
    model = pretrained("AutoModelForCTC", "facebook/wav2vec2-base-960h")
    return model, {"input_values": randn(2, 8000)}, {"input_values": randn(1, 19000)}


def resnet():
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), *images("x")


def check_model(build):
    module, *runs = build()
    shapes = {
        name: [m if m == n else f"size_{m}_or_{n}" for m, n in zip(x.shape, runs[1][name].shape, strict=True)]
        for name, x in runs[0].items()
        if torch.is_tensor(x)
    }
    model = stepwell.compile(module, example=runs[0], shapes=shapes)
    errors = []
    for inputs in runs:
        expected = torch.utils._pytree.tree_leaves(module(**inputs))
        for got, wanted in zip(model.run({name: inputs[name] for name in shapes}), expected, strict=True):
            assert got.shape == wanted.shape, f"an output has the shape {got.shape}, not {wanted.shape}"
            errors.append(np.abs(got - wanted.numpy()).max() / wanted.abs().max().item())
    assert np.max(errors) < TOLERANCE, f"the error is {np.max(errors):.1e} of an output's range"
    return f"the error is {np.max(errors):.1e} of an output's range"


def language_model():
    """The model, a prompt, and the tokens that eager mode goes on with."""
    module = pretrained("AutoModelForCausalLM", LANGUAGE_MODEL)
    prompt = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(PROMPT, return_tensors="pt").input_ids
    return module, prompt, generated(module, prompt)


def generated(module, prompt):
    counts = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return module.generate(prompt, do_sample=False, **counts)[0, prompt.shape[1] :].tolist()


def compared(tokens, expected):
    assert tokens == expected, f"{tokens} are not {expected}"
    return f"{len(tokens)} tokens are the same"


def smollm_backend():
    module, prompt, expected = language_model()
    module.forward = torch.compile(module.forward, backend="stepwell")
    return compared(generated(module, prompt), expected)


class Decoder(torch.nn.Module):
    """A language model whose cache passes in and out as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, past):
        cache = transformers.DynamicCache(past, config=self.model.config)
        logits = self.model(ids, past_key_values=cache, logits_to_keep=1).logits
        return {"logits": logits, "present": [(layer.keys, layer.values) for layer in cache.layers]}


def exported_decoder(module, prompt):
    config, size = module.config, torch.export.Dim.DYNAMIC
    shape = (1, config.num_key_value_heads, 3, config.head_dim)
    past = [(torch.zeros(shape), torch.zeros(shape)) for _ in range(config.num_hidden_layers)]
    shapes = {"ids": {1: size}, "past": [({2: size}, {2: size})] * len(past)}
    return torch.export.export(Decoder(module), (prompt, past), dynamic_shapes=shapes)


def decoded(program, prompt, **options):
    model = stepwell.compile(program, state={"past_*": "present_*"}, **options)
    tokens = []
    while len(tokens) < NEW_TOKENS:
        logits = model([tokens[-1:]] if tokens else prompt)
        assert np.isfinite(logits).all(), "some logits are not finite"
        tokens.append(int(logits.argmax()))
    return tokens


def smollm_state():
    module, prompt, expected = language_model()
    return compared(decoded(exported_decoder(module, prompt), prompt), expected)


def smollm_int4():
    module, prompt, expected = language_model()
    tokens = decoded(exported_decoder(module, prompt), prompt, weights="int4")
    return f"it runs, and {np.equal(tokens, expected).sum()} of {len(tokens)} tokens are the same"


MODELS = {build.__name__: build for build in (bert, t5, whisper, dinov2, detr, wav2vec2, resnet)}
DECODERS = {check.__name__: check for check in (smollm_backend, smollm_state, smollm_int4)}


def import_torchvision():
    """timm imports it. Beside another build of torch it lacks its native ops, which no model here calls."""
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou) -> Tensor")


def main(names):
    import_torchvision()
    warnings.filterwarnings("error", "stepwell")  # a graph that is left to PyTorch proves nothing
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in names or [*MODELS, *DECODERS]:
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                verdict = "ok: " + (check_model(MODELS[name]) if name in MODELS else DECODERS[name]())
        except Exception as error:
            failures += 1
            verdict = f"FAILED: {type(error).__name__}: {error}"
        print(f"{name:16}{verdict}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
