# `modern`'s recipe in a model that trains in seconds. The studies of ideas start from it.
data:
  vocab_size: 512
model:
  layers: 4
  heads: 4
  width: 64
  context: 64
  ffn: gated
  ffn_hidden: 192
  activation: silu
  norm: rms
  positions: rope
  qk_norm: true
  bias: false
  init: zero_out
optim:
  name: muon
  lr: 1.2e-2
  weight_decay: 0.03
  schedule: linear
  warmup_steps: 0
  hold: 0.3
  betas: [0.8, 0.99]
  clip: 0
  muon_lr_scale: 8
  muon_momentum: 0.85
  embedding_lr_scale: 30
train:
  batch: 16
  steps: 200
  eval_tokens: 65536
