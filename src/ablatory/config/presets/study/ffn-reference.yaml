# The `ffn` study at about 0.5M, 2M and 5M parameters. Give one --data for each domain.
base: ffn
sizes:
  0.5M: {model: {layers: 4, heads: 2, width: 48}}
  2M: {model: {layers: 4, heads: 4, width: 128}}
  5M: {model: {layers: 4, heads: 4, width: 256}}
