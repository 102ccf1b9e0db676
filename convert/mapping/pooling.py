"""How sentence-transformers makes one embedding of a text's many, as its files and as a GGUF key."""

from pathlib import Path
from typing import Any

from ...formats.metadata import Metadata
from ...formats.text import parse_json, read_json, read_text
from ...quant.errors import FormatError, warn
from .header import Header, Settings

# By llama.cpp's number: the name of the mode, and of the flag that older files have instead.
_MODES = {1: ("mean", "mean_tokens"), 2: ("cls", "cls_token"), 3: ("lasttoken", "lasttoken")}
_FLAG = "pooling_mode_"
_CONFIGURED = ("Pooling", "LogitScore")
_KNOWN = (*_CONFIGURED, "Transformer", "Normalize")


def read_modules(folder: Path) -> dict[str, Path]:
    """sentence-transformers' modules by type, each with the path of its config."""
    return dict(list_modules(folder))


def list_modules(folder: Path) -> list[tuple[str, Path]]:
    """The same, in the order that they run. A type may come twice."""
    if not (path := folder / "modules.json").is_file():
        return []
    modules = parse_json(f'{{"modules": {read_text(path)}}}', path)["modules"]
    found = []
    for module in modules if isinstance(modules, list) else [None]:
        match module:
            case {"type": str(kind), "path": str(name)} if name.isprintable() and name == Path(name).name != "..":
                short = next((known for known in _KNOWN if kind.endswith(known)), kind)
                found.append((short, config := folder / name / "config.json"))
            case _:
                cause = "not a list of modules, each with a type and a folder beside this file"
                raise FormatError.of("damaged-file", path, cause)
        if short in _CONFIGURED and not config.is_file():
            raise FormatError.of(
                "not-found", config, "missing, though modules.json names it", "download the whole model"
            )
    return found


def implied_settings(folder: Path) -> Settings:
    """An embedder needs no output head, whatever class its config names."""
    return {"tie_word_embeddings": True} if "Pooling" in read_modules(folder) else {}


def read_pooling(folder: Path, converted: tuple[str, ...] = ()) -> Metadata:
    """`converted` are further types of module, which the family takes care of."""
    modules = read_modules(folder)
    for kind in modules:
        if kind not in _KNOWN and not kind.endswith(converted):
            cause = f"llama.cpp does not run the module {kind!r:.80}, so results will differ"
            warn("runtime-differs", folder / "modules.json", cause)
    return _pooling(modules["Pooling"]) if "Pooling" in modules else {}


def _pooling(path: Path) -> Metadata:
    settings = read_json(path)
    flags = [name.removeprefix(_FLAG) for name, chosen in settings.items() if name.startswith(_FLAG) and chosen]
    stated = settings.get("pooling_mode") or flags
    for number, names in _MODES.items():
        if any(stated in (name, [name]) for name in names):
            return {"pooling_type": number}
    cause = f"llama.cpp cannot pool by {stated!r:.80}, so the file gives an embedding for each token"
    warn("runtime-differs", path, cause)
    return {}


def pooling_files(file: Header) -> dict[str, Any]:
    """The JSON files that say the same as a GGUF's key."""
    if (number := file.count("pooling_type", 0)) not in _MODES:
        return {}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate({"Transformer": "", "Pooling": "1_Pooling"}.items())
    ]
    flags = {_FLAG + flag: mode == number for mode, (_, flag) in _MODES.items()}
    return {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": file.count("embedding_length"), **flags},
    }
