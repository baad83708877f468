import functools
from itertools import islice
from pathlib import Path

import generate
import hub
import numpy as np
import pytest
from networks import llama
from tokenizers import Tokenizer

import tensorweft as tw

pytestmark = pytest.mark.large_model

QUESTION = "Why is the sky blue?"
LONG_QUESTION = "Mara keeps bees on a roof in Lisbon, and sells the honey on Saturdays. " * 2 + "Where does Mara live?"


def folder():
    return hub.fetch(generate.MODEL, "model.safetensors")


def encode(text):
    return Tokenizer.from_file(str(folder() / "tokenizer.json")).encode(text).ids


def load(source=None, dtype=None):
    return llama.load(hub.config(source or folder()), tw.load(source or folder(), dtype=dtype))


@functools.cache
def pytorchs():
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder(), dtype=torch.float32)


@functools.cache
def greedy(question, count):
    """PyTorch's tokens, with no cache and no stop."""
    import torch

    tokens = encode(llama.chat(question))
    for _ in range(count):
        tokens.append(pytorchs()(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return tokens[-count:]


def continued(generator, question, count, temperature=0):
    return [token.item() for token in islice(generator(encode(llama.chat(question)), temperature), count)]


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_greedy_tokens_in_float32_are_pytorchs(backend):
    assert continued(llama.Generator(load(dtype="float32")), QUESTION, 32) == greedy(QUESTION, 32)


def test_16_bits_stay_so_and_later_tokens_compile_and_copy_nothing(fresh_gpu):
    generator = llama.Generator(load())
    assert continued(generator, QUESTION, 2) == greedy(QUESTION, 32)[:2]
    with tw.profile() as profile:
        assert continued(generator, LONG_QUESTION, 8) == greedy(LONG_QUESTION, 8)
        continued(generator, "", 2, temperature=0.7)
    assert profile.compiles == 0
    cache = sum(x.nbytes for pair in generator.cache for x in pair)
    assert tw.memory().peak_bytes < 1.1 * ((folder() / "model.safetensors").stat().st_size + cache)

    buffers = [x._value.data.storage for pair in generator.cache for x in pair]
    buffers = [id(each) for each in buffers]
    continued(generator, QUESTION, 2)
    assert [id(x._value.data.storage) for pair in generator.cache for x in pair] == buffers


def test_sampling_follows_the_softmax_on_the_device(gpu, monkeypatch):
    tw.random.seed(0)
    logits = np.array([0.5, 2.0, -9.0, 1.0, 0.0], np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "start_read", lambda *_: pytest.fail("sampling read from the GPU"))
        draw = tw.jit(lambda logits: llama.sample(logits, 0.8, top_k=3))
        tokens = tw.concatenate([draw(logits) for _ in range(2000)])
    weights = np.exp(logits / 0.8) * (logits >= 0.5)
    np.testing.assert_allclose(np.bincount(tokens.numpy(), minlength=5) / 2000, weights / weights.sum(), atol=0.035)


def prose():
    """2,048 tokens of this project's manual, which the model cannot have seen."""
    root = Path(__file__).parents[2]
    texts = [" ".join((root / name).read_text(encoding="utf-8").split()) for name in ("docs/jit.md", "docs/guide.md")]
    return np.array([encode(text)[:1024] for text in texts], np.int32).reshape(4, 512)


def perplexity(model, rows):
    logits = (model.lm_head(model(tw.array(row), tw.array(0), model.new_cache(len(row)))) for row in rows)
    return np.exp(np.mean([tw.nn.cross_entropy(x[:-1], row[1:]).item() for x, row in zip(logits, rows, strict=True)]))


@pytest.mark.parametrize(("bits", "allowance", "share"), [(8, 1.02, 0.6), (4, 1.2, 0.45)])
def test_quantized_weights_are_saved_and_keep_the_perplexity(cpu, request, tmp_path, bits, allowance, share):
    import torch

    model, rows = load(), prose()
    generate.quantize(model, bits)
    generate.save(model, folder(), tmp_path)
    sizes = [(each / "model.safetensors").stat().st_size for each in (tmp_path, folder())]
    assert sizes[0] < share * sizes[1]
    with torch.no_grad():
        want = pytorchs()(torch.tensor(rows).long(), labels=torch.tensor(rows).long()).loss.exp().item()
    got = perplexity(load(tmp_path), rows)
    print(f"{bits} bits: {sizes[0] / 1e6:.0f} MB, and perplexity {got:.2f} for float32's {want:.2f}")
    assert got < allowance * want

    on_cpu = continued(llama.Generator(model), QUESTION, 4)
    request.getfixturevalue("gpu")
    assert continued(llama.Generator(load(tmp_path)), QUESTION, 4) == on_cpu


def test_the_command_streams_an_answer(cpu, monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.argv", ["generate.py", "What is the capital of France?", "--temperature", "0", "--tokens", "12"]
    )
    generate.main()
    assert "Paris" in capsys.readouterr().out
