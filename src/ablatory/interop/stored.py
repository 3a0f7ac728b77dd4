"""A model as it lies on disk, whichever tool wrote it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.model.build import model_with_weights
from ablatory.model.interface import Model
from ablatory.runtime.device_check import Load
from ablatory.runtime.devices import pick_device

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class StoredModel:
    name: str
    """A hub name or a file's own name, and never a path, so that it can be published."""
    config: ModelConfig
    tokenizer: Tokenizer | None
    weights: Callable[[], Weights]
    """Reads the weights, named as `model.build.weights_of` names them."""
    run: RunConfig | None = None
    """How it was trained, if that was here."""
    state: dict[str, Any] = field(default_factory=dict)
    """What its checkpoint records: the step, and the losses so far."""

    @property
    def eot_id(self) -> int | None:
        """The end-of-text token, if there is one and the model has a row for it."""
        index = self.tokenizer.eot_id if self.tokenizer else None
        return index if index is not None and index < (self.config.vocab_size or 0) else None

    def build(self) -> Model:
        """The float32 model, on the CPU and ready for inference."""
        return model_with_weights(self.config, self.weights()).eval()

    def build_on(self, device: str, dtype: str) -> Model:
        place = pick_device(str(device), Load(self.config.vocab_size or 1, dtype))
        # `to(dtype)` would also make a user's complex tensors real.
        casts = {"float32": Model.float, "bfloat16": Model.bfloat16, "float16": Model.half}
        return casts[dtype](self.build()).to(place)

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise InputError(
                f"{self.name} comes without a tokenizer. Give --tokenizer the one it was trained "
                "with: a tokenizer.json, a nanoGPT meta.pkl, a folder that holds either, or gpt2."
            )
        return self.tokenizer
