"""The `projector` check: the logits of a text that follows a generated image or sound.

llama-server does not give out a projector's embeddings, so they are judged by their effect.
"""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import transformers

from ...formats.metadata import whole_number
from ...formats.model import Model
from ...quant.threads import Progress
from . import media
from .check import CannotCheckError, Check, failed, one_line
from .logits import LogitsProbe
from .provenance import Provenance
from .runtime import Runtime
from .server import Server, ServerError
from .source import NO_REMOTE_CODE, Source
from .trial import Trial, measured

NAME = "projector"
_CAPTION = "Describe it in detail. It has a red part and a blue part, and the one on the left is the larger"
_MOST_TILES = 20  # one request encodes all of an image's tiles, and SmolVLM makes 17
_SECONDS = 30  # Whisper's encoder takes this much, and the two sides pad a shorter sound differently.
# Oblong, and past a window of attention. Gemma 4's processor would enlarge an image of fewer tokens.
_TOKEN_GRID = 14, 20
# By the model type, and the kind of input or the type of tower.
_RUNTIME_DIFFERS: dict[tuple[str, str | None], str] = {
    ("janus", "image"): "puts no marks around an image",
    ("llama4", "image"): "gives a tile's tokens column by column",
    ("llava", "clip_vision_model"): "leaves out the first patch, and keeps the class token",
    ("minicpmv4_6", "image"): "places an image's tokens by row and column",
    ("minicpm_ocr", "image"): "places an image's tokens by row and column",
    ("voxtral", "audio"): "averages pairs of the encoder's frames",
}


class MediaProbe(LogitsProbe):
    def __init__(self, source: Source, projector: Model, kind: str) -> None:
        self.options = "--mmproj", Path(projector.sources[0].name).absolute()
        self._kind = kind
        given: dict[str, Any]
        with _preparing(kind):
            processor = _processor(source)
        if kind == "image":
            pixels = media.image(*_image_size(processor, projector))
            self._file, given = media.image_file(pixels), {"images": [pixels]}
        else:
            samples = media.sound(_SECONDS)
            self._file, given = media.sound_file(samples), {"audio": [samples / 32768]}
        with _preparing(kind):
            self._inputs = processor(text=_placeholder(processor, kind) + _CAPTION, return_tensors="pt", **given)
        ids = self._inputs["input_ids"][0].tolist()
        # llama.cpp writes the tokens that mark the media itself, but not the text that a processor puts around them.
        marks = [at for at, index in enumerate(ids) if index in source.added_tokens]
        marks = [at for at in marks if source.tokenizer.decode(ids[at]).strip()]
        start = len(source.encode("", framed=True))
        first, last = min(at for at in marks if at >= start), marks[-1]
        decode = source.tokenizer.decode
        self._before, self._after = decode(ids[start:first]), {}
        for length in range(last + 2, len(ids) + 1):
            text = decode(ids[last + 1 : length])
            if source.encode(text) == ids[last + 1 : length]:
                self._after[length] = text
        if not self._after:
            raise CannotCheckError(f"no text after an {kind} can be given to both sides alike")
        super().__init__(source, ids, list(self._after))
        self.context += 1024  # so that a projector which makes too many tokens gets to say so

    def inputs(self) -> dict[str, Any]:
        return dict(self._inputs)

    def complete(self, server: Server, number: int) -> Any:
        length = self.lengths[number]
        text = self._before + server.ask("/props").get("media_marker", "<__media__>") + self._after[length]
        answer = self.continue_from(
            server, {"prompt_string": text, "multimodal_data": [b64encode(self._file).decode()]}
        )
        if (count := answer["tokens_evaluated"]) != length:
            raise ServerError(
                f"a prompt with the {self._kind} is {count} tokens in llama.cpp, and {length} in the source"
            )
        return answer


def check_projector(runtime: Runtime, source: Source, projector: Model, progress: Progress) -> Check:
    flags = {"image": "clip.has_vision_encoder", "audio": "clip.has_audio_encoder"}
    if not (kinds := [kind for kind, flag in flags.items() if projector.metadata.get(flag)]):
        return failed(NAME, f"{projector.sources[0].name} has neither a vision nor an audio encoder.")
    if source.text_config is source.config:
        return failed(NAME, "The source is a text model, so the projector is not from it.")
    runtime = replace(runtime, slowness=_MOST_TILES)
    checks = [_check(runtime, source, projector, kind, progress) for kind in kinds]
    return max(checks, key=lambda check: (check.status == "fail", check.error or 0))


def _check(runtime: Runtime, source: Source, projector: Model, kind: str, progress: Progress) -> Check:
    _require_comparable(source, kind)
    tensors = {**runtime.model.tensors, **projector.tensors}
    trial = Trial(runtime, source, MediaProbe(source, projector, kind), tensors, progress)
    found = trial.compare(trial.answers)
    # The other encoder's tensors were not looked for.
    others = ("a.", "mm.a.") if kind == "image" else ("v.",)
    provenance = Provenance(trial.twin, {n: t for n, t in projector.tensors.items() if not n.startswith(others)})
    if evidence := provenance.other_weights(outputs_differ=found.excess > 1):
        return measured(failed(NAME, f"The projector's weights are not the source's: {evidence}."), found)
    if found.excess <= 1:
        return trial.passed(NAME, trial.answers, f"after a generated {kind}")
    causes = provenance.causes() or ["if `outputs` passes, a key of the projector, such as its mean or its epsilon"]
    return measured(failed(NAME, f"{trial.describe(trial.answers)} Likely cause: {'; '.join(causes)}."), found)


def _require_comparable(source: Source, kind: str) -> None:
    tower = getattr(getattr(source.config, "vision_config", None), "model_type", None)
    for key in ((source.config.model_type, kind), (source.config.model_type, tower)):
        if difference := _RUNTIME_DIFFERS.get(key):
            raise CannotCheckError(f"no file of this projector agrees with transformers, as llama.cpp {difference}")


def _processor(source: Source) -> Any:
    load: Any = transformers.AutoProcessor.from_pretrained
    try:
        return load(source.folder, **NO_REMOTE_CODE)
    except ImportError:  # its part for video needs torchvision, and is never used here
        with mock.patch.object(transformers.ProcessorMixin, "check_argument_for_proper_class"):
            return load(source.folder, video_processor="unused", **NO_REMOTE_CODE)


def _image_size(processor: Any, projector: Model) -> tuple[int, int]:
    """One that neither side resizes: whole tokens for a tower that takes any size, or else the tower's own."""
    images = getattr(processor, "image_processor", None)
    patches = getattr(images, "merge_size", None) or getattr(images, "pooling_kernel_size", None)
    if patches and isinstance(patch := getattr(images, "patch_size", None), int):
        rows, columns = _TOKEN_GRID
        return rows * patches * patch, columns * patches * patch
    side = min(whole_number(projector.metadata, "clip.vision.image_size") or 448, 1024)
    return side, side


@contextmanager
def _preparing(kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"transformers cannot prepare the {kind} ({one_line(error)})"
        raise CannotCheckError(f"{cause}; it needs the source's processor files, and for images, pillow") from None


def _placeholder(processor: Any, kind: str) -> str:
    """What the chat template writes for an image or a sound, which may be several tokens."""
    if not processor.chat_template:
        return str(getattr(processor, f"{kind}_token"))
    text = {"type": "text", "text": _CAPTION}
    bare, full = (
        processor.apply_chat_template([{"role": "user", "content": content}], tokenize=False).partition(_CAPTION)[0]
        for content in ([text], [{"type": kind}, text])
    )
    return str(
        full.removeprefix(bare) if full.startswith(bare) and full != bare else getattr(processor, f"{kind}_token")
    )
