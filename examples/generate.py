"""Answer a question with a small language model, a token at a time."""

import argparse
import itertools
import shutil
import sys
from pathlib import Path

import hub
import numpy as np
from networks import generation

import tensorweft as tw

MODEL, OTHER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"


def default_model() -> Path:
    try:
        return hub.fetch(MODEL, "model.safetensors")
    except OSError:  # not every mirror of the hub has it
        print(f"{MODEL} could not be downloaded. Trying {OTHER_MODEL}.", file=sys.stderr)
        return hub.fetch(OTHER_MODEL, "model.safetensors")


def quantize(model: generation.Model, bits: int) -> None:
    """Quantize the layers to `bits`. The embeddings keep 8 bits, since the token embedding is also the output layer."""
    for layer in model.layers:
        tw.nn.quantize_weights(layer, bits)
    tw.nn.quantize_weights(model, 8)


def save(model: generation.Model, source: Path, folder: Path) -> None:
    """Write the weights, and `source`'s configuration and tokenizer, to `folder`, which --model then accepts."""
    folder.mkdir(parents=True, exist_ok=True)
    tw.save(folder / "model.safetensors", model.state_dict())
    for name in ("config.json", "tokenizer.json") if not folder.samefile(source) else ():
        shutil.copyfile(source / name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", help=f"a hub name or a folder; default: {MODEL}, else {OTHER_MODEL}")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, and do not take it as a question")
    parser.add_argument("--tokens", type=int, default=128, help="the most to write; default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 is greedy; default: %(default)s")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="default: as stored")
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the model there, for --model")
    options = parser.parse_args()
    if options.tokens < 0:
        parser.error("--tokens must be 0 or more")

    folder = hub.fetch(options.model, "model*.safetensors") if options.model else default_model()
    config, tokenizer = hub.config(folder), hub.tokenizer(folder)
    model = generation.load(config, tw.load(folder, dtype=options.dtype))
    if options.bits:
        quantize(model, options.bits)
    if options.save:
        save(model, folder, options.save)

    tw.random.seed(options.seed)
    encode = lambda text: tokenizer.encode(text).ids  # noqa: E731
    prompt = encode(options.prompt) if options.raw else generation.chat(options.prompt, encode)
    stops = np.ravel(config["eos_token_id"]).tolist()
    stream = generation.Stream(tokenizer.decode)
    for token in itertools.islice(generation.Generator(model)(prompt, options.temperature), options.tokens):
        if (number := token.item()) in stops:
            break
        print(stream.add(number), end="", flush=True)
    print()


if __name__ == "__main__":
    main()
