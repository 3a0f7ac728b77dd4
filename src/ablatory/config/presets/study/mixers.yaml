# Attention against a short convolution and DeltaNet, alone and taking turns with attention.
base: tiny
variants:
  attention: {}
  conv: {model.attention: conv}
  deltanet: {model.attention: deltanet}
  conv-hybrid: {model.attention: conv, model.attention_every: 2}
  deltanet-hybrid: {model.attention: deltanet, model.attention_every: 2}
baseline: attention
