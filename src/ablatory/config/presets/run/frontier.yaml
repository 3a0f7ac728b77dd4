# `modern` with the ideas that reach a loss soonest. llama.cpp cannot run it.
base: modern
model:
  bigrams: auto
  canon: true
  value_embeddings: true
optim:
  clip: 0   # which would be one more pass over the large table
