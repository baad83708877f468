"""The device memory of the examples' models.

`python -m benchmarks.workloads.models` runs these alone.
"""

import itertools
import multiprocessing
import sys
from collections.abc import Iterator

import numpy as np

import tensorweft as tw
from benchmarks.report import Row, report
from examples import hub
from examples.networks import bert, generation, resnet

MINILM, RESNET, SMOLLM = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "timm/resnet18.a1_in1k",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
DISTILGPT2 = "distilbert/distilgpt2"
BATCH, TOKENS = 8, 128


def run_minilm(model: bert.Bert) -> int:
    """Like each `run_` function, run the model and return the number of floats in its two largest activations."""
    bert.embed(model, [range(1000, 1000 + TOKENS)] * BATCH).numpy()
    return 2 * BATCH * TOKENS * model.layers[0].up.out_features


def run_resnet(model: resnet.ResNet) -> int:
    tw.jit(model)(np.ones((BATCH, 3, 224, 224), np.float32)).numpy()
    return BATCH * 64 * (112**2 + 56**2)  # the first convolution's result, and the next largest


def run_language_model(model: generation.Model) -> int:
    """The key-value cache does not count as an activation."""
    generator = generation.Generator(model)
    for token in itertools.islice(generator(range(1000, 1040)), 4):
        token.item()
    return 2 * generator.chunk * max(len(x) for x in model.layers[0].parameters())


MODELS = {
    "MiniLM": (MINILM, bert.load, run_minilm),
    "ResNet-18": (RESNET, resnet.load, run_resnet),
    "SmolLM2": (SMOLLM, generation.load, run_language_model),
    "distilgpt2": (DISTILGPT2, generation.load, run_language_model),
}


def memory(title: str) -> Row:
    """Measure all the buffers allocated while a model loads and runs, whether they are in use or in the pool."""
    tw.set_backend("webgpu")
    tw.set_fallback("raise")
    name, load, run = MODELS[title]
    folder = hub.fetch(name, "model.safetensors")
    model = load(hub.config(folder), tw.load(folder))
    weights = sum({id(x): x.nbytes for x in model.state_dict().values()}.values())
    activations = 4 * run(model)
    del model
    held = sum(tw.memory()[:2])
    detail = f"{held / 1e6:.0f} MB, for {weights / 1e6:.0f} of weights and {activations / 1e6:.1f} of activations"
    return Row(f"{title}: memory / (weights + two activations)", held / (weights + activations), "<=", 1.3, detail)


def rows() -> Iterator[Row]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        for title, (name, *_) in MODELS.items():
            try:
                hub.fetch(name, "model.safetensors")
            except OSError as error:
                print(f"{title} is not measured, since it could not be downloaded: {error}", file=sys.stderr)
            else:
                yield fresh_processes.apply(memory, [title])


if __name__ == "__main__":
    sys.exit(report(rows()))
