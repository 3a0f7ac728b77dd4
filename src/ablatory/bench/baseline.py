"""The plain PyTorch GPT and training step that ablatory is measured against.

It makes nanoGPT's choices: fused attention, exact GELU, full logits, `torch.optim.AdamW` (fused on
a GPU) and whole-model compilation, and has Muon for runs that ask for it.
It shares no code with ablatory's model or step.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.config.schema import ModelConfig, OptimConfig, RunConfig


class PlainBlock(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, bias = config.width, config.bias
        self.config = config
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=bias) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, bias), nn.Linear(width, width, bias)
        self.gate = nn.Linear(width, config.hidden, bias) if config.ffn == "gated" else None
        self.up = nn.Linear(width, config.hidden, bias)
        self.down = nn.Linear(config.hidden, width, bias)
        self.drop = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            part.unflatten(2, (self.config.heads, -1)).transpose(1, 2)
            for part in self.qkv(self.norms[0](x)).chunk(3, dim=2)
        )
        rate = self.config.dropout * self.training
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + self.drop(self.out(y.transpose(1, 2).flatten(2)))
        h = self.norms[1](x)
        h = F.gelu(self.up(h)) if self.gate is None else F.silu(self.gate(h)) * self.up(h)
        output: Tensor = x + self.drop(self.down(h))
        return output


class PlainGPT(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.body = nn.Sequential(
            nn.Dropout(config.dropout),
            *(PlainBlock(config) for _ in range(config.layers)),
            nn.LayerNorm(config.width, bias=config.bias),
            head := nn.Linear(config.width, vocabulary, bias=False),
        )
        if config.tie_embeddings:
            head.weight = self.tokens.weight
        for name, parameter in self.named_parameters():
            residual = name.endswith(("out.weight", "down.weight"))
            if parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02 / (2 * config.layers) ** (residual / 2))
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = self.body(self.tokens(inputs) + self.positions.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)


class TransformersGPT(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: int) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        settings = GPT2Config(
            vocab_size=vocabulary,
            n_positions=config.context,
            n_embd=config.width,
            n_layer=config.layers,
            n_head=config.heads,
            bos_token_id=0,
            eos_token_id=0,
            use_cache=False,
        )
        settings.tie_word_embeddings = config.tie_embeddings
        settings.resid_pdrop = settings.embd_pdrop = settings.attn_pdrop = config.dropout
        self.model = GPT2LMHeadModel(settings)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.model(inputs).logits.flatten(0, 1), targets.flatten())


@torch.no_grad()
def _muon(param: Tensor, momentum: Tensor, rate: float, optim: OptimConfig, mixed: bool) -> None:
    """As `torch.optim.Muon`, but not always in bfloat16, which most CPUs would have to emulate."""
    assert param.grad is not None
    x = param.grad.lerp(momentum.lerp_(param.grad, 1 - optim.muon_momentum), optim.muon_momentum)
    tall = len(x) > x.shape[1]
    x = (x.T if tall else x).to(torch.bfloat16 if mixed else torch.float32)
    x = x / x.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    param.mul_(1 - rate * optim.weight_decay)
    param.sub_(x.T if tall else x, alpha=rate * max(1, len(param) / param.shape[1]) ** 0.5)


class PlainTrainer(NamedTuple):
    model: nn.Module
    loss_of: Callable[[Tensor], Tensor]  # a batch [B, T + 1]
    step: Callable[[Tensor, float], None]  # a batch and a learning rate


def plain_trainer(kind: str, config: RunConfig) -> PlainTrainer:
    device, optim = torch.device(config.system.device), config.optim
    on_gpu, vocabulary = device.type == "cuda", config.model.vocab_size or 0
    torch.backends.cuda.matmul.allow_tf32 = True
    if on_gpu:
        vocabulary += -vocabulary % 64
    model = {"plain": PlainGPT, "transformers": TransformersGPT}[kind](config.model, vocabulary)
    params = list(model.to(device).parameters())
    blocks = [each for each in model.modules() if isinstance(each, PlainBlock)]
    hidden = [p for block in blocks for p in block.parameters() if p.ndim == 2]
    momenta = {p: torch.zeros_like(p) for p in hidden if optim.name == "muon"}
    rest = [p for p in params if p not in momenta]
    groups = [
        {"params": [p for p in rest if p.ndim >= 2], "weight_decay": optim.weight_decay},
        {"params": [p for p in rest if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=optim.betas, fused=on_gpu or None)
    forward = torch.compile(model) if config.system.compile else model
    mixed = config.system.dtype != "float32"
    micro_batch = (
        config.train.batch if config.train.micro_batch == "auto" else config.train.micro_batch
    )

    def loss_of(batch: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            loss: Tensor = forward(batch[:, :-1].contiguous(), batch[:, 1:].contiguous())
        return loss

    def step(batch: Tensor, rate: float) -> None:
        for group in optimizer.param_groups:
            group["lr"] = rate
        for part in batch.split(micro_batch):
            (loss_of(part) * len(part) / len(batch)).backward()
        if optim.clip:
            nn.utils.clip_grad_norm_(params, optim.clip)
        optimizer.step()
        for param, momentum in momenta.items():
            _muon(param, momentum, rate * optim.muon_lr_scale, optim, mixed)
        model.zero_grad()

    return PlainTrainer(model, loss_of, step)
