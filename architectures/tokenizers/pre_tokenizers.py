"""The values of tokenizer.ggml.pre that llama.cpp knows. It refuses a BPE vocabulary with any other."""

OLDER_BUILD = "b9222"
_OLDER = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 gemma4
    gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
    jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe llama-bpe
    llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral poro-chat
    qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe
    tekken tiny_aya trillion viking youtu
"""
_NEWER = """
    cohere2moe domyn-edge domyn-small flint glm5 granite-embed-multi-311m granite-embed-multi-97m hy_v4 inkling2
    k2-horizon laguna mellum2 minicpm5 mmbert nemotron-3.5-embed soprano spark2_5 talkie tekken-num3 ufakzeka whitespace
    zonos3
"""
NAMES = (*_OLDER.split(), *_NEWER.split())
# The older build, which many people still run, does not know these.
NEWER_NAMES = frozenset(_NEWER.split())
