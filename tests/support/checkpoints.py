"""Small checkpoints and GGUF files, written by other libraries and without torch."""

import gguf
import numpy as np
from safetensors.numpy import save_file

from .tokenizers import save_bpe, write_json

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}


def seeded(shapes, dtype=np.float16):
    rng = np.random.default_rng(0)
    return {name: (0.05 * rng.standard_normal(shape, np.float32)).astype(dtype) for name, shape in shapes.items()}


def llama_weights(**changes):
    c = LLAMA | changes
    hidden, width = c["hidden_size"], c["intermediate_size"]
    keys = hidden // c["num_attention_heads"] * c["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (width, hidden),
        "mlp.up_proj": (width, hidden),
        "mlp.down_proj": (hidden, width),
    }
    shapes = {"model.embed_tokens": (c["vocab_size"], hidden), "model.norm": (hidden,)}
    shapes |= {
        f"model.layers.{n}.{name}": shape for n in range(c["num_hidden_layers"]) for name, shape in layer.items()
    }
    shapes |= {} if c.get("tie_word_embeddings") else {"lm_head": (c["vocab_size"], hidden)}
    return seeded({f"{name}.weight": shape for name, shape in shapes.items()})


def save_llama(folder, weights=None, **changes):
    """A Llama checkpoint with a tokenizer. `changes` go into its config."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", LLAMA | changes)
    save_bpe(folder)
    save_file(llama_weights(**changes) if weights is None else weights, folder / "model.safetensors")
    return folder


def save_gguf(path, tensors, architecture="llama", *, alignment=None, **keys):
    """`keys` go under the architecture's prefix if they are Python numbers, and as they are otherwise."""
    writer = gguf.GGUFWriter(path, architecture)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in keys.items():
        if isinstance(value, int | float):
            (writer.add_uint32 if isinstance(value, int) else writer.add_float32)(f"{architecture}.{key}", value)
        elif isinstance(value, np.uint32):
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def stored_tensors(*paths):
    """The type and bytes of each tensor, as the `gguf` package reads them."""
    return {t.name: (t.tensor_type.name, t.data.tobytes()) for path in paths for t in gguf.GGUFReader(path).tensors}
