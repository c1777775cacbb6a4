"""Download SmolLM2-135M-Instruct and write it as an 8-bit GGUF file, without torch.

Usage: python to_gguf.py DOWNLOAD_FOLDER OUT.gguf   (needs gguf and huggingface_hub)
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def convert(downloads: Path, out: Path) -> None:
    def fetch(name: str) -> bytes:
        path = hf_hub_download(REPOSITORY, name, revision=REVISION, local_dir=downloads)
        return Path(path).read_bytes()

    config = json.loads(fetch("config.json"))
    writer = gguf.GGUFWriter(out, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, json.loads(fetch("tokenizer.json")))
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])
    add_weights(writer, config, fetch("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any], safetensors: bytes) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in read_tensors(safetensors):
        if heads := rotary.get(name.split(".")[-2]):
            # llama.cpp interleaves the two halves of each head.
            halves = weights.reshape(heads, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)),
            gguf.quantize(weights, kind),
            raw_dtype=kind,
        )


def read_tensors(safetensors: bytes) -> Iterator[tuple[str, Any]]:
    """Each tensor as float32. numpy lacks this model's bfloat16, which is a float32's top half."""
    data_at = 8 + int.from_bytes(safetensors[:8], "little")
    index = json.loads(safetensors[8:data_at])
    index.pop("__metadata__", None)
    for name, tensor in index.items():
        start, end = tensor["data_offsets"]
        bits = np.frombuffer(safetensors, "<u2", (end - start) // 2, data_at + start)
        yield name, (bits.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
