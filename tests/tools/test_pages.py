"""The HTML pages, as Chromium builds them with no network."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import ggufsmith
from support import needs
from support.checkpoints import save_gguf
from support.cli import refusal, succeed

MARKUP = "\"'></title><img src=x><script>document.write(1)</script>&lt;"
OUR_TAGS = (
    "html head meta title style body h1 h2 dl dt dd div p i b span table tbody tr th td details summary small pre"
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def in_browser(path):
    browser = shutil.which("chromium") or needs.lacking("chromium on the PATH")
    flags = ["--headless", "--no-first-run", f"--user-data-dir={path.parent / 'profile'}"]
    flags += [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += ["--no-sandbox"]  # without which it does not start as root
    done = subprocess.run([browser, *flags, "--dump-dom", path.as_uri()], capture_output=True, check=True)
    return Page(done.stdout.decode())


def marked_up(path, value):
    keys = {"general.name": MARKUP, MARKUP: f"{MARKUP}{value}", "tokenizer.ggml.tokens": [MARKUP]}
    keys[f"tokenizer.chat_template.{MARKUP}"] = f"</pre>{MARKUP}\u202e"
    names = [f"{MARKUP}.blk.{number}.{MARKUP}" for number in range(3)]
    return save_gguf(path, dict.fromkeys(names, np.full(4, value, np.float32)), MARKUP, **keys)


@pytest.mark.parametrize("command", ["inspect", "diff"])
def test_strings_from_the_file_stay_text(command, tmp_path):
    files = [marked_up(tmp_path / f"<u>{value}.gguf", value) for value in (1, 2)]
    succeed(command, *files[: 1 + (command == "diff")], "--html", tmp_path / "page.html")
    page = in_browser(tmp_path / "page.html")
    assert page.tags <= set(OUR_TAGS.split()) and "url(" not in page.text
    plain = {"lang", "charset", "http-equiv", "content", "name", "class", "style", "title", "open"}
    assert {name for name, _ in page.attributes} <= plain
    assert page.text.count(MARKUP) >= 8 and "\u202e" not in page.text
    assert sum(name == "title" and value.startswith(MARKUP) for name, value in page.attributes) == 3


def test_the_map_has_a_cell_for_each_tensor_of_a_block(model, tmp_path):
    succeed("inspect", model, "--html", tmp_path / "page.html")
    hints = [value for name, value in Page((tmp_path / "page.html").read_text()).attributes if name == "title"]
    assert sum(hint.startswith("blk.") for hint in hints) == 18
    assert "blk.0.attn_q.weight: Q4_K, 256x256, 36.9 kB" in hints


def test_a_page_never_replaces_a_model(model):
    before = model.read_bytes()
    assert "not named as a web page" in refusal("inspect", model, "--html", model)
    assert model.read_bytes() == before


def test_a_page_never_replaces_a_model_that_it_describes(model, originals, tmp_path):
    first, *_, last = ggufsmith.split_model(model, tmp_path / "part", 300_000).paths
    last.symlink_to(last.rename(shard := tmp_path / "shard.html"))
    named = model.rename(tmp_path / "model.html")
    before = [path.read_bytes() for path in (shard, named)]
    for source, page in ((named, named), (first, shard)):
        for words in (["inspect", source], ["diff", source, originals["F16"]], ["diff", originals["F16"], source]):
            assert "overwrite an input" in refusal(*words, "--html", page)
    assert [path.read_bytes() for path in (shard, named)] == before
