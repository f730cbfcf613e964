"""timm's resnet18.a1_in1k as a torch module and as ONNX, and scikit-image's photographs as its inputs."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

PHOTOGRAPHS = ("chelsea", "coffee", "rocket")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride - 1)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """The attributes' names are those of the published weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.pool, self.average = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(7)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.bn1(self.conv1(x)).relu())
        return self.fc(self.average(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


def pretrained() -> ResNet18:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    module = ResNet18().eval()
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return module


def photograph(name: str) -> NDArray[np.float32]:
    """The central 95% at 224 x 224, in [0, 1], as a batch of one."""
    from skimage import data, transform

    image = getattr(data, name)()
    side = int(0.95 * min(image.shape[:2]))
    top, left = ((size - side) // 2 for size in image.shape[:2])
    square = transform.resize(image[top : top + side, left : left + side], (224, 224), order=3)
    return square.transpose(2, 0, 1)[None].astype(np.float32)


def export(folder: Path) -> None:
    """Write resnet18.onnx, which takes pixels in [0, 1], and photographs.npz."""
    import outerbound as ob

    x = np.concatenate([photograph(name) for name in PHOTOGRAPHS])
    net = ob.Network.from_torch(pretrained(), torch.from_numpy(x[:1])).normalized(MEAN, STD)
    net.save(folder / "resnet18.onnx")
    np.savez(folder / "photographs.npz", x=x, y=net(x).argmax(axis=1))
