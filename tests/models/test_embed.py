import functools

import embed
import hub
import numpy as np
import onnxruntime
import pytest

import tensorweft as tw

TEXTS = ["How do I bake bread?", "", "Naïve café owners in 東京 pay €3.50 — <b>really</b>?", embed.LINES[0]]
LONG = " ".join(embed.LINES * 6)  # over the 256 tokens that count


@functools.cache
def reference(*texts):
    """onnxruntime's vectors, for one text at a time, so with no padding."""
    folder = hub.fetch(embed.ONNX_MODEL, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")
    truncation = {"max_length": 256, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    tokenizer = hub.tokenizer(folder, truncation)
    vectors = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors.append(session.run(None, inputs)[0][0].mean(0))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def check_vectors(got, want):
    np.testing.assert_allclose(np.linalg.norm(got, axis=1), 1, rtol=1e-5)
    assert (got * want).sum(1).min() > 0.9999
    np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
@pytest.mark.parametrize("name", [embed.MODEL, embed.ONNX_MODEL])
def test_from_text_to_vector(backend, name):
    vectors = embed.embedder(name, onnx=name == embed.ONNX_MODEL)(TEXTS)
    assert vectors.device == backend
    check_vectors(vectors.numpy(), reference(*TEXTS))


def test_long_texts_and_many(cpu):
    texts = [*TEXTS * 8, LONG]
    check_vectors(embed.embedder()(texts).numpy()[-5:], reference(*texts[-5:]))


def test_the_command_takes_a_folder(cpu, monkeypatch, capsys):
    folder = hub.fetch(embed.MODEL, "model.safetensors")
    monkeypatch.setattr("sys.argv", ["embed.py", "Which pets nap a lot?", "--model", str(folder)])
    embed.main()
    assert capsys.readouterr().out.splitlines()[0].endswith("A cat sleeps for most of the day.")


@pytest.mark.large_model
def test_the_gradient_through_the_onnx_file_is_pytorchs(gpu):
    import torch
    import transformers

    ids = np.array([[101, 2129, 2079, 1045, 8670, 3489, 7852, 102]])
    theirs = transformers.AutoModel.from_pretrained(hub.fetch(embed.MODEL, "model.safetensors"), use_kernels=False)
    theirs(torch.tensor(ids)).last_hidden_state[..., 0].sum().backward()

    graph = tw.onnx.load(hub.fetch(embed.ONNX_MODEL, "onnx/model.onnx") / "onnx" / "model.onnx")
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    name = "embeddings.LayerNorm.weight"
    got = tw.grad(lambda w: graph({**inputs, name: w})["last_hidden_state"][..., 0].sum())(graph.weights[name])
    np.testing.assert_allclose(got.numpy(), theirs.embeddings.LayerNorm.weight.grad, atol=1e-4)
