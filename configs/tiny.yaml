# A GPT of 0.8 million parameters that learns a text by characters in about a minute.
# Give it your text: lockstep train configs/tiny.yaml data.train=PATH
seed: 1337
steps: 2000
model: {type: gpt2, layers: 4, heads: 4, width: 128, context: 64}
data: {train: input.txt, tokenizer: chars, validation: 0.1}
batch: {global: 12}
optimizer: {type: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1.0}
schedule: {type: cosine, warmup: 100, min_lr: 1e-4}
eval: {every: 250}
