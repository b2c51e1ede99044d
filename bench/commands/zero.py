"""Sharded training on the CPU: Lockstep's ZeRO stages beside DeepSpeed's and PyTorch's FSDP."""

import argparse
import json
import tempfile
from pathlib import Path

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

from commands.train import Result, add_workload_arguments, run_lockstep, steady

PEERS = {f"deepspeed-{stage}": f"DeepSpeed, stage {stage}" for stage in range(4)} | {
    "fsdp": "PyTorch FSDP"
}
GLOBAL_BATCH = {"tiny": 12, "small": 8, "gpt2": 4}
ALONE = "Lockstep, one rank"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", nargs="?", choices=list(GLOBAL_BATCH), default="gpt2")
    parser.add_argument("--ranks", type=positive, default=2, help="they share --threads")
    parser.add_argument(
        "--stages", nargs="+", type=int, choices=range(4), default=[0, 2, 3], help="of Lockstep"
    )
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--no-model-state", action="store_true", help="leave out the second table")
    add_workload_arguments(parser)


def run_stage(arguments: argparse.Namespace, stage: int, folder: Path) -> Result:
    """Each rank takes one micro-batch, as the peers' ranks do."""
    layout = [
        f"zero.stage={stage}",
        f"batch.micro={GLOBAL_BATCH[arguments.shape] // arguments.ranks}",
    ]
    return run_lockstep(arguments, arguments.shape, folder, layout, arguments.ranks)


def run_peer(arguments: argparse.Namespace, python: Path, peer: str, config: Path) -> Result:
    launcher = [python, "-m", "torch.distributed.run", f"--nproc-per-node={arguments.ranks}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    report = config.with_name(f"{peer}.json")
    finished = execute(
        [*launcher, *loopback, ROOT / "bench" / "peer" / "sharded.py", config, peer, report],
        {
            "OMP_NUM_THREADS": max(arguments.threads // arguments.ranks, 1),
            "DS_ACCELERATOR": "cpu",
            "GLOO_SOCKET_IFNAME": "lo",
        },
    )
    return Result(steady(json.loads(report.read_text())), finished.peak_resident_mib)


def take_turns(arguments: argparse.Namespace) -> dict[str, list[Result]]:
    """Every side runs once a round, so that all meet the same load on the host."""
    python = peer_python(arguments, "deepspeed") if arguments.peers else Path()
    results: dict[str, list[Result]] = {}

    def record(side: str, result: Result) -> None:
        results.setdefault(side, []).append(result)
        progress(f"round {len(results[side])}: {side}: {result.tokens_per_s:,.0f} tokens/s")

    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            alone = Path(scratch) / "alone"
            record(ALONE, run_lockstep(arguments, arguments.shape, alone))
            for stage in arguments.stages:
                record(
                    f"Lockstep, stage {stage}",
                    run_stage(arguments, stage, Path(scratch) / str(stage)),
                )
            for peer in arguments.peers:
                record(PEERS[peer], run_peer(arguments, python, peer, alone / "config.yaml"))
    return results


def print_speeds(results: dict[str, list[Result]]) -> None:
    speed = {side: max(runs).tokens_per_s for side, runs in results.items()}
    memory = {side: min(run.resident_mib for run in runs) for side, runs in results.items()}
    rows = [
        [side, f"{speed[side]:,.0f}", f"{speed[side] / speed[ALONE]:.0%}", f"{memory[side]:,.0f}"]
        for side in results
    ]
    print_table(
        [["Trainer", "Tokens/s", "Of Lockstep on one rank", "Peak resident MiB a rank"], *rows]
    )

    ours = "Lockstep, stage 3"
    peers = [side for side in results if side in PEERS.values()]
    if peers and ours in results:
        fastest = max(peers, key=speed.__getitem__)
        smallest = min(peers, key=memory.__getitem__)
        print(f"\nStage 3 has {speed[ours] / speed[fastest]:.2f}× the speed of {fastest},")
        print(f"and {memory[ours] / memory[smallest]:.2f} of the memory of {smallest}.")


def print_model_state(arguments: argparse.Namespace) -> None:
    program = arguments.build / "bin" / "bench_model_state"
    lines = execute([program, ROOT / "configs" / f"{arguments.shape}.yaml"]).output.splitlines()
    state = {int(ranks): int(size) / 2**20 for ranks, size in map(str.split, lines)}
    rows = [[str(ranks), f"{mib:,.1f}", f"1/{state[1] / mib:.2f}"] for ranks, mib in state.items()]
    print()
    print_table([["Ranks", "Model state a rank at stage 3, MiB", "Of one rank's"], *rows])


def run(arguments: argparse.Namespace) -> None:
    batch = GLOBAL_BATCH[arguments.shape]
    if batch % arguments.ranks != 0:
        raise BenchmarkError(
            f"{arguments.ranks} ranks do not divide the batch of {batch}; choose a count that does"
        )
    build(arguments, "lockstep_command", "bench_model_state")
    print_speeds(take_turns(arguments))
    if not arguments.no_model_state:
        print_model_state(arguments)
