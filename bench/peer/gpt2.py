"""GPT-2 in PyTorch with Lockstep's parameter names, for benchmarks and test fixtures."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, heads: int, width: int, ff_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1 = nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, ff_width), "c_proj": nn.Linear(ff_width, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        packed = self.attn["c_attn"](self.ln_1(x))
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in packed.chunk(3, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn["c_proj"](mixed.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        x = x + self.mlp["c_proj"](hidden)
        return x


class GPT2(nn.Module):
    def __init__(
        self, layers: int, heads: int, width: int, ff_width: int, context: int, vocab: int
    ) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocab, width)
        self.wpe = nn.Embedding(context, width)
        self.h = nn.ModuleList(Block(heads, width, ff_width) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)
        for name, parameter in self.named_parameters():
            if parameter.dim() == 2:
                nn.init.normal_(
                    parameter, std=0.02 / (2 * layers) ** 0.5 if "c_proj" in name else 0.02
                )
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def logits(self, tokens: Tensor) -> Tensor:
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.size(1), device=tokens.device))
        for block in self.h:
            x = block(x)
        return functional.linear(self.ln_f(x), self.wte.weight)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(tokens).flatten(0, 1), targets.flatten())


def decay_groups(model: nn.Module) -> list[dict[str, object]]:
    """Weight decay spares biases and norms."""
    return [
        {"params": [p for p in model.parameters() if p.dim() == 2]},
        {"params": [p for p in model.parameters() if p.dim() != 2], "weight_decay": 0.0},
    ]
