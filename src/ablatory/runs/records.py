"""What `run.json` holds."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ablatory.privacy import command_without_folders

FINISHED = ("completed", "stopped_early", "diverged")
BLOCKS = 32  # equal stretches of the held-out text, from which a study tells the text's own luck

Number = Annotated[float, Field(ge=0, le=1e40)]
Whole = Annotated[int, Field(ge=0, le=10**30)]
Command = Annotated[str, AfterValidator(command_without_folders)]


class Record(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Sample(Record):
    prompt: str
    text: str


class DocumentLoss(Record):
    loss: Number | None
    tokens: Whole
    bytes: Whole


class RunData(Record):
    name: str
    fingerprint: str
    tokenizer: str | None
    train_tokens: Whole
    val_tokens: Whole


class Run(Record):
    status: Literal["running", "interrupted", "completed", "stopped_early", "diverged"]
    step: Whole
    steps: Whole
    params: Whole
    tokens_seen: Whole
    passes: Number
    train_loss: Number | None
    val_loss: Number | None
    val_bits_per_byte: Number | None = None
    val_perplexity: Annotated[float, Field(ge=0)] | None = None
    best_val_loss: Number | None = None
    best_step: Whole | None = None
    val_sampled: bool = False
    val_documents: dict[str, DocumentLoss] = {}
    val_blocks: list[DocumentLoss] = []
    tuning_loss: Number | None = None
    seed: Whole | None = None
    seconds: Number
    tokens_per_second: Number | None = None
    resumed_at: list[int] = []
    steps_raised: list[dict[str, int | None]] = []
    data: RunData
    versions: dict[str, Any] = {}
    hardware: str = ""
    command: Command = ""
    sample: Sample | None = None
    probe: list[float] | None = None  # of its arithmetic; version 0.1 stored none
    not_applied: list[str] = []  # keys in config.yaml that had no effect

    @property
    def diverged(self) -> bool:
        # JSON has no NaN, so a last evaluation that was not finite is stored as null.
        is_lost = self.val_loss is None and self.data.val_tokens > 0
        return self.status == "diverged" or (self.status in FINISHED and is_lost)

    @property
    def scored(self) -> bool:
        return self.status in FINISHED and not self.diverged

    @model_validator(mode="after")
    def _complete_means_complete(self) -> Self:
        if self.status == "completed" and self.step < self.steps:
            raise ValueError(f"it is marked completed at step {self.step} of {self.steps}")
        measured = (self.train_loss, self.tokens_per_second)
        if self.scored and None in measured:
            raise ValueError("it is finished, and lacks its train_loss or tokens_per_second")
        return self
