# From GPT-2's recipe to `modern`, one change at a time. Each variant keeps the changes above it.
base: minigpt
set:
  model: {layers: 2, heads: 2, width: 64}
  optim: {betas: [0.9, 0.95]}
  train: {batch: 16, steps: 300, eval_tokens: 65536}
variants:
  gpt2: {}
  +rope: &rope {model.positions: rope}
  +rms-no-bias: &rms {<<: *rope, model.norm: rms, model.bias: false}
  +qk-norm: &qk {<<: *rms, model.qk_norm: true}
  +swiglu: &swiglu {<<: *qk, model.ffn: gated, model.activation: silu}
  +zero-out-init: &init {<<: *swiglu, model.init: zero_out, optim.embedding_lr_scale: 30}
  +linear-decay: &decay {<<: *init, optim.schedule: linear, optim.hold: 0.3, optim.warmup_steps: 0}
  +muon: {<<: *decay, optim.name: muon}
baseline: gpt2
tune: {optim.lr: [3e-3, 6e-3, 1.2e-2]}
