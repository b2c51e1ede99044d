"""The net of bench/convnet.cpp in PyTorch."""

import argparse

import torch
from steps import time_steps
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["threads", "steps", "batch"]:
        parser.add_argument(name, type=int)
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)

    net = nn.Sequential()
    channels = 3
    for width in [32, 64, 128]:
        for _ in range(2):
            net.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
            net.append(nn.BatchNorm2d(width))
            net.append(nn.ReLU(inplace=True))
            channels = width
        net.append(nn.MaxPool2d(2) if width < 128 else nn.AdaptiveAvgPool2d(1))
    net.append(nn.Flatten())
    net.append(nn.Linear(channels, 10))

    images = torch.randn(arguments.batch, 3, 32, 32)
    classes = torch.randint(10, (arguments.batch,))
    if arguments.channels_last:
        images = images.contiguous(memory_format=torch.channels_last)
        for parameter in net.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9, foreach=True)
    time_steps(
        arguments.steps, optimizer, lambda: nn.functional.cross_entropy(net(images), classes)
    )


if __name__ == "__main__":
    main()
