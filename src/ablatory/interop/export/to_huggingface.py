"""A folder for `AutoModelForCausalLM` and `AutoTokenizer`, written without `transformers`."""

import json
import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from ablatory import __version__
from ablatory.errors import AblatoryError
from ablatory.files import write_json, write_text
from ablatory.interop.export import own_code
from ablatory.interop.export.destination import MARKER
from ablatory.interop.export.model_card import model_card
from ablatory.interop.export.stock_classes import stock_class_for
from ablatory.interop.stored import StoredModel, Weights

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class HuggingFaceExport:
    def __init__(self, model: StoredModel, dtype: str) -> None:
        self.model, self.dtype = model, DTYPES[dtype]
        self.stock = stock_class_for(model.config)
        self.own_code = self.stock is None
        self.files = own_code.own_code_files(model.config) if self.own_code else {}
        self.architecture = self.stock.name if self.stock else own_code.CLASS

    def write(self, folder: Path, weights: Weights) -> None:
        folder.mkdir()
        config = self.model.config
        if self.stock:
            settings = {"model_type": self.stock.model_type, **self.stock.settings(config)}
            weights = self.stock.arrange(weights)
        else:
            settings = {"model_type": "ablatory", **own_code.own_code_settings(config)}
            weights = {f"gpt.{name}": tensor for name, tensor in weights.items()}
            for name, code in self.files.items():
                (folder / name).write_bytes(code)
        special = dict.fromkeys(("bos_token_id", "eos_token_id"), self.model.eot_id)
        settings |= {
            "architectures": [self.architecture],
            "torch_dtype": str(self.dtype).removeprefix("torch."),
            # As a padding id, end-of-text's embedding would stop learning in a fine-tune.
            "pad_token_id": None,
            MARKER: __version__,
        }
        write_json(folder / "config.json", settings | special)
        write_json(folder / "generation_config.json", special | {"pad_token_id": self.model.eot_id})
        self._write_weights(folder, weights)
        self._write_tokenizer(folder)
        parameters = sum(tensor.numel() for tensor in weights.values())
        card = model_card(self.model, parameters, self.architecture, self.own_code)
        write_text(folder / "README.md", card)

    def _write_weights(self, folder: Path, weights: Weights) -> None:
        tensors = {  # copied, because safetensors refuses tensors that share memory
            name: tensor.to(
                self.dtype if tensor.is_floating_point() else None, copy=True
            ).contiguous()
            for name, tensor in weights.items()
        }
        try:
            save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        except SafetensorError as error:
            raise AblatoryError(
                f"The weights could not be written ({error}). Free some space and try again."
            ) from None
        shutil.copymode(folder / "config.json", folder / "model.safetensors")  # it is born private

    def _write_tokenizer(self, folder: Path) -> None:
        tokenizer, eot_id = self.model.require_tokenizer(), self.model.eot_id
        spec = json.loads(tokenizer.to_json())
        if spec["post_processor"] and spec["post_processor"]["type"] != "ByteLevel":
            spec["post_processor"] = None  # it would add tokens that training never added
        write_text(folder / "tokenizer.json", json.dumps(spec, ensure_ascii=False))
        end = None if eot_id is None else tokenizer.backend.id_to_token(eot_id)
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": self.model.config.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        }
        special = dict.fromkeys(("bos_token", "eos_token", "pad_token") if end else (), end)
        write_json(folder / "tokenizer_config.json", settings | special)
