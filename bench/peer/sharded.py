"""One rank of a Lockstep run's work under DeepSpeed or FSDP. It writes each step's tokens/s."""

import argparse
import json
from pathlib import Path

import torch
from torch import Tensor, distributed
from workload import Step, Workload


def deepspeed_step(work: Workload, stage: int) -> Step:
    import deepspeed  # here, so that FSDP's memory does not count it

    # It would spend minutes compiling an all-reduce that only inference uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    settings = {
        "train_batch_size": work.batch,
        "train_micro_batch_size_per_gpu": work.batch // distributed.get_world_size(),
        "gradient_clipping": work.clip,
        "zero_optimization": {"stage": stage},
        "zero_allow_untested_optimizer": True,
    }
    engine, *_ = deepspeed.initialize(
        model=work.model, optimizer=work.make_optimizer(), config=settings
    )

    def step(tokens: Tensor, targets: Tensor) -> None:
        engine.backward(engine(tokens, targets))
        engine.step()

    return step


def fsdp_step(work: Workload) -> Step:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in [*work.model.get_submodule("h").children(), work.model]:
        fully_shard(module, mesh=mesh)
    return work.plain_step(work.model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="the config.yaml of a run folder")
    parser.add_argument("trainer", help="fsdp, or deepspeed-STAGE")
    parser.add_argument("report", type=Path, help="the file to write")
    arguments = parser.parse_args()

    distributed.init_process_group("gloo")
    work = Workload(arguments.config)
    if work.config["precision"] != "fp32":
        raise SystemExit("the sharded peers train only with precision=fp32")
    step = (
        fsdp_step(work)
        if arguments.trainer == "fsdp"
        else deepspeed_step(work, int(arguments.trainer[-1]))
    )
    torch.manual_seed(distributed.get_rank())
    rates = list(work.measure(step, distributed.get_world_size()))
    if distributed.get_rank() == 0:
        arguments.report.write_text(json.dumps(rates))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
