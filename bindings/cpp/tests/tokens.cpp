// The token level, requests, embeddings and GPUs.
#include <cmath>
#include <cstring>

#include "test.hpp"

using namespace quipu;

// The options with which the Rust API chose reply.tokens.
static SamplerOptions unusual_sampling() {
    SamplerOptions options;
    options.temperature = 1.5f;
    options.top_k = 30;
    options.top_p = 0.9f;
    options.min_p = 0.2f;
    options.seed = 0x1234'5678'9abc'def0;
    options.choice = 2;
    return options;
}

static std::vector<Token> expected_tokens() {
    std::vector<Token> tokens(40);
    const std::string bytes = read_file(test_file("reply.tokens"));
    CHECK(bytes.size() == tokens.size() * sizeof(Token));
    std::memcpy(tokens.data(), bytes.data(), bytes.size());
    return tokens;
}

TEST(text_survives_as_byte_tokens) {
    const Model model = load("model.gguf");
    CHECK(*model.tokenize("hello world") == std::vector<Token>{bos, hello, world});
    CHECK(*model.tokenize("<|im_end|>", {false, true}) == std::vector<Token>{eos});
    CHECK(model.tokenize(std::string(1000, '~'))->size() == 1001); // More than the first guess.
    FAILS(model.tokenize("\xED\xA0\x80"), invalid_argument, "UTF-8");

    const std::string text = std::string(hard_text) + '\0';
    Detokenizer detokenizer = *Detokenizer::create(model);
    std::string joined;
    for (const Token token : *model.tokenize(text)) {
        const std::string piece = *detokenizer.push({token});
        CHECK(model.tokenize(piece)); // Only whole UTF-8 passes.
        joined += piece;
    }
    CHECK(joined == text && detokenizer.push({0xF0})->empty() && *detokenizer.finish() == "\uFFFD");
    CHECK(*Detokenizer::create(model, {true})->push({eos}) == "<|im_end|>");
    CHECK(detokenizer.ends_generation(eos) && model.ends_generation(eos));
    CHECK(model.token_bytes(world)->size() == 6 && (*model.token_bytes(0xc3))[0] == 0xc3);
    CHECK(!model.ends_generation(hello) && !model.ends_generation(no_token));
}

TEST(templates_are_rendered) {
    const Model model = load("model.gguf");
    CHECK(*render_template("{{ a + 1 }}", R"({"a": 2})") == "3");
    CHECK(*model.render_template("{}", {"{{ eos_token }}"}) == "<|im_end|>");
    CHECK(contains(*model.render_template(R"({"messages": [{"role": "a", "content": "b"}]})"), "a\nb"));
    CHECK(model.tokenize_messages({{"user", "x"}}, {"{{ 'hello' }}"})->back() == hello);
}

TEST(sampler_defaults_are_the_librarys) {
    quipu_sampler_options library;
    quipu_sampler_options_init(&library, sizeof library);
    const SamplerOptions defaults;
    const detail::NativeSamplerOptions ours(defaults);
    CHECK(std::memcmp(ours.native_handle(), &library, sizeof library) == 0);
    const SamplerOptions recommended = *SamplerOptions::for_model(load("recommending.gguf"));
    CHECK(recommended.temperature == 0 && recommended.repeat_penalty == 3);
    CHECK(recommended.repeat_last_n == all_history);
}

TEST(the_token_loop_gives_rusts_tokens) {
    const Model model = load("model.gguf");
    Context context = context_of(model);
    Sampler sampler = *Sampler::create(model, unusual_sampling());
    context.decode({hello, world}).value();
    for (const Token expected : expected_tokens()) {
        quipu::Token token = context.sample(sampler).value();
        context.decode({token}).value();
        CHECK(token == expected);
    }
    CHECK(*context.token_count() == 42 && sampler.info()->seed == unusual_sampling().seed);
    sampler.reset().value();
    CHECK(computes(context, "default.logits"));
    const Span<float> logits = *context.logits();
    CHECK(*sampler.sample(logits) == expected_tokens()[0]);
    const auto best = static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin());
    const LogProbabilities odds = *log_probabilities(logits, best, 2);
    CHECK(odds.top_tokens[0] == best && odds.top_values[0] == odds.value);
    CHECK(odds.top_values[1] < odds.value && odds.value < 0);
    context.decode({hello, world, hello}, {3}).value();
    CHECK(context.logits()->size() == 3 * vocab_size);
}

TEST(a_sampler_is_steered) {
    const Model model = load("model.gguf");
    std::vector<float> logits(vocab_size);
    logits['a'] = 2, logits['b'] = 1.5f, logits['c'] = 1;
    SamplerOptions options;
    options.temperature = 0;
    options.logit_bias = {{'a', -INFINITY}};
    options.presence_penalty = 10;
    Sampler sampler = *Sampler::create(model, options);
    sampler.set_history({'b'}).value();
    CHECK(*sampler.sample(logits) == 'c');
    sampler.constrain(*Constraint::create_choices(model, {"xy", "z"})).value();
    CHECK(!sampler.accept('c') && sampler.accept('x') && !sampler.info()->is_complete);
    CHECK(*sampler.sample(logits) == 'y' && sampler.info()->is_complete && sampler.info()->must_end);
    sampler.constrain(*Constraint::create(model, Grammar::gbnf(R"(root ::= "q")"))).value();
    CHECK(!sampler.accept('c') && sampler.unconstrain() && sampler.accept('c'));
    CHECK(Constraint::create(model, Grammar::json()));
    FAILS(Constraint::create(model, Grammar::regex("(")), invalid_argument, "");

    // DRY stops "x:ya" from coming again, unless the colon breaks the run.
    const auto after_a_repeat = [&](std::optional<std::vector<std::string>> breakers) {
        SamplerOptions dry;
        dry.temperature = 0;
        dry.dry_multiplier = 10;
        dry.dry_breakers = std::move(breakers);
        Sampler wary = *Sampler::create(model, dry);
        wary.set_history({'x', ':', 'y', 'a', 'x', ':', 'y'}).value();
        return *wary.sample(logits);
    };
    using Texts = std::vector<std::string>;
    CHECK(after_a_repeat(std::nullopt) == 'a' && after_a_repeat(Texts{":"}) == 'a');
    CHECK(after_a_repeat(Texts{}) == 'b');
}

TEST(sequences_are_forked_shifted_and_saved) {
    ContextOptions options;
    options.parallel = 2;
    options.context_len = 100;
    Context context = context_of(load("model.gguf"), options);
    const ContextInfo info = *context.info();
    CHECK(info.parallel == 2 && info.context_len == 100 && info.threads == 1 && !info.isa.empty());
    context.warm_up().value();
    context.decode({hello}).value();
    const Sequence copy = *context.fork(), fresh = *context.new_sequence();
    context.decode_many({{copy, {world}}, {fresh, {hello, world}}}).value();
    for (const Sequence sequence : {copy, fresh}) {
        CHECK(context.select(sequence) && *context.selected() == sequence);
        CHECK(same_as_file(*context.logits(), "default.logits"));
    }
    CHECK(context.remove_sequence(copy) && !context.select(copy));
    const std::vector<std::uint8_t> state = *context.save_memory();
    context.select(Sequence::first).value();
    context.restore_memory(state).value();
    CHECK(context.truncate(1) && *context.tokens() == std::vector<Token>{hello});
    FAILS(context.restore_memory({state.data(), state.size() / 2}), truncated, "");
    context.decode(std::vector<Token>(99, 'x')).value();
    FAILS(context.decode({hello}), context_full, "");
    const std::size_t dropped = *context.shift(1, 10);
    CHECK(dropped >= 10 && *context.token_count() == 100 - dropped);
}

TEST(context_options_take_effect) {
    const Model model = load("model.gguf");
    Team team = *Team::create({1, ThreadPriority::low});
    CHECK(team.size() == 1 && team.set_thread_limit(1));
    ContextOptions options;
    options.team = &team;
    options.isa = "scalar";
    options.rope_scaling = RopeScaling::yarn;
    options.rope_factor = 4;
    options.yarn_original_len = 64;
    Context context = context_of(model, options);
    CHECK(context.info()->isa == "scalar" && computes(context, "yarn.logits"));
    options = {};
    options.rope_base = 500;
    context = context_of(model, options);
    CHECK(computes(context, "base.logits"));
    const Model larger = load("smollm2.gguf");
    options.key_type = CacheType::q8_0;
    const std::uint64_t with_small_keys = plan_context(larger, options)->cache;
    options.value_type = CacheType::q4_0;
    CHECK(with_small_keys < plan_context(larger)->cache);
    CHECK(plan_context(larger, options)->cache < with_small_keys);
}

TEST(a_request_with_a_draft_gives_rusts_tokens) {
    const Model model = load("model.gguf");
    ContextOptions setup;
    setup.draft_model = &model;
    Context context = context_of(model, setup);
    const Sampler sampler = *Sampler::create(model, unusual_sampling());
    RequestOptions options;
    options.sampler = &sampler;
    options.max_tokens = 40;
    options.ignore_end = options.log_probabilities = true;
    options.top_count = 3;
    Reply reply = *context.submit({hello, world}, options);
    std::vector<Token> tokens;
    std::string text;
    for (const auto &event : reply) {
        const std::size_t count = event->tokens.size();
        CHECK(event->log_probabilities.size() == count && event->top_tokens.size() == 3 * count);
        for (std::size_t i = 0; i < count; i++) {
            CHECK(event->log_probabilities[i] <= event->top_log_probabilities[3 * i]);
        }
        tokens.insert(tokens.end(), event->tokens.begin(), event->tokens.end());
        text += event->text;
    }
    CHECK(tokens == expected_tokens() && context.stats()->generated_tokens == 40);

    const std::size_t letter = text.find_first_of("abcdefghijklmnopqrstuvwxyz");
    options.stop = {text.substr(letter, 1)};
    reply = *context.submit({hello, world}, options);
    CHECK(*reply.read_text() == text.substr(0, letter));
    CHECK(reply.summary()->finish == Finish::stop_string);
}

TEST(vectors_are_rusts) {
    const Model model = load("embedding.gguf");
    auto embedder = quipu::Embedder::create(model).value();
    quipu::Embeddings vectors = embedder.embed({"hello world", "", "the end"}).value();
    CHECK(same_as_file(vectors.values, "default.vectors") && vectors.size() == 3);
    CHECK(vectors[2].end() == vectors.values.data() + 3 * 64 && vectors.token_counts[0] == 4);
    const EmbedderInfo info = *embedder.info();
    CHECK(info.vector_len == 64 && info.pooling == Pooling::mean);
    CHECK(info.query_prefix == "Q:" && info.document_prefix == "D:");
    CHECK(embedder.embed_tokens({*embedder.tokenize("the end")})->values.back() == vectors[2][63]);
    CHECK(embedder.embed({})->size() == 0);

    const std::vector<std::string> texts = {"hello world", "", "the end"};
    CHECK(same_as_file(embedder.embed(texts, {Prefix::custom, "D:"})->values, "document.vectors"));
    EmbedOptions options{Prefix::query, "", 5, false};
    CHECK(same_as_file(embedder.embed(texts, options)->values, "short-query.vectors"));
    options.dimensions = SIZE_MAX;
    FAILS(embedder.embed(texts, options), invalid_argument, "dimensions");
    embedder.set_adapters({{*Adapter::load(model, test_file("a.gguf")), 3}}).value();
    CHECK(same_as_file(embedder.embed(texts)->values, "a.vectors"));
    embedder = *Embedder::create(model, {Pooling::last});
    CHECK(same_as_file(embedder.embed(texts)->values, "last.vectors"));
}

TEST(long_texts_are_split_or_cut) {
    const Model model = load("embedding.gguf");
    Embedder embedder = *Embedder::create(model, {Pooling::mean, 6});
    const std::string text = "abc xyz qrs";
    FAILS(embedder.embed({text}), context_full, "");
    EmbedOptions options;
    options.truncate = true;
    CHECK(embedder.embed({text}, options)->token_counts[0] == 6);
    options.progress = [](float) { return false; };
    FAILS(embedder.embed({text}, options), cancelled, "");
    for (const auto &passages : {*embedder.split(text), *split(model, text, {4})}) {
        CHECK(passages.size() == 3 && text.substr(passages[1].offset, passages[1].size) == "xyz");
    }
}

TEST(without_a_driver_the_cpu_works) {
    const Model model = load("model.gguf");
    quipu::ContextOptions options;
    options.gpu.layers = quipu::auto_gpu_layers;
    quipu_function (*find_nothing)(void *, const char *) = [](void *, const char *) {
        return quipu_function();
    };
    options.gpu.get_instance_proc_addr = reinterpret_cast<quipu_function>(find_nothing);
    FAILS(list_gpus(options.gpu), unsupported, "");
    Context context = context_of(model, options);
    const Placement placement = *context.placement();
    CHECK(placement.gpu_layers == 0 && placement.shares.empty() && !placement.reason.empty());
    CHECK(computes(context, "default.logits"));
    options.gpu.submission_ms = -1;
    FAILS(context.set_gpu(options.gpu), invalid_argument, "submission_ms");
}

TEST(layers_go_to_a_vulkan_device_and_back) {
    const GpuInfo device = list_gpus()->at(0);
    CHECK(!device.name.empty() && device.lack.empty() && device.memory > 0);
    const Model model = load("model.gguf"), embedding = load("embedding.gguf");
    ContextOptions options;
    options.context_len = 64;
    options.gpu.layers = 2;
    options.gpu.device_uuids = {device.uuid};
    options.gpu.folder = "gpu é";
    Context context = context_of(model, options);
    for (const Placement &placement : {*context.placement(), *plan_placement(model, options)}) {
        CHECK(placement.gpu_layers == 2 && placement.shares.size() == 1);
        CHECK(placement.shares[0].device.name == device.name && placement.shares[0].weights > 0);
    }
    CHECK(!read_file("gpu é/vulkan-checks").empty());
    CHECK(context.release_gpu() && context.placement()->gpu_layers == 0);

    EmbedderOptions setup;
    Embedder embedder = *Embedder::create(embedding, setup);
    setup.gpu.layers = all_gpu_layers;
    setup.gpu.devices = {device.index};
    setup.gpu.folder = "gpu é";
    embedder.set_gpu(setup.gpu).value();
    const std::uint32_t layers = embedder.placement()->gpu_layers;
    CHECK(layers > 0 && layers == plan_embedder_placement(embedding, setup)->gpu_layers);
    CHECK(embedder.release_gpu() && embedder.placement()->gpu_layers == 0);
}
