import re
from importlib import resources

import classify
import hub
import numpy as np
import pytest
from networks import resnet

import tensorweft as tw

pytestmark = [pytest.mark.large_model, pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)]

PHOTOGRAPHS = [resources.files("sklearn.datasets.images") / name for name in ("china.jpg", "flower.jpg")]
TO_TRANSFORMERS = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample.0": "shortcut.convolution",
    r"downsample.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


@pytest.fixture
def folder():
    return hub.fetch(classify.MODEL, "model.safetensors")


@pytest.fixture
def ours(backend, folder):
    config = hub.config(folder)
    images = [classify.prepared(each, config["pretrained_cfg"]) for each in PHOTOGRAPHS]
    return resnet.load(config, tw.load(folder)), tw.concatenate(images)


@pytest.fixture
def theirs(folder):
    """The same weights in the ResNet of the transformers package."""
    import safetensors.torch
    import transformers

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic", "num_labels": 1000}
    model, state = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)), {}
    for name, weight in safetensors.torch.load_file(folder / "model.safetensors").items():
        for pattern, replacement in TO_TRANSFORMERS.items():
            name = re.sub(pattern, replacement, name)
        state[name] = weight
    model.load_state_dict(state)
    return model.eval()


def test_the_top_five_are_pytorchs(ours, theirs):
    import torch

    model, images = ours
    want = theirs(torch.tensor(images.numpy())).logits.detach()
    got = tw.jit(model)(images)
    assert tw.top_k(got, 5)[1].tolist() == want.topk(5).indices.tolist()
    np.testing.assert_allclose(got.numpy(), want, atol=2e-4)


def test_fine_tuning_lowers_the_loss_as_in_pytorch(ours, theirs):
    import torch

    (model, images), labels, want = ours, [1, 2], []
    optimizer = torch.optim.Adam(theirs.resnet.encoder.stages[-1].layers[-1].parameters(), lr=1e-3)
    for _ in range(4):
        optimizer.zero_grad()
        loss = theirs(torch.tensor(images.numpy()), labels=torch.tensor(labels)).loss
        loss.backward()
        optimizer.step()
        want.append(loss.item())
    before = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    got = list(classify.fine_tune(model, images, tw.array(labels), steps=4))
    assert got[-1] < 0.9 * got[0]
    np.testing.assert_allclose(got, want, rtol=2e-3)
    changed = {name for name, x in model.state_dict().items() if (x.numpy() != before[name]).any()}
    assert changed == {name for name, _ in model.named_parameters() if name.startswith("layer4.1.")}


def test_the_command_names_a_flower(backend, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["classify.py", str(PHOTOGRAPHS[1])])
    classify.main()
    assert "daisy" in capsys.readouterr().out
