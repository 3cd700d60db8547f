// What the scenarios with requests and conversations share.
#ifndef REPLIES_H
#define REPLIES_H

#include "client.h"

enum { MOST_TOKENS = 8192, REPLY_LEN = 24 };

// Models with full attention, a sliding window and recurrent layers.
extern const char *const CACHE_KINDS[3];

// All that a reply gave.
typedef struct {
    char text[4 * MOST_TOKENS], reasoning[1024], key[64];
    size_t len, count, calls, progress;
    quipu_token tokens[MOST_TOKENS];
    quipu_summary summary;
} Answer;

// Pulls one event into the answer, and checks what holds for every event.
quipu_event pull(quipu_reply *reply, uint32_t timeout_ms, Answer *answer);
// Pulls the rest of a reply that does not fail, checks that nothing follows, and frees it.
void pull_rest(quipu_reply *reply, Answer *answer);
Answer drain(quipu_reply *reply);
bool same_tokens(const Answer *a, const Answer *b);

// Byte tokens, which differ from the first on for each seed below 256.
const quipu_token *prompt_of(unsigned seed, quipu_token *tokens, size_t count);
// A sampler with a fixed seed, which never repeats itself for long.
quipu_sampler *sampler_of(const quipu_model *model);
// Options for a reply of exactly `len` tokens.
quipu_request_options request_of(const quipu_sampler *sampler, uint32_t len);
quipu_reply *submit(quipu_context *context, const quipu_token *prompt, size_t count,
                    quipu_request_options options);
// REPLY_LEN tokens from the token-level loop: after the context's own, or in a new context.
Answer go_on(const quipu_model *model, quipu_context *context);
Answer lone(const quipu_model *model, const quipu_token *prompt, size_t count);

quipu_context *create(const quipu_model *model, const quipu_context_options *options);
quipu_stats stats_of(const quipu_context *context);
// The context must have that many layers on a GPU, for a reason that has `words`, or else for none.
void check_placement(const quipu_context *context, uint32_t layers, const char *words);

#endif
