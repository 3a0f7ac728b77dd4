# The tricks of the GPT-2 speedruns, each alone. The initial values are the speedruns' too.
base: tiny
set: {model.init: zero_out, optim.embedding_lr_scale: 30}
variants:
  plain: {}
  value-residual: {model.value_residual: true}
  value-embeddings: {model.value_embeddings: true}
  embedding-shortcut: {model.embedding_shortcut: true}
  unet: {model.unet: true}
  head-gate: {model.head_gate: true}
  logit-cap: {model.logit_cap: 15}
  canon: {model.canon: true}
baseline: plain
match: non_embedding
tune: {optim.lr: [5e-3, 1e-2, 2e-2]}
