"""A tiny random Llama in GGUF, with a token for each byte, for llama.cpp."""

import gguf
import numpy as np

WIDTH, HEADS = 64, 2
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def write_gguf(path, layers=1):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_chat_template(TEMPLATE)
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(len(tokens), WIDTH))
    embeddings[:, 0] = 30
    # The first dimension keeps it to lower-case letters wherever it has the choice.
    output = rng.normal(0, 0.3, embeddings.shape)
    output[:, 0] = -3
    output[3 + ord("a") : 4 + ord("z"), 0] = 3
    output[3 + ord('"'), 0] = 2
    tensors = {"token_embd": embeddings, "output": output, "output_norm": np.ones(WIDTH)}
    for layer in range(layers):
        tensors |= {f"blk.{layer}.{name}_norm": np.ones(WIDTH) for name in ("attn", "ffn")}
        for name in MATRICES:
            tensors[f"blk.{layer}.{name}"] = rng.normal(0, 0.02, (WIDTH, WIDTH))
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
