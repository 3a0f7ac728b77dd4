"""From what the user asked for to a configuration in which nothing is left open."""

import math
from dataclasses import replace

from ablatory.config.loading import merge, to_config
from ablatory.config.schema import RunConfig
from ablatory.console import say
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.runtime.device_check import Load
from ablatory.runtime.devices import pick_device
from ablatory.training.feed import Feed
from ablatory.training.request import Request
from ablatory.training.sizing import SIZED_KEYS, suited_to

EVALUATION_SHARE = 0.06
MOST_EVALUATIONS = 20
FINE_TUNING_STEPS, FINE_TUNING_PASSES = 100, 20  # on little text, whichever comes first
FINAL_RATE = {"cosine": 0.1, "linear": 0.02, "constant": 1.0}


def resolve(
    request: Request, dataset: Dataset, earlier: RunConfig | None = None, flops: float | None = None
) -> RunConfig:
    """Fill in all but the system. What an `earlier` attempt at the run chose is kept.

    With `flops`, the size is the one that suits so much work.
    """
    settings, open_keys = dict(request.settings), request.open_keys
    if earlier:
        settings |= {key: earlier.settings()[key] for key in open_keys}
    elif open_keys:
        draft = request.draft()
        device, load = draft.system.device, Load(dataset.vocab_size, draft.system.dtype)
        on_cpu = (pick_device(device, load).type if device == "auto" else device) == "cpu"
        groups = settings.get("model.kv_heads")
        groups = int(str(groups)) if str(groups).isdecimal() else 0
        settings |= suited_to(dataset, draft, open_keys, on_cpu, groups, flops)
    config = to_config(settings)
    model, optim, train = config.model, config.optim, config.train

    vocab_size = model.vocab_size or dataset.vocab_size
    if vocab_size != dataset.vocab_size and not train.init_from:
        raise InputError(
            f"model.vocab_size is {vocab_size:,}, and the data has {dataset.vocab_size:,} ids. "
            "Leave it out. To train a tokenizer of another size, set data.vocab_size."
        )
    if train.scored_from >= vocab_size:
        raise InputError(f"train.scored_from leaves none of the {vocab_size:,} ids. Lower it.")
    feed = Feed(dataset, config)
    steps = train.steps or math.ceil((train.epochs or 1) * len(feed.windows) / train.batch)
    if train.init_from and not (train.steps or train.epochs):
        enough = min(FINE_TUNING_STEPS, math.ceil(FINE_TUNING_PASSES / feed.passes(1)))
        steps = earlier.steps if earlier else max(steps, enough)
    decay_steps = optim.decay_steps or steps
    if earlier and earlier.optim.decay_steps != earlier.steps:  # it did not follow the length
        decay_steps = optim.decay_steps or earlier.optim.decay_steps or steps
    if train.patience and not len(dataset.val):
        raise InputError("train.patience watches held-out loss, and nothing is held out.")
    min_lr = optim.lr * FINAL_RATE.get(optim.schedule, 0) if optim.min_lr is None else optim.min_lr
    if min_lr > optim.lr:
        raise InputError(f"optim.min_lr ({min_lr:g}) is above optim.lr ({optim.lr:g}). Lower it.")
    affordable = int(EVALUATION_SHARE * steps / feed.steps_per_evaluation)
    evaluations = min(MOST_EVALUATIONS, max(1, affordable))
    if train.patience:
        evaluations = max(MOST_EVALUATIONS, 4 * train.patience)
    eval_every = earlier.train.eval_every if earlier else math.ceil(steps / evaluations)
    return config.replace(
        model=model.replace(vocab_size=vocab_size, ffn_hidden=model.hidden),
        optim=optim.replace(
            min_lr=float(f"{min_lr:.12g}"),
            decay_steps=decay_steps,
            warmup_steps=min(optim.warmup_steps, decay_steps // 3),
        ),
        train=train.replace(
            steps=steps,
            epochs=None,
            stride=train.stride or model.context,
            eval_every=train.eval_every or eval_every,
        ),
    )


def with_optimizer_chosen_anew(request: Request, config: RunConfig, dataset: Dataset) -> RunConfig:
    """For a run that has been lengthened: the rate and decay that a new one so long would get."""
    sizes = {k: v for k, v in config.settings().items() if k in SIZED_KEYS and "optim." not in k}
    fresh = resolve(replace(request, settings=merge(request.settings, sizes)), dataset)
    return config.replace(optim=fresh.optim)


def explain_sizing(request: Request, config: RunConfig, dataset: Dataset) -> None:
    settings = config.settings()
    keys = [key for key in request.open_keys if settings[key] is not None]
    chosen = [f"{key}={settings[key]}".replace(" ", "") for key in keys]
    if chosen:
        say(f"Chosen for {len(dataset.train):,} training tokens: {' '.join(chosen)}")
