// Quipu runs GGUF language models on the device.
// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Generated from src/capi by cbindgen: change the Rust source, not this file.
//
// The library is for 64-bit processors. These rules hold for every function.
//
// Errors.    A call that can fail returns a quipu_status, and leaves its handles as they were when
//            it fails. Its last argument, `error`, may be NULL. Otherwise it receives NULL on
//            success, or an error that you own and pass to quipu_error_free.
// Handles.   You own each handle that you are given, and free it once. A handle keeps alive what
//            it was made from, so free them in any order. Freeing NULL does nothing. Free a handle
//            only after every call that was given it has returned, on every thread.
// Pointers.  A NULL where a value is needed is an error. An array or a text may be NULL if its
//            length is 0. Any other pointer must be valid for its type and length. The library
//            keeps no pointer after the call returns, unless the function says so.
// Text.      UTF-8, with its length in bytes. Text from the library also ends with a NUL, which
//            the length does not count.
// Structs.   Each starts with its size, and later versions only append fields. Set one up with its
//            _init function, passing sizeof, then change what you need. NULL options mean the
//            defaults (for a sampler, the model's own). The fields missing from an older, shorter
//            struct are as _init sets them. Fields that this library does not know, and `reserved`
//            ones, must be zero.
// Threads.   No handle is tied to a thread. Where a function says "one thread at a time", a second
//            such call on the handle does not wait, and gets QUIPU_ERROR_BUSY.
// Floats.    A call works in the default floating-point mode (round to nearest, subnormals kept, no
//            traps) whatever your thread's is, and puts yours back before it returns.
// Callbacks. None is needed. They must return normally, with no exception and no longjmp. They run
//            in the default floating-point mode.

#ifndef QUIPU_H
#define QUIPU_H

#include <stddef.h>
#include <stdint.h>

/// Lifts a limit on tokens or time.
#define QUIPU_NO_LIMIT UINT32_MAX

/// The version of this header. It rises by one with each release that adds to it.
#define QUIPU_ABI_VERSION 1

/// The bytes of a model's or an adapter's identity.
#define QUIPU_IDENTITY_LEN 32

/// Every layer, and the output.
#define QUIPU_GPU_LAYERS_ALL UINT32_MAX

/// As many layers as fit, or none if a short measurement finds the CPU faster.
#define QUIPU_GPU_LAYERS_AUTO 4294967294

/// Asks for a new seed for each reply.
#define QUIPU_SEED_RANDOM UINT64_MAX

/// As repeat_last_n or dry_last_n, looks back on every token.
#define QUIPU_ALL_HISTORY UINT32_MAX

/// A LoRA adapter: low-rank changes to one model's weights. It never changes, and any number of
/// that model's contexts and embedders may apply it at once.
typedef struct quipu_adapter quipu_adapter;

/// A file of finished replies, which are replayed when all that decides a reply is the same again.
/// Threads and processes may share it.
typedef struct quipu_answer_cache quipu_answer_cache;

/// Bytes or a text that the library made for you.
typedef struct quipu_buffer quipu_buffer;

/// Answers requests in the JSON of OpenAI's chat completions, and remembers no messages. Threads may
/// share it, and its replies may run at once.
typedef struct quipu_chat quipu_chat;

/// A compiled grammar, which any number of samplers and threads may share.
typedef struct quipu_constraint quipu_constraint;

/// The cache and the threads that a model generates with. It runs your decodes on your thread, and
/// requests and conversations on its own.
typedef struct quipu_context quipu_context;

/// A history of messages that the model replies to. Any thread may use it, and many conversations
/// may share a context. While its reply runs, a call that would change it gets QUIPU_ERROR_BUSY.
typedef struct quipu_conversation quipu_conversation;

/// Turns a stream of tokens into whole characters.
typedef struct quipu_detokenizer quipu_detokenizer;

/// The memory and threads that turn texts into vectors.
typedef struct quipu_embedder quipu_embedder;

/// A failure: its status, and a message that names the cause.
typedef struct quipu_error quipu_error;

/// The Vulkan devices, as they were when the list was made.
typedef struct quipu_gpu_list quipu_gpu_list;

/// A model's weights, vocabulary and metadata. It never changes, and threads may share it.
typedef struct quipu_model quipu_model;

/// Where the layers of a context or an embedder were when you asked, and why.
typedef struct quipu_placement quipu_placement;

/// A request that is under way, and the events that wait for you. If you stop pulling them, only
/// this reply waits, though it has not ended.
typedef struct quipu_reply quipu_reply;

/// Chooses the tokens of a reply.
typedef struct quipu_sampler quipu_sampler;

/// Threads that any contexts and embedders can share, whatever their models. Their passes take
/// turns, in the order that they were asked for.
typedef struct quipu_team quipu_team;

/// QUIPU_OK or a QUIPU_ERROR_ code. Later versions may add codes.
typedef int32_t quipu_status;

/// One of the QUIPU_LOG_ levels.
typedef uint32_t quipu_log_level;

/// Receives one message, with no newline at its end. The text lasts until the callback returns.
/// It runs on any thread, one call at a time, and must not call the library.
typedef void (*quipu_log_callback)(void *user_data,
                                   quipu_log_level level,
                                   const char *text,
                                   size_t text_len);

/// 0 is false and anything else is true. The library gives 0 or 1.
typedef uint32_t quipu_bool;

/// Hears how much of a long call is done, from 0 to 1, on the thread that called. Return true to
/// go on, or false to fail the call with QUIPU_ERROR_CANCELLED.
typedef quipu_bool (*quipu_progress_callback)(void *user_data, float fraction);

/// Options for loading a model. Every default is 0.
typedef struct {
    uint32_t struct_size;
    /// Copies a file into memory. Otherwise it is mapped, and you must not change it or cut it
    /// short while it is in use.
    quipu_bool no_mmap;
    /// Keeps the weights in RAM. If the system refuses, a warning is logged and the load goes on.
    quipu_bool mlock;
    /// Loads only the metadata and the vocabulary, and ignores all options but `pre_tokenizer`.
    /// Such a model can tokenize, but cannot make a context.
    quipu_bool vocab_only;
    quipu_progress_callback progress;
    void *progress_user_data;
    /// How a BPE vocabulary splits text, such as "llama-bpe". Other vocabularies ignore it.
    /// Default: the file's tokenizer.ggml.pre, which older files lack.
    const char *pre_tokenizer;
    size_t pre_tokenizer_len;
    /// Reads and checks only the header, which is all that the file need have, and ignores the
    /// options that `vocab_only` does. Such a model can tokenize and have its memory planned, but
    /// cannot make a context.
    quipu_bool header_only;
    uint32_t reserved;
} quipu_model_options;

/// Hears that the library has finished with some memory. It runs on any thread, and must not call
/// the library.
typedef void (*quipu_release_callback)(void *user_data);

/// A GGUF file, or one part of a split one, in your memory. It may have any alignment.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    const void *data;
    size_t len;
    /// May be NULL.
    quipu_release_callback release;
    void *release_user_data;
} quipu_memory_part;

/// A GGUF file, or one part of a split one, within an open regular file.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    /// A file descriptor, or on Windows a HANDLE. Default: -1, which is none.
    int64_t descriptor;
    /// Where the part starts, at any byte. Default: 0.
    uint64_t offset;
    /// Its size in bytes. Default: 0, which is the rest of the file.
    uint64_t len;
} quipu_file_part;

/// One of the QUIPU_VALUE_ types. Later versions may add types.
typedef uint32_t quipu_value_type;

/// A metadata value and its key. The fields that do not suit its type are 0. The model owns the
/// texts, which last until you free its handle.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    quipu_value_type value_type;
    const char *key;
    size_t key_len;
    /// Set for an integer of either type, if it fits: writers differ over signs.
    uint64_t uint_value;
    /// Likewise.
    int64_t int_value;
    /// Set for any number.
    double float_value;
    const char *text;
    size_t text_len;
    size_t array_len;
    quipu_value_type element_type;
    quipu_bool bool_value;
} quipu_metadata_value;

/// A token's index in the model's vocabulary.
typedef uint32_t quipu_token;

/// One of the QUIPU_POOLING_ ways in which the states of a text's tokens become one vector.
typedef uint32_t quipu_pooling;

/// What quipu_model_get_info tells.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    uint32_t reserved;
    /// The family, such as "llama". It lasts until you free the model's handle.
    const char *architecture;
    size_t architecture_len;
    /// The number of tokens, and so of logits in a row.
    size_t vocab_size;
    /// The number of tokens that the model was trained to see at once.
    size_t trained_context_len;
    /// The width of the hidden state.
    size_t embedding_len;
    size_t layer_count;
    /// The number of metadata entries.
    size_t metadata_count;
    uint64_t parameter_count;
    /// The size of the tensors as they are stored.
    uint64_t weight_bytes;
    /// The start token, or QUIPU_TOKEN_NONE.
    quipu_token bos_token;
    /// The end token, or QUIPU_TOKEN_NONE. Others may end a reply too: see
    /// quipu_token_ends_generation.
    quipu_token eos_token;
    /// Whether it is of a kind that gives logits. Not so if it only embeds, or is `vocab_only`.
    quipu_bool can_generate;
    /// How the file says to pool. A model that says so was made for embedding.
    quipu_pooling pooling;
} quipu_model_info;

/// Options for quipu_tokenize.
typedef struct {
    uint32_t struct_size;
    /// Adds the start and end tokens, if the model asks for them. Default: true.
    quipu_bool add_special;
    /// Reads text such as "<|im_end|>" as the special token. Leave it off for users' text.
    /// Default: false.
    quipu_bool parse_special;
} quipu_tokenize_options;

/// One turn of a conversation.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    /// Usually "system", "user" or "assistant".
    const char *role;
    size_t role_len;
    const char *content;
    size_t content_len;
} quipu_message;

/// Options for quipu_tokenize_messages.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    /// A template's name, such as "chatml", or its Jinja source. Default: the model's own.
    const char *source;
    size_t source_len;
} quipu_template_options;

/// One of the QUIPU_THREAD_PRIORITY_ levels.
typedef uint32_t quipu_thread_priority;

/// Options for quipu_team_create. The priority and affinity apply to the team's threads and to its
/// contexts' schedulers, and never to a thread of yours.
typedef struct {
    uint32_t struct_size;
    /// The most threads of a pass, with the one that calls. No more run than there are processors.
    /// Default: 0, which is the physical cores, of which generation leaves out the little ones.
    uint32_t threads;
    /// If the system refuses it, a warning is logged. Default: QUIPU_THREAD_PRIORITY_INHERITED.
    quipu_thread_priority priority;
    /// How long a thread with nothing to do stays awake, up to a second. Default: 500.
    uint32_t spin_microseconds;
    /// The processors that the threads may run on, numbered from 0. On Apple's systems they are
    /// ignored with a warning. Default: none, which means no restriction.
    const uint32_t *affinity;
    size_t affinity_count;
} quipu_team_options;

/// A function of another type, cast to this one so that this header needs none of Vulkan's.
typedef void (*quipu_function)(void);

/// One of the QUIPU_GPU_TILES_ ways in which a GPU multiplies many tokens.
typedef uint32_t quipu_gpu_tiles;

/// Part of the options of a context or an embedder. In every field, 0 asks for the default.
///
/// If there is no usable GPU, or it fails, the CPU does the work and the quipu_placement says why.
/// A device that is not there is an error, and so is a number of layers that does not fit.
typedef struct {
    uint32_t struct_size;
    /// How many of the last layers, of which the output is one, or a QUIPU_GPU_LAYERS_ constant.
    /// More than there are means all. Default: none, and no driver is opened.
    uint32_t layers;
    /// The most bytes to take of each device. Default: for QUIPU_GPU_LAYERS_AUTO, what is free less
    /// a quarter or 1 GiB, whichever is smaller, and otherwise all that the device has.
    uint64_t memory_budget;
    /// Indexes in a quipu_gpu_list. The devices share the layers in this order, in proportion to
    /// their memory. Default: the first discrete GPU, or else the first that is not software.
    const uint32_t *devices;
    size_t device_count;
    /// In place of `devices`: 16 bytes of Vulkan's deviceUUID for each.
    const uint8_t *device_uuids;
    size_t device_uuid_count;
    /// Where to keep compiled shaders, the results of checks, and a marker by which the launch after
    /// a driver's crash stays on the CPU. It is made if need be. Default: nothing is written.
    const char *folder;
    size_t folder_len;
    /// Your own vkGetInstanceProcAddr, as for a bundled MoltenVK. It must work until you have freed
    /// all that you made with it. Default: the system's loader.
    quipu_function get_instance_proc_addr;
    /// Keeps the experts of a mixture on the CPU. Default: false.
    quipu_bool experts_on_cpu;
    /// Asks the driver to put other work, such as your renderer's, first. Default: false.
    quipu_bool low_priority;
    /// The milliseconds to keep each submission under, from 1. Default: a pass of several tokens
    /// aims for 100, and one token is one submission.
    float submission_ms;
    /// Default: QUIPU_GPU_TILES_BEST.
    quipu_gpu_tiles tiles;
} quipu_gpu_options;

/// One of the QUIPU_GPU_ kinds. Later versions may add kinds.
typedef uint32_t quipu_gpu_kind;

/// What quipu_gpu_list_get and quipu_placement_get_device tell. Its texts last until you free what
/// it came from.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    /// Its place in a quipu_gpu_list. UINT32_MAX in a plan that was made without a device.
    uint32_t index;
    quipu_gpu_kind kind;
    /// The QUIPU_GPU_TILES_ ways that it has, as bits.
    uint32_t tiles;
    /// Vulkan's deviceUUID.
    uint8_t uuid[16];
    /// The bytes in its largest heap, with those of the system's that an integrated GPU may use.
    uint64_t memory;
    /// Those of them that were free, or all if its driver does not say.
    uint64_t available;
    const char *name;
    size_t name_len;
    /// Why it cannot be used, or "".
    const char *lack;
    size_t lack_len;
} quipu_gpu_info;

/// One of the QUIPU_ROPE_SCALING_ methods, which stretch a model past its trained length.
typedef uint32_t quipu_rope_scaling;

/// One of the QUIPU_CACHE_ types, in which keys and values are kept.
typedef uint32_t quipu_cache_type;

/// Options for quipu_context_create. In every field but `snapshots`, 0 asks for the default.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    /// The most bytes that the weights, the tokenizer, the cache and the scratch may take, as
    /// quipu_plan_context counts them. Whatever would pass it is QUIPU_ERROR_OUT_OF_MEMORY, before
    /// anything is allocated. Default: no limit.
    uint64_t memory_budget;
    /// The most tokens in a sequence or a request. Default: the trained length, capped at 4,096.
    size_t context_len;
    /// The most tokens in one pass, which trades memory for prompt speed. Default: 512.
    size_t batch_len;
    /// Threads for generating, your own included. Default: the physical cores, without little ones.
    uint32_t threads;
    /// Threads for prompts, your own included. Default: `threads` if set, or else every core.
    /// Both counts are upper limits: no more threads run than the process has processors.
    uint32_t batch_threads;
    /// Default: the model's.
    quipu_rope_scaling rope_scaling;
    /// RoPE's base frequency. Default: the model's.
    float rope_base;
    /// How many times the trained length is stretched. Default: the model's.
    float rope_factor;
    /// The length that YaRN stretches from. Default: the model's.
    uint32_t yarn_original_len;
    /// An instruction set to use, such as "scalar", "avx2" or "neon". The logits are the same
    /// with any. One that the processor lacks is an error. Default: the set that the environment
    /// variable QUIPU_ISA names, under the same rule, or else the fastest.
    const char *isa;
    size_t isa_len;
    /// Default: QUIPU_CACHE_F16.
    quipu_cache_type key_type;
    /// Default: QUIPU_CACHE_F16.
    quipu_cache_type value_type;
    /// How many sequences or requests are computed together. Any more take turns. Default: 1.
    uint32_t parallel;
    /// How many earlier points are kept, from which sliding-window and recurrent layers can
    /// resume. Default: 4.
    uint32_t snapshots;
    /// Threads to share with other contexts, which the context keeps alive. Default: its own.
    const quipu_team *team;
    /// A small model with the same vocabulary, whose guesses speed replies up and change no token.
    /// The context keeps it alive. Default: none.
    const quipu_model *draft_model;
    /// The most tokens in a guess. Default: 16.
    uint32_t draft_len;
    /// Guesses that text which is already in the context will come again. Default: false.
    quipu_bool ngram_drafts;
    /// Default: every layer runs on the CPU.
    const quipu_gpu_options *gpu;
} quipu_context_options;

/// What quipu_context_get_info tells.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    /// How many sequences or requests are computed together.
    uint32_t parallel;
    /// The most tokens in a sequence or a request.
    size_t context_len;
    size_t batch_len;
    /// As at creation. quipu_context_get_stats tells the counts now.
    uint32_t threads;
    uint32_t batch_threads;
    /// The instruction set in use. The text lasts until you free the context.
    const char *isa;
    size_t isa_len;
} quipu_context_info;

/// Options for quipu_decode.
typedef struct {
    uint32_t struct_size;
    /// How many of the last tokens get a row of logits, from 0 to all of them. Default: 1.
    uint32_t logits_rows;
} quipu_decode_options;

/// What the text of a grammar is.
typedef uint32_t quipu_grammar_kind;

/// How tokens are chosen. The defaults and the meanings are llama.cpp's, and so is the order: logit
/// bias, penalties, DRY, top-k, typical, top-p, min-p, XTC, then temperature.
typedef struct {
    uint32_t struct_size;
    /// Divides the logits. 0 takes the likeliest token that the filters leave. Default: 0.8.
    float temperature;
    /// Keeps this many of the likeliest tokens. 0 keeps all. Default: 40.
    uint32_t top_k;
    /// Keeps the fewest tokens whose probabilities add up to this. 1 keeps all. Default: 0.95.
    float top_p;
    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all. Default: 0.05.
    float min_p;
    /// Selects one of several independent replies that share a seed. Default: 0.
    uint32_t choice;
    /// A seed gives the same tokens on every platform. Default: QUIPU_SEED_RANDOM.
    uint64_t seed;
    /// Keeps the tokens whose surprise is nearest the average, up to this total probability.
    /// Default: 1, which keeps all.
    float typical_p;
    /// Divides a recent token's logit, or multiplies it if it is negative. Default: 1.
    float repeat_penalty;
    /// Is taken from a recent token's logit once for each time that the token came. Default: 0.
    float frequency_penalty;
    /// Is taken from a recent token's logit once. Default: 0.
    float presence_penalty;
    /// How many tokens count as recent for those three. Default: 64.
    uint32_t repeat_last_n;
    /// DRY takes dry_multiplier * dry_base ^ (length - dry_allowed_length) from the logit of a token
    /// that would lengthen a repeated run. Default: 0, which turns it off.
    float dry_multiplier;
    /// Default: 1.75.
    float dry_base;
    /// Default: 2.
    uint32_t dry_allowed_length;
    /// How many tokens DRY looks back on. Default: 64.
    uint32_t dry_last_n;
    /// The chance that XTC drops all but the least likely of the tokens whose probability reaches
    /// xtc_threshold. Default: 0.
    float xtc_probability;
    /// Default: 0.1.
    float xtc_threshold;
    /// 1 or 2 puts that version of Mirostat in the place of everything but the logit bias and the
    /// temperature. Default: 0.
    uint32_t mirostat;
    /// The surprise that Mirostat aims for, in bits. Default: 5.
    float mirostat_tau;
    /// How fast Mirostat corrects itself. Default: 0.1.
    float mirostat_eta;
    /// Texts that no run of DRY's reaches across. Default: NULL, which means a line break, a colon,
    /// a double quote and an asterisk. For none, give any other pointer and a count of 0.
    const char *const *dry_breakers;
    const size_t *dry_breaker_lens;
    size_t dry_breaker_count;
    /// Tokens, and an amount to add to the logit of each. -INFINITY bans a token. Default: none.
    const quipu_token *logit_bias_tokens;
    const float *logit_bias_values;
    size_t logit_bias_count;
} quipu_sampler_options;

/// Where a sampler's reply stands.
typedef struct {
    uint32_t struct_size;
    /// The text is a whole match of the constraint, or there is none. A reply that stops while this
    /// is false was cut off.
    quipu_bool is_complete;
    /// The seed that reproduces this reply.
    uint64_t seed;
    /// The constraint allows only an end token now, so you may stop without decoding again.
    quipu_bool must_end;
    uint32_t reserved;
} quipu_sampler_info;

/// Options for quipu_detokenizer_create.
typedef struct {
    uint32_t struct_size;
    /// Spells out special tokens such as "<|im_end|>", which otherwise give no text.
    /// Default: false.
    quipu_bool show_special;
    /// The tokens start a text rather than continue one, so drop the space that a SentencePiece
    /// vocabulary puts before the first word. Default: false.
    quipu_bool whole_text;
} quipu_detokenizer_options;

/// Names one list of tokens in a context. A context never gives the same number twice.
///
/// Decoding, sampling, truncating, shifting and saving act on the selected sequence. Each may be as
/// long as the context. They share the cache, and one that loses its place there is computed again.
typedef uint64_t quipu_sequence;

/// Options for quipu_submit.
typedef struct {
    uint32_t struct_size;
    /// The most tokens in the reply. 0 only computes the prompt, for later requests to reuse.
    /// Default: QUIPU_NO_LIMIT.
    uint32_t max_tokens;
    /// The request takes a fresh copy of its options and its constraint, so you may go on using it.
    /// Submitting waits for any call on it, and meanwhile its other calls get QUIPU_ERROR_BUSY.
    /// Default: the settings that the model's file recommends.
    const quipu_sampler *sampler;
    /// Texts that end the reply. No part of one is shown. Default: none.
    const char *const *stop;
    const size_t *stop_lens;
    size_t stop_count;
    /// Lengths at which later prompts are likely to branch off from this one, such as the end of a
    /// system prompt. Sliding-window and recurrent layers can then resume there. Default: none.
    const size_t *checkpoints;
    size_t checkpoint_count;
    /// Requests with a higher number go first, and overtake running ones. Default: 0.
    int32_t priority;
    /// Uses the context's drafts, if it has any. Default: true.
    quipu_bool speculate;
    /// A reply that fills the context goes on, by dropping half of what follows the first `keep`
    /// tokens. Default: false, which ends it with QUIPU_FINISH_CONTEXT_FULL.
    quipu_bool shift;
    uint32_t keep;
    /// Gives each token's log-probability in the events. Default: false.
    quipu_bool log_probabilities;
    /// Gives those of this many of the likeliest tokens too, up to 128. Default: 0.
    uint32_t top_count;
    /// Spells out special tokens such as "<|im_start|>". Default: false.
    quipu_bool show_special;
    /// Goes on past the tokens that end a reply. Default: false.
    quipu_bool ignore_end;
} quipu_request_options;

/// One of the QUIPU_EVENT_ kinds. Later versions may add kinds, which you should skip.
typedef uint32_t quipu_event_kind;

/// One of the QUIPU_FINISH_ reasons. Later versions may add reasons.
typedef uint32_t quipu_finish;

/// What quipu_reply_next gives. The fields that do not suit its kind are 0, and such texts are "".
/// The reply owns all that it points to, which lasts until your next pull from the reply.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    quipu_event_kind kind;
    /// TEXT and REASONING: whole characters. It may be empty.
    const char *text;
    size_t text_len;
    /// TEXT and REASONING: the tokens chosen since the last event. A chat leaves out those of a tool
    /// call, and those that follow its last text, such as the end token.
    const quipu_token *tokens;
    size_t token_count;
    /// One for each token, if you asked for them, and otherwise NULL.
    const float *log_probabilities;
    /// For each token, a row of the `top_count` that were likeliest, from the first. Where fewer
    /// were possible, it is filled up with QUIPU_TOKEN_NONE.
    const quipu_token *top_tokens;
    /// Their log-probabilities.
    const float *top_log_probabilities;
    size_t top_count;
    /// TOOL_CALL: what to give quipu_conversation_add_tool_result. A call's three texts last until
    /// you free the reply.
    const char *call_id;
    size_t call_id_len;
    const char *tool_name;
    size_t tool_name_len;
    /// A JSON object.
    const char *arguments;
    size_t arguments_len;
    /// PROGRESS: the tokens in the prompt.
    size_t prompt_total;
    /// How many of those are done.
    size_t prompt_done;
    /// How many of those were found in the cache.
    size_t prompt_reused;
    /// DONE: why the reply ended. quipu_reply_get_summary tells more.
    quipu_finish finish;
    uint32_t reserved;
} quipu_event;

/// What quipu_reply_get_summary tells. Its texts last until you free the reply.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    quipu_finish finish;
    /// The seed that gives this reply again.
    uint64_t seed;
    /// The wait for other requests.
    double queue_seconds;
    double prompt_seconds;
    double generation_seconds;
    size_t prompt_tokens;
    /// How many of those were found in the cache, and not computed.
    size_t reused_tokens;
    /// With any reasoning, and the token that ended the reply.
    size_t generated_tokens;
    size_t reasoning_tokens;
    /// The tokens that drafts guessed.
    size_t drafted_tokens;
    /// How many of those were right.
    size_t accepted_tokens;
    /// The tokens that shifting dropped.
    size_t dropped_tokens;
    /// The old messages that were left out of the prompt to make it fit.
    size_t dropped_messages;
    /// The reply ended before it met its constraint, or inside a tool call.
    quipu_bool cut_off;
    /// The reply was replayed from the answer cache.
    quipu_bool from_answer_cache;
    /// The reply's key in the answer cache, or "".
    const char *answer_key;
    size_t answer_key_len;
    /// Why the answer cache could not be used, or "". That never stops a reply.
    const char *answer_cache_error;
    size_t answer_cache_error_len;
    /// The kind of that error, or QUIPU_OK.
    quipu_status answer_cache_status;
    uint32_t reserved;
} quipu_summary;

/// One of the QUIPU_TRIM_ levels. Each gives back what those before it do, and more.
typedef uint32_t quipu_trim;

/// What quipu_context_get_stats tells. The totals count from the context's creation.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    quipu_bool paused;
    /// The bytes of the cache that hold something.
    uint64_t cache_bytes;
    /// The total of passes through the model.
    uint64_t passes;
    /// The total time in those passes.
    double pass_seconds;
    /// The total of tokens that went through the model.
    uint64_t computed_tokens;
    /// The total of tokens that were found in the cache instead.
    uint64_t reused_tokens;
    /// The total of tokens in replies.
    uint64_t generated_tokens;
    /// The total of tokens that drafts guessed.
    uint64_t drafted_tokens;
    /// The total of guesses that were right.
    uint64_t accepted_tokens;
    /// The requests that are running or waiting.
    size_t requests;
    /// The tokens that the current or last decode was given.
    size_t decode_total;
    /// How many of those are done.
    size_t decode_done;
    /// How many of those were found in the cache.
    size_t decode_reused;
    /// The threads for generating, as they are now.
    uint32_t threads;
    /// The threads for prompts, as they are now.
    uint32_t batch_threads;
} quipu_stats;

/// One of the QUIPU_WHEN_FULL_ policies, for a conversation that outgrows the context.
typedef uint32_t quipu_when_full;

/// Options for a conversation or a chat. `request` reaches every setting that has no field here.
typedef struct {
    uint32_t struct_size;
    /// The most tokens in a reply. Default: QUIPU_NO_LIMIT.
    uint32_t max_tokens;
    /// The system message. Default: NULL, which is none.
    const char *system;
    size_t system_len;
    /// A template's name, such as "chatml", or its Jinja source. Default: the model's own.
    const char *chat_template;
    size_t chat_template_len;
    /// Settings for every reply, such as "tools", "stop" and "chat_template_kwargs": the JSON of a
    /// request without its "messages". They override the fields here. Default: none.
    const char *request;
    size_t request_len;
    /// Its `choice` must be 0. Default: the settings that the model's file recommends.
    const quipu_sampler_options *sampler;
    /// It is kept open for as long as it is needed. Default: none.
    const quipu_answer_cache *answer_cache;
    /// The schema, expression or grammar that `grammar_kind` needs.
    const char *grammar;
    size_t grammar_len;
    /// The form that each reply must have, after any reasoning. Default: 0, which is any.
    quipu_grammar_kind grammar_kind;
    /// Default: QUIPU_WHEN_FULL_FAIL.
    quipu_when_full when_full;
    /// Replies with a higher number go first, and overtake running ones. Default: 0.
    int32_t priority;
    /// Lets a request have fields that mean nothing here, which are otherwise an error.
    /// Default: false.
    quipu_bool ignore_unknown_fields;
} quipu_chat_options;

/// What restoring a conversation found.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    uint32_t reserved;
    size_t message_count;
    /// The tokens that the next turn need not compute.
    size_t cached_tokens;
    /// Why the next turn has to compute the history again, as after a change of model, or else "".
    /// It lasts until you restore the conversation again or free it.
    const char *recompute_reason;
    size_t recompute_reason_len;
} quipu_restored;

/// Options for quipu_answer_cache_open. In every field, 0 asks for the default.
typedef struct {
    uint32_t struct_size;
    /// A missing file is QUIPU_ERROR_IO, and is not made. Default: false.
    quipu_bool must_exist;
    /// The answers that have gone unused for longest make room. Default: 64 MiB.
    uint64_t max_bytes;
    /// How long after it was stored an answer expires. Default: never.
    uint64_t max_age_seconds;
} quipu_answer_cache_options;

/// What quipu_answer_cache_get_usage tells.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t answer_count;
    /// What counts against `max_bytes`.
    uint64_t bytes;
} quipu_answer_cache_usage;

/// Options for quipu_embedder_create. In every field, 0 asks for the default.
typedef struct {
    uint32_t struct_size;
    /// Default: the model's. A model that has none, as those made for generating do, needs one.
    quipu_pooling pooling;
    /// The most tokens in a text. More than the trained length means that length. Default: 4,096.
    size_t token_limit;
    /// The tokens that are packed into one pass, which changes no vector. Default: 512.
    size_t batch_len;
    /// Your own included, and no more than the process has processors. Default: the physical cores.
    uint32_t threads;
    uint32_t reserved;
    /// As in quipu_context_options.
    const char *isa;
    size_t isa_len;
    /// As in quipu_context_options.
    const quipu_team *team;
    /// As in quipu_context_options.
    const quipu_gpu_options *gpu;
} quipu_embedder_options;

/// What quipu_embedder_get_info tells. Its texts last until you free the embedder.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    quipu_pooling pooling;
    /// The floats in a whole vector. It need not be the model's `embedding_len`.
    size_t vector_len;
    /// The most tokens in a text, counting its prefix and special tokens.
    size_t token_limit;
    size_t batch_len;
    uint32_t threads;
    uint32_t reserved;
    const char *isa;
    size_t isa_len;
    /// What QUIPU_PREFIX_QUERY puts before a text, which may be nothing.
    const char *query_prefix;
    size_t query_prefix_len;
    /// What QUIPU_PREFIX_DOCUMENT puts before a text, which may be nothing.
    const char *document_prefix;
    size_t document_prefix_len;
} quipu_embedder_info;

/// One of the QUIPU_PREFIX_ kinds. Many models tell queries from documents by a prefix.
typedef uint32_t quipu_prefix;

/// Options for quipu_embed.
typedef struct {
    uint32_t struct_size;
    /// What goes before each text. Default: QUIPU_PREFIX_NONE.
    quipu_prefix prefix;
    /// Only for QUIPU_PREFIX_CUSTOM.
    const char *custom_prefix;
    size_t custom_prefix_len;
    /// Keeps only this many of each vector's first floats. Default: 0, which is all.
    size_t dimensions;
    /// Scales each vector to length 1, after any dimensions are dropped. Default: true.
    quipu_bool normalize;
    /// Cuts a text that is past the token limit, and keeps its closing token. Default: false.
    quipu_bool truncate;
    /// It is called before each pass through the model, and at the end. Default: none.
    quipu_progress_callback progress;
    void *progress_user_data;
} quipu_embed_options;

/// Options for quipu_split and quipu_embedder_split.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
    /// The most tokens in a passage, without special ones. Default: 0, which is as many as the
    /// trained length leaves room for.
    size_t max_tokens;
    /// The most tokens that a passage repeats from the one before. Default: 0.
    size_t overlap_tokens;
} quipu_split_options;

/// Options for loading an adapter. There are none yet, so pass NULL.
typedef struct {
    uint32_t struct_size;
    uint32_t reserved;
} quipu_adapter_options;

/// The bytes that a model and one context take when the context is full.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    uint32_t reserved;
    /// The tokens that the context holds.
    uint64_t context_len;
    /// The tensors of the model, its draft and its adapters. Those of a mapped file are clean
    /// memory, which the system can drop and read again.
    uint64_t weights;
    /// The tokenizer's tables, of which this is an estimate.
    uint64_t tokenizer;
    /// Keys, values and recurrent states. It is taken as the context fills.
    uint64_t cache;
    /// All else that the context takes: what passes work in, the logits and the threads.
    uint64_t scratch;
    /// The sum of those four, which is what a memory budget is held against.
    uint64_t total;
    /// What the cache grows by for each token of a long context.
    uint64_t cache_per_token;
} quipu_memory_plan;

/// What quipu_placement_get_info tells. Its text lasts until you free the placement.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    /// How many of the last layers are on GPUs, of which the output is one.
    uint32_t gpu_layers;
    /// The devices that have any.
    size_t device_count;
    /// Why it is so, or "" if it is simply what you asked for.
    const char *reason;
    size_t reason_len;
} quipu_placement_info;

/// What one device holds, without adapters. Its memory budget is held against the sum of the bytes.
typedef struct {
    /// How many bytes the library filled. It zeroes the rest.
    uint32_t struct_size;
    uint32_t layers;
    /// The bytes of their matrices.
    uint64_t weights;
    /// Of their keys, values and recurrent states, which is all taken at the start.
    uint64_t cache;
    /// At most all else.
    uint64_t scratch;
} quipu_gpu_share;

/// Options for quantizing. Every default is 0.
typedef struct {
    uint32_t struct_size;
    /// Default: the physical cores. The output does not depend on it.
    uint32_t threads;
    /// Lets tensors that are already quantized be quantized again, which adds the two errors.
    quipu_bool allow_requantize;
    /// Gives every matrix the mix's usual type.
    quipu_bool uniform;
    /// Keeps output.weight as it is.
    quipu_bool leave_output;
    /// Writes a split model in as many parts, whose names end like -00001-of-00003.gguf.
    quipu_bool keep_split;
    /// The path of an importance matrix, in either of llama.cpp's formats. Default: none.
    const char *importance_path;
    size_t importance_path_len;
    /// Rules such as "attn_(q|k)=q8_0", with white space between them. The first whose regular
    /// expression is found in a matrix's name decides its type.
    const char *tensor_types;
    size_t tensor_types_len;
    /// It is called several times a second. After a cancel no file is left.
    quipu_progress_callback progress;
    void *progress_user_data;
} quipu_quantize_options;

/// The call succeeded.
#define QUIPU_OK 0

/// An argument is NULL, out of range or does not suit the model.
#define QUIPU_ERROR_INVALID_ARGUMENT 1

/// The system could not open, read, map or write a file.
#define QUIPU_ERROR_IO 2

/// A file is not GGUF at all.
#define QUIPU_ERROR_NOT_GGUF 3

/// A file ends before its contents do.
#define QUIPU_ERROR_TRUNCATED 4

/// A file contradicts itself or its format.
#define QUIPU_ERROR_MALFORMED 5

/// A file or an option needs something that this library lacks.
#define QUIPU_ERROR_UNSUPPORTED 6

/// The system refused memory or a thread.
#define QUIPU_ERROR_OUT_OF_MEMORY 7

/// The tokens do not fit in the context, or a text is past an embedder's limit.
#define QUIPU_ERROR_CONTEXT_FULL 8

/// You asked to stop.
#define QUIPU_ERROR_CANCELLED 9

/// Another call or a running reply is using the handle. Try again when that has ended.
#define QUIPU_ERROR_BUSY 10

/// A fault in the library. Free the handle that the call was using.
#define QUIPU_ERROR_INTERNAL 11

/// The result does not fit in your buffer. The function says how to know the size that it needs.
#define QUIPU_ERROR_BUFFER_TOO_SMALL 12

/// Nothing has that name.
#define QUIPU_ERROR_NOT_FOUND 13

/// A failure that no call could report.
#define QUIPU_LOG_ERROR 1

/// Something works, but not as you asked.
#define QUIPU_LOG_WARNING 2

/// What was loaded and chosen.
#define QUIPU_LOG_INFO 3

/// Detail for bug reports.
#define QUIPU_LOG_DEBUG 4

/// An unsigned integer of any width.
#define QUIPU_VALUE_UINT 1

/// A signed integer of any width.
#define QUIPU_VALUE_INT 2

/// A floating-point number of any width.
#define QUIPU_VALUE_FLOAT 3

/// True or false.
#define QUIPU_VALUE_BOOL 4

/// Text. Bytes in the file that are not UTF-8 appear as U+FFFD.
#define QUIPU_VALUE_TEXT 5

/// A list of values of one type.
#define QUIPU_VALUE_ARRAY 6

/// Stands for a token that the model does not have.
#define QUIPU_TOKEN_NONE UINT32_MAX

/// A model that names no pooling, or options that leave the choice to the model.
#define QUIPU_POOLING_UNSPECIFIED 0

/// The mean of all the tokens.
#define QUIPU_POOLING_MEAN 1

/// The first token, which BERT calls CLS.
#define QUIPU_POOLING_FIRST 2

/// The last token.
#define QUIPU_POOLING_LAST 3

/// Whatever a new thread gets.
#define QUIPU_THREAD_PRIORITY_INHERITED 0

/// Nice 19, QOS_CLASS_BACKGROUND or THREAD_PRIORITY_LOWEST.
#define QUIPU_THREAD_PRIORITY_BACKGROUND 1

/// Nice 5, QOS_CLASS_UTILITY or THREAD_PRIORITY_BELOW_NORMAL.
#define QUIPU_THREAD_PRIORITY_LOW 2

/// Nice 0, QOS_CLASS_DEFAULT or THREAD_PRIORITY_NORMAL.
#define QUIPU_THREAD_PRIORITY_NORMAL 3

/// Nice -5, QOS_CLASS_USER_INITIATED or THREAD_PRIORITY_ABOVE_NORMAL.
#define QUIPU_THREAD_PRIORITY_HIGH 4

/// The way that the environment variable QUIPU_GPU_TILES names, or else the best that works.
#define QUIPU_GPU_TILES_BEST 0

/// In 32-bit floats, which every device can.
#define QUIPU_GPU_TILES_FLOATS 1

/// In dot products of bytes.
#define QUIPU_GPU_TILES_DOT 2

/// In cooperative matrices.
#define QUIPU_GPU_TILES_MATRIX 4

/// It is virtual, or does not say.
#define QUIPU_GPU_OTHER 0

/// It has memory of its own.
#define QUIPU_GPU_DISCRETE 1

/// It shares the system's memory.
#define QUIPU_GPU_INTEGRATED 2

/// The CPU imitates it, slowly. It is used only if you name it.
#define QUIPU_GPU_SOFTWARE 3

/// 16 bits for each number.
#define QUIPU_CACHE_F16 0

/// 8.5 bits.
#define QUIPU_CACHE_Q8_0 1

/// 4.5 bits.
#define QUIPU_CACHE_Q4_0 2

/// Whichever method the file names.
#define QUIPU_ROPE_SCALING_MODEL 0

/// No stretching.
#define QUIPU_ROPE_SCALING_NONE 1

/// Positions are divided by the factor.
#define QUIPU_ROPE_SCALING_LINEAR 2

/// YaRN.
#define QUIPU_ROPE_SCALING_YARN 3

/// Any JSON value. There is no text.
#define QUIPU_GRAMMAR_JSON 1

/// Any JSON object. There is no text.
#define QUIPU_GRAMMAR_JSON_OBJECT 2

/// A JSON Schema.
#define QUIPU_GRAMMAR_JSON_SCHEMA 3

/// A regular expression, which must match the whole reply.
#define QUIPU_GRAMMAR_REGEX 4

/// A grammar in llama.cpp's notation, with a rule named root.
#define QUIPU_GRAMMAR_GBNF 5

/// The sequence that a new context has, and has selected.
#define QUIPU_SEQUENCE_FIRST 0

/// What a call that fails gives for a sequence.
#define QUIPU_SEQUENCE_NONE UINT64_MAX

/// Nothing came in time.
#define QUIPU_EVENT_NONE 0

/// More of the prompt is computed.
#define QUIPU_EVENT_PROGRESS 1

/// More of the reply.
#define QUIPU_EVENT_TEXT 2

/// More of the model's reasoning, which is not part of the reply's text.
#define QUIPU_EVENT_REASONING 3

/// A whole call of one of your tools.
#define QUIPU_EVENT_TOOL_CALL 4

/// The last event. Every reply has exactly one, however it ends.
#define QUIPU_EVENT_DONE 5

/// The model ended its reply, or a constraint allowed no more.
#define QUIPU_FINISH_END 1

/// A stop string came.
#define QUIPU_FINISH_STOP_STRING 2

/// The model waits for the results of its tool calls.
#define QUIPU_FINISH_TOOL_CALLS 3

/// The reply has `max_tokens`.
#define QUIPU_FINISH_MAX_TOKENS 4

/// The reply filled the context.
#define QUIPU_FINISH_CONTEXT_FULL 5

/// You cancelled it.
#define QUIPU_FINISH_CANCELLED 6

/// It failed, and the pull that gave its last event gave the error.
#define QUIPU_FINISH_FAILED 7

/// Scratch memory and unused parts of the cache. Nothing has to be computed again.
#define QUIPU_TRIM_SCRATCH 1

/// What is cached only in case a later prompt starts the same way.
#define QUIPU_TRIM_IDLE 2

/// The whole cache.
#define QUIPU_TRIM_ALL 3

/// A prompt that does not fit is QUIPU_ERROR_CONTEXT_FULL, and a reply that fills the context ends
/// with QUIPU_FINISH_CONTEXT_FULL.
#define QUIPU_WHEN_FULL_FAIL 0

/// Whole old turns are left out of the prompt, and the reply's summary counts their messages. The
/// system message stays, and the history keeps everything.
#define QUIPU_WHEN_FULL_DROP_OLD_TURNS 1

/// The same, and a reply that still fills the context goes on by shifting it.
#define QUIPU_WHEN_FULL_SHIFT 2

/// Nothing goes before a text.
#define QUIPU_PREFIX_NONE 0

/// The model's prefix for what is searched for, if it has one.
#define QUIPU_PREFIX_QUERY 1

/// The model's prefix for what is searched, if it has one.
#define QUIPU_PREFIX_DOCUMENT 2

/// Your `custom_prefix`.
#define QUIPU_PREFIX_CUSTOM 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/// The QUIPU_ABI_VERSION that the library was built with. It has everything in a header of that
/// version or lower. Any thread may call this.
uint32_t quipu_abi_version(void);

/// The library's release, such as "0.1.0". The text is static, and `len` may be NULL. Any thread
/// may call this.
const char *quipu_version(size_t *len);

/// The status that the failed call returned, or QUIPU_OK for NULL. Any thread may call this.
quipu_status quipu_error_status(const quipu_error *error);

/// A line of English that names the cause, or "" for NULL. It is for people, and its wording may
/// change. The error owns the text, and `len` may be NULL. Any thread may call this.
const char *quipu_error_message(const quipu_error *error, size_t *len);

/// Frees an error and its message. Any thread may call this.
void quipu_error_free(quipu_error *error);

/// Sends the whole process's messages of `max_level` or more severe to `callback`. NULL turns
/// them off, which is how the library starts, and then `max_level` is ignored.
///
/// The library keeps `callback` and `user_data` until you replace them. Once this returns, the
/// old callback is not running and never runs again. Any thread may call this.
///
/// A Rust program that links the crate and has set a logger for `log` gets the messages there,
/// and QUIPU_ERROR_UNSUPPORTED here.
quipu_status quipu_set_log_callback(quipu_log_callback callback,
                                    void *user_data,
                                    quipu_log_level max_level,
                                    quipu_error **error);

/// The buffer's bytes, or "" for NULL. A NUL follows them. They last until you free the buffer, and
/// `len` may be NULL. Any thread may call this.
const char *quipu_buffer_data(const quipu_buffer *buffer, size_t *len);

/// Frees a buffer. Any thread may call this.
void quipu_buffer_free(quipu_buffer *buffer);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_model_options_init(quipu_model_options *options, size_t size);

/// Loads a GGUF file. For a split model give the first part, and the others are found beside it.
/// The path is UTF-8, or on Unix any bytes that name a file.
///
/// You own the model and pass it to quipu_model_free. `*model` is NULL on failure. Any thread may
/// call this.
quipu_status quipu_model_load(const char *path,
                              size_t path_len,
                              const quipu_model_options *options,
                              quipu_model **model,
                              quipu_error **error);

/// Sets your `part` to an empty one. Pass its sizeof. Any thread may call this.
void quipu_memory_part_init(quipu_memory_part *part, size_t size);

/// As quipu_model_load, from memory: one part, or all of a split model's in order.
///
/// The bytes are used in place. Keep them unchanged until the model and everything made from it
/// is freed. A part's `release` is called exactly once, when the library has finished with that
/// part, which may be before this returns. If the load fails it is never called, and the memory
/// is yours again.
quipu_status quipu_model_load_memory(const quipu_memory_part *parts,
                                     size_t part_count,
                                     const quipu_model_options *options,
                                     quipu_model **model,
                                     quipu_error **error);

/// Sets your `part` to the defaults. Pass its sizeof. Any thread may call this.
void quipu_file_part_init(quipu_file_part *part, size_t size);

/// As quipu_model_load, from open files such as an uncompressed Android asset: one part, or all of
/// a split model's in order.
///
/// The descriptors stay yours, and you may close them once this returns. Their file positions do
/// not move.
quipu_status quipu_model_load_descriptors(const quipu_file_part *parts,
                                          size_t part_count,
                                          const quipu_model_options *options,
                                          quipu_model **model,
                                          quipu_error **error);

/// Fills your `value` with the metadata at `key`, such as "general.name", or gives
/// QUIPU_ERROR_NOT_FOUND. Pass its sizeof as `value_size`. Any thread may call this.
quipu_status quipu_model_get_metadata(const quipu_model *model,
                                      const char *key,
                                      size_t key_len,
                                      quipu_metadata_value *value,
                                      size_t value_size,
                                      quipu_error **error);

/// As quipu_model_get_metadata, for the entry at `index` in the file's order. The model's info has
/// their number.
quipu_status quipu_model_get_metadata_at(const quipu_model *model,
                                         size_t index,
                                         quipu_metadata_value *value,
                                         size_t value_size,
                                         quipu_error **error);

/// As quipu_model_get_metadata, for element `index` of the array at `key`. The first call for an
/// array decodes all of it, into memory that the model's handle keeps. An element that is itself an
/// array shows only its length and type.
quipu_status quipu_model_get_metadata_element(const quipu_model *model,
                                              const char *key,
                                              size_t key_len,
                                              size_t index,
                                              quipu_metadata_value *value,
                                              size_t value_size,
                                              quipu_error **error);

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. Any thread may
/// call this.
quipu_status quipu_model_get_info(const quipu_model *model,
                                  quipu_model_info *info,
                                  size_t info_size,
                                  quipu_error **error);

/// Writes QUIPU_IDENTITY_LEN bytes that stand for the model's contents: a hash of its metadata, its
/// table of tensors and samples spread through every tensor. Its path and parts make no difference.
/// The first call reads a few kilobytes of each tensor, so a `header_only` model has none. Any
/// thread may call this.
quipu_status quipu_model_get_identity(const quipu_model *model,
                                      uint8_t *identity,
                                      quipu_error **error);

/// Brings the weights in from the disk, so that the first pass does not wait for them. `progress`
/// may be NULL. Any thread may call this, even while the model's contexts are working.
quipu_status quipu_model_warm_up(const quipu_model *model,
                                 quipu_progress_callback progress,
                                 void *progress_user_data,
                                 quipu_error **error);

/// Frees your handle and the text that it lent you. The weights stay until everything made from
/// the model is freed too. Any thread may call this, even while its contexts are working.
void quipu_model_free(quipu_model *model);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_tokenize_options_init(quipu_tokenize_options *options, size_t size);

/// Writes the text's tokens to your buffer, which has room for `capacity`, and their number to
/// `*token_count`. If they do not fit, only the number is written and the status is
/// QUIPU_ERROR_BUFFER_TOO_SMALL, so a NULL buffer of capacity 0 measures the text. Any thread may
/// call this.
quipu_status quipu_tokenize(const quipu_model *model,
                            const char *text,
                            size_t text_len,
                            const quipu_tokenize_options *options,
                            quipu_token *tokens,
                            size_t capacity,
                            size_t *token_count,
                            quipu_error **error);

/// Sets your `message` to an empty one. Pass its sizeof. Any thread may call this.
void quipu_message_init(quipu_message *message, size_t size);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_template_options_init(quipu_template_options *options, size_t size);

/// Lays out a conversation with the chat template, and gives the prompt for the assistant's next
/// turn. Nothing in a message becomes a special token or one of the template's markers. Your buffer
/// is used as in quipu_tokenize. Any thread may call this.
quipu_status quipu_tokenize_messages(const quipu_model *model,
                                     const quipu_message *messages,
                                     size_t message_count,
                                     const quipu_template_options *options,
                                     quipu_token *tokens,
                                     size_t capacity,
                                     size_t *token_count,
                                     quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_team_options_init(quipu_team_options *options, size_t size);

/// Starts a team, whose threads sleep until there is work. Name it in the options of contexts and
/// embedders, which otherwise each start their own.
///
/// You own the team and pass it to quipu_team_free. `*team` is NULL on failure. Any thread may call
/// this.
quipu_status quipu_team_create(const quipu_team_options *options,
                               quipu_team **team,
                               quipu_error **error);

/// The most threads of a pass, with the one that calls, or 0 for NULL. Any thread may call this.
uint32_t quipu_team_size(const quipu_team *team);

/// From the next pass on, none on this team uses more than `threads`. 0 lifts the limit. Results
/// do not change. Any thread may call this, even while the team is working.
quipu_status quipu_team_set_thread_limit(quipu_team *team, uint32_t threads, quipu_error **error);

/// Frees your handle. The threads end once everything that uses the team is freed too. Any thread
/// may call this, even while the team is working.
void quipu_team_free(quipu_team *team);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_gpu_options_init(quipu_gpu_options *options, size_t size);

/// Opens the drivers and lists their devices. You own the list and pass it to quipu_gpu_list_free.
/// Of `options`, only `get_instance_proc_addr` counts. With no Vulkan, in the system or in this
/// build, it fails with QUIPU_ERROR_UNSUPPORTED. Any thread may call this.
quipu_status quipu_gpu_list_create(const quipu_gpu_options *options,
                                   quipu_gpu_list **list,
                                   quipu_error **error);

/// The number of devices, or 0 for NULL. Any thread may call this.
size_t quipu_gpu_list_count(const quipu_gpu_list *list);

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. Any thread may call
/// this.
quipu_status quipu_gpu_list_get(const quipu_gpu_list *list,
                                size_t index,
                                quipu_gpu_info *info,
                                size_t info_size,
                                quipu_error **error);

/// Frees a list. Any thread may call this.
void quipu_gpu_list_free(quipu_gpu_list *list);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_context_options_init(quipu_context_options *options, size_t size);

/// Makes an empty context, which you own and pass to quipu_context_free. It keeps the model
/// alive. A model that cannot generate is an error. `*context` is NULL on failure. Any thread may
/// call this.
quipu_status quipu_context_create(const quipu_model *model,
                                  const quipu_context_options *options,
                                  quipu_context **context,
                                  quipu_error **error);

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. Any thread may
/// call this, at any time.
quipu_status quipu_context_get_info(const quipu_context *context,
                                    quipu_context_info *info,
                                    size_t info_size,
                                    quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_decode_options_init(quipu_decode_options *options, size_t size);

/// Appends one or more tokens to the selected sequence and computes the logits that follow them.
/// The library does the batching, and reuses what the cache has. If they do not all fit, none is
/// taken: QUIPU_ERROR_CONTEXT_FULL.
///
/// It works on your thread until it is done. While replies run, it gets QUIPU_ERROR_BUSY. If it
/// fails or is cancelled, the sequence keeps its tokens, but perhaps only its last row of logits.
/// One thread at a time may use the context.
quipu_status quipu_decode(quipu_context *context,
                          const quipu_token *tokens,
                          size_t token_count,
                          const quipu_decode_options *options,
                          quipu_error **error);

/// Lends the logits of the selected sequence's last decode: `*count` floats, in one row of
/// `vocab_size` for each token that got one. It is an error if there are none.
///
/// The context owns them. They last until you decode, even if that fails, or change any of its
/// sequences, set its adapters or free it. One thread at a time may use the context.
quipu_status quipu_context_get_logits(const quipu_context *context,
                                      const float **logits,
                                      size_t *count,
                                      quipu_error **error);

/// Tells how many tokens the selected sequence has. One thread at a time may use the context.
quipu_status quipu_context_get_token_count(const quipu_context *context,
                                           size_t *token_count,
                                           quipu_error **error);

/// Keeps the selected sequence's first `token_count` tokens, which must not be more than it has,
/// and forgets the rest. If any are forgotten, so are the logits. With recurrent or sliding-window
/// layers, the next decode may have to compute some of the kept tokens again. One thread at a time
/// may use the context.
quipu_status quipu_context_truncate(quipu_context *context,
                                    size_t token_count,
                                    quipu_error **error);

/// Empties the selected sequence. One thread at a time may use the context.
quipu_status quipu_context_clear(quipu_context *context, quipu_error **error);

/// Frees your handle, with its sequences and logits. Its replies and conversations go on, even if it
/// was paused, and its threads end once those are freed too. Any thread may call this. No other call
/// may be using the handle.
void quipu_context_free(quipu_context *context);

/// Compiles a grammar for the model's vocabulary. You own the result and pass it to
/// quipu_constraint_free. A grammar that is malformed, unsupported or matches nothing is an error
/// that gives the keyword or the position. `*constraint` is NULL on failure. The first call for a
/// model also indexes its vocabulary. Any thread may call this.
quipu_status quipu_constraint_create(const quipu_model *model,
                                     quipu_grammar_kind kind,
                                     const char *text,
                                     size_t text_len,
                                     quipu_constraint **constraint,
                                     quipu_error **error);

/// As quipu_constraint_create, for a reply that is exactly one of `count` texts.
quipu_status quipu_constraint_create_choices(const quipu_model *model,
                                             const char *const *choices,
                                             const size_t *choice_lens,
                                             size_t count,
                                             quipu_constraint **constraint,
                                             quipu_error **error);

/// Frees a constraint. Samplers that have it go on using it. Any thread may call this.
void quipu_constraint_free(quipu_constraint *constraint);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_sampler_options_init(quipu_sampler_options *options, size_t size);

/// Sets your `options` to what the model's file recommends, and to the defaults where it does not.
/// Pass their sizeof. Any thread may call this.
quipu_status quipu_sampler_options_init_for_model(const quipu_model *model,
                                                  quipu_sampler_options *options,
                                                  size_t size,
                                                  quipu_error **error);

/// Makes a sampler for the model's vocabulary, which you own and pass to quipu_sampler_free.
/// NULL options mean those that the model's file recommends. It never chooses a token that the file
/// suppresses. `*sampler` is NULL on failure. Any thread may call this.
quipu_status quipu_sampler_create(const quipu_model *model,
                                  const quipu_sampler_options *options,
                                  quipu_sampler **sampler,
                                  quipu_error **error);

/// Chooses the token that follows the context's last one. Pass it to quipu_decode to go on. One
/// thread at a time may use the sampler, and one the context.
quipu_status quipu_sample(quipu_sampler *sampler,
                          const quipu_context *context,
                          quipu_token *token,
                          quipu_error **error);

/// Chooses a token from a row of `vocab_size` logits that you give, such as an edited copy of the
/// context's. -INFINITY bans a token. One thread at a time may use the sampler.
quipu_status quipu_sample_logits(quipu_sampler *sampler,
                                 const float *logits,
                                 size_t count,
                                 quipu_token *token,
                                 quipu_error **error);

/// Replaces the tokens that the penalties and DRY look back on: give it the prompt. Each token that
/// is sampled or accepted is added to them. One thread at a time may use the sampler.
quipu_status quipu_sampler_set_history(quipu_sampler *sampler,
                                       const quipu_token *tokens,
                                       size_t count,
                                       quipu_error **error);

/// Takes a token that you chose, in place of sampling one. A sampled token needs no such call. It is
/// an error if the constraint forbids the token. One thread at a time may use the sampler.
quipu_status quipu_sampler_accept(quipu_sampler *sampler,
                                  quipu_token token,
                                  quipu_error **error);

/// Makes the tokens from now on follow a constraint from its beginning, or frees them if it is NULL.
/// You may call this in mid-reply. The constraint must have been made for the same vocabulary. One
/// thread at a time may use the sampler.
quipu_status quipu_sampler_constrain(quipu_sampler *sampler,
                                     const quipu_constraint *constraint,
                                     quipu_error **error);

/// Fills your `info`. Pass its sizeof. One thread at a time may use the sampler.
quipu_status quipu_sampler_get_info(const quipu_sampler *sampler,
                                    quipu_sampler_info *info,
                                    size_t size,
                                    quipu_error **error);

/// Starts a new reply with no history, and with a new seed unless the options gave one. A constraint
/// starts again. One thread at a time may use the sampler.
quipu_status quipu_sampler_reset(quipu_sampler *sampler,
                                 quipu_error **error);

/// Frees a sampler. Any thread may call this.
void quipu_sampler_free(quipu_sampler *sampler);

/// Gives the natural logarithm of `token`'s probability under a row of `count` logits, and the
/// `top_count` likeliest tokens with theirs, in order. `top_count` is from 0 to 128. Where there are
/// fewer tokens than that, the rest are QUIPU_TOKEN_NONE and -INFINITY. Any thread may call this.
quipu_status quipu_log_probabilities(const float *logits,
                                     size_t count,
                                     quipu_token token,
                                     float *value,
                                     quipu_token *top_tokens,
                                     float *top_values,
                                     size_t top_count,
                                     quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_detokenizer_options_init(quipu_detokenizer_options *options, size_t size);

/// Makes a detokenizer, which you own and pass to quipu_detokenizer_free. It keeps the model
/// alive. `*detokenizer` is NULL on failure. Any thread may call this.
quipu_status quipu_detokenizer_create(const quipu_model *model,
                                      const quipu_detokenizer_options *options,
                                      quipu_detokenizer **detokenizer,
                                      quipu_error **error);

/// Adds tokens to the stream, and lends the characters that they complete, which may be none. The
/// start of a character is held back until the rest comes. Invalid bytes become U+FFFD.
///
/// The detokenizer owns the text, which lasts until your next call on it. One thread at a time may
/// use the detokenizer.
quipu_status quipu_detokenize(quipu_detokenizer *detokenizer,
                              const quipu_token *tokens,
                              size_t token_count,
                              const char **text,
                              size_t *text_len,
                              quipu_error **error);

/// Ends the stream and starts a new one. Lends U+FFFD if it ended inside a character, and
/// otherwise "". Ownership and threads are as for quipu_detokenize.
quipu_status quipu_detokenizer_finish(quipu_detokenizer *detokenizer,
                                      const char **text,
                                      size_t *text_len,
                                      quipu_error **error);

/// Frees a detokenizer and its text. Any thread may call this.
void quipu_detokenizer_free(quipu_detokenizer *detokenizer);

/// Lends the bytes that one token stands for, as for showing log-probabilities. They may be part of a
/// character, and no NUL follows them. A special token gives its marker. They last until you free the
/// model's handle. Any thread may call this.
quipu_status quipu_token_get_bytes(const quipu_model *model,
                                   quipu_token token,
                                   const uint8_t **bytes,
                                   size_t *len,
                                   quipu_error **error);

/// Whether the model ends its reply with this token. It is false for a NULL model and for a token
/// outside the vocabulary. Any thread may call this.
quipu_bool quipu_token_ends_generation(const quipu_model *model, quipu_token token);

/// As quipu_token_ends_generation, for a reply loop that has no handle to the model. Any thread may
/// call this, even during another call on the detokenizer, whose text it leaves alone.
quipu_bool quipu_detokenizer_ends_generation(const quipu_detokenizer *detokenizer,
                                             quipu_token token);

/// Adds an empty sequence, and does not select it. One thread at a time may use the context.
quipu_status quipu_context_new_sequence(quipu_context *context,
                                        quipu_sequence *sequence,
                                        quipu_error **error);

/// Adds a copy of the selected sequence, with its last logits, and does not select it. The two
/// share their memory for as far as they agree. Only a shifted sequence may have to be computed
/// first, as for quipu_context_save. One thread at a time may use the context.
quipu_status quipu_context_fork(quipu_context *context,
                                quipu_sequence *sequence,
                                quipu_error **error);

/// Makes later calls act on `sequence`. One thread at a time may use the context.
quipu_status quipu_context_select(quipu_context *context,
                                  quipu_sequence sequence,
                                  quipu_error **error);

/// Tells which sequence is selected. One thread at a time may use the context.
quipu_status quipu_context_get_selected(const quipu_context *context,
                                        quipu_sequence *sequence,
                                        quipu_error **error);

/// Forgets a sequence, which must not be the selected one. One thread at a time may use the
/// context.
quipu_status quipu_context_remove_sequence(quipu_context *context,
                                           quipu_sequence sequence,
                                           quipu_error **error);

/// Lends the selected sequence's tokens. The context owns them, and they last until you change any
/// of its sequences or free it. One thread at a time may use the context.
quipu_status quipu_context_get_tokens(const quipu_context *context,
                                      const quipu_token **tokens,
                                      size_t *token_count,
                                      quipu_error **error);

/// As quipu_decode, for `sequence_count` different sequences, of which `parallel` go through the
/// model together. `tokens[i]` has the `token_counts[i]` tokens for `sequences[i]`. Either all are
/// taken or none. Each sequence keeps the logits after its last token: select it to sample. With
/// more than one sequence, `logits_rows` must be 0 or 1.
quipu_status quipu_decode_many(quipu_context *context,
                               const quipu_sequence *sequences,
                               const quipu_token *const *tokens,
                               const size_t *token_counts,
                               size_t sequence_count,
                               const quipu_decode_options *options,
                               quipu_error **error);

/// Makes room in the selected sequence by dropping at least `drop_count` tokens after its first
/// `keep_count`, and tells how many went. Most of what follows them is not computed again, so later
/// logits differ from those of a sequence that never had them. One thread at a time may use the
/// context.
quipu_status quipu_context_shift(quipu_context *context,
                                 size_t keep_count,
                                 size_t drop_count,
                                 size_t *dropped_count,
                                 quipu_error **error);

/// Writes the selected sequence and its cache to a file, which takes its name only when it is
/// whole. The path is as for quipu_model_load. While replies run, it gets QUIPU_ERROR_BUSY.
///
/// What the cache has lost of the sequence is computed first. A paused context cannot do that, and
/// gives QUIPU_ERROR_BUSY: so save before you trim. One thread at a time may use the context.
quipu_status quipu_context_save(quipu_context *context,
                                const char *path,
                                size_t path_len,
                                quipu_error **error);

/// As quipu_context_save, to a buffer that you own and pass to quipu_buffer_free. `*state` is NULL
/// on failure.
quipu_status quipu_context_save_memory(quipu_context *context,
                                       quipu_buffer **state,
                                       quipu_error **error);

/// Replaces the selected sequence with a saved one, which then goes on with the same logits.
///
/// A state from another model, adapters, cache type, RoPE setting or number of GPU layers is
/// QUIPU_ERROR_INVALID_ARGUMENT. A damaged one is QUIPU_ERROR_TRUNCATED or QUIPU_ERROR_MALFORMED, and
/// one in a later format QUIPU_ERROR_UNSUPPORTED.
///
/// If another version of the library saved it, only the model and adapters must be the same. Its
/// tokens are then computed again as by quipu_decode, which a paused context refuses with
/// QUIPU_ERROR_BUSY. One thread at a time may use the context.
quipu_status quipu_context_restore(quipu_context *context,
                                   const char *path,
                                   size_t path_len,
                                   quipu_error **error);

/// As quipu_context_restore, from `state_len` bytes, which stay yours.
quipu_status quipu_context_restore_memory(quipu_context *context,
                                          const void *state,
                                          size_t state_len,
                                          quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_request_options_init(quipu_request_options *options, size_t size);

/// Starts continuing a prompt, and returns at once. The context's own thread computes whatever part
/// of the prompt is not in the cache, then the reply, together with any other requests. The tokens
/// are those that a loop of quipu_sample and quipu_decode would give. A prompt that is longer than
/// the context is QUIPU_ERROR_CONTEXT_FULL.
///
/// You own the reply, pull its events with quipu_reply_next, and pass it to quipu_reply_free.
/// `*reply` is NULL on failure. Until every reply has ended, QUIPU_ERROR_BUSY comes from the calls
/// that compute on your thread, and from those that fork, shift or restore a sequence or set the
/// adapters. Any thread may call this, at any time.
quipu_status quipu_submit(quipu_context *context,
                          const quipu_token *prompt,
                          size_t prompt_count,
                          const quipu_request_options *options,
                          quipu_reply **reply,
                          quipu_error **error);

/// Fills your `event` with the reply's next one: pass its sizeof as `event_size`. It waits for up
/// to `timeout_ms`, which may be 0 or QUIPU_NO_LIMIT, and then gives QUIPU_EVENT_NONE.
///
/// If the reply fails, one call gives both QUIPU_EVENT_DONE and the error. Cancelling is no
/// failure. A pull after QUIPU_EVENT_DONE is an error. One thread at a time may pull from a reply.
quipu_status quipu_reply_next(quipu_reply *reply,
                              uint32_t timeout_ms,
                              quipu_event *event,
                              size_t event_size,
                              quipu_error **error);

/// Fills your `summary` once QUIPU_EVENT_DONE has been pulled: pass its sizeof as `summary_size`.
/// Any thread may call this.
quipu_status quipu_reply_get_summary(const quipu_reply *reply,
                                     quipu_summary *summary,
                                     size_t summary_size,
                                     quipu_error **error);

/// Stops the reply, even in the middle of its prompt, and does not wait for that. The events that
/// it has made can still be pulled, and then QUIPU_EVENT_DONE. A reply that has already ended stays
/// as it is. Any thread may call this, even while another waits in quipu_reply_next.
quipu_status quipu_reply_cancel(quipu_reply *reply, quipu_error **error);

/// Stops computing this reply until you resume or cancel it. Others go on. Any thread may call
/// this, even while another waits in quipu_reply_next.
quipu_status quipu_reply_pause(quipu_reply *reply, quipu_error **error);

/// Undoes quipu_reply_pause. Any thread may call this, even while another waits in
/// quipu_reply_next.
quipu_status quipu_reply_resume(quipu_reply *reply, quipu_error **error);

/// Cancels the reply if it is still running, waits until it has stopped, and frees it with all that
/// it lent you. Any thread may call this.
void quipu_reply_free(quipu_reply *reply);

/// Ends every reply that has been started, and makes a decode or warm-up in progress fail with
/// QUIPU_ERROR_CANCELLED. It does not wait for them, and later work is not affected. Any thread may
/// call this, at any time.
quipu_status quipu_context_cancel(quipu_context *context, quipu_error **error);

/// Stops all computing, even in the middle of a prompt, as when your app goes to the background.
/// Replies and decodes wait until you resume or cancel. Their results do not change. Any thread may
/// call this, at any time.
quipu_status quipu_context_pause(quipu_context *context, quipu_error **error);

/// Undoes quipu_context_pause, however often that was called. Any thread may call this, at any
/// time.
quipu_status quipu_context_resume(quipu_context *context, quipu_error **error);

/// Keeps each reply, running ones too, to this many tokens a second, and sleeps in between. 0 lifts
/// the cap. Any thread may call this, at any time.
quipu_status quipu_context_set_rate_cap(quipu_context *context,
                                        float tokens_per_second,
                                        quipu_error **error);

/// Changes the threads for generating and for prompts, from the next pass on, within the size of
/// the context's team. 0 goes back to the count at creation. Results do not change. Any thread may
/// call this, at any time.
quipu_status quipu_context_set_threads(quipu_context *context,
                                       uint32_t threads,
                                       uint32_t batch_threads,
                                       quipu_error **error);

/// Gives memory back to the system, and returns when it has. No sequence, reply or conversation
/// loses anything: what it needs is computed again, with the same result unless it was shifted. Any
/// thread may call this, at any time.
quipu_status quipu_context_trim(quipu_context *context, quipu_trim level, quipu_error **error);

/// As quipu_model_warm_up, for the context's model and any draft model. It works on your thread,
/// waits while the context is paused, and stops at quipu_context_cancel. Any thread may call this,
/// but while the context is working it gets QUIPU_ERROR_BUSY.
quipu_status quipu_context_warm_up(quipu_context *context, quipu_error **error);

/// Fills your `stats`, which need no setting up: pass their sizeof as `stats_size`. It never waits
/// for the model. Any thread may call this, at any time.
quipu_status quipu_context_get_stats(const quipu_context *context,
                                     quipu_stats *stats,
                                     size_t stats_size,
                                     quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_chat_options_init(quipu_chat_options *options, size_t size);

/// Makes a conversation, which you own and pass to quipu_conversation_free. It keeps the context
/// alive. A model with no chat template needs one in the options. `*conversation` is NULL on
/// failure. Any thread may call this.
quipu_status quipu_conversation_create(quipu_context *context,
                                       const quipu_chat_options *options,
                                       quipu_conversation **conversation,
                                       quipu_error **error);

/// Replaces the options for later turns. The system message changes only if they have one. Any
/// thread may call this.
quipu_status quipu_conversation_set_options(quipu_conversation *conversation,
                                            const quipu_chat_options *options,
                                            quipu_error **error);

/// Sends the user's message, and returns once the reply has started. Nothing in the text becomes a
/// special token or one of the template's markers.
///
/// You own the reply, pull its events with quipu_reply_next, and pass it to quipu_reply_free.
/// `*reply` is NULL on failure. The turn is in the history by the time of its last event, unless it
/// failed, was cancelled before any text or tool call (reasoning does not count), or had a
/// `max_tokens` of 0. Any thread may call this.
quipu_status quipu_conversation_send(quipu_conversation *conversation,
                                     const char *text,
                                     size_t text_len,
                                     quipu_reply **reply,
                                     quipu_error **error);

/// Sends a request in the JSON of OpenAI's chat completions. Its "messages" are added to the
/// history, and its other fields hold for this turn. The reply and the threads are as for
/// quipu_conversation_send.
quipu_status quipu_conversation_send_json(quipu_conversation *conversation,
                                          const char *request,
                                          size_t request_len,
                                          quipu_reply **reply,
                                          quipu_error **error);

/// Adds the result of one of the last reply's tool calls, once that reply has ended. After the last
/// result, call quipu_conversation_respond. Any thread may call this.
quipu_status quipu_conversation_add_tool_result(quipu_conversation *conversation,
                                                const char *call_id,
                                                size_t call_id_len,
                                                const char *result,
                                                size_t result_len,
                                                quipu_error **error);

/// Replies to the history as it stands, after you have added tool results or messages. The reply
/// and the threads are as for quipu_conversation_send.
quipu_status quipu_conversation_respond(quipu_conversation *conversation,
                                        quipu_reply **reply,
                                        quipu_error **error);

/// Replaces the text of the user's or tool's message at `index` in the history, drops all that
/// follows it, and replies. The reply and the threads are as for quipu_conversation_send.
quipu_status quipu_conversation_edit(quipu_conversation *conversation,
                                     size_t index,
                                     const char *text,
                                     size_t text_len,
                                     quipu_reply **reply,
                                     quipu_error **error);

/// Replaces the last reply with a new one, which never comes from the answer cache. `seed` is
/// usually QUIPU_SEED_RANDOM. The reply and the threads are as for quipu_conversation_send.
quipu_status quipu_conversation_regenerate(quipu_conversation *conversation,
                                           uint64_t seed,
                                           quipu_reply **reply,
                                           quipu_error **error);

/// Computes the system message, the tools and the history ahead of the next message, which you may
/// send without waiting. The reply has only progress and its last event, and freeing it stops the
/// work. The reply and the threads are as for quipu_conversation_send.
quipu_status quipu_conversation_prepare(quipu_conversation *conversation,
                                        quipu_reply **reply,
                                        quipu_error **error);

/// As quipu_reply_cancel, for the turn that is running, if there is one. Any thread may call this.
quipu_status quipu_conversation_cancel(quipu_conversation *conversation, quipu_error **error);

/// Frees a conversation, and cancels the turn that is running, whose reply you still free. Any
/// thread may call this.
void quipu_conversation_free(quipu_conversation *conversation);

/// Gives the history as the JSON of a request's "messages", with any system message first, and
/// without a turn that is still running. You own the buffer and pass it to quipu_buffer_free.
/// `*messages` is NULL on failure. Any thread may call this.
quipu_status quipu_conversation_get_history(const quipu_conversation *conversation,
                                            quipu_buffer **messages,
                                            quipu_error **error);

/// Tells how many messages that history has. Any thread may call this.
quipu_status quipu_conversation_get_message_count(const quipu_conversation *conversation,
                                                  size_t *message_count,
                                                  quipu_error **error);

/// Replaces every message, the system's too, with those of a JSON array. Any thread may call this.
quipu_status quipu_conversation_set_history(quipu_conversation *conversation,
                                            const char *messages,
                                            size_t messages_len,
                                            quipu_error **error);

/// Adds a message, and asks for no reply. Its role is "system" (or "developer"), "user",
/// "assistant" or "tool". Any thread may call this.
quipu_status quipu_conversation_add_message(quipu_conversation *conversation,
                                            const quipu_message *message,
                                            quipu_error **error);

/// Keeps at most the first `message_count` messages. Any thread may call this.
quipu_status quipu_conversation_truncate(quipu_conversation *conversation,
                                         size_t message_count,
                                         quipu_error **error);

/// Starts over, with only the system message. Any thread may call this.
quipu_status quipu_conversation_clear(quipu_conversation *conversation, quipu_error **error);

/// Writes the history, and what the cache has of it, to a file that takes its name only when it is
/// whole. The options are not saved, nor is a turn that is still running. The path is as for
/// quipu_model_load. Any thread may call this.
quipu_status quipu_conversation_save(const quipu_conversation *conversation,
                                     const char *path,
                                     size_t path_len,
                                     quipu_error **error);

/// As quipu_conversation_save, to a buffer that you own and pass to quipu_buffer_free. `*saved` is
/// NULL on failure.
quipu_status quipu_conversation_save_memory(const quipu_conversation *conversation,
                                            quipu_buffer **saved,
                                            quipu_error **error);

/// Replaces the history with a saved one. If the saved cache does not suit this context, or is
/// damaged, the messages are still restored, and `restored` says why. It may be NULL: otherwise
/// pass its sizeof as `restored_size`. One thread at a time may restore a conversation.
quipu_status quipu_conversation_restore(quipu_conversation *conversation,
                                        const char *path,
                                        size_t path_len,
                                        quipu_restored *restored,
                                        size_t restored_size,
                                        quipu_error **error);

/// As quipu_conversation_restore, from `saved_len` bytes, which stay yours.
quipu_status quipu_conversation_restore_memory(quipu_conversation *conversation,
                                               const void *saved,
                                               size_t saved_len,
                                               quipu_restored *restored,
                                               size_t restored_size,
                                               quipu_error **error);

/// Makes a chat, which you own and pass to quipu_chat_free. It keeps the context alive. The options
/// hold wherever a request says nothing else. `*chat` is NULL on failure. Any thread may call this.
quipu_status quipu_chat_create(quipu_context *context,
                               const quipu_chat_options *options,
                               quipu_chat **chat,
                               quipu_error **error);

/// Starts the reply to a request. A mistake in the request is an error that names its field or
/// position. You own the reply, pull its events with quipu_reply_next, and pass it to
/// quipu_reply_free. `*reply` is NULL on failure. Any thread may call this.
quipu_status quipu_chat_complete(const quipu_chat *chat,
                                 const char *request,
                                 size_t request_len,
                                 quipu_reply **reply,
                                 quipu_error **error);

/// As quipu_chat_complete, for a request whose "n" asks for several replies. They go to your
/// buffer, which has room for `capacity`, and their number to `*reply_count`. If they do not fit,
/// none goes on, and the status is QUIPU_ERROR_BUFFER_TOO_SMALL.
quipu_status quipu_chat_complete_all(const quipu_chat *chat,
                                     const char *request,
                                     size_t request_len,
                                     quipu_reply **replies,
                                     size_t capacity,
                                     size_t *reply_count,
                                     quipu_error **error);

/// Gives the prompt that quipu_chat_complete would compute. Only that call checks "tool_choice" and
/// the tools' schemas. Your buffer is used as in quipu_tokenize. Any thread may call this.
quipu_status quipu_chat_tokenize(const quipu_chat *chat,
                                 const char *request,
                                 size_t request_len,
                                 quipu_token *tokens,
                                 size_t capacity,
                                 size_t *token_count,
                                 quipu_error **error);

/// Frees a chat. Its replies go on. Any thread may call this.
void quipu_chat_free(quipu_chat *chat);

/// Renders a chat template as transformers does, with the `variables` of a JSON object, such as
/// "messages", "tools" and "add_generation_prompt". The text is for reading: it does not tell the
/// template's markers from any that a message quotes, as quipu_chat_tokenize does.
///
/// `chat_template` is as in quipu_chat_options. `model` may be NULL: otherwise it supplies the
/// default template, "bos_token" and "eos_token". You own the buffer and pass it to
/// quipu_buffer_free. `*text` is NULL on failure. Any thread may call this.
quipu_status quipu_render_template(const quipu_model *model,
                                   const char *chat_template,
                                   size_t chat_template_len,
                                   const char *variables,
                                   size_t variables_len,
                                   quipu_buffer **text,
                                   quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_answer_cache_options_init(quipu_answer_cache_options *options, size_t size);

/// Opens an answer cache, to name in quipu_chat_options. The path is as for quipu_model_load. A
/// file that is locked, full or damaged is no error here: it is left as it is, replies go on
/// without it, and their summaries say why.
///
/// You own the cache and pass it to quipu_answer_cache_free. `*cache` is NULL on failure. Any
/// thread may call this.
quipu_status quipu_answer_cache_open(const char *path,
                                     size_t path_len,
                                     const quipu_answer_cache_options *options,
                                     quipu_answer_cache **cache,
                                     quipu_error **error);

/// Fills your `usage`, or gives the error that keeps the file from being used. Pass its sizeof as
/// `usage_size`. Any thread may call this.
quipu_status quipu_answer_cache_get_usage(const quipu_answer_cache *cache,
                                          quipu_answer_cache_usage *usage,
                                          size_t usage_size,
                                          quipu_error **error);

/// Lists up to `limit` answers, newest first, after skipping `offset`. The list is a JSON array of
/// objects with "key", "model", "question", "answer", "bytes", "hits", and "created" and
/// "last_used" in Unix seconds. You own the buffer and pass it to quipu_buffer_free. `*answers` is
/// NULL on failure. Any thread may call this.
quipu_status quipu_answer_cache_list(const quipu_answer_cache *cache,
                                     size_t offset,
                                     size_t limit,
                                     quipu_buffer **answers,
                                     quipu_error **error);

/// Deletes the answer whose key the list or a reply's summary gave. If there is none, the status is
/// QUIPU_ERROR_NOT_FOUND. Any thread may call this.
quipu_status quipu_answer_cache_delete(quipu_answer_cache *cache,
                                       const char *key,
                                       size_t key_len,
                                       quipu_error **error);

/// Deletes every answer. Any thread may call this.
quipu_status quipu_answer_cache_clear(quipu_answer_cache *cache, quipu_error **error);

/// Frees your handle. Conversations and chats that were given it go on using the file. Any thread
/// may call this.
void quipu_answer_cache_free(quipu_answer_cache *cache);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_embedder_options_init(quipu_embedder_options *options, size_t size);

/// Makes an embedder, which you own and pass to quipu_embedder_free. It keeps the model alive.
/// `*embedder` is NULL on failure. Any thread may call this.
quipu_status quipu_embedder_create(const quipu_model *model,
                                   const quipu_embedder_options *options,
                                   quipu_embedder **embedder,
                                   quipu_error **error);

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. One thread at a
/// time may use the embedder.
quipu_status quipu_embedder_get_info(const quipu_embedder *embedder,
                                     quipu_embedder_info *info,
                                     size_t info_size,
                                     quipu_error **error);

/// Frees an embedder, and ends its threads. Any thread may call this. No other call may be using
/// the embedder.
void quipu_embedder_free(quipu_embedder *embedder);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_embed_options_init(quipu_embed_options *options, size_t size);

/// Writes the vector of each text to your `vectors`, one after another. The library does the
/// batching, and a vector has the same bits whatever texts come with it. Nothing in a text becomes
/// a special token.
///
/// `capacity` counts floats. With less than `text_count` times `vector_len` (or `dimensions`), the
/// status is QUIPU_ERROR_BUFFER_TOO_SMALL. A text past the token limit is QUIPU_ERROR_CONTEXT_FULL.
/// `token_counts` may be NULL. Otherwise it receives, for each text, how many tokens were computed.
/// A call that fails writes to neither buffer.
///
/// It works on your thread until it is done, or `progress` cancels it. One thread at a time may use
/// the embedder.
quipu_status quipu_embed(quipu_embedder *embedder,
                         const char *const *texts,
                         const size_t *text_lens,
                         size_t text_count,
                         const quipu_embed_options *options,
                         float *vectors,
                         size_t capacity,
                         size_t *token_counts,
                         quipu_error **error);

/// As quipu_embed, for texts that are tokens, with `text_lens` counting those. Nothing is added to
/// them, so a prefix in `options` is an error. quipu_embedder_tokenize gives such tokens.
quipu_status quipu_embed_tokens(quipu_embedder *embedder,
                                const quipu_token *const *texts,
                                const size_t *text_lens,
                                size_t text_count,
                                const quipu_embed_options *options,
                                float *vectors,
                                size_t capacity,
                                size_t *token_counts,
                                quipu_error **error);

/// Gives the tokens that quipu_embed would compute for a text, or the error that it would give.
/// Your buffer is used as in quipu_tokenize, and `token_limit` tokens are always enough. One
/// thread at a time may use the embedder.
quipu_status quipu_embedder_tokenize(const quipu_embedder *embedder,
                                     const char *text,
                                     size_t text_len,
                                     const quipu_embed_options *options,
                                     quipu_token *tokens,
                                     size_t capacity,
                                     size_t *token_count,
                                     quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_split_options_init(quipu_split_options *options, size_t size);

/// Cuts a text into passages, at the last paragraph, line, sentence, word or character that fits.
/// Passage i is the bytes from `starts[i]` up to but without `ends[i]`. White space between
/// passages is in none, and a blank text has none.
///
/// Both of your arrays have room for `capacity`. If the passages do not fit, only
/// `*passage_count` is written and the status is QUIPU_ERROR_BUFFER_TOO_SMALL. Any thread may call
/// this.
quipu_status quipu_split(const quipu_model *model,
                         const char *text,
                         size_t text_len,
                         const quipu_split_options *options,
                         size_t *starts,
                         size_t *ends,
                         size_t capacity,
                         size_t *passage_count,
                         quipu_error **error);

/// As quipu_split, with `max_tokens` lowered as far as it takes for quipu_embed to accept every
/// passage with `embed_options`. One thread at a time may use the embedder.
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

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_adapter_options_init(quipu_adapter_options *options, size_t size);

/// Loads a GGUF adapter for `model`, and checks every tensor against it. The path is as for
/// quipu_model_load. The file is mapped, so leave it unchanged while the adapter is in use.
///
/// You own the adapter and pass it to quipu_adapter_free. It keeps the model's weights alive.
/// `*adapter` is NULL on failure. Any thread may call this.
quipu_status quipu_adapter_load(const quipu_model *model,
                                const char *path,
                                size_t path_len,
                                const quipu_adapter_options *options,
                                quipu_adapter **adapter,
                                quipu_error **error);

/// As quipu_adapter_load, from memory, which is lent and released as for quipu_model_load_memory.
/// The library needs it until the adapter is freed and nothing applies it.
quipu_status quipu_adapter_load_memory(const quipu_model *model,
                                       const quipu_memory_part *parts,
                                       size_t part_count,
                                       const quipu_adapter_options *options,
                                       quipu_adapter **adapter,
                                       quipu_error **error);

/// As quipu_adapter_load, from open files, which stay yours as for quipu_model_load_descriptors.
quipu_status quipu_adapter_load_descriptors(const quipu_model *model,
                                            const quipu_file_part *parts,
                                            size_t part_count,
                                            const quipu_adapter_options *options,
                                            quipu_adapter **adapter,
                                            quipu_error **error);

/// As quipu_model_get_identity, for an adapter.
quipu_status quipu_adapter_get_identity(const quipu_adapter *adapter,
                                        uint8_t *identity,
                                        quipu_error **error);

/// Replaces the context's adapters with these, which were loaded for its model. A count of 0 goes
/// back to the model alone. Each adapter's change is multiplied by its scale, and NULL `scales`
/// means 1 for all. The weights are neither copied nor changed.
///
/// The context keeps the adapters alive, so you may free your handles. It keeps its tokens too, but
/// after a change it has no logits, and the next decode first computes those tokens again. One
/// thread at a time may use the context.
quipu_status quipu_context_set_adapters(quipu_context *context,
                                        const quipu_adapter *const *adapters,
                                        const float *scales,
                                        size_t adapter_count,
                                        quipu_error **error);

/// As quipu_context_set_adapters, for an embedder.
quipu_status quipu_embedder_set_adapters(quipu_embedder *embedder,
                                         const quipu_adapter *const *adapters,
                                         const float *scales,
                                         size_t adapter_count,
                                         quipu_error **error);

/// Frees your handle. Whatever applies the adapter goes on doing so. Any thread may call this.
void quipu_adapter_free(quipu_adapter *adapter);

/// Fills your `plan` for a context with `options` that applies `adapters`, of which there may be
/// none. Pass its sizeof as `plan_size`. The budget in `options` is not checked.
///
/// The model and any draft model may have been loaded with `header_only`. Nothing large is
/// allocated, and no thread starts. Any thread may call this.
quipu_status quipu_plan_context(const quipu_model *model,
                                const quipu_context_options *options,
                                const quipu_adapter *const *adapters,
                                size_t adapter_count,
                                quipu_memory_plan *plan,
                                size_t plan_size,
                                quipu_error **error);

/// As quipu_plan_context, for the longest context whose total is within the `memory_budget` of
/// `options`, up to their `context_len` or else the trained length. Without a budget, the memory
/// that is available stands for one. If no context fits, it fails with QUIPU_ERROR_OUT_OF_MEMORY.
quipu_status quipu_plan_largest_context(const quipu_model *model,
                                        const quipu_context_options *options,
                                        const quipu_adapter *const *adapters,
                                        size_t adapter_count,
                                        quipu_memory_plan *plan,
                                        size_t plan_size,
                                        quipu_error **error);

/// As quipu_plan_context, for an embedder. The texts and vectors of a call are not counted.
quipu_status quipu_plan_embedder(const quipu_model *model,
                                 const quipu_embedder_options *options,
                                 const quipu_adapter *const *adapters,
                                 size_t adapter_count,
                                 quipu_memory_plan *plan,
                                 size_t plan_size,
                                 quipu_error **error);

/// The bytes that could be had without swapping: free memory, and cached files that the system
/// would drop. A container's limit counts. 0 if the system does not say. Any thread may call this.
uint64_t quipu_available_memory(void);

/// Gives where the layers are now, which you own and pass to quipu_placement_free. After a fault of
/// a GPU they are all on the CPU. It never waits for the model. Any thread may call this, at any time.
quipu_status quipu_context_get_placement(const quipu_context *context,
                                         quipu_placement **placement,
                                         quipu_error **error);

/// As quipu_context_get_placement. One thread at a time may use the embedder.
quipu_status quipu_embedder_get_placement(const quipu_embedder *embedder,
                                          quipu_placement **placement,
                                          quipu_error **error);

/// Gives where a context with `options` would have its layers. The model may have been loaded with
/// `header_only`. The drivers are asked for their devices, but none is opened, tested or timed. With
/// a GPU memory budget and no GPU at hand, it plans for any with that much. Any thread may call this.
quipu_status quipu_plan_placement(const quipu_model *model,
                                  const quipu_context_options *options,
                                  quipu_placement **placement,
                                  quipu_error **error);

/// As quipu_plan_placement, for an embedder.
quipu_status quipu_plan_embedder_placement(const quipu_model *model,
                                           const quipu_embedder_options *options,
                                           quipu_placement **placement,
                                           quipu_error **error);

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. Any thread may call
/// this.
quipu_status quipu_placement_get_info(const quipu_placement *placement,
                                      quipu_placement_info *info,
                                      size_t info_size,
                                      quipu_error **error);

/// As quipu_placement_get_info, for one of its devices, which are in the order of their layers.
quipu_status quipu_placement_get_device(const quipu_placement *placement,
                                        size_t index,
                                        quipu_gpu_info *info,
                                        size_t info_size,
                                        quipu_error **error);

/// As quipu_placement_get_device, for what that device holds.
quipu_status quipu_placement_get_share(const quipu_placement *placement,
                                       size_t index,
                                       quipu_gpu_share *share,
                                       size_t share_size,
                                       quipu_error **error);

/// Frees a placement. Any thread may call this.
void quipu_placement_free(quipu_placement *placement);

/// Closes any GPU, and returns when all its memory is free. No sequence, reply or conversation loses
/// anything: each goes on, on the CPU, which computes its tokens again. Any thread may call this, at
/// any time.
quipu_status quipu_context_release_gpu(quipu_context *context,
                                       quipu_error **error);

/// Closes any GPU, and places the layers as `options` say. If any moves, sequences are computed again
/// when they go on. If the new placement fails, the layers stay on the CPU. Any thread may call this,
/// but while the context is working it gets QUIPU_ERROR_BUSY.
quipu_status quipu_context_set_gpu(quipu_context *context,
                                   const quipu_gpu_options *options,
                                   quipu_error **error);

/// As quipu_context_set_gpu. NULL options release the GPU. One thread at a time may use the embedder.
quipu_status quipu_embedder_set_gpu(quipu_embedder *embedder,
                                    const quipu_gpu_options *options,
                                    quipu_error **error);

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
void quipu_quantize_options_init(quipu_quantize_options *options, size_t size);

/// Writes the model at `input` to `output` as `mix`, which is a name such as "Q4_K_M" in any letter
/// case. The paths are as for quipu_model_load. `output` may not be an input, and after a failure
/// whatever was there still is.
///
/// It takes from seconds to minutes, on the calling thread and on others that end before it
/// returns. Any thread may call this.
quipu_status quipu_quantize(const char *input,
                            size_t input_len,
                            const char *output,
                            size_t output_len,
                            const char *mix,
                            size_t mix_len,
                            const quipu_quantize_options *options,
                            quipu_error **error);

/// Tells how many bytes quipu_quantize would write, after all of its checks that need no weights.
/// `*size` is 0 on failure. Any thread may call this.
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
