# Reinforcement learning on a published base model. The first run downloads it (270 MB).
# A prompt is "Which is a tool: horse, hammer or rice? Answer:". A completion is rewarded if its first
# word is the answer. The held-out prompts offer only words that training never does.
seed: 1
steps: 60
model:
  from: HuggingFaceTB/SmolLM2-135M
  lora: {rank: 8}
objective: {type: grpo, group: 8, max_new_tokens: 3, reward: exact, pattern: '\w+'}
data:
  train: ../examples/word_kinds/train.csv
  validation: ../examples/word_kinds/validation.csv
batch: {global: 8}
optimizer: {type: adamw, lr: 5e-4, clip: 1.0}
eval: {every: 10}
