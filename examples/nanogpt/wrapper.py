from model import GPT, GPTConfig  # nanoGPT's model.py, unedited, beside this file


class NanoGPT(GPT):
    def __init__(self, c):
        super().__init__(GPTConfig(c.context, c.vocab_size, c.layers, c.heads, c.width, c.dropout))

    def forward(self, tokens):  # without targets, nanoGPT returns the last position's logits only
        return super().forward(tokens, tokens)[0]
