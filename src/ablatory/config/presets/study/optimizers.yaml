# AdamW against Muon, and Muon with another schedule, averaged weights or z-loss.
base: tiny
variants:
  muon: {}
  adamw: {optim.name: adamw}
  cosine: {optim.schedule: cosine, optim.hold: 0}
  averaged: {optim.average: 0.9}
  z-loss: {model.z_loss: 1e-4}
baseline: muon
