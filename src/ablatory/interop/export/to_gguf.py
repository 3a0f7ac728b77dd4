"""One file for llama.cpp, with the tokenizer inside."""

from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, LlamaFileType
from torch import Tensor

from ablatory.console import printable
from ablatory.interop.export.gguf_architectures import architecture_for
from ablatory.interop.export.gguf_vocabulary import add_vocabulary, require_exact_in_llama_cpp
from ablatory.interop.stored import StoredModel, Weights

FILE_TYPES = {
    "f32": LlamaFileType.ALL_F32,
    "f16": LlamaFileType.MOSTLY_F16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}
Q8_0_BLOCK = 32


class _CheckedArray(np.ndarray[Any, Any]):
    """gguf writes with `tofile`, and NumPy's can lose the last bytes to a full disk unnoticed."""

    def tofile(self, file: BinaryIO) -> None:  # type: ignore[override]
        file.write(np.ascontiguousarray(self).data)


class GgufExport:
    own_code = False

    def __init__(self, model: StoredModel, dtype: str) -> None:
        self.model, self.dtype = model, dtype
        self.target = architecture_for(model.config)
        self.architecture = self.target.name
        require_exact_in_llama_cpp(model.require_tokenizer())

    def write(self, path: Path, weights: Weights) -> None:
        model = self.model
        with closing(GGUFWriter(path, self.architecture)) as writer:
            self._add_settings(writer)
            size = len(weights["token_embedding.weight"])
            add_vocabulary(writer, model.require_tokenizer(), size, model.eot_id)
            for name, tensor in self.target.arrange(weights, model.config).items():
                kind = self._precision(name, tensor)
                stored = gguf.quantize(tensor.numpy(), kind).view(_CheckedArray)
                writer.add_tensor(name, stored, raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()

    def _add_settings(self, writer: GGUFWriter) -> None:
        config = self.model.config
        writer.add_name(printable(self.model.name))
        writer.add_file_type(FILE_TYPES[self.dtype])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(config.context)
        writer.add_embedding_length(config.width)
        writer.add_block_count(config.layers)
        writer.add_feed_forward_length(config.hidden)
        writer.add_head_count(config.heads)
        writer.add_head_count_kv(config.kv_heads or config.heads)
        if config.norm == "rms":
            writer.add_layer_norm_rms_eps(config.norm_eps)
        else:
            writer.add_layer_norm_eps(config.norm_eps)
        if config.positions == "rope":
            writer.add_rope_freq_base(config.rope_base)
            writer.add_rope_dimension_count(config.head_width)

    def _precision(self, name: str, tensor: Tensor) -> GGMLQuantizationType:
        """As in llama.cpp's own files, only the matrices that are multiplied are made smaller."""
        if self.dtype == "f32" or tensor.ndim == 1 or name.startswith("position_embd"):
            return GGMLQuantizationType.F32
        if self.dtype == "q8_0" and tensor.shape[1] % Q8_0_BLOCK == 0:
            return GGMLQuantizationType.Q8_0
        return GGMLQuantizationType.F16
