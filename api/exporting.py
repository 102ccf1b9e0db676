"""From a GGUF back to a Hugging Face folder."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from .arguments import checked, with_warnings
from .formats.containers import read_model
from .formats.locations import StrPath, open_file
from .formats.model import Model
from .formats.output import naming
from .quant.errors import FormatError, GGUFSmithError, OptionError, UnsupportedError, warn
from .quant.threads import Progress
from .quant.types import TensorType
from .recipes.variant import Choice, Variant
from .results import Result, output_of
from .write.pipeline import Writers, write_files
from .write.plan import PlannedFile, plan_safetensors


@with_warnings
@checked
def export_model(
    source: StrPath,
    output: StrPath,
    type: str | None = None,
    *,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Writes a GGUF as a folder that transformers loads: safetensors, a config and a tokenizer.

    Without `type` (F32, F16 or BF16) nothing is rounded: floats keep their type, and block types become F32.
    `output` must be new or empty. It appears whole or not at all.
    """
    # These bring in every family and the tokenizer libraries, which no other command should wait for.
    from .convert import export
    from .convert.vocabulary import write_tokenizer

    writers = Writers(threads, progress)
    if type is not None and type.upper() not in map(str, export.DTYPES):
        remedy = f"choose from {', '.join(map(str, export.DTYPES))}"
        raise OptionError.of("bad-option", "--type", f"cannot export as {type!r}", remedy)
    model = read_model(open_file(source))
    checkpoint = export.reverse(model, None if type is None else TensorType.parse(type))

    with _new_folder(Path(output)) as folder:
        choices = {name: Choice(*typed) for name, typed in checkpoint.types.items()}
        files = plan_safetensors(Variant(Model("safetensors", {}, checkpoint.tensors), choices, search="fast"), folder)
        for name, document in {**checkpoint.documents, **_shard_index(files)}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            with naming(folder / name):
                (folder / name).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        try:
            with naming(folder / "tokenizer.json"):
                write_tokenizer(model.metadata, folder)
        except (FormatError, UnsupportedError) as error:
            warn("left-out", model.sources[0].name, f"the export has no tokenizer: {error}", "copy in the original's")
        write_files(files, model.sources, writers)
    written = replace(output_of(checkpoint.type.name, files), paths=(Path(output),))
    return Result((written,), sum(source.size for source in model.sources), written=True)


def _shard_index(files: Sequence[PlannedFile]) -> dict[str, object]:
    """The JSON file that several shards need."""
    places = {tensor.name: file.path.name for file in files for tensor in file.tensors}
    index = {"metadata": {"total_size": sum(t.nbytes for file in files for t in file.tensors)}, "weight_map": places}
    return {"model.safetensors.index.json": index} if len(files) > 1 else {}


@contextmanager
def _new_folder(destination: Path) -> Iterator[Path]:
    """A folder to fill, which takes the destination's name only if all goes well."""
    place = destination.resolve()
    if place.exists() and (not place.is_dir() or any(place.iterdir()) or place == Path.cwd() or place.is_mount()):
        raise GGUFSmithError.of("bad-output", destination, "exists and is in use", "name a new folder")
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{place.name}.", suffix=".partial", dir=place.parent) as beside:
        # The temporary folder itself is private to its owner, which the output should not be.
        (folder := Path(beside, "model")).mkdir()
        try:
            yield folder
        except OSError as error:  # the temporary name will be gone when the user reads it
            if error.filename and (failed := Path(error.filename)).is_relative_to(folder):
                error.filename = str(destination / failed.relative_to(folder)).removesuffix(".partial")
            raise
        if place.exists():
            place.rmdir()
        folder.rename(place)
