# `modern` with the ideas that reach a loss soonest. llama.cpp cannot run it.
base: modern
model:
  bigrams: auto
  canon: true
  value_embeddings: true
