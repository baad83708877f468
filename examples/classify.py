"""Name what a photograph shows, with a ResNet, and teach its last block another answer."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hub
import numpy as np
from networks import resnet
from PIL import Image, ImageOps

import tensorweft as tw

MODEL = "timm/resnet18.a1_in1k"
LABELLED_MODEL = "microsoft/resnet-50"  # its configuration names ImageNet's classes, and timm's do not


def prepared(photograph: Path, settings: dict[str, Any]) -> tw.Tensor:
    """The picture's centre crop, normalized, as a batch of one."""
    side = settings["input_size"][-1]
    with Image.open(photograph) as opened:
        picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith("I;16"):  # which `convert` would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture = picture.convert("RGB")
    box = int(side / settings["crop_pct"])
    pixels = np.asarray(ImageOps.cover(picture, (box, box), Image.Resampling.BICUBIC))
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    middle = tw.array(pixels[top : top + side, left : left + side]) / 255
    return ((middle - tw.array(settings["mean"])) / tw.array(settings["std"])).transpose(2, 0, 1)[None]


def class_names(config: dict[str, Any]) -> dict[int, str]:
    if "label_names" in config or config["num_classes"] != 1000:
        return dict(enumerate(config.get("label_names", [])))
    try:
        return {int(key): name for key, name in hub.config(hub.fetch(LABELLED_MODEL))["id2label"].items()}
    except OSError:  # offline
        return {}


def fine_tune(model: resnet.ResNet, images: tw.Tensor, labels: tw.Tensor, steps: int) -> Iterator[float]:
    """The loss before each step. The model stays in eval mode, so its batch norms keep their statistics."""
    model.freeze()
    model.layer4[-1].unfreeze()
    optimizer = tw.optim.Adam(model, lr=1e-3)

    @tw.jit
    def step(images: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
        loss, gradients = tw.value_and_grad(lambda model: tw.nn.cross_entropy(model(images), labels))(model)
        optimizer.step(gradients)
        return loss

    return (step(images, labels).item() for _ in range(steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder; default: %(default)s")
    parser.add_argument("--teach", type=int, metavar="CLASS", help="first fine-tune the model to give this class")
    options = parser.parse_args()

    folder = hub.fetch(options.model, "model*.safetensors")
    config = hub.config(folder)
    model, images = resnet.load(config, tw.load(folder)), prepared(options.photograph, config["pretrained_cfg"])
    if options.teach is not None:
        if not 0 <= options.teach < config["num_classes"]:
            parser.error(f"--teach must be from 0 to {config['num_classes'] - 1}")
        for loss in fine_tune(model, images, tw.array([options.teach]), steps=5):
            print(f"loss {loss:.3f}")
    shares, best = tw.top_k(tw.nn.softmax(tw.jit(model)(images)[0]), min(5, config["num_classes"]))
    names = class_names(config)
    for share, index in zip(shares.tolist(), best.tolist(), strict=True):
        print(f"{share:6.1%}  {index:3}  {names.get(index, '')}")


if __name__ == "__main__":
    main()
