"""A BERT sentence encoder's safetensors as an 8-bit GGUF file, without PyTorch."""

import json
from pathlib import Path

import gguf
from safetensors.numpy import load_file

_UNUSED = ("pooler.", "embeddings.position_ids")


def bert_to_gguf(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    _add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes())["model"]["vocab"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        if not name.startswith(_UNUSED):
            is_large = tensor.ndim == 2 and not name.startswith(("embeddings.position", "embeddings.token_type"))
            new_name = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
            kind = gguf.GGMLQuantizationType.Q8_0 if is_large else gguf.GGMLQuantizationType.F32
            writer.add_tensor(new_name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, ids: dict[str, int]) -> None:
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
