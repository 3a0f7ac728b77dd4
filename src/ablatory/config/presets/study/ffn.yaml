# Plain and gated FFNs with four activations: matched parameters, tuned rates, seeds until decided.
base: minigpt
grid:
  model.ffn: [plain, gated]
  model.activation: [relu, gelu, silu, relu2]
baseline: plain-gelu
match: params
tune: {optim.lr: [2.5e-3, 5e-3, 1e-2]}
