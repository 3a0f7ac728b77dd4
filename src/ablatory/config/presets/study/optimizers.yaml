# AdamW against Muon, and Muon with another schedule, averaged weights or z-loss.
base: tiny
variants:
  muon: {}
  adamw: {optim.name: adamw, tune: {optim.lr: [2e-3, 4e-3, 8e-3]}}
  linear-decay: {optim.schedule: linear, optim.hold: 0.3}
  constant: {optim.schedule: constant}
  constant-averaged: {optim.schedule: constant, optim.average: 0.97}
  z-loss: {model.z_loss: 1e-4}
baseline: muon
tune: {optim.lr: [5e-3, 1e-2, 2e-2]}
