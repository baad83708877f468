"""Answer a question with a small language model, a token at a time."""

import argparse
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

import hub
import numpy as np
from networks import llama
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorweft as tw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def answer(
    generator: llama.Generator, tokenizer: Tokenizer, prompt: str, stops: list[int], temperature: float
) -> Iterator[str]:
    stream = DecodeStream(skip_special_tokens=True)  # a character may take several tokens
    for token in generator(tokenizer.encode(prompt).ids, temperature):
        if (number := token.item()) in stops:
            return
        yield stream.step(tokenizer, number) or ""


def quantize(model: llama.Llama, bits: int) -> None:
    """The embedding keeps 8 bits, since it also scores the next token."""
    tw.nn.quantize_weights(model, bits, skip=["embed_tokens", "lm_head"])
    tw.nn.quantize_weights(model, 8)


def save(model: llama.Llama, source: Path, folder: Path) -> None:
    """Make `folder` a model of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    tw.save(folder / "model.safetensors", model.state_dict())
    for name in ("config.json", "tokenizer.json") if not folder.samefile(source) else ():
        shutil.copyfile(source / name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder; default: %(default)s")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, and do not take it as a question")
    parser.add_argument("--tokens", type=int, default=128, help="the most to write; default: %(default)s")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 is greedy; default: %(default)s")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="default: as stored")
    parser.add_argument("--bits", type=int, choices=[4, 8], help="quantize the weights")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the model there, for --model")
    options = parser.parse_args()

    folder = hub.fetch(options.model, "model*.safetensors")
    config, tokenizer = hub.config(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    model = llama.load(config, tw.load(folder, dtype=options.dtype))
    if options.bits:
        quantize(model, options.bits)
    if options.save:
        save(model, folder, options.save)

    tw.random.seed(options.seed)
    prompt = options.prompt if options.raw else llama.chat(options.prompt)
    stops = np.ravel(config["eos_token_id"]).tolist()
    pieces = answer(llama.Generator(model), tokenizer, prompt, stops, options.temperature)
    for piece in itertools.islice(pieces, options.tokens):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
