# Where the norms go, parallel branches, looped blocks and experts, at equal active parameters.
base: tiny
variants:
  pre: {}
  post: {model.block: post}
  sandwich: {model.block: sandwich}
  parallel: {model.block: parallel}
  looped: {model.loops: 2}
  experts: {model.experts: 4, model.active_experts: 2}
baseline: pre
match: active
