"""A whole model that builds on the built-in one: the same blocks run several times."""

from ablatory.model import GPT


class Looped(GPT):
    def __init__(self, config, loops=2):
        super().__init__(config)
        self.loops = loops

    def run_blocks(self, x, context):
        for _ in range(self.loops):
            x = super().run_blocks(x, context)
        return x
