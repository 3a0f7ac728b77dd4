# Plain GELU against SwiGLU at about 0.5M, 2M, 5M and 15M parameters.
base: minigpt
sizes:
  0.5M: {model: {layers: 4, heads: 2, width: 48}}
  2M: {model: {layers: 4, heads: 4, width: 128}}
  5M: {model: {layers: 4, heads: 4, width: 256}}
  15M: {model: {layers: 7, heads: 6, width: 384}}
variants:
  plain-gelu: {model.ffn: plain, model.activation: gelu}
  swiglu: {model.ffn: gated, model.activation: silu}
baseline: plain-gelu
tune: {optim.lr: [1e-3, 2e-3, 4e-3]}
