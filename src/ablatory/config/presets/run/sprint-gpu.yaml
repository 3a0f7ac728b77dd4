# The quickest way to char-gpu's held-out loss.
model:
  layers: 6
  heads: 4
  width: 256
  context: 256
  ffn: gated
  activation: silu
  ffn_hidden: 768
  norm: rms
  positions: rope
  qk_norm: true
  bias: false
  dropout: 0.1
  init: zero_out
optim:
  name: muon
  lr: 4e-3
  schedule: linear
  warmup_steps: 0
  hold: 0.3
  betas: [0.9, 0.95]
  weight_decay: 0.2
  embedding_lr_scale: 30
train:
  batch: 64
  steps: 500
  stride: 1
  eval_every: 250
  seed: 1337
data: {tokenizer: char, split: tail, raw: true}
