"""Tiny models with a multi-token prediction layer, in each of the forms in which it is published."""

from . import needs, tiny_models
from .cases import CASES
from .tokenizers import update_json

AS_A_LAST_LAYER = 2, "model.layers.3.", "model.layers.3.", "eh_proj", ("enorm", "hnorm", "shared_head.norm")
APART = 1, "mtp.layers.0.", "mtp.", "fc", ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
ALWAYS_WRITTEN = {"glm 4 moe": AS_A_LAST_LAYER, "qwen3.5": APART, "qwen3.5 moe": APART}
ON_REQUEST = {"deepseek v3": AS_A_LAST_LAYER, "qwen3 next": APART}
FORMS = ALWAYS_WRITTEN | ON_REQUEST
NEWER = {
    "hy3": (1, "model.layers.2.", "model.layers.2.", "eh_proj", ("enorm", "hnorm", "final_layernorm")),
    "cohere 2 moe": AS_A_LAST_LAYER,
}


def mtp_layer(weights, like, block, prefix, matrix, norms):
    """Random weights, in the shapes of an ordinary layer. transformers' models save none."""
    torch, old = needs.module("torch"), f"model.layers.{like}."
    added = {block + name.removeprefix(old): tensor for name, tensor in weights.items() if name.startswith(old)}
    added |= {f"{prefix}{name}.weight": weights["model.norm.weight"] for name in norms}
    added[f"{prefix}{matrix}.weight"] = 0.05 * torch.randn(256, 512)
    return {name: tensor * (1 + 0.3 * torch.randn_like(tensor)) for name, tensor in added.items()}


def saved_with_mtp(case, folder, *, declared=1, stored=True):
    model = CASES[case].build()
    tiny_models.save(model, folder)
    update_json(folder / "config.json", num_nextn_predict_layers=declared, mtp_num_hidden_layers=declared)
    if stored:
        tiny_models.rewrite(folder, lambda weights: weights | mtp_layer(weights, *(FORMS | NEWER)[case]))
    return model
