"""What a file says of where it came from."""

import gguf
import pytest
from safetensors.numpy import save_file

import ggufsmith
from support import needs
from support.checkpoints import save_llama, seeded
from support.projector_cases import CASES
from support.server import COMMIT
from support.tokenizers import write_json

SOURCE, PARENT = "general.source.", "general.base_model."


def cached(tmp_path, repository):
    return tmp_path / "hub" / f"models--{repository.replace('/', '--')}" / "snapshots" / COMMIT


def link(repository):
    return {"repo_url": f"https://huggingface.co/{repository}", "revision": COMMIT}


def source_of(repository):
    return {"huggingface.repository": repository, **link(repository)}


def written(source, out, **options):
    return ggufsmith.open_model(ggufsmith.convert_model(source, out / "m.gguf", **options).path).metadata


def under(prefix, metadata):
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}


def save_adapter(folder, module="model.layers.1.mlp.up_proj"):
    folder.mkdir(parents=True)
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 4, "lora_alpha": 8})
    shapes = {f"{module}.lora_A.weight": (4, 256), f"{module}.lora_B.weight": (256, 4)}
    save_file(seeded(shapes), folder / "adapter_model.safetensors")
    return folder


def test_the_source_is_the_model_and_its_base_the_parent(tmp_path, out):
    folder = save_llama(cached(tmp_path, "acme/Tiny-Chat"))
    (folder / "README.md").write_text("---\nbase_model: other/Tiny\n---\n")
    (tmp_path / "link").symlink_to(folder)
    for source in (folder, folder / "model.safetensors", tmp_path / "link"):
        metadata = written(source, out)
        assert under(SOURCE, metadata) == source_of("acme/Tiny-Chat")
        assert metadata[gguf.Keys.General.SOURCE_REPO_URL] == "https://huggingface.co/acme/Tiny-Chat"
        assert metadata[gguf.Keys.General.BASE_MODEL_REPO_URL.format(id=0)] == "https://huggingface.co/other/Tiny"


def test_llama_cpp_has_the_same_name_for_the_repository():
    assert f'"{SOURCE}huggingface.repository"' in needs.llama_cpp("src/src/llama-arch.cpp").read_text()


def test_a_subfolder_is_named(tmp_path, out):
    metadata = written(save_llama(cached(tmp_path, "acme/Tiny") / "runs" / "best"), out)
    assert under(SOURCE, metadata) == source_of("acme/Tiny") | {"subfolder": "runs/best"}


def test_no_path_of_the_machine_that_trained_is_kept(checkpoint, out, tmp_path):
    parents = ["/home/me/base", "./me/base", r"C:\me\base", "me/runs/base", str(cached(tmp_path, "acme/Base")), "gpt2"]
    card = {"base_model": parents, "datasets": ["me/chats.jsonl", "acme/chats"], "tags": ["base_model:adapter:/me/b"]}
    lines = [f"{key}:\n" + "".join(f"- '{item}'\n" for item in items) for key, items in card.items()]
    (checkpoint / "README.md").write_text(f"---\n{''.join(lines)}---\n")
    metadata = written(checkpoint, out)
    assert not under(SOURCE, metadata)
    assert [text for key, text in under(PARENT, metadata).items() if key.endswith(".name")] == ["Base", "Gpt2"]
    assert (metadata["general.dataset.count"], metadata["general.dataset.0.name"]) == (1, "Chats")
    assert "general.tags" not in metadata


def test_tags_of_the_sources_files_are_dropped(checkpoint, out):
    tags = "safetensors, chat, ONNX, transformers.js, 8-bit, 4bit, bitsandbytes, fp8, W4A16, trl, text-generation"
    (checkpoint / "README.md").write_text(f"---\ntags: [{tags}]\npipeline_tag: text-generation\n---\n")
    assert written(checkpoint, out)["general.tags"] == ["chat", "trl", "text-generation"]


@pytest.mark.parametrize("is_published", [True, False])
def test_an_adapter_is_the_source_merged_or_not(tmp_path, out, is_published):
    base = save_llama(cached(tmp_path, "acme/Tiny"))
    adapter = save_adapter(cached(tmp_path, "me/pirate") if is_published else tmp_path / "pirate")
    for metadata in (written(base, out, lora=adapter), written(adapter, out, base=base)):
        assert under(SOURCE, metadata) == (source_of("me/pirate") if is_published else {})
        assert under(f"{PARENT}0.", metadata).items() >= link("acme/Tiny").items()


def test_a_projector_says_the_same(tmp_path, out):
    case = CASES["gemma 3"]
    base = case.save(case.build(), cached(tmp_path, "acme/Eyes"))
    assert under(SOURCE, written(base, out, mmproj_only=True)) == source_of("acme/Eyes")
    adapter = save_adapter(cached(tmp_path, "me/pirate"), "model.language_model.layers.1.mlp.up_proj")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="changes no weight of the projector"):
        metadata = written(base, out, mmproj_only=True, lora=adapter)
    assert under(SOURCE, metadata) == source_of("me/pirate")
    assert under(f"{PARENT}0.", metadata).items() >= link("acme/Eyes").items()
