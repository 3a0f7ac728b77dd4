"""A block of your own: attention and the FFN read the same input, as in GPT-J and PaLM."""

from torch import nn

from ablatory.model import make_part


class ParallelBlock(nn.Module):
    # `ffn_scale` is an option: model.options.ffn_scale=0.5 sets it.
    def __init__(self, config, layer, ffn_scale=1.0):
        super().__init__()
        self.norm = make_part("norm", config, layer)
        self.attention = make_part("attention", config, layer)
        self.ffn = make_part("ffn", config, layer)
        self.ffn_scale = ffn_scale

    def forward(self, x, context):
        h = self.norm(x)
        return x + self.attention(h, context) + self.ffn_scale * self.ffn(h, context)
