"""Writes SmolLM2-135M-Instruct as a GGUF file of 16-bit floats: smol_gguf.py OUT"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import snapshot_download

FILES = ["config.json", "tokenizer.json", "model.safetensors"]
folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES))
config, tokenizer = (json.loads((folder / name).read_text()) for name in FILES[:2])
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
for ours, theirs in {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}.items():
    getattr(writer, f"add_{ours}")(config[theirs])

ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
tokens = sorted(ids, key=ids.get)
special = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_add_bos_token(False)
writer.add_token_list(tokens)
writer.add_token_types(
    [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
)
writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])

contents = (folder / FILES[2]).read_bytes()
data_start = 8 + int.from_bytes(contents[:8], "little")
index = json.loads(contents[8:data_start])
index.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, entry in index.items():
    start, end = entry["data_offsets"]
    # A bfloat16 is the upper half of a float32.
    halves = numpy.frombuffer(contents, "<u2", (end - start) // 2, data_start + start)
    weight = (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    # llama.cpp rotates neighbouring pairs of a head's features, and transformers its two halves.
    if count := heads.get(name.split(".")[-2]):
        weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
    stored = weight.astype("<f2") if weight.ndim > 1 else weight
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)

writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
