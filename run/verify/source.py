"""The checkpoint's small files, as transformers reads them. Nothing here reads a weight or runs its code."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...formats.checkpoint import Checkpoint
from ...formats.text import parse_json, read_json, read_text
from .check import CannotCheckError, one_line

NO_REMOTE_CODE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


@dataclass(frozen=True)
class Source:
    checkpoint: Checkpoint
    stated: dict[str, Any]
    """Its config.json."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Source":
        """Refuses what is no checkpoint, before anything is started."""
        return cls(checkpoint, checkpoint.config)

    @property
    def folder(self) -> Path:
        return self.checkpoint.folder

    @cached_property
    def config(self) -> Any:
        import transformers

        kind = self.stated.get("model_type")
        if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
            raise CannotCheckError(
                f"transformers {transformers.__version__} has no model type {kind!r:.60}, and code that comes with "
                "a model is never run; try a newer transformers"
            )
        try:
            return transformers.CONFIG_MAPPING[kind].from_pretrained(self.folder, local_files_only=True)
        except Exception as error:
            raise CannotCheckError(f"transformers refuses the source's config ({one_line(error)})") from None

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @cached_property
    def tokenizer(self) -> Any:
        import transformers

        try:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.folder, **NO_REMOTE_CODE)
        except Exception as error:
            raise CannotCheckError(f"transformers cannot load the source's tokenizer ({one_line(error)})") from None
        # Without its files, a tokenizer class makes a vocabulary of its special tokens alone.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise CannotCheckError("the source has no tokenizer")
        # transformers 5 gives some classes their usual steps in place of the file's, with which the model was trained.
        if (path := self.folder / "tokenizer.json").is_file() and hasattr(tokenizer, "backend_tokenizer"):
            trained = type(tokenizer.backend_tokenizer).from_file(str(path))
            for step in ("normalizer", "pre_tokenizer", "model"):
                setattr(tokenizer.backend_tokenizer, step, getattr(trained, step))
        # A multimodal model's template may be its processor's.
        tokenizer.chat_template = tokenizer.chat_template or self.json("chat_template.json").get("chat_template")
        return tokenizer

    @cached_property
    def ids(self) -> range:
        """Those that the model has. A tokenizer's class may add default tokens past them."""
        size = self.stated.get("vocab_size") or self.stated.get("text_config", {}).get("vocab_size")
        return range(min(len(self.tokenizer), size) if isinstance(size, int) else len(self.tokenizer))

    @cached_property
    def added_tokens(self) -> dict[int, Any]:
        return {index: token for index, token in self.tokenizer.added_tokens_decoder.items() if index in self.ids}

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        return {index: token.content for index, token in self.added_tokens.items() if token.special}

    @cached_property
    def module_folders(self) -> list[tuple[str, str]]:
        """The class and the folder of each of sentence-transformers' modules."""
        path = self.folder / "modules.json"
        listed = parse_json(f'{{"all": {read_text(path)}}}', path)["all"] if path.is_file() else []
        try:
            return [(each["type"].rpartition(".")[2], Path(each["path"]).name) for each in listed]
        except (TypeError, KeyError, AttributeError):
            raise CannotCheckError(f"{path} is not a list of modules, each with a type and a path") from None

    @cached_property
    def modules(self) -> dict[str, dict[str, Any]]:
        """Their configs, by class."""
        return {kind: self.json(folder, "config.json") for kind, folder in self.module_folders}

    @property
    def is_classifier(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.config.architectures or ())

    @property
    def is_encoder(self) -> bool:
        import transformers

        is_decoder = getattr(self.config, "is_decoder", False)
        is_bidirectional = getattr(self.config, "use_bidirectional_attention", None) is True
        return is_bidirectional or (type(self.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not is_decoder)

    def encode(self, text: str, *, framed: bool = False) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=framed, verbose=False))

    def spell(self, ids: list[int]) -> str:
        names = [self.tokenizer.convert_ids_to_tokens(index) if index in self.ids else "?" for index in ids]
        return "[" + ", ".join(f"{index} {name!r}" for index, name in zip(ids, names, strict=True)) + "]"

    def json(self, *parts: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return read_json(path) if (path := self.folder.joinpath(*parts)).is_file() else {}
