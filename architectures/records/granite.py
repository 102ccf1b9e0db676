"""IBM's Granite."""

from .. import parts as p
from .. import shapes
from ..architecture import Architecture, Runtime
from ..hparams import Block, HParams
from ..layers import Recurrence, Recurs, Windows
from ..requirements import blocks, dense, keys, moe, recurrent
from ..shapes import Shapes, Table


def _maybe_fused_gates(hparams: HParams, block: Block) -> Table:
    return shapes.full_length_experts(hparams, block) | {
        "ffn_up": [(times * block.feed_forward, hparams.width) for times in (1, 2)],
        "ffn_up_shexp": [(times * hparams.shared_expert_length, hparams.width) for times in (1, 2)],
    }


RECORDS = (
    Architecture(
        "granite",
        p.DENSE_OR_MOE_LLAMA | p.SIZED_SHARED | p.TIED | keys("logit_scale"),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "granitemoe",
        p.DENSE_OR_MOE_LLAMA | p.SIZED_SHARED | p.TIED | keys("logit_scale"),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture(
        "granite_swa",
        p.MIXTRAL | p.ROPE_FACTORS | p.GATED | p.FFN_BIASES | p.WINDOW_FLAGS | p.TIED | p.OUTPUT_BIAS
        | p.FUSABLE_EXPERTS | keys("logit_scale") | blocks("attn_sinks")
        | moe("ffn_down_shexp ffn_up_shexp", when="expert_shared_feed_forward_length"),
        runtime=Runtime.NEWER_LLAMA_CPP,
        windows=Windows(),
        shapes=Shapes(feed_forward=_maybe_fused_gates),
    ),
    Architecture(
        "granitehybrid",
        p.MAMBA2 | p.FUSABLE | p.SIZED_SHARED | p.ROUTER | p.RMS | p.GATED | p.FFN_BIASES | p.TIED | p.OUTPUT_BIAS
        | p.FREQUENCIES | recurrent("ssm_norm ssm_conv1d'?") | dense("ffn_norm") | moe("ffn_norm ffn_gate_exps?"),
        recurrence=Recurrence(Recurs.WITHOUT_KV_HEADS),
        shapes=Shapes(feed_forward=shapes.full_length_experts),
    ),
    Architecture("graniteswitch", runtime=Runtime.NEWER_LLAMA_CPP),
)  # fmt: skip
