"""The types that llama-quantize and we choose for the tensors of a file."""

import json
import re
import subprocess
import sys
from pathlib import Path

import ggufsmith

from . import llama, needs


def our_types(source, mix, **options):
    plan = ggufsmith.quantize_model(source, None, mix, dry_run=True, **options).outputs[0]
    return {tensor.name: tensor.type for tensor in plan.tensors}


def their_types(source, mix, *flags):
    log = llama.run("llama-quantize", "--dry-run", *flags, source, mix)
    lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size = .*?MiB(?: ->.*\((\w+)\))?$", log, re.M)
    return {name: (new or old).upper() for name, old, new in lines}


def library_types(architecture, layers, shapes, file_type):
    """As `their_types`, from libllama, which needs no file with all of the architecture's keys."""
    program = Path(__file__).with_name("libllama_quantizer.py")
    request = json.dumps([architecture, layers, shapes, file_type])
    command = [sys.executable, "-I", "-S", program, needs.llama_cpp("lib/libllama.so")]
    return json.loads(subprocess.run(command, input=request, capture_output=True, text=True, check=True).stdout)
