# The default when train.init_from is set. The architecture is the starting model's.
# It makes one pass, or on little text as many as give 100 steps, up to 20.
optim:
  lr: 1e-4
  betas: [0.9, 0.95]
train:
  batch: 8
  eval_tokens: 131072
