"""Which settings take effect. One that the user gave, and that does not, is refused."""

from collections.abc import Collection, Sequence

from ablatory.config.loading import Settings
from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.console import say
from ablatory.errors import InputError
from ablatory.model.adapters import keywords, leading_arguments, parameters_of
from ablatory.model.build import own_classes
from ablatory.model.usage import TABLE_KEYS, unused_keys
from ablatory.optim.own import LEADING, own_function

Reasons = dict[str, str]


def _why_unused(key: str, model: ModelConfig) -> str:
    """For a model that has built-in parts alone."""
    layers = f"model.layers is {model.layers}"
    attends = model.attention == "causal" or 0 < (model.attention_every or 0) <= model.layers
    reasons = {
        "model.active_experts": "model.experts is 1",
        "model.unet": layers,
        "model.attention": "model.attention_every is 1",
        "model.attention_every": layers if model.attention != "causal" else "all layers attend",
    }
    if not attends:
        return reasons.get(key, f"model.attention is {model.attention} in every layer")
    if (model.window or 0) >= model.context:
        no_window = f"a window of {model.window} holds the whole context of {model.context}"
    elif model.window and (model.full_every or 0) > model.layers:
        no_window = layers
    else:
        no_window = "no layer that attends has a window"
    return reasons.get(key, no_window)


def _idle_in_model(config: RunConfig) -> Reasons:
    model, idle = config.model, {}
    classes = own_classes(model)
    if not model.is_plain:
        names = ", ".join(cls.__name__ for cls in classes.values())
        reason = f"nothing in a model with {names} uses it"
        unused = unused_keys(model)
        idle = {key: reason if classes else _why_unused(key, model) for key in unused}
    if model.tie_embeddings and not classes:
        idle |= dict.fromkeys(TABLE_KEYS, "the embeddings are tied to the output layer")
    if model.positions != "rope" and not classes:
        idle["model.rope_base"] = f"model.positions is {model.positions}"
    if model.scaling != "mup":
        idle["model.base_width"] = "model.scaling is not mup"
    if config.train.init_from:
        idle["model.init"] = "the weights come from train.init_from"
    offered = {
        name: value for name, value in model.options.items() if name not in ("layer", "config")
    }
    taken = {
        name
        for part, cls in classes.items()
        if f"model.{part}" not in idle
        for name in keywords(cls, offered, len(leading_arguments(part, cls)))
    }
    for name in model.options.keys() - taken:
        idle[f"model.options.{name}"] = f"no constructor of yours takes an option named {name}"
    return idle


def _idle_in_optimizer(config: RunConfig) -> Reasons:
    optim = config.optim
    idle: Reasons = {}
    own = {key: own_function(config, key) for key in LEADING.keys() & config.user_code.keys()}
    if optim.name != "muon":
        idle |= dict.fromkeys(["muon_lr_scale", "muon_momentum"], "optim.name is not muon")
    if make := own.get("optim.name"):
        idle["betas"] = f"it is AdamW's, and {make.func.__name__} takes optim.options.NAME"
        if "weight_decay" in make.keywords:
            idle["weight_decay"] = "optim.options.weight_decay replaces it"
        elif "weight_decay" not in parameters_of(make.func):
            reason = f"{make.func.__name__} has no parameter weight_decay"
            idle |= dict.fromkeys(["weight_decay", "embedding_weight_decay"], reason)
    if "optim.schedule" in own:
        idle |= dict.fromkeys(["warmup_steps", "hold", "min_lr"], "your schedule sets every rate")
    elif optim.schedule == "constant":
        idle |= dict.fromkeys(["hold", "min_lr"], "optim.schedule is constant")
        if optim.warmup_steps < min(config.steps, optim.decay_steps or 0) // 3:  # which it limits
            idle["decay_steps"] = "optim.schedule is constant"
    for name in optim.options.keys() - {name for each in own.values() for name in each.keywords}:
        reason = f"no optimizer, schedule or loss of yours takes an option named {name}"
        idle[f"options.{name}"] = "the rate is optim.lr" if name == "lr" else reason
    return {f"optim.{key}": reason for key, reason in idle.items()}


def idle_keys(config: RunConfig) -> Reasons:
    """The keys of a resolved configuration that have no effect, each with the reason."""
    return _idle_in_model(config) | _idle_in_optimizer(config)


def effective_settings(config: RunConfig) -> Settings:
    """The settings as they really are: a key without effect is left out, or shown as off."""
    idle, settings = idle_keys(config), config.settings()
    effective = {key: value for key, value in settings.items() if key not in idle}
    off: Settings = {} if "weight_decay" in config.optim.options else {"optim.weight_decay": 0.0}
    if "model.module" not in config.user_code:  # which may have these by its own means
        off |= {"model.positions": "none", "model.qk_norm": False}
    return effective | {key: value for key, value in off.items() if key in idle}


def require_effective(typed: Collection[str], configs: Sequence[RunConfig]) -> None:
    """Refuse a key that the user gave for all of `configs`, and that has an effect on none."""
    idle = [idle_keys(config) for config in configs]
    for key in sorted(set(typed).intersection(*idle)):
        settings = configs[0].settings()
        is_true_anyway = effective_settings(configs[0]).get(key) == settings.get(key)
        if not is_true_anyway:
            raise InputError(f"{key} would have no effect: {idle[0][key]}. Leave it out.")


def explain_idle_keys(config: RunConfig) -> None:
    """A preset's RoPE or QK-norm is lost quietly otherwise."""
    settings, effective = config.settings(), effective_settings(config)
    lost = [key for key, value in effective.items() if value != settings[key]]
    named = " and ".join(f"{key}={str(settings[key]).lower()}" for key in lost)
    if lost and not config.model.custom_parts:
        say(f"No layer has attention, so {named} will not apply.")
    elif lost:
        say(f"Your code does not use {named}. docs/your-own-ideas.md shows how it can.")
