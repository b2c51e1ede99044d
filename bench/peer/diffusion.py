"""examples/diffusion.cpp in PyTorch."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from replay import replay
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

TIME_WIDTH = 64
GROUPS = 8


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1 = nn.GroupNorm(GROUPS, inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.from_time = nn.Linear(TIME_WIDTH, outputs)
        self.norm2 = nn.GroupNorm(GROUPS, outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        y = self.conv1(F.silu(self.norm1(x))) + self.from_time(time)[:, :, None, None]
        result: Tensor = self.conv2(F.silu(self.norm2(y))) + self.skip(x)
        return result


class UNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

        def blocks(*sizes: tuple[int, int]) -> nn.ModuleList:
            return nn.ModuleList(ResidualBlock(a * width, b * width) for a, b in sizes)

        self.clock = nn.Linear(TIME_WIDTH, TIME_WIDTH)
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.down = blocks((1, 1), (1, 2), (2, 2))
        self.middle_norm = nn.GroupNorm(GROUPS, 2 * width)
        self.middle = nn.MultiheadAttention(2 * width, 2, batch_first=True)
        self.up = blocks((4, 2), (4, 1), (2, 1))
        self.head_norm = nn.GroupNorm(GROUPS, width)
        self.head = nn.Conv2d(width, 3, 3, padding=1)

    def forward(self, images: Tensor, times: Tensor) -> Tensor:
        angles = torch.einsum("b,f->bf", times, (torch.arange(TIME_WIDTH // 2) * 0.15).exp())
        time = F.silu(self.clock(torch.cat([angles.sin(), angles.cos()], 1)))
        x = self.stem(images)
        skips: list[Tensor] = []
        for block in self.down:
            x = block(F.avg_pool2d(x, 2) if skips else x, time)
            skips.append(x)
        pixels = self.middle_norm(x).flatten(2).transpose(1, 2)
        seen = self.middle(pixels, pixels, pixels, need_weights=False)[0]
        x = x + seen.transpose(1, 2).reshape(x.shape)
        for block in self.up:
            if x.size(2) < skips[-1].size(2):
                x = F.interpolate(x, scale_factor=2)
            x = block(torch.cat([x, skips.pop()], 1), time)
        result: Tensor = self.head(F.silu(self.head_norm(x)))
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    layout = torch.channels_last if arguments.channels_last else torch.contiguous_format

    start = load_file(arguments.record / "start.safetensors")
    model = UNet(len(start["stem.bias"]))
    model.load_state_dict(start)
    for parameter in model.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=layout)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0.01, fused=True)

    def loss_of(noisy: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        return F.mse_loss(model(noisy.contiguous(memory_format=layout), times), noise)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(model)

    replay(arguments.record, loss_of, update)


if __name__ == "__main__":
    main()
