// The declarations of version 1 of the ABI, which every later header must still have.
#ifndef QUIPU_H
#define QUIPU_H
#include <stddef.h>
#include <stdint.h>
#define QUIPU_NO_LIMIT UINT32_MAX
#define QUIPU_ABI_VERSION 1
#define QUIPU_IDENTITY_LEN 32
#define QUIPU_GPU_LAYERS_ALL UINT32_MAX
#define QUIPU_GPU_LAYERS_AUTO 4294967294
#define QUIPU_SEED_RANDOM UINT64_MAX
#define QUIPU_ALL_HISTORY UINT32_MAX
typedef struct quipu_adapter quipu_adapter;
typedef struct quipu_answer_cache quipu_answer_cache;
typedef struct quipu_buffer quipu_buffer;
typedef struct quipu_chat quipu_chat;
typedef struct quipu_constraint quipu_constraint;
typedef struct quipu_context quipu_context;
typedef struct quipu_conversation quipu_conversation;
typedef struct quipu_detokenizer quipu_detokenizer;
typedef struct quipu_embedder quipu_embedder;
typedef struct quipu_error quipu_error;
typedef struct quipu_gpu_list quipu_gpu_list;
typedef struct quipu_model quipu_model;
typedef struct quipu_placement quipu_placement;
typedef struct quipu_reply quipu_reply;
typedef struct quipu_sampler quipu_sampler;
typedef struct quipu_team quipu_team;
typedef int32_t quipu_status;
typedef uint32_t quipu_log_level;
typedef void (*quipu_log_callback)(void *user_data,
                                   quipu_log_level level,
                                   const char *text,
                                   size_t text_len);
typedef uint32_t quipu_bool;
typedef quipu_bool (*quipu_progress_callback)(void *user_data, float fraction);
typedef struct {
    uint32_t struct_size;
    quipu_bool no_mmap;
    quipu_bool mlock;
    quipu_bool vocab_only;
    quipu_progress_callback progress;
    void *progress_user_data;
    const char *pre_tokenizer;
    size_t pre_tokenizer_len;
    quipu_bool header_only;
    uint32_t reserved;
} quipu_model_options;
typedef void (*quipu_release_callback)(void *user_data);
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    const void *data;
    size_t len;
    quipu_release_callback release;
    void *release_user_data;
} quipu_memory_part;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    int64_t descriptor;
    uint64_t offset;
    uint64_t len;
} quipu_file_part;
typedef uint32_t quipu_value_type;
typedef struct {
    uint32_t struct_size;
    quipu_value_type value_type;
    const char *key;
    size_t key_len;
    uint64_t uint_value;
    int64_t int_value;
    double float_value;
    const char *text;
    size_t text_len;
    size_t array_len;
    quipu_value_type element_type;
    quipu_bool bool_value;
} quipu_metadata_value;
typedef uint32_t quipu_token;
typedef uint32_t quipu_pooling;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    const char *architecture;
    size_t architecture_len;
    size_t vocab_size;
    size_t trained_context_len;
    size_t embedding_len;
    size_t layer_count;
    size_t metadata_count;
    uint64_t parameter_count;
    uint64_t weight_bytes;
    quipu_token bos_token;
    quipu_token eos_token;
    quipu_bool can_generate;
    quipu_pooling pooling;
} quipu_model_info;
typedef struct {
    uint32_t struct_size;
    quipu_bool add_special;
    quipu_bool parse_special;
} quipu_tokenize_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    const char *role;
    size_t role_len;
    const char *content;
    size_t content_len;
} quipu_message;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    const char *source;
    size_t source_len;
} quipu_template_options;
typedef uint32_t quipu_thread_priority;
typedef struct {
    uint32_t struct_size;
    uint32_t threads;
    quipu_thread_priority priority;
    uint32_t spin_microseconds;
    const uint32_t *affinity;
    size_t affinity_count;
} quipu_team_options;
typedef void (*quipu_function)(void);
typedef uint32_t quipu_gpu_tiles;
typedef struct {
    uint32_t struct_size;
    uint32_t layers;
    uint64_t memory_budget;
    const uint32_t *devices;
    size_t device_count;
    const uint8_t *device_uuids;
    size_t device_uuid_count;
    const char *folder;
    size_t folder_len;
    quipu_function get_instance_proc_addr;
    quipu_bool experts_on_cpu;
    quipu_bool low_priority;
    float submission_ms;
    quipu_gpu_tiles tiles;
} quipu_gpu_options;
typedef uint32_t quipu_gpu_kind;
typedef struct {
    uint32_t struct_size;
    uint32_t index;
    quipu_gpu_kind kind;
    uint32_t tiles;
    uint8_t uuid[16];
    uint64_t memory;
    uint64_t available;
    const char *name;
    size_t name_len;
    const char *lack;
    size_t lack_len;
} quipu_gpu_info;
typedef uint32_t quipu_rope_scaling;
typedef uint32_t quipu_cache_type;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t memory_budget;
    size_t context_len;
    size_t batch_len;
    uint32_t threads;
    uint32_t batch_threads;
    quipu_rope_scaling rope_scaling;
    float rope_base;
    float rope_factor;
    uint32_t yarn_original_len;
    const char *isa;
    size_t isa_len;
    quipu_cache_type key_type;
    quipu_cache_type value_type;
    uint32_t parallel;
    uint32_t snapshots;
    const quipu_team *team;
    const quipu_model *draft_model;
    uint32_t draft_len;
    quipu_bool ngram_drafts;
    const quipu_gpu_options *gpu;
} quipu_context_options;
typedef struct {
    uint32_t struct_size;
    uint32_t parallel;
    size_t context_len;
    size_t batch_len;
    uint32_t threads;
    uint32_t batch_threads;
    const char *isa;
    size_t isa_len;
} quipu_context_info;
typedef struct {
    uint32_t struct_size;
    uint32_t logits_rows;
} quipu_decode_options;
typedef uint32_t quipu_grammar_kind;
typedef struct {
    uint32_t struct_size;
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    uint32_t choice;
    uint64_t seed;
    float typical_p;
    float repeat_penalty;
    float frequency_penalty;
    float presence_penalty;
    uint32_t repeat_last_n;
    float dry_multiplier;
    float dry_base;
    uint32_t dry_allowed_length;
    uint32_t dry_last_n;
    float xtc_probability;
    float xtc_threshold;
    uint32_t mirostat;
    float mirostat_tau;
    float mirostat_eta;
    const char *const *dry_breakers;
    const size_t *dry_breaker_lens;
    size_t dry_breaker_count;
    const quipu_token *logit_bias_tokens;
    const float *logit_bias_values;
    size_t logit_bias_count;
} quipu_sampler_options;
typedef struct {
    uint32_t struct_size;
    quipu_bool is_complete;
    uint64_t seed;
    quipu_bool must_end;
    uint32_t reserved;
} quipu_sampler_info;
typedef struct {
    uint32_t struct_size;
    quipu_bool show_special;
    quipu_bool whole_text;
} quipu_detokenizer_options;
typedef uint64_t quipu_sequence;
typedef struct {
    uint32_t struct_size;
    uint32_t max_tokens;
    const quipu_sampler *sampler;
    const char *const *stop;
    const size_t *stop_lens;
    size_t stop_count;
    const size_t *checkpoints;
    size_t checkpoint_count;
    int32_t priority;
    quipu_bool speculate;
    quipu_bool shift;
    uint32_t keep;
    quipu_bool log_probabilities;
    uint32_t top_count;
    quipu_bool show_special;
    quipu_bool ignore_end;
} quipu_request_options;
typedef uint32_t quipu_event_kind;
typedef uint32_t quipu_finish;
typedef struct {
    uint32_t struct_size;
    quipu_event_kind kind;
    const char *text;
    size_t text_len;
    const quipu_token *tokens;
    size_t token_count;
    const float *log_probabilities;
    const quipu_token *top_tokens;
    const float *top_log_probabilities;
    size_t top_count;
    const char *call_id;
    size_t call_id_len;
    const char *tool_name;
    size_t tool_name_len;
    const char *arguments;
    size_t arguments_len;
    size_t prompt_total;
    size_t prompt_done;
    size_t prompt_reused;
    quipu_finish finish;
    uint32_t reserved;
} quipu_event;
typedef struct {
    uint32_t struct_size;
    quipu_finish finish;
    uint64_t seed;
    double queue_seconds;
    double prompt_seconds;
    double generation_seconds;
    size_t prompt_tokens;
    size_t reused_tokens;
    size_t generated_tokens;
    size_t reasoning_tokens;
    size_t drafted_tokens;
    size_t accepted_tokens;
    size_t dropped_tokens;
    size_t dropped_messages;
    quipu_bool cut_off;
    quipu_bool from_answer_cache;
    const char *answer_key;
    size_t answer_key_len;
    const char *answer_cache_error;
    size_t answer_cache_error_len;
    quipu_status answer_cache_status;
    uint32_t reserved;
} quipu_summary;
typedef uint32_t quipu_trim;
typedef struct {
    uint32_t struct_size;
    quipu_bool paused;
    uint64_t cache_bytes;
    uint64_t passes;
    double pass_seconds;
    uint64_t computed_tokens;
    uint64_t reused_tokens;
    uint64_t generated_tokens;
    uint64_t drafted_tokens;
    uint64_t accepted_tokens;
    size_t requests;
    size_t decode_total;
    size_t decode_done;
    size_t decode_reused;
    uint32_t threads;
    uint32_t batch_threads;
} quipu_stats;
typedef uint32_t quipu_when_full;
typedef struct {
    uint32_t struct_size;
    uint32_t max_tokens;
    const char *system;
    size_t system_len;
    const char *chat_template;
    size_t chat_template_len;
    const char *request;
    size_t request_len;
    const quipu_sampler_options *sampler;
    const quipu_answer_cache *answer_cache;
    const char *grammar;
    size_t grammar_len;
    quipu_grammar_kind grammar_kind;
    quipu_when_full when_full;
    int32_t priority;
    quipu_bool ignore_unknown_fields;
} quipu_chat_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    size_t message_count;
    size_t cached_tokens;
    const char *recompute_reason;
    size_t recompute_reason_len;
} quipu_restored;
typedef struct {
    uint32_t struct_size;
    quipu_bool must_exist;
    uint64_t max_bytes;
    uint64_t max_age_seconds;
} quipu_answer_cache_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t answer_count;
    uint64_t bytes;
} quipu_answer_cache_usage;
typedef struct {
    uint32_t struct_size;
    quipu_pooling pooling;
    size_t token_limit;
    size_t batch_len;
    uint32_t threads;
    uint32_t reserved;
    const char *isa;
    size_t isa_len;
    const quipu_team *team;
    const quipu_gpu_options *gpu;
} quipu_embedder_options;
typedef struct {
    uint32_t struct_size;
    quipu_pooling pooling;
    size_t vector_len;
    size_t token_limit;
    size_t batch_len;
    uint32_t threads;
    uint32_t reserved;
    const char *isa;
    size_t isa_len;
    const char *query_prefix;
    size_t query_prefix_len;
    const char *document_prefix;
    size_t document_prefix_len;
} quipu_embedder_info;
typedef uint32_t quipu_prefix;
typedef struct {
    uint32_t struct_size;
    quipu_prefix prefix;
    const char *custom_prefix;
    size_t custom_prefix_len;
    size_t dimensions;
    quipu_bool normalize;
    quipu_bool truncate;
    quipu_progress_callback progress;
    void *progress_user_data;
} quipu_embed_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    size_t max_tokens;
    size_t overlap_tokens;
} quipu_split_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
} quipu_adapter_options;
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t context_len;
    uint64_t weights;
    uint64_t tokenizer;
    uint64_t cache;
    uint64_t scratch;
    uint64_t total;
    uint64_t cache_per_token;
} quipu_memory_plan;
typedef struct {
    uint32_t struct_size;
    uint32_t gpu_layers;
    size_t device_count;
    const char *reason;
    size_t reason_len;
} quipu_placement_info;
typedef struct {
    uint32_t struct_size;
    uint32_t layers;
    uint64_t weights;
    uint64_t cache;
    uint64_t scratch;
} quipu_gpu_share;
typedef struct {
    uint32_t struct_size;
    uint32_t threads;
    quipu_bool allow_requantize;
    quipu_bool uniform;
    quipu_bool leave_output;
    quipu_bool keep_split;
    const char *importance_path;
    size_t importance_path_len;
    const char *tensor_types;
    size_t tensor_types_len;
    quipu_progress_callback progress;
    void *progress_user_data;
} quipu_quantize_options;
#define QUIPU_OK 0
#define QUIPU_ERROR_INVALID_ARGUMENT 1
#define QUIPU_ERROR_IO 2
#define QUIPU_ERROR_NOT_GGUF 3
#define QUIPU_ERROR_TRUNCATED 4
#define QUIPU_ERROR_MALFORMED 5
#define QUIPU_ERROR_UNSUPPORTED 6
#define QUIPU_ERROR_OUT_OF_MEMORY 7
#define QUIPU_ERROR_CONTEXT_FULL 8
#define QUIPU_ERROR_CANCELLED 9
#define QUIPU_ERROR_BUSY 10
#define QUIPU_ERROR_INTERNAL 11
#define QUIPU_ERROR_BUFFER_TOO_SMALL 12
#define QUIPU_ERROR_NOT_FOUND 13
#define QUIPU_LOG_ERROR 1
#define QUIPU_LOG_WARNING 2
#define QUIPU_LOG_INFO 3
#define QUIPU_LOG_DEBUG 4
#define QUIPU_VALUE_UINT 1
#define QUIPU_VALUE_INT 2
#define QUIPU_VALUE_FLOAT 3
#define QUIPU_VALUE_BOOL 4
#define QUIPU_VALUE_TEXT 5
#define QUIPU_VALUE_ARRAY 6
#define QUIPU_TOKEN_NONE UINT32_MAX
#define QUIPU_POOLING_UNSPECIFIED 0
#define QUIPU_POOLING_MEAN 1
#define QUIPU_POOLING_FIRST 2
#define QUIPU_POOLING_LAST 3
#define QUIPU_THREAD_PRIORITY_INHERITED 0
#define QUIPU_THREAD_PRIORITY_BACKGROUND 1
#define QUIPU_THREAD_PRIORITY_LOW 2
#define QUIPU_THREAD_PRIORITY_NORMAL 3
#define QUIPU_THREAD_PRIORITY_HIGH 4
#define QUIPU_GPU_TILES_BEST 0
#define QUIPU_GPU_TILES_FLOATS 1
#define QUIPU_GPU_TILES_DOT 2
#define QUIPU_GPU_TILES_MATRIX 4
#define QUIPU_GPU_OTHER 0
#define QUIPU_GPU_DISCRETE 1
#define QUIPU_GPU_INTEGRATED 2
#define QUIPU_GPU_SOFTWARE 3
#define QUIPU_CACHE_F16 0
#define QUIPU_CACHE_Q8_0 1
#define QUIPU_CACHE_Q4_0 2
#define QUIPU_ROPE_SCALING_MODEL 0
#define QUIPU_ROPE_SCALING_NONE 1
#define QUIPU_ROPE_SCALING_LINEAR 2
#define QUIPU_ROPE_SCALING_YARN 3
#define QUIPU_GRAMMAR_JSON 1
#define QUIPU_GRAMMAR_JSON_OBJECT 2
#define QUIPU_GRAMMAR_JSON_SCHEMA 3
#define QUIPU_GRAMMAR_REGEX 4
#define QUIPU_GRAMMAR_GBNF 5
#define QUIPU_SEQUENCE_FIRST 0
#define QUIPU_SEQUENCE_NONE UINT64_MAX
#define QUIPU_EVENT_NONE 0
#define QUIPU_EVENT_PROGRESS 1
#define QUIPU_EVENT_TEXT 2
#define QUIPU_EVENT_REASONING 3
#define QUIPU_EVENT_TOOL_CALL 4
#define QUIPU_EVENT_DONE 5
#define QUIPU_FINISH_END 1
#define QUIPU_FINISH_STOP_STRING 2
#define QUIPU_FINISH_TOOL_CALLS 3
#define QUIPU_FINISH_MAX_TOKENS 4
#define QUIPU_FINISH_CONTEXT_FULL 5
#define QUIPU_FINISH_CANCELLED 6
#define QUIPU_FINISH_FAILED 7
#define QUIPU_TRIM_SCRATCH 1
#define QUIPU_TRIM_IDLE 2
#define QUIPU_TRIM_ALL 3
#define QUIPU_WHEN_FULL_FAIL 0
#define QUIPU_WHEN_FULL_DROP_OLD_TURNS 1
#define QUIPU_WHEN_FULL_SHIFT 2
#define QUIPU_PREFIX_NONE 0
#define QUIPU_PREFIX_QUERY 1
#define QUIPU_PREFIX_DOCUMENT 2
#define QUIPU_PREFIX_CUSTOM 3
#ifdef __cplusplus
extern "C" {
#endif // __cplusplus
uint32_t quipu_abi_version(void);
const char *quipu_version(size_t *len);
quipu_status quipu_error_status(const quipu_error *error);
const char *quipu_error_message(const quipu_error *error, size_t *len);
void quipu_error_free(quipu_error *error);
quipu_status quipu_set_log_callback(quipu_log_callback callback,
                                    void *user_data,
                                    quipu_log_level max_level,
                                    quipu_error **error);
const char *quipu_buffer_data(const quipu_buffer *buffer, size_t *len);
void quipu_buffer_free(quipu_buffer *buffer);
void quipu_model_options_init(quipu_model_options *options, size_t size);
quipu_status quipu_model_load(const char *path,
                              size_t path_len,
                              const quipu_model_options *options,
                              quipu_model **model,
                              quipu_error **error);
void quipu_memory_part_init(quipu_memory_part *part, size_t size);
quipu_status quipu_model_load_memory(const quipu_memory_part *parts,
                                     size_t part_count,
                                     const quipu_model_options *options,
                                     quipu_model **model,
                                     quipu_error **error);
void quipu_file_part_init(quipu_file_part *part, size_t size);
quipu_status quipu_model_load_descriptors(const quipu_file_part *parts,
                                          size_t part_count,
                                          const quipu_model_options *options,
                                          quipu_model **model,
                                          quipu_error **error);
quipu_status quipu_model_get_metadata(const quipu_model *model,
                                      const char *key,
                                      size_t key_len,
                                      quipu_metadata_value *value,
                                      size_t value_size,
                                      quipu_error **error);
quipu_status quipu_model_get_metadata_at(const quipu_model *model,
                                         size_t index,
                                         quipu_metadata_value *value,
                                         size_t value_size,
                                         quipu_error **error);
quipu_status quipu_model_get_metadata_element(const quipu_model *model,
                                              const char *key,
                                              size_t key_len,
                                              size_t index,
                                              quipu_metadata_value *value,
                                              size_t value_size,
                                              quipu_error **error);
quipu_status quipu_model_get_info(const quipu_model *model,
                                  quipu_model_info *info,
                                  size_t info_size,
                                  quipu_error **error);
quipu_status quipu_model_get_identity(const quipu_model *model,
                                      uint8_t *identity,
                                      quipu_error **error);
quipu_status quipu_model_warm_up(const quipu_model *model,
                                 quipu_progress_callback progress,
                                 void *progress_user_data,
                                 quipu_error **error);
void quipu_model_free(quipu_model *model);
void quipu_tokenize_options_init(quipu_tokenize_options *options, size_t size);
quipu_status quipu_tokenize(const quipu_model *model,
                            const char *text,
                            size_t text_len,
                            const quipu_tokenize_options *options,
                            quipu_token *tokens,
                            size_t capacity,
                            size_t *token_count,
                            quipu_error **error);
void quipu_message_init(quipu_message *message, size_t size);
void quipu_template_options_init(quipu_template_options *options, size_t size);
quipu_status quipu_tokenize_messages(const quipu_model *model,
                                     const quipu_message *messages,
                                     size_t message_count,
                                     const quipu_template_options *options,
                                     quipu_token *tokens,
                                     size_t capacity,
                                     size_t *token_count,
                                     quipu_error **error);
void quipu_team_options_init(quipu_team_options *options, size_t size);
quipu_status quipu_team_create(const quipu_team_options *options,
                               quipu_team **team,
                               quipu_error **error);
uint32_t quipu_team_size(const quipu_team *team);
quipu_status quipu_team_set_thread_limit(quipu_team *team, uint32_t threads, quipu_error **error);
void quipu_team_free(quipu_team *team);
void quipu_gpu_options_init(quipu_gpu_options *options, size_t size);
quipu_status quipu_gpu_list_create(const quipu_gpu_options *options,
                                   quipu_gpu_list **list,
                                   quipu_error **error);
size_t quipu_gpu_list_count(const quipu_gpu_list *list);
quipu_status quipu_gpu_list_get(const quipu_gpu_list *list,
                                size_t index,
                                quipu_gpu_info *info,
                                size_t info_size,
                                quipu_error **error);
void quipu_gpu_list_free(quipu_gpu_list *list);
void quipu_context_options_init(quipu_context_options *options, size_t size);
quipu_status quipu_context_create(const quipu_model *model,
                                  const quipu_context_options *options,
                                  quipu_context **context,
                                  quipu_error **error);
quipu_status quipu_context_get_info(const quipu_context *context,
                                    quipu_context_info *info,
                                    size_t info_size,
                                    quipu_error **error);
void quipu_decode_options_init(quipu_decode_options *options, size_t size);
quipu_status quipu_decode(quipu_context *context,
                          const quipu_token *tokens,
                          size_t token_count,
                          const quipu_decode_options *options,
                          quipu_error **error);
quipu_status quipu_context_get_logits(const quipu_context *context,
                                      const float **logits,
                                      size_t *count,
                                      quipu_error **error);
quipu_status quipu_context_get_token_count(const quipu_context *context,
                                           size_t *token_count,
                                           quipu_error **error);
quipu_status quipu_context_truncate(quipu_context *context,
                                    size_t token_count,
                                    quipu_error **error);
quipu_status quipu_context_clear(quipu_context *context, quipu_error **error);
void quipu_context_free(quipu_context *context);
quipu_status quipu_constraint_create(const quipu_model *model,
                                     quipu_grammar_kind kind,
                                     const char *text,
                                     size_t text_len,
                                     quipu_constraint **constraint,
                                     quipu_error **error);
quipu_status quipu_constraint_create_choices(const quipu_model *model,
                                             const char *const *choices,
                                             const size_t *choice_lens,
                                             size_t count,
                                             quipu_constraint **constraint,
                                             quipu_error **error);
void quipu_constraint_free(quipu_constraint *constraint);
void quipu_sampler_options_init(quipu_sampler_options *options, size_t size);
quipu_status quipu_sampler_options_init_for_model(const quipu_model *model,
                                                  quipu_sampler_options *options,
                                                  size_t size,
                                                  quipu_error **error);
quipu_status quipu_sampler_create(const quipu_model *model,
                                  const quipu_sampler_options *options,
                                  quipu_sampler **sampler,
                                  quipu_error **error);
quipu_status quipu_sample(quipu_sampler *sampler,
                          const quipu_context *context,
                          quipu_token *token,
                          quipu_error **error);
quipu_status quipu_sample_logits(quipu_sampler *sampler,
                                 const float *logits,
                                 size_t count,
                                 quipu_token *token,
                                 quipu_error **error);
quipu_status quipu_sampler_set_history(quipu_sampler *sampler,
                                       const quipu_token *tokens,
                                       size_t count,
                                       quipu_error **error);
quipu_status quipu_sampler_accept(quipu_sampler *sampler,
                                  quipu_token token,
                                  quipu_error **error);
quipu_status quipu_sampler_constrain(quipu_sampler *sampler,
                                     const quipu_constraint *constraint,
                                     quipu_error **error);
quipu_status quipu_sampler_get_info(const quipu_sampler *sampler,
                                    quipu_sampler_info *info,
                                    size_t size,
                                    quipu_error **error);
quipu_status quipu_sampler_reset(quipu_sampler *sampler,
                                 quipu_error **error);
void quipu_sampler_free(quipu_sampler *sampler);
quipu_status quipu_log_probabilities(const float *logits,
                                     size_t count,
                                     quipu_token token,
                                     float *value,
                                     quipu_token *top_tokens,
                                     float *top_values,
                                     size_t top_count,
                                     quipu_error **error);
void quipu_detokenizer_options_init(quipu_detokenizer_options *options, size_t size);
quipu_status quipu_detokenizer_create(const quipu_model *model,
                                      const quipu_detokenizer_options *options,
                                      quipu_detokenizer **detokenizer,
                                      quipu_error **error);
quipu_status quipu_detokenize(quipu_detokenizer *detokenizer,
                              const quipu_token *tokens,
                              size_t token_count,
                              const char **text,
                              size_t *text_len,
                              quipu_error **error);
quipu_status quipu_detokenizer_finish(quipu_detokenizer *detokenizer,
                                      const char **text,
                                      size_t *text_len,
                                      quipu_error **error);
void quipu_detokenizer_free(quipu_detokenizer *detokenizer);
quipu_status quipu_token_get_bytes(const quipu_model *model,
                                   quipu_token token,
                                   const uint8_t **bytes,
                                   size_t *len,
                                   quipu_error **error);
quipu_bool quipu_token_ends_generation(const quipu_model *model, quipu_token token);
quipu_bool quipu_detokenizer_ends_generation(const quipu_detokenizer *detokenizer,
                                             quipu_token token);
quipu_status quipu_context_new_sequence(quipu_context *context,
                                        quipu_sequence *sequence,
                                        quipu_error **error);
quipu_status quipu_context_fork(quipu_context *context,
                                quipu_sequence *sequence,
                                quipu_error **error);
quipu_status quipu_context_select(quipu_context *context,
                                  quipu_sequence sequence,
                                  quipu_error **error);
quipu_status quipu_context_get_selected(const quipu_context *context,
                                        quipu_sequence *sequence,
                                        quipu_error **error);
quipu_status quipu_context_remove_sequence(quipu_context *context,
                                           quipu_sequence sequence,
                                           quipu_error **error);
quipu_status quipu_context_get_tokens(const quipu_context *context,
                                      const quipu_token **tokens,
                                      size_t *token_count,
                                      quipu_error **error);
quipu_status quipu_decode_many(quipu_context *context,
                               const quipu_sequence *sequences,
                               const quipu_token *const *tokens,
                               const size_t *token_counts,
                               size_t sequence_count,
                               const quipu_decode_options *options,
                               quipu_error **error);
quipu_status quipu_context_shift(quipu_context *context,
                                 size_t keep_count,
                                 size_t drop_count,
                                 size_t *dropped_count,
                                 quipu_error **error);
quipu_status quipu_context_save(quipu_context *context,
                                const char *path,
                                size_t path_len,
                                quipu_error **error);
quipu_status quipu_context_save_memory(quipu_context *context,
                                       quipu_buffer **state,
                                       quipu_error **error);
quipu_status quipu_context_restore(quipu_context *context,
                                   const char *path,
                                   size_t path_len,
                                   quipu_error **error);
quipu_status quipu_context_restore_memory(quipu_context *context,
                                          const void *state,
                                          size_t state_len,
                                          quipu_error **error);
void quipu_request_options_init(quipu_request_options *options, size_t size);
quipu_status quipu_submit(quipu_context *context,
                          const quipu_token *prompt,
                          size_t prompt_count,
                          const quipu_request_options *options,
                          quipu_reply **reply,
                          quipu_error **error);
quipu_status quipu_reply_next(quipu_reply *reply,
                              uint32_t timeout_ms,
                              quipu_event *event,
                              size_t event_size,
                              quipu_error **error);
quipu_status quipu_reply_get_summary(const quipu_reply *reply,
                                     quipu_summary *summary,
                                     size_t summary_size,
                                     quipu_error **error);
quipu_status quipu_reply_cancel(quipu_reply *reply, quipu_error **error);
quipu_status quipu_reply_pause(quipu_reply *reply, quipu_error **error);
quipu_status quipu_reply_resume(quipu_reply *reply, quipu_error **error);
void quipu_reply_free(quipu_reply *reply);
quipu_status quipu_context_cancel(quipu_context *context, quipu_error **error);
quipu_status quipu_context_pause(quipu_context *context, quipu_error **error);
quipu_status quipu_context_resume(quipu_context *context, quipu_error **error);
quipu_status quipu_context_set_rate_cap(quipu_context *context,
                                        float tokens_per_second,
                                        quipu_error **error);
quipu_status quipu_context_set_threads(quipu_context *context,
                                       uint32_t threads,
                                       uint32_t batch_threads,
                                       quipu_error **error);
quipu_status quipu_context_trim(quipu_context *context, quipu_trim level, quipu_error **error);
quipu_status quipu_context_warm_up(quipu_context *context, quipu_error **error);
quipu_status quipu_context_get_stats(const quipu_context *context,
                                     quipu_stats *stats,
                                     size_t stats_size,
                                     quipu_error **error);
void quipu_chat_options_init(quipu_chat_options *options, size_t size);
quipu_status quipu_conversation_create(quipu_context *context,
                                       const quipu_chat_options *options,
                                       quipu_conversation **conversation,
                                       quipu_error **error);
quipu_status quipu_conversation_set_options(quipu_conversation *conversation,
                                            const quipu_chat_options *options,
                                            quipu_error **error);
quipu_status quipu_conversation_send(quipu_conversation *conversation,
                                     const char *text,
                                     size_t text_len,
                                     quipu_reply **reply,
                                     quipu_error **error);
quipu_status quipu_conversation_send_json(quipu_conversation *conversation,
                                          const char *request,
                                          size_t request_len,
                                          quipu_reply **reply,
                                          quipu_error **error);
quipu_status quipu_conversation_add_tool_result(quipu_conversation *conversation,
                                                const char *call_id,
                                                size_t call_id_len,
                                                const char *result,
                                                size_t result_len,
                                                quipu_error **error);
quipu_status quipu_conversation_respond(quipu_conversation *conversation,
                                        quipu_reply **reply,
                                        quipu_error **error);
quipu_status quipu_conversation_edit(quipu_conversation *conversation,
                                     size_t index,
                                     const char *text,
                                     size_t text_len,
                                     quipu_reply **reply,
                                     quipu_error **error);
quipu_status quipu_conversation_regenerate(quipu_conversation *conversation,
                                           uint64_t seed,
                                           quipu_reply **reply,
                                           quipu_error **error);
quipu_status quipu_conversation_prepare(quipu_conversation *conversation,
                                        quipu_reply **reply,
                                        quipu_error **error);
quipu_status quipu_conversation_cancel(quipu_conversation *conversation, quipu_error **error);
void quipu_conversation_free(quipu_conversation *conversation);
quipu_status quipu_conversation_get_history(const quipu_conversation *conversation,
                                            quipu_buffer **messages,
                                            quipu_error **error);
quipu_status quipu_conversation_get_message_count(const quipu_conversation *conversation,
                                                  size_t *message_count,
                                                  quipu_error **error);
quipu_status quipu_conversation_set_history(quipu_conversation *conversation,
                                            const char *messages,
                                            size_t messages_len,
                                            quipu_error **error);
quipu_status quipu_conversation_add_message(quipu_conversation *conversation,
                                            const quipu_message *message,
                                            quipu_error **error);
quipu_status quipu_conversation_truncate(quipu_conversation *conversation,
                                         size_t message_count,
                                         quipu_error **error);
quipu_status quipu_conversation_clear(quipu_conversation *conversation, quipu_error **error);
quipu_status quipu_conversation_save(const quipu_conversation *conversation,
                                     const char *path,
                                     size_t path_len,
                                     quipu_error **error);
quipu_status quipu_conversation_save_memory(const quipu_conversation *conversation,
                                            quipu_buffer **saved,
                                            quipu_error **error);
quipu_status quipu_conversation_restore(quipu_conversation *conversation,
                                        const char *path,
                                        size_t path_len,
                                        quipu_restored *restored,
                                        size_t restored_size,
                                        quipu_error **error);
quipu_status quipu_conversation_restore_memory(quipu_conversation *conversation,
                                               const void *saved,
                                               size_t saved_len,
                                               quipu_restored *restored,
                                               size_t restored_size,
                                               quipu_error **error);
quipu_status quipu_chat_create(quipu_context *context,
                               const quipu_chat_options *options,
                               quipu_chat **chat,
                               quipu_error **error);
quipu_status quipu_chat_complete(const quipu_chat *chat,
                                 const char *request,
                                 size_t request_len,
                                 quipu_reply **reply,
                                 quipu_error **error);
quipu_status quipu_chat_complete_all(const quipu_chat *chat,
                                     const char *request,
                                     size_t request_len,
                                     quipu_reply **replies,
                                     size_t capacity,
                                     size_t *reply_count,
                                     quipu_error **error);
quipu_status quipu_chat_tokenize(const quipu_chat *chat,
                                 const char *request,
                                 size_t request_len,
                                 quipu_token *tokens,
                                 size_t capacity,
                                 size_t *token_count,
                                 quipu_error **error);
void quipu_chat_free(quipu_chat *chat);
quipu_status quipu_render_template(const quipu_model *model,
                                   const char *chat_template,
                                   size_t chat_template_len,
                                   const char *variables,
                                   size_t variables_len,
                                   quipu_buffer **text,
                                   quipu_error **error);
void quipu_answer_cache_options_init(quipu_answer_cache_options *options, size_t size);
quipu_status quipu_answer_cache_open(const char *path,
                                     size_t path_len,
                                     const quipu_answer_cache_options *options,
                                     quipu_answer_cache **cache,
                                     quipu_error **error);
quipu_status quipu_answer_cache_get_usage(const quipu_answer_cache *cache,
                                          quipu_answer_cache_usage *usage,
                                          size_t usage_size,
                                          quipu_error **error);
quipu_status quipu_answer_cache_list(const quipu_answer_cache *cache,
                                     size_t offset,
                                     size_t limit,
                                     quipu_buffer **answers,
                                     quipu_error **error);
quipu_status quipu_answer_cache_delete(quipu_answer_cache *cache,
                                       const char *key,
                                       size_t key_len,
                                       quipu_error **error);
quipu_status quipu_answer_cache_clear(quipu_answer_cache *cache, quipu_error **error);
void quipu_answer_cache_free(quipu_answer_cache *cache);
void quipu_embedder_options_init(quipu_embedder_options *options, size_t size);
quipu_status quipu_embedder_create(const quipu_model *model,
                                   const quipu_embedder_options *options,
                                   quipu_embedder **embedder,
                                   quipu_error **error);
quipu_status quipu_embedder_get_info(const quipu_embedder *embedder,
                                     quipu_embedder_info *info,
                                     size_t info_size,
                                     quipu_error **error);
void quipu_embedder_free(quipu_embedder *embedder);
void quipu_embed_options_init(quipu_embed_options *options, size_t size);
quipu_status quipu_embed(quipu_embedder *embedder,
                         const char *const *texts,
                         const size_t *text_lens,
                         size_t text_count,
                         const quipu_embed_options *options,
                         float *vectors,
                         size_t capacity,
                         size_t *token_counts,
                         quipu_error **error);
quipu_status quipu_embed_tokens(quipu_embedder *embedder,
                                const quipu_token *const *texts,
                                const size_t *text_lens,
                                size_t text_count,
                                const quipu_embed_options *options,
                                float *vectors,
                                size_t capacity,
                                size_t *token_counts,
                                quipu_error **error);
quipu_status quipu_embedder_tokenize(const quipu_embedder *embedder,
                                     const char *text,
                                     size_t text_len,
                                     const quipu_embed_options *options,
                                     quipu_token *tokens,
                                     size_t capacity,
                                     size_t *token_count,
                                     quipu_error **error);
void quipu_split_options_init(quipu_split_options *options, size_t size);
quipu_status quipu_split(const quipu_model *model,
                         const char *text,
                         size_t text_len,
                         const quipu_split_options *options,
                         size_t *starts,
                         size_t *ends,
                         size_t capacity,
                         size_t *passage_count,
                         quipu_error **error);
quipu_status quipu_embedder_split(const quipu_embedder *embedder,
                                  const char *text,
                                  size_t text_len,
                                  const quipu_split_options *options,
                                  const quipu_embed_options *embed_options,
                                  size_t *starts,
                                  size_t *ends,
                                  size_t capacity,
                                  size_t *passage_count,
                                  quipu_error **error);
void quipu_adapter_options_init(quipu_adapter_options *options, size_t size);
quipu_status quipu_adapter_load(const quipu_model *model,
                                const char *path,
                                size_t path_len,
                                const quipu_adapter_options *options,
                                quipu_adapter **adapter,
                                quipu_error **error);
quipu_status quipu_adapter_load_memory(const quipu_model *model,
                                       const quipu_memory_part *parts,
                                       size_t part_count,
                                       const quipu_adapter_options *options,
                                       quipu_adapter **adapter,
                                       quipu_error **error);
quipu_status quipu_adapter_load_descriptors(const quipu_model *model,
                                            const quipu_file_part *parts,
                                            size_t part_count,
                                            const quipu_adapter_options *options,
                                            quipu_adapter **adapter,
                                            quipu_error **error);
quipu_status quipu_adapter_get_identity(const quipu_adapter *adapter,
                                        uint8_t *identity,
                                        quipu_error **error);
quipu_status quipu_context_set_adapters(quipu_context *context,
                                        const quipu_adapter *const *adapters,
                                        const float *scales,
                                        size_t adapter_count,
                                        quipu_error **error);
quipu_status quipu_embedder_set_adapters(quipu_embedder *embedder,
                                         const quipu_adapter *const *adapters,
                                         const float *scales,
                                         size_t adapter_count,
                                         quipu_error **error);
void quipu_adapter_free(quipu_adapter *adapter);
quipu_status quipu_plan_context(const quipu_model *model,
                                const quipu_context_options *options,
                                const quipu_adapter *const *adapters,
                                size_t adapter_count,
                                quipu_memory_plan *plan,
                                size_t plan_size,
                                quipu_error **error);
quipu_status quipu_plan_largest_context(const quipu_model *model,
                                        const quipu_context_options *options,
                                        const quipu_adapter *const *adapters,
                                        size_t adapter_count,
                                        quipu_memory_plan *plan,
                                        size_t plan_size,
                                        quipu_error **error);
quipu_status quipu_plan_embedder(const quipu_model *model,
                                 const quipu_embedder_options *options,
                                 const quipu_adapter *const *adapters,
                                 size_t adapter_count,
                                 quipu_memory_plan *plan,
                                 size_t plan_size,
                                 quipu_error **error);
uint64_t quipu_available_memory(void);
quipu_status quipu_context_get_placement(const quipu_context *context,
                                         quipu_placement **placement,
                                         quipu_error **error);
quipu_status quipu_embedder_get_placement(const quipu_embedder *embedder,
                                          quipu_placement **placement,
                                          quipu_error **error);
quipu_status quipu_plan_placement(const quipu_model *model,
                                  const quipu_context_options *options,
                                  quipu_placement **placement,
                                  quipu_error **error);
quipu_status quipu_plan_embedder_placement(const quipu_model *model,
                                           const quipu_embedder_options *options,
                                           quipu_placement **placement,
                                           quipu_error **error);
quipu_status quipu_placement_get_info(const quipu_placement *placement,
                                      quipu_placement_info *info,
                                      size_t info_size,
                                      quipu_error **error);
quipu_status quipu_placement_get_device(const quipu_placement *placement,
                                        size_t index,
                                        quipu_gpu_info *info,
                                        size_t info_size,
                                        quipu_error **error);
quipu_status quipu_placement_get_share(const quipu_placement *placement,
                                       size_t index,
                                       quipu_gpu_share *share,
                                       size_t share_size,
                                       quipu_error **error);
void quipu_placement_free(quipu_placement *placement);
quipu_status quipu_context_release_gpu(quipu_context *context,
                                       quipu_error **error);
quipu_status quipu_context_set_gpu(quipu_context *context,
                                   const quipu_gpu_options *options,
                                   quipu_error **error);
quipu_status quipu_embedder_set_gpu(quipu_embedder *embedder,
                                    const quipu_gpu_options *options,
                                    quipu_error **error);
void quipu_quantize_options_init(quipu_quantize_options *options, size_t size);
quipu_status quipu_quantize(const char *input,
                            size_t input_len,
                            const char *output,
                            size_t output_len,
                            const char *mix,
                            size_t mix_len,
                            const quipu_quantize_options *options,
                            quipu_error **error);
quipu_status quipu_quantize_get_size(const char *input,
                                     size_t input_len,
                                     const char *mix,
                                     size_t mix_len,
                                     const quipu_quantize_options *options,
                                     uint64_t *size,
                                     quipu_error **error);
#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
#endif  /* QUIPU_H */
