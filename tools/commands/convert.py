from typing import Any

import click

from ... import convert_model
from ...frontend import FORMATS, MIXES
from .. import job_options, options
from ..help import Sectioned
from ..outputs import report
from ..progress import showing_progress

_EXAMPLES = options.examples(
    "convert HuggingFaceTB/SmolLM2-135M-Instruct",
    "convert ./my-model -t Q4_K_M -t Q8_0 -o ./gguf/",
    "convert google/gemma-3-4b-it --mmproj --tensor-type attn_v=q8_0",
    "convert ./my-model --target-size 7.5G --calibrate auto",
    "convert ./my-model --fit 8G --fit-context 16384",
)


@click.command("convert", cls=Sectioned, epilog=f"TYPE, in any letter case: {', '.join(MIXES)}.\n\n{_EXAMPLES}")
@click.argument("source")
@options.of_output(
    "-o", "--output", metavar="OUT", help="The file to write, or a folder.  [default: a conventional name, here]"
)
@options.of_output("--format", type=click.Choice(FORMATS), help="The file format.  [default: by the model]")
@options.of_output("--mmproj", is_flag=True, help="Also write the vision or audio projector, as mmproj-NAME.gguf.")
@options.of_output("--mmproj-only", is_flag=True, help="Write the projector and no text model.")
@options.of_output(
    "--mtp", is_flag=True, help="Also write the multi-token prediction (MTP) layers that older llama.cpp builds refuse."
)
@options.of_types(
    "-t", "--type", multiple=True, metavar="TYPE", help="Repeat it to write several in one pass.  [default: Q4_K_M]"
)
@options.of_types(
    "--mmproj-type", metavar="TYPE", help="The projector's type, such as F32 or Q8_0. Implies --mmproj.  [default: F16]"
)
@job_options.recipe
@options.of_source(
    "--as", "as_family", metavar="FAMILY", help="Treat an unknown model class as this family; see `ggufsmith families`."
)
@options.source
@options.of_source(
    "--base",
    metavar="MODEL",
    help="The model that SOURCE was tuned from. It supplies a fine-tune's lost vision tower, MTP layers or tokenizer. "
    "For a LoRA adapter, its config is enough.",
)
@options.of_source("--stream", is_flag=True, help="Read a Hub model by range requests, without downloading it to disk.")
@job_options.writing
def command(as_json: bool, **arguments: Any) -> None:
    """Convert and quantize a checkpoint in one pass.

    SOURCE is a folder, a weight file, or a name on the Hugging Face Hub (owner/model[@revision][/subfolder]).
    A GGUF is quantized, as by `ggufsmith quantize`.
    """
    with showing_progress() as progress:
        result = convert_model(**arguments, progress=progress)
    report(result, as_json=as_json)
