"""Checks that unedited applications give ONNX Runtime's answers after `stepwell.onnxruntime.install()`.

    python -m tests.frameworks.applications [APPLICATION]...

It needs rapidocr-onnxruntime, magika, fastembed and onnxruntime, and downloads Xenova/all-MiniLM-L6-v2.
"""

import gzip
import io
import multiprocessing
import sys
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).parents[2]
SENTENCES = [
    "A cat sleeps on the mat.",
    "Prices rose by 12% in May",
    "Compile once, and run at any length " * 3,
]


def picture(width, lines):
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (width, 40 + 70 * len(lines)), "white")
    for k, line in enumerate(lines):
        ImageDraw.Draw(image).text((20, 30 + 70 * k), line, "black", ImageFont.load_default(32))
    return image


def rapidocr():
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR()
    pictures = [picture(640, SENTENCES[:2]), picture(900, SENTENCES), picture(500, SENTENCES[:1]).rotate(180)]
    found = [line for image in pictures for line in engine(np.array(image))[0]]
    return [(box, text) for box, text, _ in found], [score for _, _, score in found]


def magika():
    from magika import Magika

    engine, image = Magika(), io.BytesIO()
    picture(640, SENTENCES).save(image, "png")
    names = ["README.md", "Makefile", "pyproject.toml", "stepwell/errors.py", "tests/export/two_models.c"]
    contents = [(REPOSITORY / name).read_bytes() for name in names]
    found = list(
        map(engine.identify_bytes, [*contents, gzip.compress(contents[0], mtime=0), image.getvalue()])
    )
    return [str(result.output.label) for result in found], [result.score for result in found]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    vectors = np.array(list(TextEmbedding(name).embed(SENTENCES, batch_size=2)))
    return [(vectors @ vectors.T).argsort().tolist()], vectors


APPLICATIONS = {function.__name__: function for function in (rapidocr, magika, fastembed)}


def answers(name, is_swapped):
    """What must be equal, and what must be close."""
    if is_swapped:
        import stepwell.onnxruntime

        stepwell.onnxruntime.install()
    found = APPLICATIONS[name]()
    is_loaded = "/onnxruntime/capi/" in Path("/proc/self/maps").read_text()
    assert is_loaded != is_swapped, "ONNX Runtime's library must be loaded only when it is the one that runs"
    return found


def main():
    for name in sys.argv[1:] or APPLICATIONS:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            expected, got = (pool.apply(answers, (name, is_swapped)) for is_swapped in (False, True))
        assert got[0] and got[0] == expected[0], f"{name}: {got[0]} in place of {expected[0]}"
        np.testing.assert_allclose(got[1], expected[1], atol=1e-4, err_msg=name)
        error = np.abs(np.subtract(got[1], expected[1])).max()
        print(f"{name}: the same answers, with numbers within {error:.1g}")


if __name__ == "__main__":
    main()
