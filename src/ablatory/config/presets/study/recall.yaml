# Attention against a short convolution on generated associative recall. It needs no --data.
base: modern
set:
  model: {layers: 2, heads: 1, width: 64, context: 32, ffn_hidden: 64}
  optim: {weight_decay: 0.1}
  train: {batch: 32, steps: 250, scored_from: 129}   # the answers' ids start there
pairs: [2, 4, 8]
variants:
  attention: {model.attention: causal}
  conv: {model.attention: conv}
seeds: 3
tune: {optim.lr: [2e-3, 4e-3, 8e-3]}
