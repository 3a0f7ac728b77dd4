# Rotary against learned positions in a tiny model. docs/why-it-wins.md takes it further.
base: minigpt
set:
  data: {vocab_size: 512}
  model: {layers: 2, heads: 2, width: 32, context: 32}
  optim: {name: muon, muon_lr_scale: 2}
  train: {batch: 16, steps: 150, eval_tokens: 32768}
variants:
  learned: {model.positions: learned}
  rope: {model.positions: rope}
match: none
seeds: 5
tune: {optim.lr: [1e-2, 2e-2, 4e-2]}
