"""Tiny seeded models, built by transformers."""

import copy
from functools import partial

from . import needs
from .tokenizers import save_bpe, save_unigram, save_wordpiece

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


_save_unigram = partial(save_unigram, charsmap=False)  # the gguf package takes seconds to read one
ENCODERS = {
    **dict.fromkeys(("bert", "distilbert", "nomic_bert"), save_wordpiece),
    **dict.fromkeys(("xlm-roberta", "roberta", "camembert", "jina_embeddings_v3"), _save_unigram),
    **dict.fromkeys(("modernbert", "eurobert", "embedding_gemma2", "embedding_gemma2_text"), save_bpe),
}
T5S = dict.fromkeys(("t5", "mt5", "umt5"), _save_unigram)


def is_encoder(model_type, settings):
    is_half = any(name.endswith("EncoderModel") for name in settings.get("architectures") or ())
    return model_type in ENCODERS or is_half or settings.get("use_bidirectional_attention") is True


def auto_class(config):
    transformers = needs.module("transformers")
    if any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
        return transformers.AutoModelForSequenceClassification
    if is_encoder(config.model_type, vars(config)):
        return transformers.AutoModelForTextEncoding if config.model_type in T5S else transformers.AutoModel
    if config.model_type in (*T5S, "audioflamingo3"):
        return transformers.AutoModelForSeq2SeqLM
    if hasattr(config, "thinker_config"):
        return transformers.AutoModelForMultimodalLM
    if hasattr(config, "audio_config") and not hasattr(config, "vision_config"):
        return transformers.AutoModelForMultimodalLM
    return (
        transformers.AutoModelForImageTextToText
        if hasattr(config, "text_config") or config.model_type == "mistral4"  # which transformers lists only there
        else transformers.AutoModelForCausalLM
    )


def build(model_type, **settings):
    """Every weight is random and large, norms and biases too, so that any mix-up changes the logits.

    For a multimodal model, the settings of its language model are in `text_config`.
    """
    torch, transformers = needs.module("torch"), needs.module("transformers")
    torch.manual_seed(0)
    if "text_config" in settings:
        settings["text_config"] = SIZES | settings["text_config"]
    else:
        kind = transformers.CONFIG_MAPPING[model_type]
        settings = {n: size for n, size in SIZES.items() if hasattr(kind, n) or n in kind.attribute_map} | settings
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = auto_class(config).from_config(config, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("tid2eid"):  # for each token, some distinct experts
                tensor.copy_(torch.rand(len(tensor), config.n_routed_experts).argsort()[:, : tensor.shape[1]])
            elif tensor.ndim > 1:
                tensor.normal_(0, 0.07)
            elif name.endswith("q_norm.weight"):
                tensor.normal_(0.3, 0.1)  # Gemma 4 has no other scale on its attention, which would be all or nothing
            elif tensor.is_floating_point():
                tensor.normal_(1 if name.endswith(("weight", "scale", "scalar")) else 0, 0.3)
    return model.eval()


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    (ENCODERS | T5S).get(model.config.model_type, save_bpe)(folder)
    return folder


def weights(folder):
    """Every tensor of a checkpoint, as torch reads it."""
    load_file = needs.module("safetensors.torch").load_file
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def rewrite(folder, change):
    """Replaces a checkpoint's tensors with what `change` makes of them."""
    tensors = {name: tensor.clone() for name, tensor in change(weights(folder)).items()}
    needs.module("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    return folder


def load(folder):
    """In float32, from a folder that must hold every weight of the model that it describes."""
    config = needs.module("transformers").AutoConfig.from_pretrained(folder)
    model, report = auto_class(config).from_pretrained(
        folder, dtype="float32", attn_implementation="eager", output_loading_info=True
    )
    assert not [name for name in report["missing_keys"] if not name.startswith("pooler.")]
    return model


def outputs(model, tokens):
    """The logits at every position. For a model with no head, the embeddings. T5 has the tokens on both sides."""
    torch = needs.module("torch")
    inputs = ("input_ids", "decoder_input_ids") if model.config.is_encoder_decoder else ("input_ids",)
    with torch.no_grad():
        output = model(**dict.fromkeys(inputs, torch.tensor([tokens])), use_cache=False)
    return (output.logits if "logits" in output else output.last_hidden_state)[0].numpy()


def logits(model, tokens):
    """After the last token. For an encoder, the embeddings of all tokens, end to end."""
    values = outputs(model, tokens)
    return values.flatten() if model.config.model_type in ENCODERS else values[-1]
