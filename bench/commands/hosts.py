"""Four ranks on two hosts with a slow link: the bytes that cross it, beside the planner's.

The hosts are network namespaces, so it needs root, iproute2 and Open MPI.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import build, execute, print_table

CONFIG = """
device: cpu
threads: 1
model: {type: llama, layers: 4, heads: 4, width: 256, context: 32}
data: {train: text.txt, tokenizer: chars, validation: 0, cache: none}
batch: {global: 8, micro: 1}
checkpoint: none
"""
CASES = [
    ["zero.stage=1"],
    ["zero.stage=1", "batch.presum=2"],
    ["zero.stage=1", "batch.presum=4"],
    ["zero.stage=3", "batch.presum=4"],
    ["zero.stage=3", "batch.presum=4", "zero.shard_group=host"],
]
HOSTS = [f"lockstep-{os.getpid()}-{letter}" for letter in "ab"]
ENTER = """#!/bin/sh
exec ip netns exec "$1" unshare --uts sh -c 'hostname "$1"; shift; exec "$@"' sh "$@"
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--megabits", type=int, default=400, help="of the link, each way")


@contextmanager
def two_hosts(megabits: int) -> Iterator[None]:
    shape = f"rate {megabits}mbit burst 256k latency 1s"
    for host in HOSTS:
        execute(["ip", "netns", "add", host])
    try:
        execute(
            f"ip link add cable netns {HOSTS[0]} type veth peer name cable netns {HOSTS[1]}".split()
        )
        for number, host in enumerate(HOSTS, 1):
            for line in [
                f"ip -n {host} address add 192.0.2.{number}/24 dev cable",
                f"ip -n {host} link set lo up",
                f"ip -n {host} link set cable up",
                f"tc -n {host} qdisc add dev cable root tbf {shape}",
            ]:
                execute(line.split())
        yield
    finally:
        for host in HOSTS:
            execute(["ip", "netns", "delete", host])


def bytes_on_cable() -> int:
    """From the first host, with the headers of Ethernet, TCP and MPI."""
    counter = "/sys/class/net/cable/statistics/tx_bytes"
    return int(execute(["ip", "netns", "exec", HOSTS[0], "cat", counter]).output)


def train(program: Path, folder: Path, settings: list[str], steps: int) -> tuple[int, Path]:
    out = Path(tempfile.mkdtemp(dir=folder))
    launcher = [
        "sh",
        folder / "enter",
        HOSTS[0],
        "mpirun",
        "--allow-run-as-root",
        "--bind-to",
        "none",
    ]
    hosts = ["--host", "192.0.2.1:2,192.0.2.2:2", "--mca", "plm_rsh_agent", folder / "agent"]
    before = bytes_on_cable()
    execute(
        [
            *launcher,
            *hosts,
            program,
            "train",
            folder / "run.yaml",
            *settings,
            f"steps={steps}",
            "--out",
            out,
        ]
    )
    return bytes_on_cable() - before, out


def run(arguments: argparse.Namespace) -> None:
    build(arguments, "lockstep_command")
    program = arguments.build.resolve() / "bin" / "lockstep"
    rows = [["Settings", "Planned MB a step", "On the cable", "Seconds a step"]]
    with tempfile.TemporaryDirectory() as scratch, two_hosts(arguments.megabits):
        folder = Path(scratch)
        (folder / "run.yaml").write_text(CONFIG)
        (folder / "text.txt").write_text(" ".join(str(i * i) for i in range(3000)))
        (folder / "enter").write_text(ENTER)
        (folder / "agent").write_text(
            f'#!/bin/sh\nshift\nexec sh {folder}/enter {HOSTS[1]} sh -c "$*"\n'
        )
        (folder / "agent").chmod(0o700)
        for settings in CASES:
            command = [
                program,
                "plan",
                folder / "run.yaml",
                *settings,
                "--ranks=4",
                "--hosts=2",
                "--json",
            ]
            ranks = json.loads(execute(command).output)["by_rank"][:2]
            planned = sum(rank["communication"]["bytes_between_hosts"] for rank in ranks)
            # The difference leaves out the start and the end.
            short, _ = train(program, folder, settings, 2)
            long, out = train(program, folder, settings, 5)
            steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
            seconds = statistics.median(step["targets"] / step["tokens_per_s"] for step in steps)
            sent = (long - short) / 3
            rows.append(
                [
                    f"`{' '.join(settings)}`",
                    f"{planned / 1e6:.2f}",
                    f"{sent / 1e6:.2f}",
                    f"{seconds:.2f}",
                ]
            )
    print_table(rows)
