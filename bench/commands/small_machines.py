"""Large models on small machines: quantized bases, long contexts and smaller optimizer state."""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import (
    ROOT,
    BenchmarkError,
    build,
    execute,
    peer_python,
    positive,
    print_table,
    progress,
)

from commands.train import shared_text, steady

MIB = 2**20
LORA = ["model.lora.rank=8", "batch.global=1", "recompute=blocks", "data.validation=0"]
DISK = ["zero.stage=3", "zero.offload_params=disk"]
# Layers, width, heads, feed-forward width, and whether the embeddings are tied.
SHAPES = {
    "0.4B": (16, 1024, 16, 4096, True),
    "1B": (16, 2048, 32, 8192, True),
    "3B": (28, 3072, 24, 8192, True),
    "8B": (32, 4096, 32, 14336, False),
    "14B": (40, 5120, 40, 17408, False),
    "32B": (64, 5120, 40, 27648, False),
    "70B": (80, 8192, 64, 28672, False),
    "123B": (88, 12288, 96, 28672, False),
}
GPU_GB = [8, 24, 80]


@dataclass(frozen=True)
class Measured:
    tokens_per_s: float
    resident_mib: float
    planned_mib: float
    validation_loss: float | None

    def cells(self) -> list[str]:
        error = self.planned_mib / self.resident_mib - 1
        planned = f"{self.planned_mib:,.0f} ({error:+.1%})"
        return [f"{self.tokens_per_s:,.1f}", f"{self.resident_mib:,.0f}", planned]


HEADING = ["Tokens/s", "Peak resident MiB", "Planned"]


def llama(size: str, layers: int | None = None) -> list[str]:
    """With random weights, and Llama 3's vocabulary and grouped queries."""
    depth, width, heads, inner, tied = SHAPES[size]
    sizes = {"layers": layers or depth, "width": width, "heads": heads, "ff_width": inner}
    sizes |= {"kv_heads": 8, "vocab": 128256}
    settings = [f"model.{key}={value}" for key, value in sizes.items()]
    settings += ["model.type=llama", f"model.tie_embeddings={str(tied).lower()}"]
    return [*settings, "data.tokenizer=bytes", "precision=bf16"]


def plan(arguments: argparse.Namespace, *words: object) -> Any:
    return json.loads(execute([program(arguments), "plan", *words, "--json"]).output)


def program(arguments: argparse.Namespace) -> Path:
    return Path(arguments.build) / "bin" / "lockstep"


def measure(
    arguments: argparse.Namespace, settings: Sequence[object], keep_config: Path | None = None
) -> Measured:
    with tempfile.TemporaryDirectory(dir=arguments.offload_dir) as scratch:
        run = Path(scratch) / "run"
        words = [*settings, f"data.train={arguments.data}", f"threads={arguments.threads}"]
        words += ["device=cpu", "checkpoint=none", f"zero.offload_dir={scratch}"]
        execute([program(arguments), "prepare", *words])  # so that the run only maps its tokens
        finished = execute([program(arguments), "train", *words, "--out", run])
        planned = plan(arguments, *words)["peak_rss_bytes"] / MIB
        lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        if keep_config:
            keep_config.write_text((run / "config.yaml").read_text())
    rate = steady([line["tokens_per_s"] for line in lines if "tokens_per_s" in line])
    progress(f"{rate:,.1f} tokens/s in {finished.peak_resident_mib:,.0f} MiB")
    losses = [line["validation_loss"] for line in lines if "validation_loss" in line]
    return Measured(rate, finished.peak_resident_mib, planned, losses[-1] if losses else None)


def quantized(arguments: argparse.Namespace) -> None:
    settings = [*LORA, "model.from=HuggingFaceTB/SmolLM2-360M", "model.context=512"]
    settings += ["precision=bf16", f"steps={arguments.steps}"]
    rows = [["SmolLM2-360M", *HEADING]]
    best: dict[str, Measured] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(arguments.rounds):
            for base in arguments.bases:
                config = Path(scratch) / f"{base}.yaml"
                turn = measure(arguments, [*settings, f"model.quantize={base}"], config)
                best[base] = max(turn, best.get(base, turn), key=lambda each: each.tokens_per_s)
        rows += [[f"model.quantize={base}", *each.cells()] for base, each in best.items()]
        if arguments.peer:
            python = peer_python(arguments, "transformers", "peft", "bitsandbytes")
            script = ROOT / "bench" / "peer" / "quantized.py"
            variables = {"OMP_NUM_THREADS": arguments.threads}
            peer = execute([python, script, Path(scratch) / f"{base}.yaml"], variables)
            cells = [f"{steady(json.loads(peer.output)):,.1f}", f"{peer.peak_resident_mib:,.0f}"]
            rows.append(["PEFT with bitsandbytes, nf4", *cells, ""])
    print_table(rows)


def large(arguments: argparse.Namespace) -> None:
    settings = [*llama("8B", arguments.layers), *LORA, "model.quantize=nf4", "model.context=512"]
    rows = [[f"Llama 3 8B's shape, {arguments.layers} layers", *HEADING]]
    for name, layout in {"in memory": [], "weights on disk": DISK}.items():
        rows.append([name, *measure(arguments, [*settings, *layout, "steps=2"]).cells()])
    print_table(rows)


def long(arguments: argparse.Namespace) -> None:
    settings = [*LORA, "model.from=HuggingFaceTB/SmolLM2-135M", "model.context=8192", "steps=1"]
    settings += ["precision=bf16", "zero.offload_activations=disk"]
    print_table(
        [["SmolLM2-135M", *HEADING], ["8,192 tokens", *measure(arguments, settings).cells()]]
    )


def state(arguments: argparse.Namespace) -> None:
    rows = [["optimizer.state", "Validation loss", *HEADING]]
    for kind in arguments.states:
        each = measure(arguments, [ROOT / "configs" / "tiny.yaml", f"optimizer.state={kind}"])
        rows.append([kind, f"{each.validation_loss:.4f}", *each.cells()])
    print_table(rows)


def largest_that_fit(
    arguments: argparse.Namespace, name: str, choices: dict[str, list[str]]
) -> list[str]:
    """A row with the last of the choices that fits each GPU."""
    cells = ["none"] * len(GPU_GB)
    for choice, settings in choices.items():
        common = ["device=cuda", "batch.global=1", "recompute=blocks", "checkpoint=none"]
        planned = plan(arguments, *common, *settings, f"data.train={arguments.data}")
        needed = planned["by_rank"][0]["budget_bytes"]
        cells = [
            choice if needed <= gb * 2**30 else cell for gb, cell in zip(GPU_GB, cells, strict=True)
        ]
        if needed > GPU_GB[-1] * 2**30:
            break
    return [name, *cells]


def table(arguments: argparse.Namespace) -> None:
    heading = [f"{gb} GB" for gb in GPU_GB]
    lora = ["model.lora.rank=8"]
    nf4 = [*lora, "model.quantize=nf4"]
    methods = {
        "All weights": [],
        "All weights, int8 state": ["optimizer.state=int8"],
        "LoRA": lora,
        "LoRA, int8 base": [*lora, "model.quantize=int8"],
        "LoRA, nf4 base": nf4,
    }
    rows = [["The largest model at 2,048 tokens", *heading]]
    for name, method in methods.items():
        sizes = {size: [*llama(size), *method, "model.context=2048"] for size in SHAPES}
        rows.append(largest_that_fit(arguments, name, sizes))
    print_table(rows)
    print()
    offload = ["zero.offload_activations=cpu"]
    helps = {
        "Recompute": [],
        "And activations on the host": offload,
        "And pieces of 4,096 tokens": [*offload, "model.ff_piece=4096"],
    }
    rows = [["The longest context for 8B in nf4", *heading]]
    for name, more in helps.items():
        lengths = [1024 * 2**power for power in range(11)]
        contexts = {f"{n:,}": [*llama("8B"), *nf4, *more, f"model.context={n}"] for n in lengths}
        rows.append(largest_that_fit(arguments, name, contexts))
    print_table(rows)


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part for part in [quantized, large, long, state, table]
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, default=shared_text(), help="at least 1.1 MB of text")
    parser.add_argument("--offload-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--steps", type=positive, default=4, help="of `quantized`")
    parser.add_argument("--bases", nargs="+", default=["none", "int8", "nf4"], help="likewise")
    parser.add_argument("--peer", action="store_true", help="likewise, with bitsandbytes too")
    parser.add_argument("--layers", type=positive, default=32, help="of `large`")
    parser.add_argument("--states", nargs="+", default=["fp32", "bf16", "int8"], help="of `state`")


def run(arguments: argparse.Namespace) -> None:
    if arguments.data is None:
        raise BenchmarkError("give a text file with --data, or set LOCKSTEP_TEST_DATA")
    build(arguments, "lockstep_command")
    for part in arguments.parts:
        PARTS[part](arguments)
        print()
