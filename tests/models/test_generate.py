import functools
from itertools import islice

import generate
import hub
import numpy as np
import pytest
from networks import generation

import tensorweft as tw
from tests.support.helpers import DATA

pytestmark = pytest.mark.large_model

QUESTION = "Why is the sky blue?"
LONG_QUESTION = "Mara keeps bees on a roof in Lisbon, and sells the honey on Saturdays. " * 2 + "Where does Mara live?"


each_model = pytest.mark.parametrize("name", [generate.MODEL, generate.OTHER_MODEL])


@functools.cache
def folder_of(name):
    try:
        return hub.fetch(name, "model.safetensors")
    except OSError as error:
        if name != generate.MODEL:
            raise
        pytest.skip(f"this hub lacks {name}, so {generate.OTHER_MODEL} stands in: {error}")


tokenizer_in = functools.cache(hub.tokenizer)


def asked(folder, question):
    return generation.chat(question, lambda text: tokenizer_in(folder).encode(text).ids)


def load(folder, dtype=None):
    return generation.load(hub.config(folder), tw.load(folder, dtype=dtype))


@functools.cache
def pytorchs(folder, stored="float32"):
    """In float32, with weights that were rounded to `stored`."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
    for weight in model.parameters():
        weight.data = weight.data.to(getattr(torch, stored)).float()
    return model


def greedy(model, prompt, count):
    """PyTorch's tokens, with no cache and no stop."""
    import torch

    tokens = list(prompt)
    for _ in range(count):
        tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    return tokens[-count:]


def continued(generator, prompt, count, temperature=0):
    return [token.item() for token in islice(generator(prompt, temperature), count)]


@each_model
@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_greedy_tokens_in_float32_are_pytorchs(backend, name):
    prompt = asked(folder := folder_of(name), QUESTION)
    assert continued(generation.Generator(load(folder, "float32")), prompt, 32) == greedy(pytorchs(folder), prompt, 32)


def small_llama(folder, **options):
    import torch
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=99, num_key_value_heads=2, initializer_range=0.3, **sizes, **options)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
@pytest.mark.parametrize("options", [{"tie_word_embeddings": True}, {"head_dim": 16, "rope_theta": 500.0}], ids=str)
def test_a_llama_as_transformers_saves_it(backend, tmp_path, options):
    folder, prompt = small_llama(tmp_path, **options), list(range(3, 43))
    assert continued(generation.Generator(load(folder)), prompt, 32) == greedy(pytorchs(folder), prompt, 32)


@pytest.mark.parametrize("context", [20, 45])
@pytest.mark.parametrize("cache_dtype", ["float32", "float16"])
def test_a_prompt_may_nearly_fill_a_context_of_any_length(backend, tmp_path, context, cache_dtype):
    folder, prompt = small_llama(tmp_path), list(range(3, context))
    generator = generation.Generator(load(folder), context, cache_dtype)
    assert continued(generator, prompt, 4) == greedy(pytorchs(folder), prompt, 4)


def test_a_prompt_is_read_in_the_long_chunks_of_a_hardware_adapter(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(generation, "CHUNK", generation.GPU_CHUNK)
    folder, prompt = small_llama(tmp_path), [7 * i % 99 for i in range(generation.GPU_CHUNK + 12)]
    generator = generation.Generator(load(folder), len(prompt) + 10)
    assert continued(generator, prompt, 4) == greedy(pytorchs(folder), prompt, 4)


@pytest.mark.parametrize("options", [{"hidden_act": "gelu"}, {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}])
def test_a_llama_of_another_kind_is_refused(cpu, tmp_path, options):
    with pytest.raises(ValueError, match="Choose one like SmolLM2"):
        load(small_llama(tmp_path, **options))


@each_model
def test_16_bits_stay_so_and_later_tokens_compile_and_copy_nothing(fresh_gpu, name):
    folder = folder_of(name)
    short, long, theirs = asked(folder, QUESTION), asked(folder, LONG_QUESTION), pytorchs(folder, "bfloat16")
    generator = generation.Generator(load(folder, None if name == generate.MODEL else "bfloat16"))  # SmolLM2's are so
    assert continued(generator, short, 2) == greedy(theirs, short, 2)
    with tw.profile() as profile:
        assert continued(generator, long, 8) == greedy(theirs, long, 8)
        continued(generator, short[:1], 2, temperature=0.7)
    assert profile.compiles == 0
    cache = sum(x.nbytes for pair in generator.cache for x in pair)
    assert tw.memory().peak_bytes < 1.1 * (2 * theirs.num_parameters() + cache)
    buffers = [id(x._value.data.storage) for pair in generator.cache for x in pair]
    continued(generator, short, 2)
    assert [id(x._value.data.storage) for pair in generator.cache for x in pair] == buffers


def test_sampling_follows_the_softmax_on_the_device(gpu, monkeypatch):
    tw.random.seed(0)
    logits = np.array([0.5, 2.0, -9.0, 1.0, 0.0], np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "start_read", lambda *_: pytest.fail("sampling read from the GPU"))
        draw = tw.jit(lambda logits: generation.sample(logits, 0.8, top_k=3))
        tokens = tw.concatenate([draw(logits) for _ in range(2000)])
    weights = np.exp(logits / 0.8) * (logits >= 0.5)
    np.testing.assert_allclose(np.bincount(tokens.numpy(), minlength=5) / 2000, weights / weights.sum(), atol=0.035)


def prose(folder):
    """2,048 tokens of this project's manual, which the model cannot have seen."""
    texts = (DATA / "prose.txt").read_text(encoding="utf-8").splitlines()
    return np.array([tokenizer_in(folder).encode(text).ids[:1024] for text in texts], np.int32).reshape(4, 512)


def perplexity(model, rows):
    logits = (model.lm_head(model(tw.array(row), tw.array(0), generation.new_cache(model, len(row)))) for row in rows)
    return np.exp(np.mean([tw.nn.cross_entropy(x[:-1], row[1:]).item() for x, row in zip(logits, rows, strict=True)]))


@each_model
@pytest.mark.parametrize(("bits", "allowance"), [(8, 1.02), (4, 1.2)])
def test_quantized_weights_are_saved_and_keep_the_perplexity(cpu, request, tmp_path, name, bits, allowance):
    import torch

    folder = folder_of(name)
    model, rows, theirs, prompt = load(folder), prose(folder), pytorchs(folder), asked(folder, QUESTION)
    scales = 2 * model.embed_tokens.weight.itemsize / 32  # a scale and an offset for each block
    in_layers = sum(x.size for layer in model.layers for x in layer.parameters())
    generate.quantize(model, bits)
    generate.save(model, folder, tmp_path)
    size = (tmp_path / "model.safetensors").stat().st_size
    assert size < 1.01 * ((1 + scales) * theirs.num_parameters() - (1 - bits / 8) * in_layers)
    with torch.no_grad():
        want = theirs(torch.tensor(rows).long(), labels=torch.tensor(rows).long()).loss.exp().item()
    got = perplexity(load(tmp_path), rows)
    print(f"{name}, {bits} bits: {size / 1e6:.0f} MB, and perplexity {got:.2f} for float32's {want:.2f}")
    assert got < allowance * want
    on_cpu = continued(generation.Generator(model), prompt, 4)
    request.getfixturevalue("gpu")
    assert continued(generation.Generator(load(tmp_path)), prompt, 4) == on_cpu


def test_the_command_streams_an_answer(cpu, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["generate.py", QUESTION, "--temperature", "0", "--tokens", "12"])
    generate.main()
    folder = generate.default_model()
    want = tokenizer_in(folder).decode(greedy(pytorchs(folder), asked(folder, QUESTION), 12))
    assert capsys.readouterr().out == f"{want}\n"


def test_a_question_is_put_as_the_model_expects(cpu, monkeypatch, capsys):
    options = ["--model", str(folder_of(generate.MODEL)), "--temperature", "0", "--tokens", "12"]
    monkeypatch.setattr("sys.argv", ["generate.py", "What is the capital of France?", *options])
    generate.main()
    assert "Paris" in capsys.readouterr().out
