"""ablatory's GPT as a `transformers` model, for the architectures that no stock class has.

This file only adapts the interface. An export ships the model's own files beside it.
"""

import itertools
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from ablatory.model.adapters import OWN_CLASSES
from ablatory.model.gpt import make_model
from ablatory.model.ideas.catalogue import IDEAS  # noqa: F401 (importing it registers them)


class AblatoryConfig(PretrainedConfig):
    """`settings` is the `model` section of an ablatory configuration."""

    model_type = "ablatory"

    def __init__(self, settings: dict[str, Any] | None = None, **others: Any) -> None:
        self.settings = settings or {}
        super().__init__(**others)


class _Cache:
    """A `transformers` cache, as our attention expects it."""

    def __init__(self, cache: Any) -> None:
        self.cache, self.layers = cache, itertools.count()

    def begin(self, time: int) -> Any:
        return self.cache.get_seq_length()

    def extend(self, k: Tensor, v: Tensor) -> Any:
        return self.cache.update(k, v, next(self.layers))


class AblatoryForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = AblatoryConfig
    base_model_prefix = "gpt"

    def __init__(self, config: AblatoryConfig) -> None:
        super().__init__(config)
        settings: Any = SimpleNamespace(**config.settings | {"vocab_size": config.vocab_size})
        # Loading builds models without memory, which a user's module may not expect.
        with torch.device("cpu" if OWN_CLASSES else torch.get_default_device()):
            self.gpt: Any = make_model(settings)
        for module in self.gpt.modules():  # loading would blank a buffer that is not stored
            for name, buffer in list(module.named_buffers(recurse=False)):
                module.register_buffer(name, buffer, persistent=True)
        config.tie_word_embeddings = settings.tie_embeddings and hasattr(self.gpt, "head")
        if config.tie_word_embeddings:
            self._tied_weights_keys = {"gpt.head.weight": "gpt.token_embedding.weight"}
        self.post_init()  # type: ignore[no-untyped-call]

    def get_input_embeddings(self) -> nn.Module:
        return next(each for each in self.gpt.modules() if isinstance(each, nn.Embedding))

    def set_input_embeddings(self, value: Any) -> None:
        self.gpt.token_embedding = value

    def get_output_embeddings(self) -> Any:
        return getattr(self.gpt, "head", None)  # a user's whole model need not have one

    def set_output_embeddings(self, new_embeddings: Any) -> None:
        self.gpt.head = new_embeddings

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        past_key_values: Any = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        cache = past_key_values
        if self._is_cacheable(attention_mask):
            cache = DynamicCache() if use_cache and cache is None else cache
            features = self.gpt.features(input_ids, None if cache is None else _Cache(cache))
            logits = self.gpt.head(features)
        elif cache is None:
            logits = self._logits_without_padding(input_ids, attention_mask)
        else:
            raise ValueError("This model has no cache for padded batches or these layers.")
        loss = None
        if labels is not None:
            count = options.get("num_items_in_batch") or (labels[:, 1:] != -100).sum()
            predictions, targets = logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten()
            loss = nn.functional.cross_entropy(predictions, targets, reduction="sum") / count
        outputs: dict[str, Any] = {"loss": loss, "logits": logits, "past_key_values": cache}
        return CausalLMOutputWithPast(**outputs)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        past_key_values: Any = None,
        attention_mask: Tensor | None = None,
        **_: Any,
    ) -> dict[str, Any]:
        """Read only the new tokens if the cache allows it, and otherwise the last window."""
        context, cache = self.gpt.config.context, past_key_values
        if (
            cache is not None
            and input_ids.shape[1] <= context
            and self._is_cacheable(attention_mask)
        ):
            return {"input_ids": input_ids[:, cache.get_seq_length() :], "past_key_values": cache}
        mask = None if attention_mask is None else attention_mask[:, -context:]
        return {"input_ids": input_ids[:, -context:], "attention_mask": mask}

    def _is_cacheable(self, mask: Tensor | None) -> bool:
        """A `transformers` cache holds one pair of keys and values for each layer, and no more."""
        settings = self.gpt.config
        fits = settings.attention == "causal" and settings.loops == 1
        fits = fits and not (settings.canon or settings.bigrams)
        return fits and not OWN_CLASSES and (mask is None or bool(mask.all()))

    def _logits_without_padding(self, ids: Tensor, mask: Tensor | None) -> Any:
        """Our attention takes no mask. Padding moves to the end, where no real token sees it."""
        if mask is None:
            return self.gpt(ids)
        order = mask.long().argsort(dim=1, descending=True, stable=True)
        return self.gpt(ids.gather(1, order)).take_along_dim(order.argsort(dim=1)[..., None], dim=1)
