"""Built-in ideas together, and with a user's parts. test_switches.py tries each one alone."""

import pytest
import torch

import ablatory
from ablatory import InputError
from ablatory.config.loading import to_config
from ablatory.config.schema import IDEA_KEYS
from ablatory.inference.generation import agrees_with_cache
from ablatory.interop.export.gguf_architectures import architecture_for
from ablatory.model.build import build_model, model_outline
from ablatory.model.context import Cache
from ablatory.model.cost import cost_of
from ablatory.model.head import cross_entropy
from ablatory.model.kernels.lean import lean
from ablatory.model.measure import measure
from ablatory.runtime.system import accelerate
from ablatory.training import arithmetic
from ablatory.training.effects import idle_keys, require_effective
from ablatory.training.objective import Objective
from ablatory.training.soundness import LEAK_TOLERANCE, future_leak

SIZES = {"layers": 2, "heads": 4, "width": 16, "context": 40, "ffn_hidden": 24, "vocab_size": 50}
IN_ATTENTION = {"kv_heads": 2, "window": 6, "positions": "alibi", "head_gate": True}
IN_ATTENTION |= {"value_residual": True, "value_embeddings": True}
ANYWHERE = {"experts": 3, "loops": 2, "unet": True, "embedding_shortcut": True, "canon": True}
ANYWHERE |= {"logit_cap": 3, "z_loss": 0.01, "bigrams": 300}
EVERYTHING = IN_ATTENTION | ANYWHERE | {"block": "sandwich"}
EVERYTHING |= {"attention": "deltanet", "attention_every": 2}
COMBINATIONS = {
    "hybrid": EVERYTHING,
    "attention": IN_ATTENTION | {"full_every": 2, "block": "post", "tie_embeddings": True},
    "conv": ANYWHERE | {"attention": "conv", "block": "parallel", "active_experts": 1},
}
TOKENS = torch.randint(50, (3, 40), generator=torch.Generator().manual_seed(0))


def dotted(switches):
    return {f"model.{key}": value for key, value in switches.items()}


def configured(**switches):
    return to_config(dotted(SIZES | switches) | {"train.steps": 5})


def noisy(config):
    model, generator = build_model(config.model, 0), torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.detach().add_(torch.randn(parameter.shape, generator=generator), alpha=0.2)
    return model


def gradients(config, **system):
    model = noisy(config)
    system = {"device": "cpu", "compile": False, "attention": "fused"} | system
    accelerate(model, config.system.replace(**system))
    sum(Objective(model, config)(TOKENS, TOKENS.roll(-1, 1)).values()).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters()])  # DDP needs one for each


def assert_close(found, expected):
    assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


def assert_sound(config):
    assert future_leak(config.model) <= LEAK_TOLERANCE
    assert agrees_with_cache(noisy(config).eval())
    assert not idle_keys(config).keys() & {f"model.{key}" for key in config.model.ideas}


def test_the_combinations_hold_every_idea():
    assert {key for switches in COMBINATIONS.values() for key in switches} >= set(IDEA_KEYS)


@pytest.mark.parametrize("switches", COMBINATIONS.values(), ids=COMBINATIONS)
def test_ideas_combine(switches):
    assert_sound(config := configured(**switches))
    model, cache = lean(noisy(config).eval()), Cache(40)
    with torch.no_grad():
        pieces = [model.next_logits(piece, cache) for piece in TOKENS.split([2, 1, 19, 18], 1)]
        assert_close(torch.stack(pieces, 1), model(TOKENS)[:, [1, 2, 21, 39]])
    recomputed = gradients(config, activation_checkpointing=True, attention="explicit")
    assert_close(recomputed, gradients(config))
    once = configured(**switches | {"loops": 1})  # a large model is counted from its outline
    assert measure(model_outline(once.model)) == measure(noisy(once))


def test_they_resume_exactly_in_bfloat16_with_dropout(train, final_weights):
    settings = dotted(EVERYTHING | {"heads": 4, "layers": 2, "dropout": 0.1})
    settings |= {"optim.name": "muon", "optim.schedule": "constant", "optim.warmup_steps": 0}
    settings |= {"system.dtype": "bfloat16", "train.batch": 2, "train.eval_tokens": 64}
    for out, steps in [("whole", 2), ("parts", 1), ("parts", 2)]:
        train(settings | {"train.steps": steps}, out)
    whole, parts = final_weights("whole"), final_weights("parts")
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    assert len(ablatory.load("whole").generate("The", tokens=3)) > 0


def test_experts_in_fixed_shapes_compute_the_same(monkeypatch):
    configs = [configured(experts=5), configured(experts=2, ffn="gated", bias=False)]
    expected = [gradients(config) for config in configs]
    monkeypatch.setattr("ablatory.model.ideas.experts.needs_fixed_shapes", lambda x: True)
    for config, own in zip(configs, expected, strict=True):
        assert_close(gradients(config), own)


@pytest.mark.parametrize("switches", COMBINATIONS.values(), ids=COMBINATIONS)
def test_no_step_reads_a_value_or_has_a_shape_that_depends_on_one(switches, monkeypatch):
    """What a CUDA graph needs. An outline has no values, so either would raise."""
    monkeypatch.setattr("ablatory.model.ideas.experts.needs_fixed_shapes", lambda x: True)
    assert model_outline(configured(**switches).model)(TOKENS.to("meta")).shape == (3, 40, 50)


def test_the_balancing_loss_and_z_loss_do_not_depend_on_the_micro_batch():
    config = configured(experts=4, z_loss=0.5)
    objective = Objective(noisy(config), config)
    whole, rows = objective(TOKENS, TOKENS), [objective(row, row) for row in TOKENS.split(1)]
    for name in ("balance", "z_loss"):
        assert_close(sum(row[name] for row in rows), whole[name])


def test_z_loss_and_capped_logits_have_the_gradients_of_their_formulas():
    config, targets = configured(z_loss=0.5, logit_cap=2), TOKENS.where(TOKENS > 9, -1)
    losses = Objective(model := noisy(config), config)(TOKENS, targets)
    logits = 2 * (model.features(TOKENS) @ model.head.weight.T / 2).tanh()
    expected = {
        "cross_entropy": cross_entropy(logits, targets).sum(),
        "z_loss": 0.5 * logits.logsumexp(-1).square().mean() * (targets >= 0).sum(),
    }
    for name, loss in expected.items():
        assert_close(losses[name], loss)
        pair = [
            torch.autograd.grad(x, model.head.weight, retain_graph=True)[0]
            for x in (losses[name], loss)
        ]
        assert_close(*pair)


def test_costs_count_what_is_computed():
    plain, ffn = cost_of(configured().model), 2 * 16 * 24 + 16 + 24
    experts = cost_of(configured(experts=8, active_experts=1).model)
    assert experts.params == plain.params + 2 * (7 * ffn + 8 * 16)
    assert experts.active_params == plain.params + 2 * 8 * 16
    assert experts.flops_per_token == plain.flops_per_token + 6 * 2 * 8 * 16
    looped, deeper = (
        cost_of(configured(**change).model) for change in ({"loops": 2}, {"layers": 4})
    )
    assert looped.params == plain.params
    assert looped.flops_per_token == pytest.approx(deeper.flops_per_token, rel=0.03)
    short, long = (cost_of(configured(window=16, context=n).model) for n in (128, 256))
    assert long.flops_per_token == pytest.approx(short.flops_per_token, rel=0.03)
    tables = cost_of(configured(value_embeddings=True).model)
    assert tables.non_embedding_params == plain.non_embedding_params + 4 * 16


def test_the_speedrun_ideas_follow_their_definitions():
    switches = ("unet", "embedding_shortcut", "value_residual", "value_embeddings", "head_gate")
    model = noisy(configured(**dict.fromkeys(switches, True), positions="none", loops=2))
    x = embedding = model.token_embedding(TOKENS)
    unit, first_values, mirrored = torch.rms_norm(embedding, [16], eps=1e-6), None, None
    for block in [*model.blocks] * 2:
        is_last, own = block is model.blocks[1], block.attention
        x = x + block.mirror_share * mirrored if is_last else x
        x = block.shortcut[0] * x + block.shortcut[1] * unit
        q, k, v = own.qkv(h := block.attention_norm(x)).view(3, 40, 3, 4, 4).unbind(2)
        if is_last:
            v = v + 2 * own.value_gate(h).sigmoid()[..., None] * own.value_table(TOKENS).view_as(v)
        first_values = v if first_values is None else first_values
        v = (1 - own.first_share) * v + own.first_share * first_values
        heads = [each.transpose(1, 2) for each in (q, k, v)]
        y = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)
        x = x + own.out((y * own.head_gate(h[..., :12]).sigmoid()[..., None]).flatten(2))
        mirrored = x = x + block.ffn(block.ffn_norm(x))
    assert_close(model(TOKENS), model.head(model.final_norm(x)))


def test_a_pair_of_tokens_has_one_row_of_the_bigram_table_wherever_it_is():
    model, seen = build_model(configured(bigrams=2**16).model, 0), []
    assert not model.bigram_table.weight.any()
    model.bigram_table.register_forward_hook(lambda _, rows, __: seen.append(rows[0]))
    model(TOKENS)
    pairs = map(tuple, TOKENS.unfold(1, 2, 1).flatten(0, 1).tolist())
    found = set(zip(pairs, seen[0][:, 1:].flatten().tolist(), strict=True))
    assert len(found) == len(dict(found)) == len({row for _, row in found})


def test_an_idea_leaves_the_other_initial_values_alone():
    plain = build_model(configured().model, 1).state_dict()
    switches = {"canon": True, "head_gate": True, "value_embeddings": True}
    more, canon = (
        build_model(configured(**s).model, 1).state_dict() for s in (switches, {"canon": True})
    )
    assert all(torch.equal(more[name], value) for name, value in (plain | canon).items())


def test_the_probe_sees_an_idea_whatever_its_size():
    config = configured(heads=8, kv_heads=8, window=39, logit_cap=30, z_loss=1e-4, experts=64)
    small = arithmetic._shrunken(config).model
    assert small.kv_heads < small.heads and small.window < small.context
    assert (small.logit_cap, small.z_loss, small.experts) == (2, 1, 4)


MINE = """
    class Sharper(Attention):
        def attend(self, q, k, v, context):
            return super().attend(2 * q, k, v, context)

    class Mean(Attention):
        def attend(self, q, k, v, context):
            return (v.cumsum(2) / torch.arange(1, v.shape[2] + 1)[:, None])[:, :, -q.shape[2] :]

    class Tanh(nn.Linear):
        def __init__(self, width, hidden):
            super().__init__(width, width)

        def forward(self, x):
            return super().forward(x).tanh()
"""


def test_ideas_join_a_users_parts(write):
    write("mine.py", MINE)
    own = {"attention": "mine.py:Sharper", "ffn": "mine.py:Tanh"}
    own |= {"block": "examples/parallel_block.py:ParallelBlock"}
    own |= {"output": "examples/cosine_output.py:CosineOutput"}
    assert_sound(configured(**IN_ATTENTION, **ANYWHERE, **own))
    sharper = noisy(configured(**IN_ATTENTION, attention="mine.py:Sharper"))
    built_in = noisy(configured(**IN_ATTENTION))
    for block in built_in.blocks:
        for parameter in block.attention.qkv.parameters():
            parameter.detach()[:16] *= 2
    assert_close(sharper(TOKENS), built_in(TOKENS))


@pytest.mark.parametrize(
    ("switches", "key", "reason"),
    [
        ({"attention": "conv", "window": 4}, "window", "conv in every layer"),
        ({"attention": "deltanet", "positions": "alibi"}, "positions", "deltanet in every layer"),
        ({"window": 40}, "window", "whole context"),
        ({"window": 4, "full_every": 3}, "full_every", "layers is 2"),
        ({"attention": "conv", "attention_every": 1}, "attention", "attention_every is 1"),
        ({"active_experts": 3}, "active_experts", "experts is 1"),
        ({"attention": "mine.py:Mean", "window": 4, "kv_heads": 2}, "window", "with Mean"),
        (
            {"attention": "examples/multi_query.py:MultiQuery", "head_gate": True},
            "head_gate",
            "Multi",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(write, switches, key, reason):
    write("mine.py", MINE)
    with pytest.raises(InputError, match=f"model.{key} would have no effect: .*{reason}"):
        require_effective([f"model.{key}"], [configured(**switches)])


def test_chosen_heads_suit_the_key_heads(resolved):
    model = resolved("model.kv_heads=2", "system.kernels=plain", preset="modern").model
    assert model.heads > 2 and model.heads % 2 == 0


def test_gguf_refuses_by_name():
    with pytest.raises(InputError, match=r"model\.window=none model\.canon=false  \(gpt2\)"):
        architecture_for(configured(window=4, canon=True).model)


@pytest.mark.slow
@pytest.mark.parametrize("switches", COMBINATIONS.values(), ids=COMBINATIONS)
def test_every_block_compiles_as_one_graph(switches):
    config = configured(**switches | {"loops": 1})
    model = noisy(config)
    for block in model.blocks:
        block.compile(backend="aot_eager", fullgraph=True, dynamic=False)
    sum(Objective(model, config)(TOKENS, TOKENS.roll(-1, 1)).values()).backward()
    assert_close(torch.cat([p.grad.flatten() for p in model.parameters()]), gradients(config))
