base: debug
set: {model: {layers: 1, width: 4, context: 8}, train.steps: 4, system: {device: cpu, dtype: float32}}
variants: {plain: {}, gated: {model.ffn: gated, optim.lr: 0.01}}
match: none
seeds: 2
tune: {optim.lr: [0.11, 0.14]}
