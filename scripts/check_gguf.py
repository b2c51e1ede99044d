#!/usr/bin/env python3
"""Checks GGUF exports in the real llama.cpp, against transformers.

It needs torch and transformers, and llama.cpp's programs, which conda-forge has. Without
MODELs it checks a small random model of each family, whole and as an adapter.
A MODEL is a Hugging Face name or folder, or a run folder.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf

ROOT = Path(__file__).resolve().parent.parent
TEXT = "The 12345 quick foxes can't jump,\n\n  over (lazy) dogs: naïve 你好 🙂\tend "
PROMPT = "Once upon a time, in a small village"
# Of the largest logit. llama.cpp takes GELU from a table in fp16.
TOLERANCES = {"fp32": 3e-3, "fp16": 1e-2, "bf16": 5e-2, "q8_0": 1e-1}
Options = dict[str, Any]

SIZES: Options = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": 256,
}
ORIGINAL = "original_max_position_embeddings"
WIDE: Options = {"head_dim": 32}
TIED: Options = {"tie_word_embeddings": True}
BIASES: Options = {"attention_bias": True, "mlp_bias": True}
EXPERTS: Options = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR: Options = {"rope_type": "linear", "factor": 3.0}
YARN: Options = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 64}
LLAMA3: Options = {"rope_type": "llama3", "factor": 4.0, ORIGINAL: 32}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG: Options = {"rope_type": "longrope", "short_factor": [1.5] * 4, "long_factor": [3.0] * 4}
GEMMA: Options = WIDE | {"sliding_window": 8, "query_pre_attn_scalar": 20}
GRANITE: Options = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1}
GRANITE |= {"residual_multiplier": 0.5, "logits_scaling": 2.0}
HYBRID = GRANITE | {"layer_types": ["attention"] * 4, "num_local_experts": 0, "mamba_n_heads": 1}
DELTA: Options = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
FAMILIES: dict[str, Options] = {
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_scaling": LINEAR},
    "gpt2": {"n_inner": 96},
    "gpt_neox": {"num_key_value_heads": 4, "hidden_act": "gelu_new"},
    "gpt_neox serial": TIED | {"num_key_value_heads": 4, "use_parallel_residual": False},
    "granite": GRANITE | BIASES | TIED,
    "granitemoehybrid": HYBRID | {"position_embedding_type": "rope"},
    "granitemoehybrid without rotations": HYBRID,
    "llama": WIDE | BIASES | {"rope_scaling": LLAMA3},
    "llama linear": TIED | {"rope_scaling": LINEAR},
    "ministral": {"sliding_window": 64},
    "mistral": WIDE | {"sliding_window": None},
    "mixtral": EXPERTS,
    "olmo": {"clip_qkv": 1.0},
    "olmo2": TIED,
    "olmo3": {"sliding_window": 8, "rope_scaling": YARN},
    "olmoe": EXPERTS | {"num_key_value_heads": 4},
    "phi3": {ORIGINAL: 16, "partial_rotary_factor": 0.5, "rope_scaling": LONG},
    "phi3 tied": TIED | {ORIGINAL: 256},
    "qwen2": TIED | {"rope_scaling": YARN | {"attention_factor": 1.3}},
    "qwen3": WIDE | TIED,
    "qwen3_5_text": WIDE | DELTA | TIED,
    "qwen3_moe": WIDE | TIED | EXPERTS | {"norm_topk_prob": True, "moe_intermediate_size": 32},
    "smollm3": WIDE,
}


class Mismatch(Exception):
    pass


def execute(*words: object) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    if done.returncode != 0:
        raise Mismatch(f"{Path(command[0]).name} failed: {done.stderr.strip()[-600:]}")
    return done.stdout


def require_equal(what: str, theirs: object, ours: object) -> None:
    if theirs != ours:
        raise Mismatch(f"llama.cpp's {what}: {theirs!r}, not {ours!r}")


class Checker:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.lockstep = arguments.build / "bin" / "lockstep"
        self.llama = arguments.llama
        self.dtypes = arguments.dtypes
        self.scratch = scratch
        self.exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 256, "--no-warmup"]
        self.exact += ["-t", arguments.threads]

    def export(self, model: object, name: str, *options: object) -> Path:
        execute(self.lockstep, "export", model, self.scratch / name, *options)
        return self.scratch / name

    def check_ids(self, file: Path, tokenizer: Any, text: str = TEXT) -> None:
        words = ["-m", file, "-p", text, "--ids", "--no-escape", "--log-disable"]
        ids = json.loads(execute(self.llama / "llama-tokenize", *words))
        require_equal("ids", ids, tokenizer(text).input_ids)

    def logit_error(self, model: Any, ids: list[int], dtype: str, *files: object) -> str:
        folder = self.scratch / "logits"
        shutil.rmtree(folder, ignore_errors=True)
        saving = ["--save-logits", "--logits-output-dir", folder]
        execute(self.llama / "llama-debug", *files, "-p", PROMPT, *saving, *self.exact)
        file = next(each for each in folder.glob("*.bin") if "tokens" not in each.name)
        with torch.no_grad():
            expected = model(torch.tensor([ids]), use_cache=False).logits[0, -1].numpy()
        error = np.abs(np.fromfile(file, np.float32) - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCES[dtype]:
            raise Mismatch(f"the logits in {dtype} differ by {error:.1e} of the largest")
        return f"{error:.0e}"

    def check_family(self, name: str) -> str:
        folder = self.scratch / "random"
        options = json.loads(json.dumps(SIZES | FAMILIES[name]))  # transformers changes them
        config = hf.AutoConfig.for_model(name.split()[0], **options)
        torch.manual_seed(0)
        model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        for parameter in model.parameters():
            parameter.data += 0.15 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        self.save_bytes_tokenizer(folder)
        ids = list(PROMPT.encode())
        errors = {}
        for dtype in self.dtypes:
            file = self.export(folder, f"{dtype}.gguf", "--dtype", dtype)
            errors[dtype] = self.logit_error(model, ids, dtype, "-m", file)

        run = self.scratch / "run"
        settings = [f"model.from={folder}", "model.lora.rank=4", "model.context=16", "steps=2"]
        settings += [f"data.train={ROOT / 'README.md'}", f"data.tokenizer={folder}"]
        execute(self.lockstep, "train", *settings, "optimizer.lr=0.03", "threads=1", "--out", run)
        merged = load(self.export(run, "merged"))
        files = ["-m", self.export(folder, "base.gguf")]
        files += ["--lora", self.export(run, "adapter.gguf", "--adapter")]
        errors["adapter"] = self.logit_error(merged, ids, "fp32", *files)
        return ", ".join(f"{key} {error}" for key, error in errors.items())

    def save_bytes_tokenizer(self, folder: Path) -> None:
        (folder / "vocabulary.json").write_text('{"type": "bytes", "characters": ""}')

    def check_tokenizer(self, name: str) -> str:
        """With a small random model, so that no weights are fetched."""
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        sizes = SIZES | {"vocab_size": len(tokenizer), "hidden_size": 8, "eos_token_id": None}
        hf.LlamaForCausalLM(hf.LlamaConfig(**sizes)).save_pretrained(self.scratch / "random")
        tokenizer.save_pretrained(self.scratch / "random")
        file = self.export(self.scratch / "random", "model.gguf")
        for text in [TEXT, (ROOT / "README.md").read_text()]:
            self.check_ids(file, tokenizer, text)
        return "the same ids"

    def check_model(self, name: str) -> str:
        folder = self.export(name, "folder")
        model, tokenizer = load(folder), hf.AutoTokenizer.from_pretrained(folder)
        file = self.export(name, "model.gguf")
        self.check_ids(file, tokenizer)
        greedy = [self.llama / "llama-completion", "-m", file, "--temp", 0, *self.exact]
        theirs = execute(*greedy, "-no-cnv", "-p", PROMPT, "-n", 40)
        sampling = [self.lockstep, "sample", name, "--temperature", 0]
        ours = execute(*sampling, "--prompt", PROMPT, "--tokens", 40)
        require_equal("greedy text", theirs.replace("[end of text]", "").strip(), ours.strip())
        report = "the same ids and greedy text"
        if tokenizer.chat_template:
            question = "What is the capital of France?"
            answer = execute(
                *greedy, "--jinja", "-st", "--no-display-prompt", "-p", question, "-n", 150
            )
            ours = execute(*sampling, "--chat", "--prompt", question, "--tokens", 150)
            require_equal("answer", answer.split(), f"{ours} [end of text]".split())
            report += ", and an answer that stops"
        for dtype in self.dtypes:
            file = self.export(name, f"{dtype}.gguf", "--dtype", dtype)
            error = self.logit_error(model, tokenizer(PROMPT).input_ids, dtype, "-m", file)
            report += f", {dtype} {error}"
        return report


def load(folder: Path) -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--llama", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, metavar="FAMILY")
    parser.add_argument("--tokenizers", nargs="+", default=[], metavar="MODEL")
    parser.add_argument("--dtypes", nargs="*", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.set_num_threads(arguments.threads)
    families = arguments.families or ([] if arguments.models or arguments.tokenizers else FAMILIES)
    cases: list[tuple[str, Callable[[Checker, str], str]]] = [
        *((name, Checker.check_family) for name in families),
        *((name, Checker.check_tokenizer) for name in arguments.tokenizers),
        *((name, Checker.check_model) for name in arguments.models),
    ]
    failures = 0
    for name, check in cases:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(f"{name}: {check(Checker(arguments, Path(scratch)), name)}", flush=True)
            except Mismatch as mismatch:
                print(f"{name}: FAILED: {mismatch}", flush=True)
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
