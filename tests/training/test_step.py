import pytest
import torch

from ablatory import AblatoryError
from ablatory.bench.baseline import plain_trainer
from ablatory.model.build import build_model
from ablatory.optim.schedule import learning_rate
from ablatory.runtime import cuda
from ablatory.training.feed import Feed
from ablatory.training.step import GroupStep, Learner

EXACT = "system.dtype=float32"
MODERN = ["model.norm=rms", "model.positions=rope", "model.qk_norm=true", "model.ffn=gated"]


def learner_for(config):
    return Learner(build_model(config.model, config.seed), config)


def losses_of(config, dataset, steps, learner=None):
    feed, group_step = Feed(dataset, config), GroupStep([learner or learner_for(config)])
    return [
        group_step(n, [feed.batch_at(config.seed, n)], [learning_rate(config, n)])[0, 0].item()
        for n in range(steps)
    ]


def flat_gradient(learner, inputs, targets):
    learner.accumulate_gradients(inputs, targets)
    return torch.cat([p.grad.flatten() for p in learner.model.parameters()])


@pytest.mark.parametrize("optimizer", ["optim.name=adamw", "optim.name=muon"])
def test_training_equals_the_plain_pytorch_baseline(resolved, small_dataset, optimizer):
    config = resolved(EXACT, "model.activation=gelu_exact", "optim.weight_decay=0.5", optimizer)
    learner, plain = learner_for(config), plain_trainer("plain", config)
    theirs = dict(plain.model.named_parameters())
    for name, parameter in learner.model.named_parameters():
        for ours, other in [
            ("token_embedding", "tokens"),
            ("position_embedding", "positions"),
            ("attention_norm", "norms.0"),
            ("ffn_norm", "norms.1"),
            ("attention.", ""),
            ("ffn.", ""),
            ("blocks.1", "body.2"),
            ("blocks.0", "body.1"),
            ("final_norm", "body.3"),
            ("head", "body.4"),
        ]:
            name = name.replace(ours, other)
        theirs.pop(name).data.copy_(parameter)
    assert not theirs
    feed, expected = Feed(small_dataset, config), []
    for step in range(30):
        expected.append(plain.loss_of(batch := feed.batch_at(config.seed, step)).item())
        plain.step(batch, learning_rate(config, step))
    assert losses_of(config, small_dataset, 30, learner) == pytest.approx(expected, abs=2e-4)


def test_stacked_muon_equals_pytorchs(resolved):
    config = resolved("optim.name=muon", "optim.clip=0", "optim.weight_decay=0.1", EXACT)
    learner = learner_for(config)
    group_step = GroupStep([learner])
    matrices = [learner.optimizer.params[name] for name in learner.optimizer.muon_names]
    start = [matrix.detach().clone() for matrix in matrices]
    copies = [matrix.clone().requires_grad_() for matrix in start]
    reference = torch.optim.Muon(copies, lr=0.02, weight_decay=0.1)
    for step in range(3):
        batch = torch.randint(320, (8, 33), generator=torch.manual_seed(step))
        learner.accumulate_gradients(batch[:, :-1], batch[:, 1:])
        for copy, matrix in zip(copies, matrices, strict=True):
            copy.grad = matrix.grad.clone()
        reference.step()
        group_step(step, [batch], [0.02 / config.optim.muon_lr_scale])
    assert len(matrices) == 8
    for ours, theirs, first in zip(matrices, copies, start, strict=True):
        assert (ours - theirs).norm() < 0.05 * (theirs - first).norm()  # theirs is in bfloat16


def test_micro_batches_and_ignored_targets_give_the_same_gradient(resolved):
    inputs, targets = torch.randint(320, (2, 32, 32), generator=torch.manual_seed(0))
    targets[:5], targets[9, 3:] = -1, -1
    whole, *parts = (
        flat_gradient(learner_for(resolved(EXACT, "train.batch=32", size)), inputs, targets)
        for size in ("train.micro_batch=32", "train.micro_batch=1", "train.micro_batch=5")
    )
    for part in parts:
        torch.testing.assert_close(part, whole, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("model", [[], MODERN])
@pytest.mark.parametrize(
    ("system", "tolerance"),
    [
        (["system.dtype=bfloat16"], 0.02),
        (["system.dtype=float16"], 0.02),
        ([EXACT, "system.activation_checkpointing=true"], 1e-4),
        pytest.param(
            ["system.dtype=bfloat16", "system.compile=true"], 0.02, marks=pytest.mark.slow
        ),
    ],
)
def test_fast_paths_follow_the_float32_reference(resolved, small_dataset, model, system, tolerance):
    expected = losses_of(resolved(*model, EXACT, "system.attention=fused"), small_dataset, 25)
    assert expected[-1] < expected[0] - 0.8
    found = losses_of(resolved(*model, *system), small_dataset, 25)
    assert found == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("model", [[], MODERN])
def test_every_gradient_of_a_large_bfloat16_pass_is_float32s(resolved, small_dataset, model):
    """A sum that is kept in bfloat16 stops growing after a few hundred tokens."""
    gradients = []
    for system in ("system.dtype=bfloat16", EXACT):
        learner = learner_for(config := resolved(*model, system, "train.batch=256"))
        for parameter in learner.model.parameters():
            parameter.detach().add_(
                torch.randn(parameter.shape, generator=torch.manual_seed(0)) / 50
            )
        batch = Feed(small_dataset, config).batch_at(0, 0)
        learner.accumulate_gradients(batch[:, :-1], batch[:, 1:])
        gradients.append({name: p.grad for name, p in learner.model.named_parameters()})
    for name, exact in gradients[1].items():
        assert (gradients[0][name] - exact).norm() < 0.03 * exact.norm(), name


def test_tables_decay_at_their_own_pace_whatever_their_rate(resolved):
    decays = ["optim.weight_decay=0.1", "optim.embedding_weight_decay=2"]
    learner = learner_for(resolved(*decays, "optim.embedding_lr_scale=30", "model.bigrams=10"))
    for parameter in learner.model.parameters():
        parameter.detach().fill_(1)
    learner.optimizer.lr.fill_(0.01)
    learner.optimizer.update()  # with no gradients
    left = {"token_embedding": 0.98, "bigram_table": 0.88, "head": 0.999, "final_norm": 1}
    for name, share in left.items():
        assert learner.model.get_submodule(name).weight.mean().item() == pytest.approx(share)


def test_activation_checkpointing_replays_the_same_dropout(resolved, small_dataset):
    dropout = [EXACT, "model.dropout=0.3"]
    recomputed = resolved(*dropout, "system.activation_checkpointing=true")
    assert losses_of(recomputed, small_dataset, 5) == losses_of(
        resolved(*dropout), small_dataset, 5
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_float16_overflow_skips_the_step(resolved, small_dataset, optimizer):
    config = resolved("system.dtype=float16", f"optim.name={optimizer}")
    learner = learner_for(config)
    learner.optimizer.state["scale"].fill_(2.0**40)
    before = [parameter.clone() for parameter in learner.model.parameters()]
    losses_of(config, small_dataset, 1, learner)
    assert all(map(torch.equal, before, learner.model.parameters()))
    assert learner.optimizer.state["scale"] == 2.0**39
    losses = losses_of(config, small_dataset, 45, learner)
    assert losses[-1] < losses[0] - 0.3


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_batch(resolved, small_dataset):
    config = resolved(EXACT)

    def limited(rows):
        learner = learner_for(config)
        # A real failed allocation, part of the way through the pass.
        learner.model.blocks[1].register_forward_pre_hook(
            lambda _, inputs: (
                torch.empty(2**60, dtype=torch.uint8) if len(inputs[0]) > rows else None
            )
        )
        return learner

    losses = losses_of(config, small_dataset, 4, learner := limited(3))
    assert learner.micro_batch == 2
    assert losses == pytest.approx(losses_of(config, small_dataset, 4), abs=1e-5)
    with pytest.raises(AblatoryError, match="activation_checkpointing"):
        losses_of(config, small_dataset, 1, limited(0))


def test_a_step_can_be_replayed_with_no_python(resolved, small_dataset, monkeypatch):
    """A traced graph stands in for a CUDA graph: neither sees Python values change."""
    from torch.fx.experimental.proxy_tensor import make_fx

    config = resolved(EXACT, "optim.name=muon")
    learner, replays = learner_for(config), []

    def capture(compute, lanes):
        tensors = [*learner.model.parameters(), *learner.optimizer.state.values()]
        before = [tensor.detach().clone() for tensor in tensors]
        graph = make_fx(lambda: compute())()
        for tensor, value in zip(tensors, before, strict=True):  # a capture runs nothing
            tensor.data.copy_(value)
        return lambda: replays.append(1) or torch.no_grad()(graph)()

    monkeypatch.setattr(cuda, "capture", capture)
    learner.config = config.replace(system=config.system.replace(cuda_graph=True))
    found = losses_of(config, small_dataset, 12, learner)
    assert len(replays) == 12 - cuda.WARMUP_CALLS
    assert found == pytest.approx(losses_of(config, small_dataset, 12), abs=1e-5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="capture fails only without a GPU")
def test_a_failed_capture_falls_back(resolved, small_dataset, capsys):
    config = resolved()
    graphed = config.replace(system=config.system.replace(cuda_graph=True))
    assert losses_of(graphed, small_dataset, 6) == losses_of(config, small_dataset, 6)
    assert capsys.readouterr().err.count("without a CUDA graph") == 1


def test_schedule(resolved):
    settings = ["optim.lr=1", "optim.warmup_steps=9", "train.steps=200", "optim.decay_steps=109"]
    rates = [learning_rate(resolved(*settings), step) for step in (0, 9, 59, 109, 199)]
    assert rates == pytest.approx([0.1, 1, 0.55, 0.1, 0.1])
    assert learning_rate(resolved(*settings, "optim.schedule=constant"), 199) == 1
    held = resolved(*settings, "optim.schedule=linear", "optim.hold=0.5", "optim.min_lr=0")
    assert [learning_rate(held, step) for step in (59, 84, 109)] == pytest.approx([1, 0.5, 0])
    assert learning_rate(resolved(*settings, "optim.reference_batch=2"), 9) == 2
    assert resolved("optim.warmup_steps=2000", "train.steps=50").optim.warmup_steps == 16
