"""The content of `results.json`. Every table, sentence and verdict is made from it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

RESULTS_FORMAT_VERSION = 1

Verdict = Literal["baseline", "better", "worse", "same", "unclear"]
Direction = Literal["grows", "holds", "fades", "reverses", "unclear"]
Metric = Literal["val_loss", "val_bits_per_byte"]


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Comparison(Part):
    """A difference in loss, paired by seed. Below zero is better."""

    delta: float | None = None
    ci: list[float] | None = None
    """The 95% interval of `delta`. It allows for repeated looks, and not for other variants."""
    text_error: float | None = None
    """The part of the standard error that comes from the held-out text being finite."""
    p: float | None = None
    """Adjusted for the looks and, by Holm's method, for the other variants."""
    p_unadjusted: float | None = None
    verdict: Verdict = "unclear"
    reason: str | None = None
    """Why the verdict is not simply the test's."""
    seeds_needed: int | None = None
    """Seeds in all that would probably settle an `unclear` verdict."""
    paired_seeds: list[int] = []
    differences: list[float] = []
    """In the order of `paired_seeds`."""


class DocumentGap(Part):
    source: str
    delta: float


class DocumentGaps(Part):
    """The difference from the baseline on each held-out document."""

    count: int
    lower: int
    higher: int
    median: float
    best: DocumentGap
    worst: DocumentGap


class TuningPoint(Part):
    value: float
    """Of the first tuned key."""
    values: dict[str, float]
    seed: int | None
    loss: float | None
    """On the tuning text, in the group's metric. Null if the run diverged."""
    chosen: bool


class Change(Part):
    key: str
    before: Any
    after: Any


class Measured(Comparison):
    """A figure beside the held-out loss. Its interval also allows for the others of its kind."""

    mean: float


class BreakdownRow(Measured):
    label: str
    tokens: int


class BeyondContext(Measured):
    """The loss on the second half of windows that are twice as long as the context."""

    rise: Comparison
    """Against the same model's loss on the same tokens, in windows of the usual length."""


class EvalResult(Measured):
    kind: Literal["text", "pairs", "choices"]
    metric: str
    """`loss`, in nats for each token of a text or each item of a task; or `bits_per_byte`."""
    accuracy: Measured | None = None
    """Above zero, its `delta` is better."""


class Worth(Part):
    """What the baseline needs to reach a variant's loss."""

    tokens: float | None = None
    """As a multiple of the baseline's own. Null where `reason` says why there is no number."""
    ci: list[float | None] | None = None
    """The upper end is null where the baseline's runs do not bound it."""
    seconds: float | None = None
    """As a multiple of the variant's training time."""
    seconds_ci: list[float | None] | None = None
    reason: str | None = None
    lies_past: Literal["shortest", "longest"] | None = None
    """Which of the baseline's runs it, or an end of its interval, lies too far past to be read."""


class Setting(Part):
    data: str
    size: str | None
    length: float = 1
    """As a multiple of the study's training length."""

    def is_at(self, other: "Setting") -> bool:
        return (self.data, self.size, self.length) == (other.data, other.size, other.length)


class Variant(Comparison, Setting):
    name: str
    aliases: list[str]
    rank: int | None
    params: int
    matched_params: int | None = None
    """The active or non-embedding parameters, where the study matches those."""
    ffn_hidden: int | None
    flops_per_token: float | None
    steps: int
    tokens: int | None = None
    """That a run trains on."""
    settings: dict[str, Any]
    matched: list[Change]
    unasked: list[Change]
    tokenizer: str | None
    lr: float | None
    tuned: dict[str, float]
    """The values to use. A rate here is a safe one."""
    tuned_value: float | None
    tuning: list[TuningPoint]
    tuning_at_edge: bool
    seeds: list[int]
    """The seeds that finished without diverging. The three lists below follow their order."""
    train_loss: list[float | None]
    val_loss: list[float | None]
    val_bits_per_byte: list[float | None]
    diverged_seeds: list[int]
    pending_seeds: list[int]
    unsteady: bool = False
    """Whether its seeds lie so far apart that its mean says little."""
    metric: Metric
    mean: float | None
    """Of `metric`, over `seeds`."""
    val_sampled: bool
    passes: float | None
    documents: DocumentGaps | None
    tokens_per_second: float | None
    speed_measured_alone: bool
    peak_memory_bytes: float | None
    sample: dict[str, str] | None
    breakdown: dict[str, list[BreakdownRow]] = {}
    """By `position`, `frequency` and `recall`. Parts that the baseline lacks are left out."""
    beyond_context: BeyondContext | None = None
    evals: dict[str, EvalResult] = {}
    worth: Worth | None = None

    @property
    def seconds(self) -> float | None:
        """Of one run's training."""
        return (
            self.tokens / self.tokens_per_second if self.tokens and self.tokens_per_second else None
        )


class Contrast(Comparison):
    label: str


class Effect(Part):
    """The main effect of one factor, or the interaction of two."""

    factors: list[str]
    matters: Literal["yes", "no", "unclear"]
    contrasts: list[Contrast]


class Group(Setting):
    """One dataset, size and length. Variants are compared within a group, never across groups."""

    metric: Metric
    margin: float
    """In the unit of `metric`."""
    baseline: str
    best: str | None
    tied_with_best: list[str]
    """The other variants that cannot be told from the best."""
    looks: dict[str, float]
    """For each number of seeds at which it is judged, that look's share of the 5%."""
    effects: list[Effect]
    datasets: list[dict[str, Any]]
    answer: str = ""
    findings: list[str] = []
    """In words: what each gap is worth, where it lies, and how a variant does on the evals."""


class PowerLaw(Part):
    """loss = scale × params ** -exponent"""

    scale: float
    exponent: float
    exponent_ci: list[float]
    r_squared: float


class SizeTrend(Setting):
    """One variant across the sizes of one dataset and length."""

    name: str
    size: str | None = None
    metric: Metric
    sizes: list[str | None]
    params: list[int]
    loss: list[float]
    gap_per_doubling: Comparison | None
    """How the difference from the baseline changes when parameters double."""
    fit: PowerLaw | None
    no_fit_reason: str | None


class Forecast(Part):
    params: int
    delta: float
    ci: list[float]


class Trend(Part):
    """One variant's difference from the baseline, along the sizes or the lengths."""

    name: str
    data: str
    axis: Literal["size", "length"]
    also_longer: bool
    """Whether the sizes also differ in their training tokens."""
    settings: list[str]
    gaps: list[float]
    change: Comparison
    """From the first setting to the last, along a line through all."""
    direction: Direction
    forecast: Forecast | None


class Advice(Setting):
    situation: str
    use: str
    why: str


class Results(Part):
    format_version: int = RESULTS_FORMAT_VERSION
    name: str
    answer: str = ""
    best: str | None
    sample: dict[str, str] | None
    complete: bool
    runs: dict[str, int]
    """How many of the comparison's runs are `finished`, `diverged` and `pending`."""
    baseline: str
    margin: float
    match: str
    equal: str
    seeds: list[int]
    staged: bool
    """Whether seeds were added until each comparison was decided."""
    tuned_key: str | None
    tuned_keys: list[str]
    variants: list[Variant]
    """Group by group, best first."""
    groups: list[Group]
    size_trends: list[SizeTrend]
    trends: list[Trend] = []
    advice: list[Advice] = []
    cautions: list[str] = []
    notes: list[str]
    command: str
    hardware: str
    versions: dict[str, Any]

    def by_group(self) -> list[tuple[Group, list[Variant]]]:
        return [(group, list(filter(group.is_at, self.variants))) for group in self.groups]
