# The tricks of the GPT-2 speedruns, each alone.
base: tiny
variants:
  plain: {}
  value-residual: {model.value_residual: true}
  value-embeddings: {model.value_embeddings: true}
  embedding-shortcut: {model.embedding_shortcut: true}
  unet: {model.unet: true}
  head-gate: {model.head_gate: true}
  logit-cap: {model.logit_cap: 15}
  canon: {model.canon: true}
  bigrams: {model.bigrams: 16384}
  squared-relu: {model.ffn: plain, model.activation: relu2}
baseline: plain
match: non_embedding
