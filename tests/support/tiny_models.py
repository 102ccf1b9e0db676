"""Tiny seeded models, built by transformers."""

from . import needs
from .tokenizers import save_bpe

SIZES = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def build(model_type, **settings):
    """Every weight is random and large, norms and biases too, so that any mix-up changes the logits."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                parameter.normal_(0, 0.07)
            else:
                parameter.normal_(1 if name.endswith("weight") else 0, 0.3)
    return model.eval()


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    save_bpe(folder)
    return folder


def logits(model, tokens):
    """After the last token."""
    torch = needs.module("torch")
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0, -1].numpy()
