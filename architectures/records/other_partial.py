"""Models without close relatives here, whose keys and tensors are not yet on record."""

from ..architecture import Architecture, Quantizing, Runtime
from ..layers import Recurrence, Recurs

RECORDS = (
    Architecture("hrm_text", runtime=Runtime.NEWER_LLAMA_CPP),
    Architecture(
        "metis16",
        runtime=Runtime.NEWER_LLAMA_CPP,
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        quantizing=Quantizing(never=r"^(depth_mem|cont)_|stream_embd|attn_pass_lora|ffn_exp_embd|hc_"),
    ),
    Architecture("nanbeige", runtime=Runtime.NEWER_LLAMA_CPP),
    Architecture("vllm-decision2", runtime=Runtime.NEWER_LLAMA_CPP, quantizing=Quantizing(never=r"^decision\.")),
    Architecture("zaya1", runtime=Runtime.NEWER_LLAMA_CPP, quantizing=Quantizing(never="ffn_router_|cca_conv_grp")),
)  # fmt: skip
