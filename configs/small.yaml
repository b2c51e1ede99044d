# A GPT of 11 million parameters, by characters.
# Give it your text: lockstep train configs/small.yaml data.train=PATH
seed: 1337
steps: 5000
model: {type: gpt2, layers: 6, heads: 6, width: 384, context: 256}
data: {train: input.txt, tokenizer: chars, validation: 0.1}
batch: {global: 8}
optimizer: {type: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1.0}
schedule: {type: cosine, warmup: 100, min_lr: 1e-4}
eval: {every: 500}
