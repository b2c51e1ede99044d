steps: 400
device: cpu
model: {width: 48, dropout: 0.05}
digits: {count: 3}
batch: {global: 32, micro: 16}
optimizer: {lr: 2e-2}
schedule: {type: cosine}
