"""Safetensors as an 8-bit GGUF file, without PyTorch: Granite 4.0's, and a BERT sentence encoder's."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors.numpy import load_file

_UNUSED_IN_BERT = ("pooler.", "embeddings.position_ids")


def granite_to_gguf(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    # Its config names a hybrid, but every layer is attention and there are no experts.
    writer = gguf.GGUFWriter(target, "granite")
    _add_shape(writer, config)
    _add_granite_settings(writer, config)
    _add_granite_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_bytes()))
    writer.add_chat_template((source / "chat_template.jinja").read_text("utf-8"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for name, tensor in _in_llama_layout(_bfloat16_tensors(source / "model.safetensors"), config):
        new_name = str(names.get_name(name, try_suffixes=(".weight",)))
        _add_tensor(writer, new_name, tensor, quantized=tensor.ndim == 2)
    _write(writer)


def _in_llama_layout(tensors: Iterator[tuple[str, Any]], config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors:
        if heads := rotary_heads.get(name.split(".")[-2]):  # llama.cpp interleaves each head's two halves
            yield name, tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        elif "shared_mlp.input_linear" in name:  # two matrices in one
            gate, up = np.split(tensor, 2)
            yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
            yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _add_granite_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_granite_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    # A control token is left out of the text, so the tags around a call must be of the other kind.
    added = {
        token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _bfloat16_tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """NumPy has no bfloat16, so the safetensors library cannot load these."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        begin, end = (start + offset for offset in entry["data_offsets"])
        # A bfloat16 is the upper half of a float32.
        yield name, (np.asarray(raw[begin:end]).view("<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def bert_to_gguf(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "bert")
    _add_shape(writer, config)
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    _add_bert_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes())["model"]["vocab"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        if not name.startswith(_UNUSED_IN_BERT):
            is_large = tensor.ndim == 2 and not name.startswith(("embeddings.position", "embeddings.token_type"))
            new_name = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
            _add_tensor(writer, new_name, tensor, quantized=is_large)
    _write(writer)


def _add_bert_tokenizer(writer: gguf.GGUFWriter, ids: dict[str, int]) -> None:
    writer.add_tokenizer_model("bert")
    writer.add_token_list([_in_llama_spelling(token) for token in sorted(ids, key=ids.__getitem__)])
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])


def _in_llama_spelling(token: str) -> str:
    """WordPiece marks a piece that continues a word, and llama.cpp one that begins it."""
    if token.startswith("[") and token.endswith("]"):
        return token
    return token.removeprefix("##") if token.startswith("##") else f"\u2581{token}"


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])


def _add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Any, quantized: bool) -> None:
    kind = gguf.GGMLQuantizationType.Q8_0 if quantized else gguf.GGMLQuantizationType.F32
    writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)


def _write(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
