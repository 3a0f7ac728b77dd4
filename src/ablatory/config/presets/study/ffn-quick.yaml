# Four FFNs in a tiny model, in about two minutes on two cores.
base: minigpt
set:
  data: {vocab_size: 512}
  model: {layers: 2, heads: 2, width: 64, context: 32}
  # With Muon the best rate is broad and the seeds lie close together, so few runs decide.
  optim: {name: muon, muon_lr_scale: 2}
  train: {batch: 16, steps: 250, eval_tokens: 65536}
variants:
  plain-gelu: {model.ffn: plain, model.activation: gelu}
  plain-relu: {model.ffn: plain, model.activation: relu}
  plain-relu2: {model.ffn: plain, model.activation: relu2}
  swiglu: {model.ffn: gated, model.activation: silu}
baseline: plain-gelu
seeds: 5                # not `auto`, so that the time is known
tune: {optim.lr: [5e-3, 1e-2, 2e-2]}
