"""Semantic search: rank some lines of text by how near their meaning is to a query."""

import argparse
from collections.abc import Callable
from pathlib import Path

import hub
from networks import bert

import tensorweft as tw

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
LINES = [
    "Knead the dough, and let it rise overnight.",
    "The central bank left interest rates unchanged.",
    "A cat sleeps for most of the day.",
    "Graphics cards multiply matrices very quickly.",
    "The night train to Vienna leaves at nine.",
]


def from_onnx(file: Path) -> bert.Encoder:
    graph = tw.onnx.load(file)

    def encode(tokens: tw.Tensor, lengths: tw.Tensor) -> tw.Tensor:
        mask = (tw.arange(tokens.shape[1]) < lengths[:, None]).astype(tokens.dtype)
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tw.zeros_like(tokens)}
        return graph(inputs)["last_hidden_state"]

    return encode


def embedder(name: str = MODEL, onnx: bool = False) -> Callable[[list[str]], tw.Tensor]:
    """A function from texts to unit vectors."""
    folder = hub.fetch(name, "onnx/model.onnx" if onnx else "model*.safetensors")
    config, tokenizer = hub.config(folder), hub.tokenizer(folder)
    model = from_onnx(folder / "onnx" / "model.onnx") if onnx else bert.load(config, tw.load(folder))
    longest = min(256, config["max_position_embeddings"])
    return lambda texts: bert.embed(model, [each.ids for each in tokenizer.encode_batch(texts)], longest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--lines", type=Path, help="a text file to search")
    parser.add_argument("--model", help=f"a hub name or a folder; default: {MODEL}, or {ONNX_MODEL}")
    parser.add_argument("--onnx", action="store_true", help="run the model's onnx/model.onnx")
    options = parser.parse_args()

    lines = options.lines.read_text(encoding="utf-8").splitlines() if options.lines else LINES
    vectors = embedder(options.model or (ONNX_MODEL if options.onnx else MODEL), options.onnx)([options.query, *lines])
    scores, best = tw.top_k(vectors[1:] @ vectors[0], min(5, len(lines)))
    for score, index in zip(scores.tolist(), best.tolist(), strict=True):
        print(f"{score:5.2f}  {lines[index]}")


if __name__ == "__main__":
    main()
