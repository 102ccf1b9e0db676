"""The projectors built on Pixtral, SigLIP, CLIP, InternViT and Whisper's encoder, and Gemma 4's."""

import numpy as np

from .. import needs
from ..cases.qwenvl import mrope
from ..cases.towers import UNIFIED
from ..families import CONVOLUTIONS, DELTA, GEMMA4
from ..projectors import PROCESSOR, Case, normalized

PATCH, RATE = 4, 16000
VIT = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
SQUARE = VIT | {"image_size": 32, "patch_size": PATCH, "layer_norm_eps": 0.01}
NEW_AUDIO = "audio input is in experimental stage"
SMALL = {"num_hidden_layers": 1}


def torch():
    return needs.module("torch")


class Oblong(Case):
    """Its image is not square, and has a size that llama.cpp leaves as it is."""

    @property
    def image(self):
        rng = np.random.default_rng(0)
        colours = rng.integers(0, 128, (16, 20, 3)).repeat(PATCH, 0).repeat(PATCH, 1)
        return (colours + rng.integers(0, 128, colours.shape)).astype(np.uint8)


class WithBreaks(Oblong):
    def expected(self, model):
        """The processor puts `[IMG_BREAK]`, here the last token, between the rows."""
        end = model.get_input_embeddings().weight[-1].detach().numpy()
        rows = np.split(super().expected(model), 16 // getattr(model.config, "spatial_merge_size", 1))
        return np.vstack([part for row in rows for part in (row, end)][:-1])


class Shifted(Case):
    def expected(self, model):
        """llama.cpp has no first patch, and ends with the class token."""
        with torch().no_grad():
            inputs = self.inputs(self.image, self.processor)
            (tokens,) = model.get_image_features(**inputs, vision_feature_select_strategy="full").pooler_output
        return np.vstack([tokens[2:], tokens[:1]])


class Llama4(Case):
    def expected(self, model):
        """llama.cpp gives the tokens column by column."""
        with torch().no_grad():
            tower = model.vision_model(**self.inputs(self.image, self.processor))
            tokens = model.multi_modal_projector(tower.last_hidden_state)[0].numpy()
        return tokens.reshape(4, 4, -1).swapaxes(0, 1).reshape(tokens.shape)


class Janus(Case):
    def expected(self, model):
        return super().expected(model.model)


class Tiled(Case):
    def expected(self, model):
        """The image is its own overview, as well as its only tile."""
        return np.vstack([super().expected(model)] * 2)


class Clipped(Oblong):
    def build(self):
        """With bounds that a part of the values pass, and some that were never set."""
        model = super().build()
        for number, (name, bound) in enumerate(model.named_buffers()):
            if name.endswith(("_min", "_max")):
                bound.fill_((-1 if name.endswith("_min") else 1) * (0.8, 1.1, 1.5, 1.3, np.inf)[number % 5])
        return model


class Heard(Clipped):
    """Its `image` is a sound, and its `inputs` are for `get_audio_features`."""

    seconds = 1.3

    @property
    def image(self):
        """Rising tones over noise, and then a little silence, in which the ways to pad it agree."""
        time = np.arange(int(self.seconds * RATE)) / RATE
        sound = 0.3 * np.sin(5000 * (time % 1) ** 2) + np.random.default_rng(0).normal(0, 0.1, len(time))
        return np.where(time < self.seconds - 0.015, sound, 0).astype(np.float32)

    def expected(self, model):
        with torch().no_grad():
            return self.features(model.model, **self.inputs(self.image, self.processor)).numpy()

    def features(self, model, **inputs):
        return model.get_audio_features(**inputs).pooler_output[0]


class Qwen2Audio(Heard):
    seconds = 30

    def features(self, model, input_features):
        return model.multi_modal_projector(model.audio_tower(input_features).last_hidden_state)[0]


class Flamingo(Qwen2Audio):
    def features(self, model, input_features):
        return model.get_audio_features(input_features, torch().ones(input_features.shape[::2])).pooler_output


class Voxtral(Heard):
    def features(self, model, input_features):
        """With the pooling that llama.cpp adds, of whose 750 frames the last two fill no token."""
        tower = model.audio_tower
        with tower.layer_norm.register_forward_pre_hook(lambda _, frames: tower.avg_pooler(frames[0].mT).mT[:, :748]):
            return model.get_audio_features(input_features).pooler_output


def with_sizes(image, processor):
    return normalized(image, processor) | {"image_sizes": torch().tensor([image.shape[:2]])}


def as_tiles(image, processor):
    return {"pixel_values": normalized(image, processor)["pixel_values"][None]}


def in_one_row(image, processor):
    pixels, (rows, columns) = normalized(image, processor)["pixel_values"], np.array(image.shape[:2]) // PATCH
    row = pixels.reshape(1, 3, rows, PATCH, -1).transpose(2, 3).reshape(1, 3, PATCH, -1)
    return {"pixel_values": row, "target_sizes": torch().tensor([[rows, columns]])}


def patches(image, processor, side=PATCH):
    """Row by row, each patch pixel by pixel; and the numbers of rows and columns."""
    grid = image.shape[0] // side, image.shape[1] // side
    pixels = normalized(image, processor)["pixel_values"].reshape(3, grid[0], side, grid[1], side)
    return pixels.permute(1, 3, 2, 4, 0).reshape(1, -1, 3 * side * side), grid


def with_shape(image, processor):
    pixels, grid = patches(image, processor)
    mask = torch().ones(pixels.shape[:2], dtype=int)
    return {"pixel_values": pixels, "spatial_shapes": torch().tensor([grid]), "pixel_attention_mask": mask}


def with_positions(image, processor, side=PATCH):
    pixels, (rows, columns) = patches(image, processor, side)
    positions = [(x, y) for y in range(rows) for x in range(columns)]
    return {"pixel_values": pixels, "image_position_ids": torch().tensor([positions])}


def extracted(kind, *names, **options):
    def inputs(sound, processor):
        extractor = getattr(needs.module("transformers"), kind)(**processor)
        features = extractor([sound], sampling_rate=RATE, return_tensors="pt", **options)
        return {name: features[name] for name in ("input_features", *names)}

    return inputs


def model(text, **settings):
    return {"text_config": SMALL | text} | settings


def pixtral(model_type, activation, **settings):
    text = {"model_type": "mistral", "sliding_window": None, "rms_norm_eps": 1e-5}
    vision = VIT | {"model_type": "pixtral", "image_size": 96, "patch_size": PATCH, "hidden_act": activation}
    settings = model(text, vision_config=vision, **settings)
    processor = PROCESSOR | {"size": {"longest_edge": 96}}
    return WithBreaks(model_type, settings, processor, with_sizes, sensitivity=1.5, tokens=("[IMG_END]", "[IMG_BREAK]"))


def llava(kind, text_type, tower, warning, **settings):
    vision = SQUARE | {"model_type": tower, "num_hidden_layers": 3}
    return kind(
        "llava", model({"model_type": text_type}, vision_config=vision, **settings), sensitivity=1.5, warning=warning
    )


def idefics(model_type, **settings):
    sizes = {name: {"longest_edge": 32} for name in ("size", "max_image_size")}
    settings = model({"model_type": "llama"}, vision_config=SQUARE, **settings)
    tokens = "\n\n", "<fake_token_around_image>", "<global-img>"
    return Tiled(model_type, settings, PROCESSOR | sizes, as_tiles, warning="encodes again", tokens=tokens)


def minicpm(model_type):
    vision = VIT | {"image_size": 70 * PATCH, "patch_size": PATCH}
    settings = model(DELTA | mrope(3, 3, 2), vision_config=vision, insert_layer_id=0)
    processor, tokens = PROCESSOR | {"scale_resolution": 72}, ("<image>", "</image>", "<slice>", "</slice>")
    options = {"older": False, "sensitivity": 2, "warning": "by row and column", "tokens": tokens}
    return Oblong(model_type, settings, processor, in_one_row, **options)


def whisper(kind, model_type, text, warning, **audio):
    settings = model(text, audio_config={"num_mel_bins": 16} | audio)
    inputs = extracted("WhisperFeatureExtractor")
    return kind(model_type, settings, {"feature_size": 16}, inputs, NEW_AUDIO, False, sensitivity=2, warning=warning)


def gemma4(kind, model_type, text, vision, audio, processor, inputs, **options):
    settings = {"text_config": text | {"pad_token_id": 0}, "vision_config": vision, "audio_config": audio}
    return kind(model_type, settings, processor, inputs, NEW_AUDIO, False, warning="--image-max-tokens 280", **options)


LFM2 = {"vision_config": VIT | {"patch_size": PATCH, "num_patches": 144}, "projector_hidden_size": 96}
INTERN = {"vision_config": SQUARE | {"attention_bias": True, "use_mean_pooling": False}}
RESCALED = {"do_normalize": False}
GEMMA4_VISION = VIT | {"num_key_value_heads": 2, "head_dim": 32, "patch_size": PATCH, "pooling_kernel_size": 2}
GEMMA4_VISION |= {"position_embedding_size": 24, "use_clipped_linears": True, "standardize": True}
GEMMA4_AUDIO = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "output_proj_dims": 96}
GEMMA4_AUDIO |= {"subsampling_conv_channels": [32, 8]}
EMBEDDER = {"patch_size": PATCH, "pooling_kernel_size": 2, "mm_embed_dim": 64, "output_proj_dims": 64}
EMBEDDER |= {"mm_posemb_size": 12}
LLAMA4 = VIT | {"image_size": 64, "patch_size": 8, "intermediate_size": 256}
LLAMA4 |= dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 96)
LLAMA4_TEXT = {"num_hidden_layers": 4, "head_dim": 32, "intermediate_size": 32, "num_local_experts": 2}
JANUS = {name: size for name, size in SQUARE.items() if name != "intermediate_size"}
JANUS |= {"mlp_ratio": 1.5, "projection_dim": 256}
VQVAE = {"base_channels": 32, "channel_multiplier": [1], "num_res_blocks": 1, "latent_channels": 8}
VQVAE |= {"num_embeddings": 8, "projection_dim": 256, "image_token_embed_dim": 256}
WHISPER = {"d_model": 64, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 96}

CASES = {
    "audio flamingo 3": whisper(Flamingo, "audioflamingo3", {}, "silence", **WHISPER),
    "command a vision": Case(
        "cohere2_vision",
        model({}, vision_config=SQUARE, alignment_intermediate_size=192),
        older=False,
        sensitivity=2,
        warning="logit_scale is 0.0625",
        tokens=("<|IMG_LINE_BREAK|>",),
    ),
    "gemma 4": gemma4(Clipped, "gemma4", GEMMA4, GEMMA4_VISION, None, RESCALED, with_positions, sensitivity=4),
    "gemma 4, audio": gemma4(
        Heard,
        "gemma4",
        GEMMA4,
        GEMMA4_VISION,
        GEMMA4_AUDIO,
        {"feature_size": 32},
        extracted("Gemma4AudioFeatureExtractor", "input_features_mask"),
        sensitivity=3,
    ),
    "gemma 4 unified": gemma4(
        Oblong,
        "gemma4_unified",
        UNIFIED,
        EMBEDDER,
        {},
        RESCALED,
        lambda image, processor: with_positions(image, processor, 2 * PATCH),
    ),
    "gemma 4 unified, audio": gemma4(
        Heard, "gemma4_unified", UNIFIED, EMBEDDER, {}, {}, extracted("Gemma4UnifiedAudioFeatureExtractor")
    ),
    "idefics3": idefics("idefics3"),
    "internvl": Case(
        "internvl", model({"model_type": "qwen3"}, **INTERN), older=False, sensitivity=1.5, warning="grid of tiles"
    ),
    "janus": Janus(
        "janus",
        model({}, vision_config=JANUS, vq_config=VQVAE),
        sensitivity=1.5,
        warning="begin and end an image|gives only text",
    ),
    "lfm2 vl": Oblong(
        "lfm2_vl", model(CONVOLUTIONS, **LFM2), inputs=with_shape, sensitivity=1.5, tokens=("<|img_thumbnail|>",)
    ),
    "llama 4": Llama4(
        "llama4",
        model(LLAMA4_TEXT, vision_config=LLAMA4),
        load_warning="degraded quality|pull/13282",
        sensitivity=2,
        warning="3 by 3 tiles|column by column",
    ),
    "llava": llava(Shifted, "llama", "clip_vision_model", "class token|crops it"),
    "llava, SigLIP": llava(
        Case,
        "qwen2",
        "siglip_vision_model",
        "stretches it",
        vision_feature_layer=[1, -1],
        vision_feature_select_strategy="full",
    ),
    "minicpm ocr": minicpm("minicpm_ocr"),
    "minicpm v 4.6": minicpm("minicpmv4_6"),
    "mistral 3": pixtral("mistral3", "silu"),
    "pixtral": pixtral("llava", "gelu", vision_feature_layer=-1, vision_feature_select_strategy="full"),
    "qwen2 audio": whisper(Qwen2Audio, "qwen2_audio", {}, "silence", **WHISPER),
    "smolvlm": idefics("smolvlm", scale_factor=4),
    # llama.cpp rounds the number of tokens by a mask of bits, which works for 1280 and for an eighth of it.
    "voxtral": whisper(
        Voxtral,
        "voxtral",
        {"head_dim": 64},
        "half the tokens",
        **SMALL,
        hidden_size=160,
        intermediate_size=640,
        num_attention_heads=1,
    ),
}
