#!/usr/bin/env python3
"""Checks the `lockstep` command against transformers and PEFT, which must be installed.

exports: each family is fine-tuned, in full and with LoRA, and exported. transformers must compute
the same from the export as Lockstep does from the run, and PEFT the same from the adapter.
published: real models, which are downloaded, must give the same loss and the same greedy text.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures" / "pretrained"
FAMILIES = FIXTURES.parent / "families"
PUBLISHED = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "ibm-granite/granite-4.0-350m",
]
# Only the eager attention applies soft caps, and only the eager experts take any width.
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
PROMPT, NEW_TOKENS = "The three largest cities of France are", 32
TOLERANCE = 1e-4


def load(model: object) -> Any:
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(
        str(model), dtype=torch.float32, output_loading_info=True, **EAGER
    )
    if report["missing_keys"] or report["mismatched_keys"]:
        raise SystemExit(f"{model} did not load whole: {report}")
    return loaded


def text_type(folder: Path) -> str:
    config = json.loads((folder / "config.json").read_text())
    return str(config.get("text_config", config)["model_type"])


def mean_loss(model: Any, tokens: Tensor, context: int) -> float:
    """Over consecutive windows, as `lockstep eval` cuts them."""
    logits = torch.cat([model(window[None]).logits[0] for window in tokens[:-1].split(context)])
    return torch.nn.functional.cross_entropy(logits, tokens[1:]).item()


class Checker:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder, self.failures = build, folder, 0

    def run(self, program: str, *words: object) -> str:
        command = [str(word) for word in [self.build / program, *words]]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
        return done.stdout

    def lockstep(self, *words: object) -> str:
        return self.run("bin/lockstep", *words)

    def report(self, what: str, difference: float) -> None:
        passed = difference <= TOLERANCE
        self.failures += not passed
        print(f"{'ok' if passed else 'FAILED':6} {what}: off by {difference:.1e}", flush=True)

    def compare_loss(self, model: object, data: Path, context: int, theirs: float) -> None:
        output = self.lockstep("eval", model, "--data", data, "--context", context, "--json")
        name = Path(str(model)).name
        self.report(f"{name}, loss {theirs:.4f}", abs(json.loads(output)["loss"] - theirs))

    def compare_logits(self, run: Path, tokens: Tensor, peers: dict[str, Any]) -> None:
        ours = torch.tensor(json.loads(self.run("tests/apps_logits", run, *tokens.tolist())))
        for kind, model in peers.items():
            difference = (model(tokens[None]).logits.flatten() - ours).abs().max().item()
            self.report(f"{run.name}, logits of the {kind}", difference)

    def exports(self) -> None:
        tokens = load_file(FIXTURES / "expected.safetensors")["tokens"].flatten().long()
        data, config = self.folder / "tokens.bin", self.folder / "config.yaml"
        tokens.numpy().astype("<u2").tofile(data)
        config.write_text(f"steps: 5\ndata: {{train: {data}}}\noptimizer: {{lr: 2e-2}}\n")
        bases = sorted(
            file.parent for each in [FIXTURES, FAMILIES] for file in each.glob("*/config.json")
        )
        runs = {
            f"new-{family}": [f"model.type={family}", "model.vocab=32", "model.width=32"]
            for family in sorted({text_type(base) for base in bases})
        }
        for base in bases:
            runs[f"{base.name}-full"] = [f"model.from={base}"]
            runs[f"{base.name}-lora"] = [f"model.from={base}", "model.lora.rank=2"]
        for base, more in [
            (FIXTURES / "gpt2", "bias"),
            (FAMILIES / "qwen3", "o_proj"),
            (FAMILIES / "gpt_neox", "input_layernorm"),
        ]:
            beside = f"model.lora.train=[embed_tokens,lm_head,{more}]"
            runs[f"{base.name}-beside-lora"] = [*runs[f"{base.name}-lora"], beside]
        runs["stacked-lora"] = [
            f"model.from={self.folder}/qwen3-lora",
            "model.lora.rank=3",
            "model.lora.targets=q_proj",
        ]
        for name, settings in runs.items():
            run = self.folder / name
            self.lockstep("train", config, *settings, "--out", run)
            self.lockstep("export", run, f"{run}-model")
            peers = {"export": load(f"{run}-model")}
            is_same = (
                f"type: {peers['export'].config.model_type}\n" in (run / "config.yaml").read_text()
            )
            self.report(f"{name}, family of the export", float(not is_same))
            if name.endswith("lora"):
                self.lockstep("export", run, f"{run}-adapter", "--adapter")
                peers["adapter"] = peft.AutoPeftModelForCausalLM.from_pretrained(
                    f"{run}-adapter", dtype=torch.float32, **EAGER
                )
            self.compare_logits(run, tokens[:12], peers)

    def published(self) -> None:
        data = self.folder / "text.txt"
        data.write_text((ROOT / "README.md").read_text()[:1200])
        for name in PUBLISHED:
            ours = self.lockstep(
                "sample", name, "--prompt", PROMPT, "--tokens", NEW_TOKENS, "--temperature", 0
            )
            model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
            prompt = tokenizer(PROMPT, return_tensors="pt")
            drawn = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
            theirs = tokenizer.decode(drawn, skip_special_tokens=True) + "\n"
            self.report(f"{name}, greedy text {ours!r}", float(ours != theirs))
            tokens = torch.tensor(tokenizer(data.read_text()).input_ids)
            self.compare_loss(name, data, 256, mean_loss(model, tokens, 256))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--only", choices=["exports", "published"])
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        checker = Checker(arguments.build, Path(folder))
        if arguments.only != "published":
            checker.exports()
        if arguments.only != "exports":
            checker.published()
    return 1 if checker.failures else 0


if __name__ == "__main__":
    sys.exit(main())
