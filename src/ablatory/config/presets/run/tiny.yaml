# `modern`'s parts in a model that trains in seconds. The studies of ideas start from it.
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
optim:
  # With Muon the best rate is broad and the seeds lie close together, so few runs decide.
  name: muon
  lr: 1e-2
  muon_lr_scale: 2
  warmup_steps: 60
train:
  batch: 8
  steps: 400
  eval_tokens: 65536
