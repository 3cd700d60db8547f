"""Generated from include/quipu.h by generate.py: change those, not this file."""

import ctypes as c
from typing import Any

# fmt: off

NO_LIMIT = 4294967295
ABI_VERSION = 1
IDENTITY_LEN = 32
GPU_LAYERS_ALL = 4294967295
GPU_LAYERS_AUTO = 4294967294
SEED_RANDOM = 18446744073709551615
ALL_HISTORY = 4294967295
OK = 0
ERROR_INVALID_ARGUMENT = 1
ERROR_IO = 2
ERROR_NOT_GGUF = 3
ERROR_TRUNCATED = 4
ERROR_MALFORMED = 5
ERROR_UNSUPPORTED = 6
ERROR_OUT_OF_MEMORY = 7
ERROR_CONTEXT_FULL = 8
ERROR_CANCELLED = 9
ERROR_BUSY = 10
ERROR_INTERNAL = 11
ERROR_BUFFER_TOO_SMALL = 12
ERROR_NOT_FOUND = 13
LOG_ERROR = 1
LOG_WARNING = 2
LOG_INFO = 3
LOG_DEBUG = 4
VALUE_UINT = 1
VALUE_INT = 2
VALUE_FLOAT = 3
VALUE_BOOL = 4
VALUE_TEXT = 5
VALUE_ARRAY = 6
TOKEN_NONE = 4294967295
POOLING_UNSPECIFIED = 0
POOLING_MEAN = 1
POOLING_FIRST = 2
POOLING_LAST = 3
THREAD_PRIORITY_INHERITED = 0
THREAD_PRIORITY_BACKGROUND = 1
THREAD_PRIORITY_LOW = 2
THREAD_PRIORITY_NORMAL = 3
THREAD_PRIORITY_HIGH = 4
GPU_TILES_BEST = 0
GPU_TILES_FLOATS = 1
GPU_TILES_DOT = 2
GPU_TILES_MATRIX = 4
GPU_OTHER = 0
GPU_DISCRETE = 1
GPU_INTEGRATED = 2
GPU_SOFTWARE = 3
CACHE_F16 = 0
CACHE_Q8_0 = 1
CACHE_Q4_0 = 2
ROPE_SCALING_MODEL = 0
ROPE_SCALING_NONE = 1
ROPE_SCALING_LINEAR = 2
ROPE_SCALING_YARN = 3
GRAMMAR_JSON = 1
GRAMMAR_JSON_OBJECT = 2
GRAMMAR_JSON_SCHEMA = 3
GRAMMAR_REGEX = 4
GRAMMAR_GBNF = 5
SEQUENCE_FIRST = 0
SEQUENCE_NONE = 18446744073709551615
EVENT_NONE = 0
EVENT_PROGRESS = 1
EVENT_TEXT = 2
EVENT_REASONING = 3
EVENT_TOOL_CALL = 4
EVENT_DONE = 5
FINISH_END = 1
FINISH_STOP_STRING = 2
FINISH_TOOL_CALLS = 3
FINISH_MAX_TOKENS = 4
FINISH_CONTEXT_FULL = 5
FINISH_CANCELLED = 6
FINISH_FAILED = 7
TRIM_SCRATCH = 1
TRIM_IDLE = 2
TRIM_ALL = 3
WHEN_FULL_FAIL = 0
WHEN_FULL_DROP_OLD_TURNS = 1
WHEN_FULL_SHIFT = 2
PREFIX_NONE = 0
PREFIX_QUERY = 1
PREFIX_DOCUMENT = 2
PREFIX_CUSTOM = 3

quipu_log_callback = c.CFUNCTYPE(None, c.c_void_p, c.c_uint32, c.POINTER(c.c_char), c.c_size_t)

quipu_progress_callback = c.CFUNCTYPE(c.c_uint32, c.c_void_p, c.c_float)

class quipu_model_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("no_mmap", c.c_uint32),
        ("mlock", c.c_uint32),
        ("vocab_only", c.c_uint32),
        ("progress", quipu_progress_callback),
        ("progress_user_data", c.c_void_p),
        ("pre_tokenizer", c.POINTER(c.c_char)),
        ("pre_tokenizer_len", c.c_size_t),
        ("header_only", c.c_uint32),
        ("reserved", c.c_uint32),
    ]

quipu_release_callback = c.CFUNCTYPE(None, c.c_void_p)

class quipu_memory_part(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("data", c.c_void_p),
        ("len", c.c_size_t),
        ("release", quipu_release_callback),
        ("release_user_data", c.c_void_p),
    ]

class quipu_file_part(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("descriptor", c.c_int64),
        ("offset", c.c_uint64),
        ("len", c.c_uint64),
    ]

class quipu_metadata_value(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("value_type", c.c_uint32),
        ("key", c.POINTER(c.c_char)),
        ("key_len", c.c_size_t),
        ("uint_value", c.c_uint64),
        ("int_value", c.c_int64),
        ("float_value", c.c_double),
        ("text", c.POINTER(c.c_char)),
        ("text_len", c.c_size_t),
        ("array_len", c.c_size_t),
        ("element_type", c.c_uint32),
        ("bool_value", c.c_uint32),
    ]

class quipu_model_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("architecture", c.POINTER(c.c_char)),
        ("architecture_len", c.c_size_t),
        ("vocab_size", c.c_size_t),
        ("trained_context_len", c.c_size_t),
        ("embedding_len", c.c_size_t),
        ("layer_count", c.c_size_t),
        ("metadata_count", c.c_size_t),
        ("parameter_count", c.c_uint64),
        ("weight_bytes", c.c_uint64),
        ("bos_token", c.c_uint32),
        ("eos_token", c.c_uint32),
        ("can_generate", c.c_uint32),
        ("pooling", c.c_uint32),
    ]

class quipu_tokenize_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("add_special", c.c_uint32),
        ("parse_special", c.c_uint32),
    ]

class quipu_message(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("role", c.POINTER(c.c_char)),
        ("role_len", c.c_size_t),
        ("content", c.POINTER(c.c_char)),
        ("content_len", c.c_size_t),
    ]

class quipu_template_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("source", c.POINTER(c.c_char)),
        ("source_len", c.c_size_t),
    ]

class quipu_team_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("threads", c.c_uint32),
        ("priority", c.c_uint32),
        ("spin_microseconds", c.c_uint32),
        ("affinity", c.POINTER(c.c_uint32)),
        ("affinity_count", c.c_size_t),
    ]

quipu_function = c.CFUNCTYPE(None)

class quipu_gpu_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("layers", c.c_uint32),
        ("memory_budget", c.c_uint64),
        ("devices", c.POINTER(c.c_uint32)),
        ("device_count", c.c_size_t),
        ("device_uuids", c.POINTER(c.c_uint8)),
        ("device_uuid_count", c.c_size_t),
        ("folder", c.POINTER(c.c_char)),
        ("folder_len", c.c_size_t),
        ("get_instance_proc_addr", quipu_function),
        ("experts_on_cpu", c.c_uint32),
        ("low_priority", c.c_uint32),
        ("submission_ms", c.c_float),
        ("tiles", c.c_uint32),
    ]

class quipu_gpu_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("index", c.c_uint32),
        ("kind", c.c_uint32),
        ("tiles", c.c_uint32),
        ("uuid", c.c_uint8 * 16),
        ("memory", c.c_uint64),
        ("available", c.c_uint64),
        ("name", c.POINTER(c.c_char)),
        ("name_len", c.c_size_t),
        ("lack", c.POINTER(c.c_char)),
        ("lack_len", c.c_size_t),
    ]

class quipu_context_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("memory_budget", c.c_uint64),
        ("context_len", c.c_size_t),
        ("batch_len", c.c_size_t),
        ("threads", c.c_uint32),
        ("batch_threads", c.c_uint32),
        ("rope_scaling", c.c_uint32),
        ("rope_base", c.c_float),
        ("rope_factor", c.c_float),
        ("yarn_original_len", c.c_uint32),
        ("isa", c.POINTER(c.c_char)),
        ("isa_len", c.c_size_t),
        ("key_type", c.c_uint32),
        ("value_type", c.c_uint32),
        ("parallel", c.c_uint32),
        ("snapshots", c.c_uint32),
        ("team", c.c_void_p),
        ("draft_model", c.c_void_p),
        ("draft_len", c.c_uint32),
        ("ngram_drafts", c.c_uint32),
        ("gpu", c.POINTER(quipu_gpu_options)),
    ]

class quipu_context_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("parallel", c.c_uint32),
        ("context_len", c.c_size_t),
        ("batch_len", c.c_size_t),
        ("threads", c.c_uint32),
        ("batch_threads", c.c_uint32),
        ("isa", c.POINTER(c.c_char)),
        ("isa_len", c.c_size_t),
    ]

class quipu_decode_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("logits_rows", c.c_uint32),
    ]

class quipu_sampler_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("temperature", c.c_float),
        ("top_k", c.c_uint32),
        ("top_p", c.c_float),
        ("min_p", c.c_float),
        ("choice", c.c_uint32),
        ("seed", c.c_uint64),
        ("typical_p", c.c_float),
        ("repeat_penalty", c.c_float),
        ("frequency_penalty", c.c_float),
        ("presence_penalty", c.c_float),
        ("repeat_last_n", c.c_uint32),
        ("dry_multiplier", c.c_float),
        ("dry_base", c.c_float),
        ("dry_allowed_length", c.c_uint32),
        ("dry_last_n", c.c_uint32),
        ("xtc_probability", c.c_float),
        ("xtc_threshold", c.c_float),
        ("mirostat", c.c_uint32),
        ("mirostat_tau", c.c_float),
        ("mirostat_eta", c.c_float),
        ("dry_breakers", c.POINTER(c.POINTER(c.c_char))),
        ("dry_breaker_lens", c.POINTER(c.c_size_t)),
        ("dry_breaker_count", c.c_size_t),
        ("logit_bias_tokens", c.POINTER(c.c_uint32)),
        ("logit_bias_values", c.POINTER(c.c_float)),
        ("logit_bias_count", c.c_size_t),
    ]

class quipu_sampler_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("is_complete", c.c_uint32),
        ("seed", c.c_uint64),
        ("must_end", c.c_uint32),
        ("reserved", c.c_uint32),
    ]

class quipu_detokenizer_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("show_special", c.c_uint32),
        ("whole_text", c.c_uint32),
    ]

class quipu_request_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("max_tokens", c.c_uint32),
        ("sampler", c.c_void_p),
        ("stop", c.POINTER(c.POINTER(c.c_char))),
        ("stop_lens", c.POINTER(c.c_size_t)),
        ("stop_count", c.c_size_t),
        ("checkpoints", c.POINTER(c.c_size_t)),
        ("checkpoint_count", c.c_size_t),
        ("priority", c.c_int32),
        ("speculate", c.c_uint32),
        ("shift", c.c_uint32),
        ("keep", c.c_uint32),
        ("log_probabilities", c.c_uint32),
        ("top_count", c.c_uint32),
        ("show_special", c.c_uint32),
        ("ignore_end", c.c_uint32),
    ]

class quipu_event(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("kind", c.c_uint32),
        ("text", c.POINTER(c.c_char)),
        ("text_len", c.c_size_t),
        ("tokens", c.POINTER(c.c_uint32)),
        ("token_count", c.c_size_t),
        ("log_probabilities", c.POINTER(c.c_float)),
        ("top_tokens", c.POINTER(c.c_uint32)),
        ("top_log_probabilities", c.POINTER(c.c_float)),
        ("top_count", c.c_size_t),
        ("call_id", c.POINTER(c.c_char)),
        ("call_id_len", c.c_size_t),
        ("tool_name", c.POINTER(c.c_char)),
        ("tool_name_len", c.c_size_t),
        ("arguments", c.POINTER(c.c_char)),
        ("arguments_len", c.c_size_t),
        ("prompt_total", c.c_size_t),
        ("prompt_done", c.c_size_t),
        ("prompt_reused", c.c_size_t),
        ("finish", c.c_uint32),
        ("reserved", c.c_uint32),
    ]

class quipu_summary(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("finish", c.c_uint32),
        ("seed", c.c_uint64),
        ("queue_seconds", c.c_double),
        ("prompt_seconds", c.c_double),
        ("generation_seconds", c.c_double),
        ("prompt_tokens", c.c_size_t),
        ("reused_tokens", c.c_size_t),
        ("generated_tokens", c.c_size_t),
        ("reasoning_tokens", c.c_size_t),
        ("drafted_tokens", c.c_size_t),
        ("accepted_tokens", c.c_size_t),
        ("dropped_tokens", c.c_size_t),
        ("dropped_messages", c.c_size_t),
        ("cut_off", c.c_uint32),
        ("from_answer_cache", c.c_uint32),
        ("answer_key", c.POINTER(c.c_char)),
        ("answer_key_len", c.c_size_t),
        ("answer_cache_error", c.POINTER(c.c_char)),
        ("answer_cache_error_len", c.c_size_t),
        ("answer_cache_status", c.c_int32),
        ("reserved", c.c_uint32),
    ]

class quipu_stats(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("paused", c.c_uint32),
        ("cache_bytes", c.c_uint64),
        ("passes", c.c_uint64),
        ("pass_seconds", c.c_double),
        ("computed_tokens", c.c_uint64),
        ("reused_tokens", c.c_uint64),
        ("generated_tokens", c.c_uint64),
        ("drafted_tokens", c.c_uint64),
        ("accepted_tokens", c.c_uint64),
        ("requests", c.c_size_t),
        ("decode_total", c.c_size_t),
        ("decode_done", c.c_size_t),
        ("decode_reused", c.c_size_t),
        ("threads", c.c_uint32),
        ("batch_threads", c.c_uint32),
    ]

class quipu_chat_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("max_tokens", c.c_uint32),
        ("system", c.POINTER(c.c_char)),
        ("system_len", c.c_size_t),
        ("chat_template", c.POINTER(c.c_char)),
        ("chat_template_len", c.c_size_t),
        ("request", c.POINTER(c.c_char)),
        ("request_len", c.c_size_t),
        ("sampler", c.POINTER(quipu_sampler_options)),
        ("answer_cache", c.c_void_p),
        ("grammar", c.POINTER(c.c_char)),
        ("grammar_len", c.c_size_t),
        ("grammar_kind", c.c_uint32),
        ("when_full", c.c_uint32),
        ("priority", c.c_int32),
        ("ignore_unknown_fields", c.c_uint32),
    ]

class quipu_restored(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("message_count", c.c_size_t),
        ("cached_tokens", c.c_size_t),
        ("recompute_reason", c.POINTER(c.c_char)),
        ("recompute_reason_len", c.c_size_t),
    ]

class quipu_answer_cache_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("must_exist", c.c_uint32),
        ("max_bytes", c.c_uint64),
        ("max_age_seconds", c.c_uint64),
    ]

class quipu_answer_cache_usage(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("answer_count", c.c_uint64),
        ("bytes", c.c_uint64),
    ]

class quipu_embedder_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("pooling", c.c_uint32),
        ("token_limit", c.c_size_t),
        ("batch_len", c.c_size_t),
        ("threads", c.c_uint32),
        ("reserved", c.c_uint32),
        ("isa", c.POINTER(c.c_char)),
        ("isa_len", c.c_size_t),
        ("team", c.c_void_p),
        ("gpu", c.POINTER(quipu_gpu_options)),
    ]

class quipu_embedder_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("pooling", c.c_uint32),
        ("vector_len", c.c_size_t),
        ("token_limit", c.c_size_t),
        ("batch_len", c.c_size_t),
        ("threads", c.c_uint32),
        ("reserved", c.c_uint32),
        ("isa", c.POINTER(c.c_char)),
        ("isa_len", c.c_size_t),
        ("query_prefix", c.POINTER(c.c_char)),
        ("query_prefix_len", c.c_size_t),
        ("document_prefix", c.POINTER(c.c_char)),
        ("document_prefix_len", c.c_size_t),
    ]

class quipu_embed_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("prefix", c.c_uint32),
        ("custom_prefix", c.POINTER(c.c_char)),
        ("custom_prefix_len", c.c_size_t),
        ("dimensions", c.c_size_t),
        ("normalize", c.c_uint32),
        ("truncate", c.c_uint32),
        ("progress", quipu_progress_callback),
        ("progress_user_data", c.c_void_p),
    ]

class quipu_split_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("max_tokens", c.c_size_t),
        ("overlap_tokens", c.c_size_t),
    ]

class quipu_adapter_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
    ]

class quipu_memory_plan(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("reserved", c.c_uint32),
        ("context_len", c.c_uint64),
        ("weights", c.c_uint64),
        ("tokenizer", c.c_uint64),
        ("cache", c.c_uint64),
        ("scratch", c.c_uint64),
        ("total", c.c_uint64),
        ("cache_per_token", c.c_uint64),
    ]

class quipu_placement_info(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("gpu_layers", c.c_uint32),
        ("device_count", c.c_size_t),
        ("reason", c.POINTER(c.c_char)),
        ("reason_len", c.c_size_t),
    ]

class quipu_gpu_share(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("layers", c.c_uint32),
        ("weights", c.c_uint64),
        ("cache", c.c_uint64),
        ("scratch", c.c_uint64),
    ]

class quipu_quantize_options(c.Structure):
    _fields_ = [
        ("struct_size", c.c_uint32),
        ("threads", c.c_uint32),
        ("allow_requantize", c.c_uint32),
        ("uniform", c.c_uint32),
        ("leave_output", c.c_uint32),
        ("keep_split", c.c_uint32),
        ("importance_path", c.POINTER(c.c_char)),
        ("importance_path_len", c.c_size_t),
        ("tensor_types", c.POINTER(c.c_char)),
        ("tensor_types_len", c.c_size_t),
        ("progress", quipu_progress_callback),
        ("progress_user_data", c.c_void_p),
    ]

# The result's type, then those of the parameters.
FUNCTIONS: dict[str, list[Any]] = {
    "quipu_abi_version": [c.c_uint32],
    "quipu_version": [c.POINTER(c.c_char), c.POINTER(c.c_size_t)],
    "quipu_error_status": [c.c_int32, c.c_void_p],
    "quipu_error_message": [c.POINTER(c.c_char), c.c_void_p, c.POINTER(c.c_size_t)],
    "quipu_error_free": [None, c.c_void_p],
    "quipu_set_log_callback": [c.c_int32, quipu_log_callback, c.c_void_p, c.c_uint32,
        c.POINTER(c.c_void_p)],
    "quipu_buffer_data": [c.POINTER(c.c_char), c.c_void_p, c.POINTER(c.c_size_t)],
    "quipu_buffer_free": [None, c.c_void_p],
    "quipu_model_options_init": [None, c.POINTER(quipu_model_options), c.c_size_t],
    "quipu_model_load": [c.c_int32, c.POINTER(c.c_char), c.c_size_t, c.POINTER(quipu_model_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_memory_part_init": [None, c.POINTER(quipu_memory_part), c.c_size_t],
    "quipu_model_load_memory": [c.c_int32, c.POINTER(quipu_memory_part), c.c_size_t,
        c.POINTER(quipu_model_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_file_part_init": [None, c.POINTER(quipu_file_part), c.c_size_t],
    "quipu_model_load_descriptors": [c.c_int32, c.POINTER(quipu_file_part), c.c_size_t,
        c.POINTER(quipu_model_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_model_get_metadata": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_metadata_value), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_model_get_metadata_at": [c.c_int32, c.c_void_p, c.c_size_t,
        c.POINTER(quipu_metadata_value), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_model_get_metadata_element": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.c_size_t, c.POINTER(quipu_metadata_value), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_model_get_info": [c.c_int32, c.c_void_p, c.POINTER(quipu_model_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_model_get_identity": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint8),
        c.POINTER(c.c_void_p)],
    "quipu_model_warm_up": [c.c_int32, c.c_void_p, quipu_progress_callback, c.c_void_p,
        c.POINTER(c.c_void_p)],
    "quipu_model_free": [None, c.c_void_p],
    "quipu_tokenize_options_init": [None, c.POINTER(quipu_tokenize_options), c.c_size_t],
    "quipu_tokenize": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_tokenize_options), c.POINTER(c.c_uint32), c.c_size_t, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_message_init": [None, c.POINTER(quipu_message), c.c_size_t],
    "quipu_template_options_init": [None, c.POINTER(quipu_template_options), c.c_size_t],
    "quipu_tokenize_messages": [c.c_int32, c.c_void_p, c.POINTER(quipu_message), c.c_size_t,
        c.POINTER(quipu_template_options), c.POINTER(c.c_uint32), c.c_size_t, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_team_options_init": [None, c.POINTER(quipu_team_options), c.c_size_t],
    "quipu_team_create": [c.c_int32, c.POINTER(quipu_team_options), c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_team_size": [c.c_uint32, c.c_void_p],
    "quipu_team_set_thread_limit": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(c.c_void_p)],
    "quipu_team_free": [None, c.c_void_p],
    "quipu_gpu_options_init": [None, c.POINTER(quipu_gpu_options), c.c_size_t],
    "quipu_gpu_list_create": [c.c_int32, c.POINTER(quipu_gpu_options), c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_gpu_list_count": [c.c_size_t, c.c_void_p],
    "quipu_gpu_list_get": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(quipu_gpu_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_gpu_list_free": [None, c.c_void_p],
    "quipu_context_options_init": [None, c.POINTER(quipu_context_options), c.c_size_t],
    "quipu_context_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_context_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_context_get_info": [c.c_int32, c.c_void_p, c.POINTER(quipu_context_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_decode_options_init": [None, c.POINTER(quipu_decode_options), c.c_size_t],
    "quipu_decode": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint32), c.c_size_t,
        c.POINTER(quipu_decode_options), c.POINTER(c.c_void_p)],
    "quipu_context_get_logits": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_float)),
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_context_get_token_count": [c.c_int32, c.c_void_p, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_context_truncate": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_context_clear": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_free": [None, c.c_void_p],
    "quipu_constraint_create": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_constraint_create_choices": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_char)),
        c.POINTER(c.c_size_t), c.c_size_t, c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_constraint_free": [None, c.c_void_p],
    "quipu_sampler_options_init": [None, c.POINTER(quipu_sampler_options), c.c_size_t],
    "quipu_sampler_options_init_for_model": [c.c_int32, c.c_void_p,
        c.POINTER(quipu_sampler_options), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_sampler_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_sampler_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_sample": [c.c_int32, c.c_void_p, c.c_void_p, c.POINTER(c.c_uint32),
        c.POINTER(c.c_void_p)],
    "quipu_sample_logits": [c.c_int32, c.c_void_p, c.POINTER(c.c_float), c.c_size_t,
        c.POINTER(c.c_uint32), c.POINTER(c.c_void_p)],
    "quipu_sampler_set_history": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint32), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_sampler_accept": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(c.c_void_p)],
    "quipu_sampler_constrain": [c.c_int32, c.c_void_p, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_sampler_get_info": [c.c_int32, c.c_void_p, c.POINTER(quipu_sampler_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_sampler_reset": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_sampler_free": [None, c.c_void_p],
    "quipu_log_probabilities": [c.c_int32, c.POINTER(c.c_float), c.c_size_t, c.c_uint32,
        c.POINTER(c.c_float), c.POINTER(c.c_uint32), c.POINTER(c.c_float), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_detokenizer_options_init": [None, c.POINTER(quipu_detokenizer_options), c.c_size_t],
    "quipu_detokenizer_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_detokenizer_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_detokenize": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint32), c.c_size_t,
        c.POINTER(c.POINTER(c.c_char)), c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_detokenizer_finish": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_char)),
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_detokenizer_free": [None, c.c_void_p],
    "quipu_token_get_bytes": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(c.POINTER(c.c_uint8)),
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_token_ends_generation": [c.c_uint32, c.c_void_p, c.c_uint32],
    "quipu_detokenizer_ends_generation": [c.c_uint32, c.c_void_p, c.c_uint32],
    "quipu_context_new_sequence": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint64),
        c.POINTER(c.c_void_p)],
    "quipu_context_fork": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint64), c.POINTER(c.c_void_p)],
    "quipu_context_select": [c.c_int32, c.c_void_p, c.c_uint64, c.POINTER(c.c_void_p)],
    "quipu_context_get_selected": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint64),
        c.POINTER(c.c_void_p)],
    "quipu_context_remove_sequence": [c.c_int32, c.c_void_p, c.c_uint64, c.POINTER(c.c_void_p)],
    "quipu_context_get_tokens": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_uint32)),
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_decode_many": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint64),
        c.POINTER(c.POINTER(c.c_uint32)), c.POINTER(c.c_size_t), c.c_size_t,
        c.POINTER(quipu_decode_options), c.POINTER(c.c_void_p)],
    "quipu_context_shift": [c.c_int32, c.c_void_p, c.c_size_t, c.c_size_t, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_context_save": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_context_save_memory": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_context_restore": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_context_restore_memory": [c.c_int32, c.c_void_p, c.c_void_p, c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_request_options_init": [None, c.POINTER(quipu_request_options), c.c_size_t],
    "quipu_submit": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint32), c.c_size_t,
        c.POINTER(quipu_request_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_reply_next": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(quipu_event), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_reply_get_summary": [c.c_int32, c.c_void_p, c.POINTER(quipu_summary), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_reply_cancel": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_reply_pause": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_reply_resume": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_reply_free": [None, c.c_void_p],
    "quipu_context_cancel": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_pause": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_resume": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_set_rate_cap": [c.c_int32, c.c_void_p, c.c_float, c.POINTER(c.c_void_p)],
    "quipu_context_set_threads": [c.c_int32, c.c_void_p, c.c_uint32, c.c_uint32,
        c.POINTER(c.c_void_p)],
    "quipu_context_trim": [c.c_int32, c.c_void_p, c.c_uint32, c.POINTER(c.c_void_p)],
    "quipu_context_warm_up": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_get_stats": [c.c_int32, c.c_void_p, c.POINTER(quipu_stats), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_chat_options_init": [None, c.POINTER(quipu_chat_options), c.c_size_t],
    "quipu_conversation_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_chat_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_conversation_set_options": [c.c_int32, c.c_void_p, c.POINTER(quipu_chat_options),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_send": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_conversation_send_json": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_conversation_add_tool_result": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_char), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_conversation_respond": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_edit": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_conversation_regenerate": [c.c_int32, c.c_void_p, c.c_uint64, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_prepare": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_cancel": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_conversation_free": [None, c.c_void_p],
    "quipu_conversation_get_history": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_get_message_count": [c.c_int32, c.c_void_p, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_set_history": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_conversation_add_message": [c.c_int32, c.c_void_p, c.POINTER(quipu_message),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_truncate": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_conversation_clear": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_conversation_save": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_conversation_save_memory": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_conversation_restore": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_restored), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_conversation_restore_memory": [c.c_int32, c.c_void_p, c.c_void_p, c.c_size_t,
        c.POINTER(quipu_restored), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_chat_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_chat_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_chat_complete": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_chat_complete_all": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p), c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_chat_tokenize": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_uint32), c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_chat_free": [None, c.c_void_p],
    "quipu_render_template": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_char), c.c_size_t, c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_answer_cache_options_init": [None, c.POINTER(quipu_answer_cache_options), c.c_size_t],
    "quipu_answer_cache_open": [c.c_int32, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_answer_cache_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_answer_cache_get_usage": [c.c_int32, c.c_void_p, c.POINTER(quipu_answer_cache_usage),
        c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_answer_cache_list": [c.c_int32, c.c_void_p, c.c_size_t, c.c_size_t,
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_answer_cache_delete": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_answer_cache_clear": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_answer_cache_free": [None, c.c_void_p],
    "quipu_embedder_options_init": [None, c.POINTER(quipu_embedder_options), c.c_size_t],
    "quipu_embedder_create": [c.c_int32, c.c_void_p, c.POINTER(quipu_embedder_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_embedder_get_info": [c.c_int32, c.c_void_p, c.POINTER(quipu_embedder_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_embedder_free": [None, c.c_void_p],
    "quipu_embed_options_init": [None, c.POINTER(quipu_embed_options), c.c_size_t],
    "quipu_embed": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_char)), c.POINTER(c.c_size_t),
        c.c_size_t, c.POINTER(quipu_embed_options), c.POINTER(c.c_float), c.c_size_t,
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_embed_tokens": [c.c_int32, c.c_void_p, c.POINTER(c.POINTER(c.c_uint32)),
        c.POINTER(c.c_size_t), c.c_size_t, c.POINTER(quipu_embed_options), c.POINTER(c.c_float),
        c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_embedder_tokenize": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_embed_options), c.POINTER(c.c_uint32), c.c_size_t, c.POINTER(c.c_size_t),
        c.POINTER(c.c_void_p)],
    "quipu_split_options_init": [None, c.POINTER(quipu_split_options), c.c_size_t],
    "quipu_split": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_split_options), c.POINTER(c.c_size_t), c.POINTER(c.c_size_t), c.c_size_t,
        c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_embedder_split": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_split_options), c.POINTER(quipu_embed_options), c.POINTER(c.c_size_t),
        c.POINTER(c.c_size_t), c.c_size_t, c.POINTER(c.c_size_t), c.POINTER(c.c_void_p)],
    "quipu_adapter_options_init": [None, c.POINTER(quipu_adapter_options), c.c_size_t],
    "quipu_adapter_load": [c.c_int32, c.c_void_p, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(quipu_adapter_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_adapter_load_memory": [c.c_int32, c.c_void_p, c.POINTER(quipu_memory_part), c.c_size_t,
        c.POINTER(quipu_adapter_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_adapter_load_descriptors": [c.c_int32, c.c_void_p, c.POINTER(quipu_file_part),
        c.c_size_t, c.POINTER(quipu_adapter_options), c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_adapter_get_identity": [c.c_int32, c.c_void_p, c.POINTER(c.c_uint8),
        c.POINTER(c.c_void_p)],
    "quipu_context_set_adapters": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_float), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_embedder_set_adapters": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_float), c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_adapter_free": [None, c.c_void_p],
    "quipu_plan_context": [c.c_int32, c.c_void_p, c.POINTER(quipu_context_options),
        c.POINTER(c.c_void_p), c.c_size_t, c.POINTER(quipu_memory_plan), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_plan_largest_context": [c.c_int32, c.c_void_p, c.POINTER(quipu_context_options),
        c.POINTER(c.c_void_p), c.c_size_t, c.POINTER(quipu_memory_plan), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_plan_embedder": [c.c_int32, c.c_void_p, c.POINTER(quipu_embedder_options),
        c.POINTER(c.c_void_p), c.c_size_t, c.POINTER(quipu_memory_plan), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_available_memory": [c.c_uint64],
    "quipu_context_get_placement": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_embedder_get_placement": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p),
        c.POINTER(c.c_void_p)],
    "quipu_plan_placement": [c.c_int32, c.c_void_p, c.POINTER(quipu_context_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_plan_embedder_placement": [c.c_int32, c.c_void_p, c.POINTER(quipu_embedder_options),
        c.POINTER(c.c_void_p), c.POINTER(c.c_void_p)],
    "quipu_placement_get_info": [c.c_int32, c.c_void_p, c.POINTER(quipu_placement_info), c.c_size_t,
        c.POINTER(c.c_void_p)],
    "quipu_placement_get_device": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(quipu_gpu_info),
        c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_placement_get_share": [c.c_int32, c.c_void_p, c.c_size_t, c.POINTER(quipu_gpu_share),
        c.c_size_t, c.POINTER(c.c_void_p)],
    "quipu_placement_free": [None, c.c_void_p],
    "quipu_context_release_gpu": [c.c_int32, c.c_void_p, c.POINTER(c.c_void_p)],
    "quipu_context_set_gpu": [c.c_int32, c.c_void_p, c.POINTER(quipu_gpu_options),
        c.POINTER(c.c_void_p)],
    "quipu_embedder_set_gpu": [c.c_int32, c.c_void_p, c.POINTER(quipu_gpu_options),
        c.POINTER(c.c_void_p)],
    "quipu_quantize_options_init": [None, c.POINTER(quipu_quantize_options), c.c_size_t],
    "quipu_quantize": [c.c_int32, c.POINTER(c.c_char), c.c_size_t, c.POINTER(c.c_char), c.c_size_t,
        c.POINTER(c.c_char), c.c_size_t, c.POINTER(quipu_quantize_options), c.POINTER(c.c_void_p)],
    "quipu_quantize_get_size": [c.c_int32, c.POINTER(c.c_char), c.c_size_t, c.POINTER(c.c_char),
        c.c_size_t, c.POINTER(quipu_quantize_options), c.POINTER(c.c_uint64),
        c.POINTER(c.c_void_p)],
}
