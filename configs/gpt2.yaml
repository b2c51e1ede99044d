# The shape of GPT-2 (124 million parameters) at a short context, for benchmarks.
# Give it your text: lockstep train configs/gpt2.yaml data.train=PATH
seed: 1337
steps: 1000
model: {type: gpt2, layers: 12, heads: 12, width: 768, context: 256, vocab: 50257}
data: {train: input.txt, tokenizer: chars, validation: 0.1}
batch: {global: 4}
optimizer: {type: adamw, lr: 6e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip: 1.0}
schedule: {type: cosine, warmup: 100, min_lr: 6e-5}
eval: {every: 500}
