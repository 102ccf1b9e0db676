"""The config keys that change no model's output, whatever its family. A family adds its own in `Config.HARMLESS`."""

# Each is a regular expression for a whole name.
_BOOKKEEPING = r"""
    _.* architectures model_type auto_map custom_pipelines .*_version (.*model_)?name(_or_path)? revision license
    (transformers|unsloth)[._].* is_llama_config finetuning_task task_specific_params prefix is_decoder
    sentence_transformers sbert_.*
"""
# The vocabulary's reader and the decoders of quantized weights take these.
_READ_ELSEWHERE = r"""
    .*_token_(ids?|index) (.*_)?(bos|eos|pad|unk)_token tokenizer(_.*)? processor_class model_max_length
    quantization(_config)? compression_config text_config
"""
_HOW_IT_RUNS = r"""
    (.*_)?dtype use_bfloat16 (bf|fp)(16|32) .*_implementation use_flash_att(n|ention)(_2)? use_cache torchscript
    chunk_size_feed_forward pretraining_tp [et]p_size (base_model_)?[etp]p_plan device_map
    return_dict output_(attentions|hidden_states|past|router_logits) keys_to_ignore_at_inference
"""
_TRAINING = r"""
    (.*_)?(dropout(_prob|_rate)?|pdrop|layerdrop) initializer_(range|factor) init_(std|method) gradient_checkpointing
    (.*_)?loss(_.*)? seq_aux router_jitter_noise total_flos
"""
# transformers 4 saved the defaults for `generate` in config.json.
_GENERATION = r"""
    (min|max)_(length|new_tokens) do_sample temperature top_[kp] (min|typical)_p .*_penalty early_stopping
    num_(beams|beam_groups|return_sequences) (encoder_)?no_repeat_ngram_size bad_words_ids (begin_)?suppress_tokens
    forced_decoder_ids output_scores return_dict_in_generate remove_invalid_values
"""
# A part that these describe has weights, which are converted, dropped or refused in their own right.
_SHOWN_BY_WEIGHTS = r"""
    ((attention|attn|qkv|mlp|lm_head)_)?bias add_cross_attention cross_attention_hidden_size
    num_labels id2label label2id problem_type
    num_nextn_predict_layers (num_)?mtp_.*
"""
_PROJECTOR = r"""
    (.*_)?(vision|images?|video|audio|multimodal|projector|mm)(_.*)? spatial_merge_size language_model_only
"""

KEYS = "".join(
    (_BOOKKEEPING, _READ_ELSEWHERE, _HOW_IT_RUNS, _TRAINING, _GENERATION, _SHOWN_BY_WEIGHTS, _PROJECTOR)
).split()
