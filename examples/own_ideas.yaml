# ablatory study examples/own_ideas.yaml --data ~/books --out studies/own-ideas
base: minigpt
set: {train.steps: 300}
variants:
  baseline: {}
  parallel: {model.block: parallel_block.py:ParallelBlock}
  unet: {model.block: unet_block.py:UNetBlock}
  window: {model.attention: window_attention.py:WindowAttention, model.options.window: 8}
  multi-query: {model.attention: multi_query.py:MultiQuery}
  sparse: {model.ffn: sparse_ffn.py:SparseFFN}
  cosine: {model.output: cosine_output.py:CosineOutput}
  looped: {model.module: looped_model.py:Looped}
  normalised-sgd: {optim.name: my_training.py:NormalisedSGD}
  square-root: {optim.schedule: my_training.py:square_root_decay}
  z-loss: {train.loss: my_training.py:with_z_loss}
