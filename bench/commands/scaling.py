"""An estimate, not a measurement: scaling on GPUs, as `lockstep plan` works it out."""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, build, execute, print_table

GPUS_PER_HOST = 8


@dataclass(frozen=True)
class Job:
    name: str
    sizes: str
    context: int
    micro: int
    stage: int
    rounds: int = 4  # micro-batches a rank in each step


GPT2 = "layers: 12, heads: 12, width: 768, vocab: 50304"
LLAMA = "type: llama, layers: 32, heads: 32, width: 4096, ff_width: 11008, vocab: 32000"
JOBS = [
    Job("GPT-2 124M, stage 2", GPT2, context=1024, micro=32, stage=2),
    Job("Llama 7B, stage 2", LLAMA, context=4096, micro=2, stage=2),
    Job("Llama 7B, stage 3", LLAMA, context=4096, micro=2, stage=3),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpus", nargs="+", type=int, default=[8, 64, 512])
    parser.add_argument("--tflops", type=float, default=400, help="that one GPU sustains")
    parser.add_argument("--link", type=float, default=300, help="GB/s from a GPU, in its host")
    parser.add_argument("--network", type=float, default=40, help="GB/s from a GPU to other hosts")


def estimate(arguments: argparse.Namespace, job: Job, gpus: int, more: list[str]) -> str:
    """The share of a step spent waiting, and the bytes that leave a rank's host or stay in it."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as text:
        print("ab" * job.context, file=text, flush=True)
        settings = [
            f"model={{{job.sizes}, context: {job.context}}}",
            f"batch={{global: {gpus * job.micro * job.rounds}, micro: {job.micro}}}",
            f"zero.stage={job.stage}",
            f"data={{train: {text.name}, validation: 0}}",
            "precision=bf16",
            "device=cuda",
            *(f"--{name}={getattr(arguments, name)}" for name in ["tflops", "link", "network"]),
        ]
        program: Path = arguments.build / "bin" / "lockstep"
        command = [program, "plan", ROOT / "configs" / "gpt2.yaml", *settings, *more, "--json"]
        plan = json.loads(execute([*command, f"--ranks={gpus}"]).output)
    waiting, sent = plan["estimate"], plan["communication"]
    return (
        f"{waiting['least_waiting']:.0%} to {waiting['most_waiting']:.0%} "
        f"({sent['bytes_within_host'] / 1e9:.3g} + {sent['bytes_between_hosts'] / 1e9:.3g} GB)"
    )


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command")
    rows = [["Job", *(f"{gpus} GPUs" for gpus in arguments.gpus)]]
    for job in JOBS:
        for name, more in [
            (job.name, []),
            (
                "the same, with less traffic",
                [
                    f"batch.presum={job.rounds * GPUS_PER_HOST}",
                    "reduce_dtype=bf16",
                    "zero.shard_group=host",
                ],
            ),
        ]:
            rows.append([name, *(estimate(arguments, job, gpus, more) for gpus in arguments.gpus)])
    print_table(rows)
