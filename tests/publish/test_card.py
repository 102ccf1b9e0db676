"""huggingface_hub judges a card's front matter, markdown-it its text, and bash its commands."""

import math
import re
import subprocess
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from ggufsmith.publish.card import card
from ggufsmith.publish.ollama.settings import settings
from ggufsmith.publish.plot import Point, draw
from ggufsmith.run.scores import NO_PREDICTIONS, Retrieval
from ggufsmith.run.verify.check import Check
from support.records import MAKING, artifact, record

MB, SVG = 10**6, "{http://www.w3.org/2000/svg}"
SOURCE = {
    "general.architecture": "llama",
    "general.name": "Tiny 1.5B",
    "general.license": "apache-2.0",
    "general.tags": ["code", "text-generation"],
    "general.languages": ["en", "no"],
    "general.quantized_by": "Ada",
    "general.base_model.0.repo_url": "https://huggingface.co/owner/Parent",
    "general.source.huggingface.repository": "owner/Tiny",
    "general.source.revision": "c0ffee" * 6 + "0123",
}
CHAT = SOURCE | {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.tokens": ["a"],
    "tokenizer.chat_template": "{% for m in messages %}{{ m.content }}.{% endfor %}",
}


def card_of(release, metadata):
    return card(release, metadata, settings(metadata))


def measured(type, megabytes, kld, **fields):
    evaluation = replace(NO_PREDICTIONS, tokens=99, kld=kld, kld_error=kld / 50, top1=1 - kld)
    return artifact(type, size=megabytes * MB, memory=(megabytes + 300) * MB, evaluation=evaluation, **fields)


LADDER = measured("IQ3_M", 600, 0.2), measured("Q4_K_M", 900, 0.04), measured("Q8_0", 1800, 0.001)


def html(files):
    return MarkdownIt("js-default", {"html": True}).render(ModelCard(files["README.md"]).text)


def front(files):
    return ModelCard(files["README.md"]).data.to_dict()


def tables(files):
    def cells(row):
        return [unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<t[hd].*?>(.*?)</t[hd]>", row)]

    found = re.findall("<thead>(.*?)</tbody>", html(files), re.DOTALL)
    return [[cells(row) for row in table.split("</tr>")[:-1]] for table in found]


def commands(files):
    """The words that bash makes of each command, none of which is run."""
    lines = unescape("".join(re.findall('language-sh">(.*?)</code>', html(files), re.DOTALL))).splitlines()
    script = "".join(f"printf '%s\\0' {line}; printf '\\1'\n" for line in lines)
    printed = subprocess.check_output(["bash", "-c", script]).decode(errors="surrogateescape")
    return [command.split("\0")[:-1] for command in printed.split("\1")[:-1]]


def labels(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_the_hub_reads_the_front_matter():
    assert front(card_of(record(*LADDER, making=replace(MAKING, importance="wiki.txt")), SOURCE)) == {
        "base_model": "owner/Tiny",
        "base_model_relation": "quantized",
        "license": "apache-2.0",
        "language": ["en", "no"],
        "pipeline_tag": "text-generation",
        "quantized_by": "Ada",
        "tags": ["gguf", "ggufsmith", "imatrix", "code"],
    }


def test_a_local_source_names_no_base_model_and_no_licence():
    files = card_of(record(*LADDER), {"general.name": "Mine"})
    assert front(files).keys() == {"pipeline_tag", "tags"}
    assert "huggingface.co" not in files["README.md"] and "licence" not in files["README.md"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"": "MIT"}, {"": "mit"}),
        ({"": "mit,llama3.1"}, {"": ["mit", "llama3.1"]}),
        ({"": "Acme Open Licence 2.0"}, {"": "other", "_name": "acme-open-licence-2.0"}),
        (
            {"": "other", ".name": "qwen", ".link": "./LICENSE"},
            {
                "": "other",
                "_name": "qwen",
                "_link": f"https://huggingface.co/owner/Tiny/blob/{'c0ffee' * 6}0123/LICENSE",
            },
        ),
        ({"": "other", ".link": "javascript:alert(1)"}, {"": "other"}),
    ],
)
def test_the_licence_is_the_sources_in_the_form_that_the_hub_takes(stated, expected):
    found = front(card_of(record(*LADDER), SOURCE | {f"general.license{key}": text for key, text in stated.items()}))
    assert {key.removeprefix("license"): value for key, value in found.items() if "license" in key} == expected


def test_each_file_has_its_figures_and_each_memory_its_file():
    files = card_of(record(*LADDER), SOURCE)
    assert tables(files) == [
        [
            ["Type", "File", "Size", "Memory", "KL divergence", "Same top token"],
            ["IQ3_M", "Tiny-IQ3_M.gguf", "600.0 MB", "900.0 MB", "0.2000 ± 0.0040", "80.0%"],
            ["Q4_K_M", "Tiny-Q4_K_M.gguf", "900.0 MB", "1.20 GB", "0.0400 ± 0.0008", "96.0%"],
            ["Q8_0", "Tiny-Q8_0.gguf", "1.80 GB", "2.10 GB", "0.0010 ± 0.0000", "99.9%"],
        ],
        [["Free memory", "Best file that fits"], ["1 GB", "IQ3_M"], ["1.5 GB", "Q4_K_M"], ["3 GB or more", "Q8_0"]],
    ]
    assert 'src="loss.svg"' in html(files)
    assert {"IQ3_M", "Q4_K_M", "Q8_0", "KL divergence", "Size in GB"} <= set(labels(files["loss.svg"]))


def test_a_larger_file_that_loses_more_is_never_advised():
    files = card_of(record(*LADDER[:2], measured("Q5_0", 1500, 0.05)), SOURCE)
    assert tables(files)[1][1:] == [["1 GB", "IQ3_M"], ["1.5 GB or more", "Q4_K_M"]]


def test_what_was_not_measured_is_absent():
    files = card_of(record(artifact("Q4_K_M"), artifact("Q8_0", evaluation=NO_PREDICTIONS)), SOURCE)
    assert files.keys() == {"README.md"}
    assert [table[0] for table in tables(files)] == [["Type", "File", "Size"]]
    assert not re.search("KL|nan|None|svg|Memory", files["README.md"]) and "was not run" in files["README.md"]
    files = card_of(record(LADDER[0], artifact("Q8_0")), SOURCE)
    assert files.keys() == {"README.md"} and tables(files)[0][2] == ["Q8_0", "Tiny-Q8_0.gguf", "100.0 MB", "", "", ""]


def test_a_file_without_loss_is_listed_but_not_plotted():
    files = card_of(record(*LADDER, measured("F32", 7000, 0.0), measured("F16", 3500, math.nan)), SOURCE)
    assert [row[4] for row in tables(files)[0][-2:]] == ["0.0000 ± 0.0000", ""]
    assert not {"F16", "F32"} & set(labels(files["loss.svg"]))


def test_a_failed_file_is_named_and_not_offered():
    passed, wrong = (Check("outputs", status, "in /home/ada") for status in ("pass", "fail"))
    models = replace(LADDER[0], checks=(passed, Check("stop", "skipped", ""))), replace(LADDER[1], checks=(wrong,))
    files = card_of(record(*models, LADDER[2]), CHAT)
    offer, checks = files["README.md"].split("## Checks")
    assert "Q4_K_M" not in offer + files["loss.svg"] and "/home/ada" not in checks
    assert tables(files)[-1][1:] == [["Tiny-IQ3_M.gguf", "pass", "skipped"], ["Tiny-Q4_K_M.gguf", "fail", ""]]
    assert "not offered:** Tiny-Q4_K_M.gguf" in card_of(record(models[1]), CHAT)["README.md"]


def test_commands_for_a_repository():
    assert commands(card_of(record(*LADDER, repository="ada/Tiny-GGUF"), CHAT)) == [
        ["llama-cli", "-hf", "ada/Tiny-GGUF:Q4_K_M", "-c", "4096"],
        ["llama-server", "-hf", "ada/Tiny-GGUF:Q4_K_M", "-c", "4096"],
        ["ollama", "run", "hf.co/ada/Tiny-GGUF:Q4_K_M"],
        ["ollama", "create", "tiny-1.5b", "-f", "Modelfile"],
        ["ollama", "run", "tiny-1.5b"],
        ["sha256sum", "--check", "--ignore-missing", "SHA256SUMS"],
        list(MAKING.command),
    ]


def test_a_size_target_is_fetched_by_its_files_name():
    found = commands(card_of(record(artifact("700MB"), repository="ada/Tiny-GGUF"), CHAT))
    assert found[0][1:5] == ["-hf", "ada/Tiny-GGUF", "--hf-file", "Tiny-700MB.gguf"]
    assert ["ollama", "run", "hf.co/ada/Tiny-GGUF:Tiny-700MB.gguf"] in found


def test_shards_a_projector_and_an_importance_matrix():
    shards = [f"Tiny-Q4_K_M-0000{number}-of-00002.gguf" for number in (1, 2)]
    projector = artifact("F16", "mmproj-Tiny.gguf", kind="projector", size=700 * MB)
    parts = artifact("Q4_K_M", *shards, memory=400 * MB), artifact("Q8_0", *"abc", memory=900 * MB), projector
    parts += (artifact("", "imatrix.gguf", kind="imatrix"),)
    files = card_of(record(*parts), CHAT | {"general.tags": ["image-text-to-text"]})
    assert front(files)["pipeline_tag"] == "image-text-to-text"
    assert {f"./{name}" for name in (*shards, projector.name, "imatrix.gguf")} <= set(links(files))
    assert [row[2] for row in tables(files)[0]] == ["Size", "200.0 MB", "300.0 MB"]
    assert tables(files)[1][1:] == [["1.5 GB", "Q4_K_M"], ["2 GB or more", "Q8_0"]]
    assert commands(files)[0][:5] == ["llama-cli", "-m", shards[0], "--mmproj", projector.name]
    uploaded = card_of(record(*parts, repository="ada/Tiny-GGUF"), CHAT)["README.md"]
    assert "hf.co/" not in uploaded and "0.30.0 or later" in uploaded


def links(files):
    return re.findall('href="(.*?)"', html(files))


@pytest.mark.parametrize(
    ("pooling", "field", "column", "option", "pipeline"),
    [
        (1, "cosine", "Cosine similarity", "--embeddings", "feature-extraction"),
        (4, "score_difference", "Score difference", "--reranking", "text-ranking"),
    ],
)
def test_an_embedder_or_a_reranker_has_its_own_figures_and_no_chat(pooling, field, column, option, pipeline):
    models = [
        replace(model, evaluation=replace(model.evaluation, retrieval=Retrieval(9, 9, 0.9, 0.1, **{field: value})))
        for model, value in zip(LADDER, (0.5, 0.75, 0.875), strict=True)
    ]
    files = card_of(record(*models), CHAT | {"llama.pooling_type": pooling, "general.tags": []})
    assert tables(files)[0][0][4:] == [column, "Same order"] and float(tables(files)[0][1][4]) == 0.5
    assert "KL" not in files["README.md"] + files["loss.svg"] and front(files)["pipeline_tag"] == pipeline
    assert [words for words in commands(files) if words[0].startswith("llama")] == [
        ["llama-server", "-m", "Tiny-Q4_K_M.gguf", option]
    ]
    assert ("ollama" in files["README.md"]) == (field == "cosine")


@pytest.mark.parametrize(
    "hostile",
    [
        "x\n---\nbase_model: evil/model\n---\n# Heading",
        "<script>alert(1)</script> <img src=x onerror=y> &amp; </text></svg>",
        "[click](https://evil.example) ![](x) **bold** _it_ ~~no~~ `code` | cell \\| \\",
        "\n```\n'; touch pwned; '$(touch pwned) \"\n```sh\n",
        "https://evil.example/a)![](b) ",
        "!!python/object:os.system &a *a \x1b[2J \x00 \u202e \udcff \u2028",
    ],
)
def test_text_from_the_source_stays_text(hostile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    word = hostile.replace("\0", "")  # which no file name or argument can hold

    def made_of(text):
        keys = "name", "license", "license.name", "quantized_by"
        metadata = CHAT | {f"general.{key}": text for key in keys} | {"general.tags": [text]}
        metadata |= {"general.source.huggingface.repository": f"{text} ", "general.license.link": f"{text} "}
        making = type(MAKING)(("ggufsmith", word), *[text] * 4)
        odd = replace(LADDER[1], type=text, files=artifact("", word).files, checks=(Check(text, "pass", text),))
        return card_of(record(odd, LADDER[2], making=making), metadata)

    files, harmless = made_of(hostile), made_of("Plain words")
    assert re.findall("<\\w+", html(files)) == re.findall("<\\w+", html(harmless))
    assert front(files).keys() == front(harmless).keys() and front(files)["license"] == "other"
    assert re.fullmatch("[a-z0-9.-]+", front(files)["license_name"])
    assert tables(files)[0][1][0] == front(files)["tags"][-1] in labels(files["loss.svg"])
    assert commands(files)[-1] == ["ggufsmith", word] and not list(tmp_path.iterdir())
    assert all(text.replace("\n", "").isprintable() for text in files.values())


@pytest.mark.parametrize("points", [[(1, 0.031), (1, 0.032)], [(0.5, 1e-12), (900, 12)], [(88.2, 0.3), (144.8, 0.002)]])
def test_a_plot_keeps_its_points_and_a_few_levels_in_view(points):
    svg = ElementTree.fromstring(draw({"line": [Point(*point) for point in points]}, "x", "y"))
    circles = [(float(each.get("cx")), float(each.get("cy"))) for each in svg.iter(f"{SVG}circle")]
    assert len(circles) == 2 and all(0 < x < 640 and 0 < y < 400 for x, y in circles)
    assert (circles[0][1] < circles[1][1]) == (points[0][1] > points[1][1])
    assert 1 <= sum("H" in each.get("d") for each in svg.iter(f"{SVG}path")) <= 15
