# AdamW against Muon, and Muon with averaged weights or z-loss.
base: tiny
variants:
  muon: {}
  adamw: {optim.name: adamw}
  averaged: {optim.average: 0.9}
  z-loss: {model.z_loss: 1e-4}
baseline: muon
