// Conversations, JSON requests and replies.
#include <filesystem>
#include <thread>

#include "test.hpp"

using namespace quipu;
using namespace std::chrono_literals;

// Replies of 12 letters, which the seed decides.
static ChatOptions letters() {
    ChatOptions options;
    options.max_tokens = 12;
    options.request = R"({"seed": 3, "regex": "[q-z]{40}"})";
    return options;
}

// A conversation whose reply cannot end before the test has done with it.
static Conversation endless(Context &context) {
    context.set_rate_cap(200).value();
    ChatOptions options;
    options.request = R"({"regex": "[q-z]+", "ignore_eos": true})";
    return *Conversation::create(context, options);
}

static void pull_some_text(Reply &reply) {
    for (const auto &event : reply) {
        if (event->kind == EventKind::text) return;
    }
    CHECK(false);
}

static Finish finish_of(Reply &reply) {
    reply.read_text().value();
    return reply.summary()->finish;
}

TEST(the_seeded_reply_is_every_languages) {
    const auto model = load("smollm2.gguf");
    const auto context = Context::create(model).value();
    quipu::ChatOptions options;
    options.sampler = quipu::SamplerOptions::for_model(model).value();
    options.sampler->seed = 42;
    options.max_tokens = 64;
    auto chat = quipu::Conversation::create(context, options).value();
    auto reply = chat.send("Tell me a story about a lighthouse.").value();
    std::string text;
    Event last{};
    std::size_t prompt_total = 0;
    for (const auto &event : reply) {
        if (event->kind == EventKind::progress) prompt_total = event->prompt_total;
        if (event->kind == EventKind::text) text += event->text;
        last = *event;
    }
    CHECK(text == read_file(test_file("reply.txt")));
    const Summary summary = *reply.summary();
    CHECK(last.kind == EventKind::done && last.finish == summary.finish);
    CHECK(summary.seed == 42 && summary.prompt_tokens == prompt_total && !summary.answer_cache_error);
    CHECK(!reply.next());
}

TEST(another_thread_cancels_a_reply) {
    Context context = context_of(load("model.gguf"));
    Conversation chat = endless(context);
    Reply reply = *chat.send("hello");
    pull_some_text(reply);
    FAILS(chat.send("again"), busy, "");
    FAILS(reply.summary(), invalid_argument, "");
    std::thread other([&] { reply.cancel().value(); });
    CHECK(finish_of(reply) == Finish::cancelled);
    other.join();

    reply = *chat.send("hello");
    chat.cancel().value();
    CHECK(finish_of(reply) == Finish::cancelled);
    reply = *chat.send("hello");
    context.cancel().value();
    CHECK(finish_of(reply) == Finish::cancelled);
}

TEST(a_reply_may_be_dropped_or_outlive_everything) {
    Context context = context_of(load("model.gguf"));
    Conversation chat = endless(context);
    Reply reply = *chat.send("hello");
    pull_some_text(reply);
    reply = {};
    reply = *chat.send("again");
    std::thread([&] { context = {}; }).join();
    pull_some_text(reply);
    chat = {};
    CHECK(finish_of(reply) == Finish::cancelled);
}

TEST(control_changes_no_reply) {
    Context context = context_of(load("model.gguf"));
    const std::string expected = *Conversation::create(context, letters())->send("hi")->read_text();
    Conversation chat = *Conversation::create(context, letters());
    context.pause().value();
    Reply reply = *chat.send("hi");
    CHECK(context.stats()->paused);
    for (const auto timeout : {1ms, -1ms}) {
        EventKind kind = EventKind::progress;
        while (kind == EventKind::progress) kind = reply.next(timeout)->kind;
        CHECK(kind == EventKind::none);
    }
    reply.pause().value();
    context.trim(quipu::Trim::all).value();
    context.set_threads(1, 1).value();
    context.resume().value();
    CHECK(reply.next(5ms)->kind != EventKind::text);
    reply.resume().value();
    CHECK(expected.size() >= 12 && *reply.read_text() == expected);
}

TEST(a_failure_ends_the_range) {
    Conversation chat = *Conversation::create(context_of(load("nan.gguf")));
    Reply reply = *chat.send("hello");
    std::vector<Error> errors;
    for (const auto &event : reply) {
        if (!event) errors.push_back(event.error());
    }
    CHECK(errors.size() == 1 && reply.summary()->finish == Finish::failed);
    CHECK(chat.send("hello")->read_text().error().message == errors[0].message);
}

TEST(the_history_is_edited_and_saved) {
    const Context context = context_of(load("model.gguf"));
    ChatOptions options = letters();
    options.system = "Be brief.";
    Conversation chat = *Conversation::create(context, options);
    const std::string first = *chat.send(std::string_view("a\0b", 3))->read_text();
    CHECK(contains(*chat.history(), R"(a\u0000b)") && contains(*chat.history(), "Be brief."));
    FAILS(chat.send("\xED\xA0\x80"), invalid_argument, "UTF-8"); // A lone surrogate.
    CHECK(*chat.regenerate(4)->read_text() != first && *chat.regenerate(3)->read_text() == first);
    chat.edit(1, hard_text)->read_text().value();
    CHECK(*chat.message_count() == 3 && contains(*chat.history(), hard_text));

    Conversation other = *Conversation::create(context, letters());
    const Restored restored = *other.restore_memory(*chat.save_memory());
    CHECK(restored.message_count == 3 && restored.cached_tokens > 0);
    CHECK(restored.recompute_reason.empty() && *other.history() == *chat.history());
    other.truncate(2).value();
    CHECK(*other.message_count() == 2);
    other.clear().value();
    CHECK(*other.message_count() == 1);
    other.set_history(*chat.history()).value();
    CHECK(*other.send("more")->read_text() == *chat.send("more")->read_text());
    options.max_tokens = 2;
    chat.set_options(options).value();
    Reply reply = *chat.send("less");
    CHECK(finish_of(reply) == Finish::max_tokens && reply.summary()->generated_tokens == 2);
}

TEST(a_reply_follows_a_schema) {
    const Context context = context_of(load("model.gguf"));
    quipu::ChatOptions options;
    options.grammar = quipu::Grammar::json_schema(R"({"enum": ["red", "blue"]})");
    auto chat = quipu::Conversation::create(context, options).value();
    std::string colour = chat.send("Name a colour.")->read_text().value();
    CHECK(colour == R"("red")" || colour == R"("blue")");

    options.grammar = Grammar::regex(std::string(hard_text));
    chat.set_options(options).value();
    CHECK(*chat.send("Again.")->read_text() == hard_text);
    options.grammar = Grammar::json_object();
    options.max_tokens = 1;
    chat.set_options(options).value();
    Reply reply = *chat.send("Again.");
    CHECK(*reply.read_text() == "{" && reply.summary()->cut_off);
}

TEST(a_tool_is_called_and_answered) {
    ChatOptions options;
    options.request = R"({"max_tokens": 400, "seed": 1, "parallel_tool_calls": false, "tools": [
        {"type": "function", "function": {"name": "weather", "parameters": {"type": "object",
         "properties": {"city": {"const": "Lima"}}, "required": ["city"],
         "additionalProperties": false}}}]})";
    Conversation chat = *Conversation::create(context_of(load("model.gguf")), options);
    Reply reply = *chat.send_json(
        R"({"messages": [{"role": "user", "content": "hello"}], "tool_choice": "required"})");
    const auto run = [](const std::string &name, const std::string &arguments) {
        CHECK(name == "weather" && contains(arguments, R"("Lima")"));
        return "Cloudy.";
    };
    std::vector<quipu::ToolCall> calls;
    for (const auto &event : reply) {
        if (event->kind == quipu::EventKind::tool_call) calls.push_back(event->tool_call);
    }
    for (const auto &call : calls) chat.add_tool_result(call.id, run(call.name, call.arguments)).value();
    auto answer = chat.respond().value();
    CHECK(calls.size() == 1 && reply.summary()->finish == Finish::tool_calls);
    answer.read_text().value();
    CHECK(*chat.message_count() == 4 && contains(*chat.history(), "Cloudy."));
}

TEST(a_chat_answers_json_requests) {
    const Model model = load("model.gguf");
    const Context context = context_of(model);
    const Chat chat = *Chat::create(context, letters());
    const std::string start = R"({"messages": [{"role": "user", "content": "hello"}])";
    std::vector<Reply> replies = *chat.complete_all(start + R"(, "n": 2})");
    const std::string first = *chat.complete(start + "}")->read_text();
    CHECK(replies.size() == 2 && *replies[0].read_text() == first);
    CHECK(*replies[1].read_text() != first);
    CHECK(*chat.tokenize(start + "}") == *model.tokenize_messages({{"user", "hello"}}));
    FAILS(chat.complete(start + R"(, "colour": 1})"), invalid_argument, "colour");
    ChatOptions lenient = letters();
    lenient.ignore_unknown_fields = true;
    lenient.chat_template = "{{ 'hello' }}";
    CHECK(Chat::create(context, lenient)->tokenize(start + R"(, "colour": 1})")->back() == hello);
}

TEST(old_turns_are_dropped_when_asked) {
    ContextOptions small;
    small.context_len = 128;
    ChatOptions options = letters();
    Conversation chat = *Conversation::create(context_of(load("model.gguf"), small), options);
    chat.add_message({"user", std::string(200, 'x')}).value();
    chat.add_message({"assistant", "yes"}).value();
    FAILS(chat.send("hello"), context_full, "128");
    options.when_full = WhenFull::drop_old_turns;
    chat.set_options(options).value();
    Reply reply = *chat.send("hello");
    CHECK(reply.read_text() && reply.summary()->dropped_messages == 2);
}

TEST(answers_are_cached) {
    AnswerCacheOptions existing;
    existing.must_exist = true;
    CHECK(!AnswerCache::open("answers.db", existing) && !std::filesystem::exists("answers.db"));
    AnswerCache cache = *AnswerCache::open("answers.db");
    const Context context = context_of(load("model.gguf"));
    ChatOptions options;
    options.request = R"({"seed": 3, "regex": "[q-z]{8}"})";
    options.answer_cache = &cache;
    const auto ask = [&] {
        Conversation chat = *Conversation::create(context, options);
        Reply reply = *chat.send("hello");
        reply.read_text().value();
        return *reply.summary();
    };
    const Summary first = ask(), second = ask();
    CHECK(!first.from_answer_cache && second.from_answer_cache && cache.usage()->answer_count == 1);
    CHECK(contains(*cache.list(0, 5), second.answer_key) && *cache.list(1, 5) == "[]");
    cache.erase(second.answer_key).value();
    FAILS(cache.erase(second.answer_key), not_found, "");
    CHECK(!ask().from_answer_cache && cache.clear() && cache.usage()->answer_count == 0);

    write_file("damaged.db", std::string(5000, 'x'));
    cache = *AnswerCache::open("damaged.db");
    const Summary without = ask();
    CHECK(without.answer_cache_error && !without.answer_cache_error->message.empty());
}
