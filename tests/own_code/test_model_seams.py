import inspect
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import ablatory
from ablatory import InputError
from ablatory.config.loading import load_settings, to_config
from ablatory.config.schema import ModelConfig
from ablatory.inference.generation import supports_cache
from ablatory.model import Block, OutputLayer
from ablatory.model.build import build_model
from ablatory.model.cost import cost_of
from ablatory.model.head import cross_entropy
from ablatory.model.kernels.lean import lean
from ablatory.model.measure import measure
from ablatory.runs.folder import RunFolder
from ablatory.training.step import Learner

SMALL = ModelConfig(layers=2, heads=2, width=32, context=16, vocab_size=50, bias=False)
TOKENS = torch.arange(64).view(4, 16) * 7 % 50
EXPERTS = """
class Listed(nn.Module):
    def __init__(self, width, hidden, experts=4, balance=0.01):
        super().__init__()
        self.router, self.balance = nn.Linear(width, experts, bias=False), balance
        self.make(width, hidden, experts)
    def make(self, width, hidden, experts):
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden, False), nn.Linear(hidden, width, False))
            for _ in range(experts)
        )
    def forward(self, x):
        rows = x.flatten(0, 1)
        shares = self.router(rows).float().softmax(-1)
        self.aux_loss = self.balance * shares.square().mean()
        weight, chosen = shares.max(-1)
        return (self.run(rows, chosen) * weight[:, None]).view_as(x)
    def run(self, rows, chosen):
        y = torch.zeros_like(rows)
        for index, expert in enumerate(self.experts):
            y[chosen == index] = expert(rows[chosen == index]).to(y.dtype)
        return y

class Stacked(Listed):
    def make(self, width, hidden, experts):
        self.up = nn.Parameter(torch.randn(experts, hidden, width) / width)
        self.down = nn.Parameter(torch.randn(experts, width, hidden) / hidden)
    def run(self, rows, chosen):
        return (self.down[chosen] @ F.gelu(self.up[chosen] @ rows[..., None]))[..., 0]

class Declared(Stacked):
    parameter_roles = {"up": "other", "router": "hidden"}
"""


def test_a_copy_of_the_built_in_block_gives_the_same_losses(train, write):
    write("own.py", "from torch import Tensor\nModelConfig, Dropout = object, nn.Dropout\n")
    Path("own.py").write_text(Path("own.py").read_text() + inspect.getsource(Block))
    modern = {"model.layers": 2, "model.width": 32, "model.heads": 2, "train.batch": 4}
    runs = [train(modern | own, preset="modern") for own in ({}, {"model.block": "own.py:Block"})]
    assert runs[0]["val_loss"] == runs[1]["val_loss"]


@pytest.mark.parametrize("changes", [{}, {"ffn": "gated", "tie_embeddings": True, "bias": True}])
def test_built_in_costs_agree_with_a_real_pass(changes):
    config = SMALL.replace(**changes, context=64)
    cost, model = cost_of(config), build_model(config, 0)
    assert measure(model) == (cost.active_params, cost.flops_per_token)
    assert cost.params - cost.non_embedding_params == 32 * (64 + 50 * (1 if changes else 2))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # noqa: SIM117
        with FlopCounterMode(display=False) as counter:
            model(TOKENS.view(1, 64)).sum().backward()
    gains = sum(p.numel() for p in model.parameters() if p.ndim == 1)
    assert cost.flops_per_token == counter.get_total_flops() / 64 + 6 * gains


@pytest.mark.parametrize("name", ["Listed", "Stacked"])
def test_only_the_chosen_experts_are_counted(write, name):
    write("own.py", EXPERTS)
    dense, cost = cost_of(SMALL), cost_of(SMALL.replace(ffn=f"own.py:{name}"))
    routers, ffns = 2 * 32 * 4, 2 * 2 * 32 * 128
    assert cost.params == dense.params + routers + 3 * ffns
    assert cost.active_params == dense.params + routers
    assert cost.flops_per_token == dense.flops_per_token + 6 * routers


def test_loops_cost_flops_and_no_parameters():
    cost = cost_of(SMALL.replace(module="examples/looped_model.py:Looped", options={"loops": 3}))
    assert cost.params == cost.active_params == cost_of(SMALL).params
    deep = cost_of(SMALL.replace(layers=6))
    assert cost.flops_per_token == pytest.approx(deep.flops_per_token, rel=0.01)


def test_a_large_model_with_a_users_part_is_counted_without_memory(monkeypatch):
    monkeypatch.delattr("ablatory.model.cost.build_model")
    config = to_config(load_settings("gpt2-xl")).model.replace(vocab_size=50_257)
    assert cost_of(config.replace(ffn="examples/my_ffn.py:MyFFN")).params == (
        cost_of(config).params + 48 * (3 * 6400 + 1600)
    )


@pytest.mark.parametrize(
    ("name", "by_muon"),
    [("Stacked", {"up", "down"}), ("Declared", {"router.weight", "down"})],
)
def test_roles_decide_what_muon_takes(write, resolved, train, name, by_muon):
    write("own.py", EXPERTS)
    config = resolved("optim.name=muon", f"model.ffn=own.py:{name}")
    taken = Learner(build_model(config.model, 0), config).optimizer.muon_names
    assert {n.removeprefix("blocks.0.ffn.") for n in taken if "0.ffn" in n} == by_muon
    assert train({"optim.name": "muon", "model.ffn": f"own.py:{name}"})["val_loss"] < 5.7


def test_an_auxiliary_loss_is_trained_on_whatever_the_micro_batch(write, train, final_weights):
    write("own.py", EXPERTS)
    settings = {"model.ffn": "own.py:Listed", "model.options.balance": "5"}

    def router(out, changes):
        train(settings | changes, out)
        return final_weights(out)["blocks.0.ffn.router.weight"]

    whole = router("whole", {})
    assert (whole - router("without", {"model.options.balance": 0})).abs().max() > 0.01
    for key, value in {"train.micro_batch": 3, "system.activation_checkpointing": True}.items():
        torch.testing.assert_close(router(key, {key: value}), whole, atol=1e-4, rtol=0)
    first = RunFolder(Path("whole")).metrics()[0]["losses"]
    assert first["aux_loss"] == pytest.approx(2 * 5 / 16, rel=0.05)
    assert "aux_loss 0.6" in Path("whole/train.log").read_text()


def test_shared_values_survive_recomputation(write, train):
    write(
        "own.py",
        """
        class Dense(Block):
            def forward(self, x, context):
                earlier = context.shared.setdefault("outputs", [context.embedding])
                earlier.append(super().forward(x + sum(each.sin() for each in earlier), context))
                return earlier[-1]
        """,
    )
    settings = {"model.block": "own.py:Dense", "model.layers": 3}
    recomputed = train(settings | {"system.activation_checkpointing": True})
    assert recomputed["val_loss"] == pytest.approx(train(settings)["val_loss"], abs=1e-6)


def test_a_recurrent_state_can_be_cached_and_a_forgotten_one_is_noticed(write):
    write(
        "own.py",
        """
        class Sum(FFN):
            def forward(self, x, context):
                memory = context.memory()
                x = memory.get("total", 0) + x.cumsum(1)
                memory["total"] = x[:, -1:]
                return super().forward(x)
        class Late(FFN):
            def forward(self, x):
                return super().forward(x + F.pad(x, (0, 0, 8, 0))[:, :-8])
        """,
    )
    models = [build_model(SMALL.replace(ffn=f"own.py:{n}"), 0).eval() for n in ("Sum", "Late")]
    assert list(map(supports_cache, models)) == [True, False]


def test_an_optional_second_argument_is_not_given_the_context(write):
    write(
        "own.py",
        """
        class Cross(nn.Linear):
            def __init__(self, width, heads):
                super().__init__(width, width)
            def forward(self, x, context=None):
                return super().forward(x if context is None else context)
        """,
    )
    assert build_model(SMALL.replace(attention="own.py:Cross"), 0)(TOKENS).isfinite().all()


def test_values_set_through_data_are_kept(write):
    write(
        "own.py",
        """
        class Zeroed(FFN):
            def __init__(self, config):
                super().__init__(config)
                self.down.weight.data.zero_()
                self.up.weight.data = torch.ones_like(self.up.weight)
        """,
    )
    ffn = build_model(SMALL.replace(ffn="own.py:Zeroed"), 0).blocks[1].ffn
    assert not ffn.down.weight.any() and (ffn.up.weight == 1).all()


@pytest.mark.parametrize("overridden", ["forward", "logits", "the built-in head"])
def test_no_shortcut_skips_a_change_to_the_logits(write, monkeypatch, overridden):
    config = SMALL.replace(module="own.py:Bent")
    if overridden == "the built-in head":
        config = SMALL
        monkeypatch.setattr(OutputLayer, "forward", lambda self, x: (x @ self.weight.T * 9).sin())
    else:
        method = f"def {overridden}(self, x): return (9 * super().{overridden}(x)).sin()"
        write("own.py", f"class Bent(GPT):\n    {method}")
    model = build_model(config, 0).eval()
    logits = model(TOKENS)
    assert logits.std() > 0.5
    losses = cross_entropy(logits, TOKENS)
    torch.testing.assert_close(model(TOKENS, TOKENS), losses.sum())
    for each in (model, lean(model)):
        torch.testing.assert_close(each.token_losses(TOKENS, TOKENS), losses)
        torch.testing.assert_close(each.next_logits(TOKENS), logits[:, -1], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("key", "code", "message"),
    [
        (
            "model.block",
            "class Own(Block):\n"
            "  def __init__(self, config, layer):\n"
            "    super().__init__(config, layer); self.shift = -(layer == 3)\n"
            "  def forward(self, x, c): return super().forward(x.roll(self.shift, 1), c)",
            "not causal",
        ),
        (
            "model.module",
            "class Own(GPT):\n  def forward(self, x): return super().forward(x)[:, -1:]",
            r"gave logits of shape \[3, 1, 320\]",
        ),
        (
            "model.ffn",
            "class Own(FFN):\n  def forward(self, x):\n"
            "    self.aux_loss = x.detach().abs().mean(); return super().forward(x)",
            "has no gradient",
        ),
        (
            "model.ffn",
            "class Own(FFN):\n  def forward(self, x):\n"
            "    self.aux_loss = x.abs().mean().item(); return super().forward(x)",
            "has no gradient",
        ),
        ("model.ffn", "class Own(FFN):\n  parameter_roles = {'upp': 'router'}", "parameter_roles"),
        ("train.loss", "def Own(logits, targets): return logits.sum(-1)", "one differentiable"),
        ("optim.schedule", "def Own(step, steps): return 1 - step", "the rate at step"),
        ("optim.name", "class Own(nn.Module): pass", "defines no Optimizer"),
        (
            "optim.name",
            "class Own(torch.optim.Optimizer):\n"
            "  def __init__(self, groups, lr): super().__init__(groups, {}); self.count = 0\n"
            "  def step(self): self.count += 1; self.param_groups[0]['params'][0].add_(self.count)",
            "after it is saved and loaded",
        ),
    ],
)
def test_unsound_code_is_refused(write, train, key, code, message):
    write("own.py", code)
    with pytest.raises(InputError, match=message):
        train({key: "own.py:Own", "model.layers": 4})


def test_pytorchs_adamw_and_a_plain_loss_repeat_the_built_in_ones(write, train):
    write("own.py", "def plain(x, y): return F.cross_entropy(x.view(-1, x.size(-1)), y.view(-1))")
    shared = {"optim.weight_decay": 0.5, "optim.embedding_lr_scale": 4, "train.micro_batch": 3}
    own = {"optim.name": "torch.optim:AdamW", "train.loss": "own.py:plain"}
    own["optim.options.betas"] = ["0.8", "0.9"]
    expected = train(shared | {"optim.betas": [0.8, 0.9]})["val_loss"]
    assert train(shared | own)["val_loss"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.attention": "examples/multi_query.py:MultiQuery", "model.ffn": "own.py:Far"}
        | {"model.output": "examples/cosine_output.py:CosineOutput", "model.options.length": 3},
        {"model.module": "own.py:Whole"},
    ],
)
def test_own_parts_export_with_their_neighbours(write, train, settings):
    from transformers import AutoModelForCausalLM

    write("near.py", "class Near(FFN): pass\nSCALE = 3")
    write(
        "own.py",
        """
        import math, near
        from near import (
            Near,
        )
        class Far(Near):
            def forward(self, x): return near.SCALE * math.e * super().forward(x)
        class Whole(nn.Sequential):
            def __init__(self, c):
                table = nn.Embedding(c.vocab_size, c.width)
                super().__init__(table, Far(c), nn.Linear(c.width, c.vocab_size))
        """,
    )
    train(settings, "run")
    ablatory.export("run", out := f"hf{len(settings)}", trust_code=True)
    theirs = AutoModelForCausalLM.from_pretrained(out, trust_remote_code=True)
    torch.testing.assert_close(
        theirs(TOKENS).logits, ablatory.load("run", trust_code=True).model.cpu()(TOKENS)
    )
    assert theirs.generate(TOKENS[:1, :3], max_new_tokens=2, eos_token_id=None).shape == (1, 5)
    with pytest.raises(InputError, match="has no architecture"):
        ablatory.export("run", "model.gguf", trust_code=True)
