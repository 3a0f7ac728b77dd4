# Ways to tell a model where a token is.
base: tiny
variants:
  rope: {}
  learned: {model.positions: learned}
  alibi: {model.positions: alibi}
  none: {model.positions: none}
  none-with-canon: {model.positions: none, model.canon: true}
baseline: rope
match: non_embedding
