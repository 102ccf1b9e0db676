import numpy as np
import pytest

import ggufsmith
from support.checkpoints import llama_weights, save_llama


@pytest.mark.parametrize("tied", [False, True])
def test_the_head_is_rounded_best_where_the_final_norm_makes_its_inputs_large(tmp_path, tied):
    weights, loud = llama_weights(tie_word_embeddings=tied), [3, 100, 200]
    weights["model.norm.weight"][:] = 1
    weights["model.norm.weight"][loud] = 100
    source = save_llama(tmp_path / "model", weights, tie_word_embeddings=tied)
    head = weights["model.embed_tokens.weight" if tied else "lm_head.weight"].astype(np.float32)

    def errors(search):
        tensors = ggufsmith.open_model(ggufsmith.convert_model(source, tmp_path / "m.gguf", search=search).path).tensors
        return np.square(tensors["token_embd.weight" if tied else "output.weight"].numpy() - head)

    ours, ggml = errors("fast"), errors("reference")
    assert ours[:, loud].mean() < 0.3 * ggml[:, loud].mean()
    assert ours.mean() < 1.5 * ggml.mean()
