# Shared keys, windows and a gate, against plain multi-head attention.
base: tiny
variants:
  multi-head: {}
  grouped: {model.kv_heads: 2}
  multi-query: {model.kv_heads: 1}
  window: {model.window: 16}
  window-and-full: {model.window: 16, model.full_every: 2}
  head-gate: {model.head_gate: true}
baseline: multi-head
