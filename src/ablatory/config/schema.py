"""Every setting of a run, with its default, its limits and its meaning."""

import re
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

CODE = re.compile(r"(?:(?P<file>.+\.py)|(?P<package>[A-Za-z_][\w.]*)):(?P<name>\w+)")
PARTS = ("module", "block", "ffn", "attention", "norm", "output")
IDEA_KEYS = (
    *("kv_heads", "window", "full_every", "attention_every", "experts", "active_experts", "loops"),
    *("value_residual", "value_embeddings", "embedding_shortcut", "unet", "head_gate", "canon"),
    *("bigrams", "logit_cap", "z_loss"),
)
CODE_KEYS = (*(f"model.{part}" for part in PARTS), "optim.name", "optim.schedule", "train.loss")
OPTION = re.compile(r"(?P<section>model|optim)\.options\.(?P<name>[^\W\d]\w*)")


def _whole_number(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value) if "e" in value.lower() else value  # people type 1e5
    return value


def _option(value: Any) -> Any:
    """An option has no declared type, so text is read as the number or the yes that it spells."""
    if isinstance(value, dict):
        return {str(key): _option(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_option(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's
        return _option(value.tolist())
    if isinstance(value, str):
        if re.fullmatch(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", value, re.IGNORECASE):
            return _option(float(value) if re.search("[.eE]", value) else int(value))
        return {"true": True, "false": False}.get(value.lower(), value)
    if value is None or (isinstance(value, int | float) and abs(value) < float("inf")):
        return value
    raise ValueError("should hold finite numbers, true, false, text, or lists of them")


def _builtin_or_custom(*builtin: str, kind: str = "Class") -> AfterValidator:
    def check(value: str) -> str:
        if value not in builtin and not CODE.fullmatch(value):
            raise ValueError(f"should be {', '.join(builtin)} or file.py:{kind}")
        return value

    return AfterValidator(check)


Whole = Annotated[int, BeforeValidator(_whole_number), Field(ge=0, le=10**12)]
Count = Annotated[Whole, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Options = Annotated[dict[str, Any], BeforeValidator(_option)]
Activation = Literal["relu", "gelu", "gelu_exact", "silu", "relu2", "sigmoid", "identity"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def __hash__(self) -> int:
        return hash(tuple(str(value) for value in vars(self).values() if type(value) is not dict))


class DataConfig(Section):
    """How documents are prepared when `--data` is not a dataset yet."""

    tokenizer: str | None = None
    """`bpe`, `char`, `gpt2` or a `tokenizer.json`. Unset: `bpe`, or the starting model's own."""
    vocab_size: Count | None = None
    """Size of a trained BPE vocabulary. Unset: 4,096."""
    val_fraction: Fraction | None = None
    """Share of the text that is held out, which may be 0 for `train`. Unset: 0.1."""
    split: Literal["blocks", "documents", "tail"] | None = None
    """Which text is held out. Unset: `blocks`."""
    raw: bool | None = None
    """Skip cleaning and de-duplication. Unset: no."""


class ModelConfig(Section):
    """The architecture."""

    layers: Count = Field(default=4, le=1024)
    """Transformer blocks."""
    heads: Count = 4
    """Attention heads. They must divide the width."""
    width: Count = Field(default=128, le=2**16)
    """Size of the residual stream."""
    context: Count = Field(default=64, le=2**20)
    """Tokens in a window."""
    ffn: Annotated[str, _builtin_or_custom("plain", "gated")] = "plain"
    """`plain` is down(act(up(x))), `gated` is down(act(gate(x)) * up(x)); or `file.py:Class`."""
    activation: Activation = "gelu"
    """The FFN's nonlinearity. `gelu` is the tanh form, and `relu2` is squared ReLU."""
    ffn_hidden: Count | None = Field(default=None, le=2**20)
    """The FFN's hidden size. Unset: 4 × width."""
    attention: Annotated[str, _builtin_or_custom("causal", "conv", "deltanet")] = "causal"
    """`causal` is multi-head self-attention, `conv` a gated short convolution, and `deltanet` a
    gated DeltaNet; or `file.py:Class`."""
    norm: Annotated[str, _builtin_or_custom("layer", "rms")] = "layer"
    """`layer`, `rms` or `file.py:Class`."""
    norm_eps: Positive = 1e-5
    """Added to the variance in every norm."""
    positions: Literal["learned", "rope", "alibi", "none"] = "learned"
    """A learned table, rotary embeddings (half-split), a penalty on distance, or nothing."""
    rope_base: Positive = 10_000.0
    """Base of the rotary frequencies."""
    qk_norm: bool = False
    """RMS-normalise each head's queries and keys, with a learned gain, before RoPE."""
    bias: bool = True
    """Biases in LayerNorm and in every linear layer but the output layer."""
    tie_embeddings: bool = False
    """Use the token embeddings as the output layer."""
    dropout: Fraction = 0.0
    """Dropout on embeddings, attention weights and both residual branches."""
    init: Literal["gpt2", "zero_out"] = "gpt2"
    """`gpt2` is normal(0, 0.02). `zero_out` has unit embeddings, inputs scaled by fan-in, and
    output projections at zero."""
    scaling: Literal["standard", "mup"] = "standard"
    """`mup` scales initial values, rates and attention so that the best rate does not change with
    the width."""
    base_width: Count = 128
    """Under `mup`, the width at which initial values and rates are the standard ones."""
    vocab_size: Count | None = None
    """Taken from the data, or from the starting model."""
    block: Annotated[str, _builtin_or_custom("pre", "post", "sandwich", "parallel")] = "pre"
    """`pre` normalises each branch's input, `post` each sum, and `sandwich` each branch's input
    and output. In `parallel`, both branches read one input. Or `file.py:Class`."""
    output: Annotated[str, _builtin_or_custom("linear")] = "linear"
    """The layer that gives the logits: `linear` or `file.py:Class`."""
    module: Annotated[str, _builtin_or_custom("gpt")] = "gpt"
    """The whole model: `gpt` or `file.py:Class`."""
    kv_heads: Count | None = None
    """Heads of keys and values, each shared by a group of queries. Unset: one for each head."""
    window: Count | None = None
    """The tokens that attention sees, counting the present one. Unset: the whole context."""
    full_every: Count | None = None
    """Every nth layer has no window."""
    attention_every: Count | None = None
    """Every nth layer has `causal` attention, whatever `model.attention` names."""
    experts: Count = Field(default=1, le=1024)
    """FFNs in each block, among which a router chooses. Each has the size `ffn_hidden`."""
    active_experts: Count = 2
    """The experts that each token goes through."""
    loops: Count = Field(default=1, le=64)
    """Times that the blocks are run."""
    value_residual: bool = False
    """Mix each layer's values with the first layer's."""
    value_embeddings: bool = False
    """Add a table of tokens to the values of alternate layers."""
    embedding_shortcut: bool = False
    """Add the normalised embedding to each block's input."""
    unet: bool = False
    """Add the outputs of the first half of the blocks to the inputs of the second, mirrored."""
    head_gate: bool = False
    """Multiply each head's output by a sigmoid of the attention's input."""
    canon: bool = False
    """Add a short causal convolution before each attention and FFN."""
    bigrams: Whole = Field(default=0, le=2**26)
    """Rows of a table that is indexed by a hash of the last two tokens. 0 is off."""
    logit_cap: NonNegative = 0.0
    """Squash the logits softly, to stay within plus or minus this. 0 is off."""
    z_loss: NonNegative = 0.0
    """Weight of the squared logarithm of the softmax's normaliser, in the training loss."""
    options: Options = Field(default_factory=dict)
    """`model.options.NAME` goes to each constructor of yours that has a parameter of that name."""

    @property
    def hidden(self) -> int:
        return self.ffn_hidden or 4 * self.width

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def ideas(self) -> list[str]:
        """The keys that switch on something from model/ideas/."""
        named = {
            "attention": ["conv", "deltanet"],
            "block": ["post", "sandwich", "parallel"],
            "positions": ["alibi"],
        }
        return [key for key, names in named.items() if getattr(self, key) in names] + [
            key for key in IDEA_KEYS if getattr(self, key) != ModelConfig.model_fields[key].default
        ]

    @property
    def is_plain(self) -> bool:
        """Whether it has neither ideas nor a user's parts, so that its blocks are all alike."""
        return not (self.ideas or self.custom_parts)

    @property
    def widening(self) -> float:
        """What muP divides by. It is 1 without muP."""
        return self.width / self.base_width if self.scaling == "mup" else 1.0

    @property
    def custom_parts(self) -> dict[str, re.Match[str]]:
        matches = {part: CODE.fullmatch(getattr(self, part)) for part in PARTS}
        return {part: match for part, match in matches.items() if match}

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % self.heads:
            fitting = [str(n) for n in range(1, 33) if self.width % n == 0]
            raise ValueError(
                f"model.width ({self.width}) is not divisible by model.heads ({self.heads}). "
                f"Change the width, or set model.heads to one of {', '.join(fitting)}"
            )
        if self.positions == "rope" and self.head_width % 2:
            raise ValueError(
                f"RoPE needs model.width / model.heads to be even, and it is {self.head_width}. "
                "Change either, or set model.positions=learned"
            )
        if self.heads % (self.kv_heads or 1):
            raise ValueError(
                f"model.kv_heads ({self.kv_heads}) must divide model.heads ({self.heads})"
            )
        return self

    @model_validator(mode="after")
    def _experts_suffice(self) -> Self:
        if 1 < self.experts < self.active_experts:
            raise ValueError(
                f"model.active_experts ({self.active_experts}) is more than model.experts "
                f"({self.experts}). Lower it"
            )
        return self


class OptimConfig(Section):
    """The optimizer and its schedule."""

    name: Annotated[str, _builtin_or_custom("adamw", "muon")] = "adamw"
    """`muon` applies to the hidden matrices, and leaves the rest to AdamW. Any other optimizer
    is `file.py:Class` or `package:Class`."""
    lr: float = Field(default=1e-3, gt=0, le=1e30)
    """Peak learning rate of AdamW. The other rates are multiples of it."""
    min_lr: NonNegative | None = None
    """The rate after decay. Unset: a tenth of `lr` for `cosine`, a fiftieth for `linear`."""
    schedule: Annotated[
        str, _builtin_or_custom("cosine", "linear", "constant", kind="function")
    ] = "cosine"
    """Shape of the decay: `cosine`, `linear`, `constant` or `file.py:function`."""
    warmup_steps: Whole = 20
    """Steps of linear warm-up, shortened to a third of `decay_steps` if they are more."""
    hold: Fraction = 0.0
    """Share of the steps after warm-up that stay at the peak before decay begins."""
    decay_steps: Count | None = None
    """The step at which the rate reaches `min_lr`. Unset: the run's length."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """AdamW's decay rates."""
    weight_decay: NonNegative = 0.01
    """Decoupled decay of tensors with two or more dimensions."""
    clip: NonNegative = 1.0
    """Largest gradient norm. 0 is off."""
    muon_lr_scale: Positive = 5.0
    """Muon's rate as a multiple of `lr`."""
    muon_momentum: Fraction = 0.95
    """Muon's Nesterov momentum."""
    embedding_lr_scale: Positive = 1.0
    """The rate of untied embeddings as a multiple of `lr`."""
    embedding_weight_decay: NonNegative | None = None
    """The decay of untied embeddings. Each step takes away `lr` times this share of them. Unset:
    `weight_decay`."""
    reference_batch: Count | None = None
    """The batch that `lr` suits. When set, rates are scaled by sqrt(train.batch / this)."""
    average: Fraction = 0.0
    """Score and store an exponential average of the weights, which keeps this share of itself at
    each step. 0 is off."""
    options: Options = Field(default_factory=dict)
    """`optim.options.NAME` goes to your optimizer, schedule or loss, where it has a parameter of
    that name."""


class TrainConfig(Section):
    """The run's length, batches and checkpoints."""

    steps: Count | None = None
    """Optimizer steps. Of `steps` and `epochs`, the one set last wins."""
    epochs: Positive | None = None
    """Passes over the training windows. With neither set, one; a fine-tune on little text
    takes more."""
    stride: Count | None = None
    """Tokens between the starts of windows. Unset: the context."""
    batch: Count = Field(default=32, le=2**20)
    """Sequences per optimizer step, over all processes."""
    micro_batch: Count | Literal["auto"] = "auto"
    """Sequences per forward pass. It changes memory and speed, not the batch."""
    seed: Whole = 42
    """Decides initial values, batch order and dropout."""
    seed_offset: Whole = 0
    """Added to the seed, so that a study can compare a model with itself."""
    loss: Annotated[str, _builtin_or_custom("cross_entropy", kind="function")] = "cross_entropy"
    """What is trained on: `cross_entropy` or `file.py:function`. Held-out loss is always
    cross-entropy."""
    scored_from: Whole = 0
    """Targets with a lower id are neither trained on nor scored, as in the `recall` study."""
    eval_every: Count | None = None
    """Steps between evaluations. Unset: up to 20, as many as cost about 6% of the run."""
    eval_tokens: Count = 1_048_576
    """A held-out split up to this size is scored whole, and a larger one on a fixed sample."""
    holdout: Literal["val", "tuning", "both"] = "val"
    """`tuning` sets a slice of the training split aside and scores that instead. `both` scores
    the slice, as `tuning_loss`, beside the held-out split."""
    held_out_part: Literal["all", "open", "sealed"] = "all"
    """The held-out text that is scored. A lab's tries see the `open` half, and `lab confirm` sees
    the `sealed` half."""
    checkpoint_every: Count | None = None
    """Steps between checkpoints. Unset: every few minutes. Each new best is saved too."""
    log_every: Count = 10
    """Steps between lines of `train.log`."""
    patience: Count | None = None
    """Stop after this many evaluations without a new best. Single runs only."""
    init_from: str | None = None
    """Start from a run folder, a GPT-2 name, folder or hub name, or a nanoGPT `.pt` file."""
    tensorboard: bool = False
    """Also write TensorBoard events to the run folder."""
    log_health: bool = False
    """Add each block's activation size, update size, largest attention logit and expert loads to
    `metrics.jsonl` every `log_every` steps."""
    log_grad_norms: bool = False
    """Add each parameter's gradient norm to `metrics.jsonl` every `log_every` steps."""


class SystemConfig(Section):
    """How the work is computed. What `auto` picks is stored, and reused on resume."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda`, `cuda:N` or `mps`."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Precision of products and activations. Weights stay in float32."""
    compile: bool | Literal["auto"] = "auto"
    """`torch.compile`. `auto` compiles when the work is long enough to repay it."""
    attention: Literal["auto", "fused", "explicit"] = "auto"
    """PyTorch's fused attention kernel, or explicit matrix products."""
    kernels: str = Field(default="auto", repr=False)  # studies key their timings by the repr
    """Which CPU kernels run. `auto` times them, once per machine; `plain` is PyTorch's own."""
    cuda_graph: bool | Literal["auto"] = "auto"
    """Replay the whole step as one CUDA graph."""
    threads: Annotated[Count, Field(le=1024)] | Literal["auto"] = "auto"
    """CPU threads of each training process."""
    deterministic: bool = False
    """Use only deterministic kernels on a GPU, and choose none by timing on a CPU."""
    activation_checkpointing: bool = False
    """Recompute each block in the backward pass, to save memory."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """Under `torchrun`: copy the model to every process, or shard it."""


class RunConfig(Section):
    data: DataConfig = Field(default_factory=DataConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    optim: OptimConfig = Field(default_factory=OptimConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    system: SystemConfig = Field(default_factory=SystemConfig)

    @property
    def seed(self) -> int:
        return self.train.seed + self.train.seed_offset

    @property
    def steps(self) -> int:
        assert self.train.steps, "the configuration is not resolved"
        return self.train.steps

    @property
    def tokens_per_step(self) -> int:
        return self.train.batch * self.model.context

    @property
    def user_code(self) -> dict[str, re.Match[str]]:
        """The keys that name a user's code, each with its `file` or `package`, and its `name`."""
        matches = {key: CODE.fullmatch(attrgetter(key)(self)) for key in CODE_KEYS}
        return {key: match for key, match in matches.items() if match}

    def settings(self) -> dict[str, Any]:
        """The configuration under dotted keys."""
        return {
            key: value
            for name in SECTIONS
            for key, value in dotted(name, getattr(self, name)).items()
        }


def dotted(name: str, section: Section) -> dict[str, Any]:
    values = section.model_dump(mode="json")
    options = {f"options.{key}": value for key, value in values.pop("options", {}).items()}
    return {f"{name}.{key}": value for key, value in (values | options).items()}


SECTIONS: dict[str, type[Section]] = {
    "data": DataConfig,
    "model": ModelConfig,
    "optim": OptimConfig,
    "train": TrainConfig,
    "system": SystemConfig,
}
RUN_KEYS = [
    f"{name}.{key}"
    for name, section in SECTIONS.items()
    for key in section.model_fields
    if key != "options"
]
