# The quickest way to char-cpu's held-out loss.
model:
  layers: 1
  heads: 3
  width: 96
  context: 32
  canon: true           # characters depend mostly on the last few, which a convolution sees at once
  ffn: gated
  activation: silu
  ffn_hidden: 256
  norm: rms
  positions: rope
  rope_base: 200
  bias: false
  init: zero_out
optim:
  name: muon
  lr: 3e-2
  min_lr: 0
  schedule: linear
  warmup_steps: 0
  hold: 0.4
  betas: [0.8, 0.95]
  weight_decay: 0
  clip: 0
  muon_lr_scale: 3
  muon_momentum: 0.8
  embedding_lr_scale: 2
train:
  batch: 48
  steps: 160
data: {tokenizer: char, split: tail, raw: true}
