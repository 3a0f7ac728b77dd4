# The default. Qwen3's shape, trained with Muon. Each `auto` is chosen to suit the corpus.
model:
  layers: auto
  heads: auto
  width: auto
  context: auto
  ffn: gated
  ffn_hidden: auto
  activation: silu
  norm: rms
  positions: rope
  qk_norm: true
  bias: false
  init: zero_out
optim:
  name: muon
  lr: auto
  weight_decay: auto
  embedding_weight_decay: auto
  schedule: linear
  warmup_steps: 0
  hold: 0.3
  betas: auto
  muon_momentum: auto
  embedding_lr_scale: 30
train:
  batch: auto
  steps: auto
