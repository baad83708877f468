"""ResNet-18 and ResNet-34, with the names of timm's and torchvision's checkpoints."""

from typing import Any

import tensorweft as tw
from tensorweft import nn

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: tw.Tensor) -> tw.Tensor:
        return nn.relu(self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet(nn.Module):
    def __init__(self, depths: tuple[int, ...], classes: int) -> None:
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), *(Block(width, width) for _ in range(depth - 1)))
            for width, depth in zip((64, 128, 256, 512), depths, strict=True)
        )
        self.fc = nn.Linear(512, classes)

    def forward(self, images: tw.Tensor) -> tw.Tensor:
        x = nn.max_pool2d(nn.relu(self.bn1(self.conv1(images))), 3, 2, padding=1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def load(config: dict[str, Any], weights: dict[str, tw.Tensor]) -> ResNet:
    if config.get("architecture") not in DEPTHS:
        raise ValueError(f"This is a {config.get('architecture')} model. Choose timm's {' or '.join(DEPTHS)}.")
    with nn.shapes_only():
        model = ResNet(DEPTHS[config["architecture"]], config["num_classes"])
    model.load_state_dict(weights, assign=True)
    return model.eval()
