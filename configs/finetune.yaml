# Fine-tunes a published chat model with LoRA. The first run downloads it (270 MB).
# Give it your text or JSON Lines: lockstep train configs/finetune.yaml data.train=PATH
# To train every weight instead, add: model.lora.rank=0 optimizer.lr=1e-4
seed: 1337
steps: 200
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  context: 256
  lora: {rank: 8, alpha: 16}
data: {train: train.jsonl, validation: 0.05}
batch: {global: 4, micro: 2}
optimizer: {type: adamw, lr: 1e-3, clip: 1.0}
schedule: {type: cosine, warmup: 10}
eval: {every: 50}
