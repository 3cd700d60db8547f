//! Requests in the shape of OpenAI's chat completions.

use quipu::{Chat, ChatOptions, Finish, Grammar, Mirostat, SamplerOptions};
use serde_json::{Value, json};

use crate::common::{CHAT_TEMPLATE, EOS};
use crate::host::*;
use crate::scripted::scripted;

fn shown(chat: &Chat, request: &str) -> String {
    let prompt = chat.prompt(request).unwrap();
    let model = load(crate::common::TinyModel::default().source());
    model.tokenizer().unwrap().decode(&prompt, true).unwrap()
}

#[test]
fn messages_and_variables_reach_the_template() {
    let mut options = ChatOptions::default();
    options.system = Some("usual".into());
    options.template = Some(format!(
        "{{{{ a }}}}{{{{ b }}}}{{{{ enable_thinking }}}}|{CHAT_TEMPLATE}"
    ));
    options.request = Some(r#"{"chat_template_kwargs": {"a": 1, "b": 2}}"#.into());
    let chat = Chat::new(&tiny_engine(), &options).unwrap();
    assert!(shown(&chat, &asking("hi", json!({}))).starts_with("12|<|im_start|>system\nusual<"));
    let parts = json!([{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]);
    let request = json!({
        "model": "any", "stream": true, "tools": null, "top_n_sigma": -1, "grammar": "",
        "messages": [{"role": "developer", "content": "own"}, {"role": "user", "content": parts}],
        "chat_template_kwargs": {"b": 3}, "reasoning_effort": "none",
    });
    assert_eq!(
        shown(&chat, &format!("\u{feff}{request}")),
        "13False|<|im_start|>system\nown<|im_end|>\n<|im_start|>user\none\ntwo<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn each_sampler_field_sets_its_option() {
    type Change = fn(&mut SamplerOptions);
    let engine = tiny_engine();
    let mut base = SamplerOptions::default();
    (base.seed, base.repeat_penalty, base.xtc_probability) = (Some(1), 1.05, 0.3);
    (
        base.dry_multiplier,
        base.dry_allowed_length,
        base.xtc_threshold,
    ) = (0.5, 1, 0.05);
    let reply = |sampler: &SamplerOptions, fields: Value| {
        let mut options = greedy();
        (options.reply.sampler, options.reply.max_tokens) = (Some(sampler.clone()), Some(150));
        hear(
            Chat::new(&engine, &options)
                .unwrap()
                .complete(&asking("hi", fields)),
        )
        .text
    };
    let usual = reply(&base, json!({}));
    let cases: [(Value, Change); 14] = [
        (json!({"temperature": 0.2}), |o| o.temperature = 0.2),
        (json!({"top_k": 3.0}), |o| o.top_k = 3),
        (json!({"top_p": 0.5}), |o| o.top_p = 0.5),
        (json!({"min_p": 0.5}), |o| o.min_p = 0.5),
        (json!({"typical_p": 0.5}), |o| o.typical_p = 0.5),
        (json!({"seed": -2}), |o| o.seed = Some(u64::MAX - 1)),
        (json!({"frequency_penalty": -0.5}), |o| {
            o.frequency_penalty = -0.5
        }),
        (json!({"presence_penalty": -0.5}), |o| {
            o.presence_penalty = -0.5
        }),
        (json!({"repeat_penalty": 2, "repeat_last_n": -1}), |o| {
            (o.repeat_penalty, o.repeat_last_n) = (2.0, usize::MAX)
        }),
        (
            json!({"dry_multiplier": 9, "dry_base": 3, "dry_penalty_last_n": 140, "dry_sequence_breakers": ["a"]}),
            |o| {
                (o.dry_multiplier, o.dry_base, o.dry_last_n) = (9.0, 3.0, 140);
                o.dry_breakers = vec!["a".into()];
            },
        ),
        (
            json!({"xtc_probability": 0.9, "xtc_threshold": 0.03}),
            |o| (o.xtc_probability, o.xtc_threshold) = (0.9, 0.03),
        ),
        (
            json!({"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.4}),
            |o| (o.mirostat, o.mirostat_tau, o.mirostat_eta) = (Mirostat::V2, 3.0, 0.4),
        ),
        (json!({"logit_bias": {"65": 4}}), |o| {
            o.logit_bias = vec![(65, 4.0)]
        }),
        (json!({"logit_bias": [["AB", 4], [67, false]]}), |o| {
            o.logit_bias = vec![(65, 4.0), (66, 4.0), (67, f32::NEG_INFINITY)]
        }),
    ];
    for (fields, change) in cases {
        let mut changed = base.clone();
        change(&mut changed);
        let expected = reply(&changed, json!({}));
        assert_ne!(expected, usual, "{fields} changes nothing");
        assert_eq!(reply(&base, fields.clone()), expected, "{fields}");
    }
}

#[test]
fn limits_and_stop_strings_end_a_reply() {
    let engine = engine_for(&scripted(&["One", " two", " three", " four"]), 256);
    let chat = Chat::new(&engine, &ChatOptions::default()).unwrap();
    for (fields, text, finish) in [
        (
            json!({"max_tokens": -1}),
            "One two three four",
            Finish::EndToken,
        ),
        (
            json!({"max_completion_tokens": 2, "max_tokens": 1}),
            "One two",
            Finish::MaxTokens,
        ),
        (
            json!({"n_predict": 3, "max_tokens": 1}),
            "One",
            Finish::MaxTokens,
        ),
        (json!({"stop": "o th"}), "One tw", Finish::StopString),
        (
            json!({"stop": ["five", "four!"]}),
            "One two three four",
            Finish::EndToken,
        ),
    ] {
        let heard = hear(chat.complete(&asking("hi", fields)));
        assert_eq!((&*heard.text, heard.done.finish), (text, finish));
    }
}

#[test]
fn log_probabilities_are_those_of_the_logits() {
    let engine = tiny_engine();
    let chat = Chat::new(&engine, &greedy()).unwrap();
    let fields = json!({"logprobs": true, "top_logprobs": 3, "temperature": 1, "seed": 1});
    let request = asking("hi", fields);
    let mut context = context_for(engine.model(), 256);
    context.decode(&chat.prompt(&request).unwrap()).unwrap();
    let chunks = hear(chat.complete(&request)).chunks;
    let all: Vec<_> = chunks
        .iter()
        .flat_map(|chunk| &chunk.log_probabilities)
        .collect();
    assert!(all.len() >= 10);
    for odds in all {
        let logits = context.last_logits().unwrap();
        let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
        assert_eq!(odds.top.len(), 3);
        for given in odds.top.iter().chain([&odds.chosen]) {
            assert!((logits[given.token as usize] - total.ln() - given.value).abs() < 1e-4);
        }
        context.decode(&[odds.chosen.token]).unwrap();
    }
}

#[test]
fn a_prompt_is_continued_without_the_template() {
    let engine = tiny_engine();
    let chat = Chat::new(&engine, &greedy()).unwrap();
    let tokenizer = engine.model().tokenizer().unwrap();
    let [h, i] = tokenizer.encode("hi", Default::default()).unwrap()[..] else {
        panic!("the tiny model has a token for each byte");
    };
    let mut context = context_for(engine.model(), 256);
    let mut expected = vec![h, i];
    context.decode(&expected).unwrap();
    for _ in 0..5 {
        let logits = context.last_logits().unwrap();
        let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        expected.push(best.unwrap() as u32);
        context.decode(&expected[expected.len() - 1..]).unwrap();
    }
    for prompt in [json!("hi"), json!([h, i]), json!([h, "i"])] {
        let request = json!({"prompt": prompt, "max_tokens": 5}).to_string();
        assert_eq!(chat.prompt(&request).unwrap(), expected[..2]);
        let chunks = hear(chat.complete(&request)).chunks;
        let tokens = chunks.into_iter().flat_map(|chunk| chunk.tokens);
        assert_eq!(Vec::from_iter(tokens), expected[2..]);
    }
    let constrained = r#"{"prompt": "hi", "choices": ["yes"]}"#;
    assert_eq!(hear(chat.complete(constrained)).text, "yes");

    fails_with(chat.complete(r#"{"prompt": [1, 99999]}"#), &["prompt[1]"]);
    fails_with(chat.complete(r#"{"prompt": 3}"#), &["prompt must be"]);
    let both = asking("hi", json!({"prompt": "hi"}));
    fails_with(chat.complete(&both), &["prompt", "messages"]);
    fails_with(start(&engine, &greedy()).send_json(&both), &["prompt"]);
}

#[test]
fn choices_differ_and_each_can_be_asked_for() {
    let chat = Chat::new(&tiny_engine(), &greedy()).unwrap();
    let three = asking("hi", json!({"n": 3, "seed": 5, "temperature": 2}));
    fails_with(chat.complete(&three), &["n must be 1"]);
    let replies = chat.complete_all(&three).unwrap().into_iter();
    let texts: Vec<_> = replies.map(|reply| hear(Ok(reply)).text).collect();
    assert!(texts.len() == 3 && texts[0] != texts[1] && texts[1] != texts[2]);
    let last = asking("hi", json!({"choice": 2, "seed": 5, "temperature": 2}));
    assert_eq!(hear(chat.complete(&last)).text, texts[2]);
}

#[test]
fn a_schema_is_enforced_and_is_shown_unless_declined() {
    let chat = Chat::new(&tiny_engine(), &ChatOptions::default()).unwrap();
    let schema = json!({
        "type": "object", "properties": {"hue": {"enum": ["red", "blue"]}},
        "required": ["hue"], "additionalProperties": false,
    });
    for mut fields in [
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}),
        json!({"response_format": {"type": "json_object", "schema": schema}}),
        json!({"json_schema": schema, "response_format": {"type": "text"}}),
    ] {
        let request = asking("hi", fields.clone());
        let reply: Value = serde_json::from_str(&hear(chat.complete(&request)).text).unwrap();
        assert!(reply == json!({"hue": "red"}) || reply == json!({"hue": "blue"}));
        assert!(shown(&chat, &request).contains(&schema.to_string()));
        fields["show_schema"] = false.into();
        assert!(!shown(&chat, &asking("hi", fields)).contains("hue"));
    }
    for fields in [
        json!({"grammar": "root ::= \"7\"{3}"}),
        json!({"regex": "7{3}"}),
    ] {
        assert_eq!(hear(chat.complete(&asking("hi", fields))).text, "777");
    }
}

#[test]
fn errors_give_the_field_or_the_position() {
    let engine = tiny_engine();
    let chat = Chat::new(&engine, &greedy()).unwrap();
    let image = json!([{"type": "image_url", "image_url": {"url": "x"}}]);
    for (request, words) in [
        ("{\n\"messages\": [,".into(), &["line 2 column 14"][..]),
        ("[".repeat(100_000), &["line 1"]),
        ("[]".into(), &["must be an object"]),
        ("{}".into(), &["messages"]),
        (
            json!({"messages": [{"role": "robot"}]}).to_string(),
            &["messages[0].role", "robot"],
        ),
        (
            json!({"messages": [{"role": "user", "content": image}]}).to_string(),
            &["messages[0]", "content[0].type"],
        ),
    ] {
        fails_with(chat.complete(&request), words);
    }
    for (fields, words) in [
        (json!({"temprature": 1}), &["unknown", "temprature"][..]),
        (
            json!({"temperature": "hot"}),
            &["temperature", "number", "hot"],
        ),
        (json!({"top_p": 7}), &["top_p", "7"]),
        (json!({"max_tokens": 1.5}), &["max_tokens", "1.5"]),
        (json!({"n": 0}), &["n must", "1 to 128"]),
        (json!({"stop": ["a", 1]}), &["stop[1]"]),
        (json!({"stop": [""]}), &["stop[0]"]),
        (
            json!({"top_logprobs": 2, "logprobs": false}),
            &["top_logprobs"],
        ),
        (
            json!({"logit_bias": [[EOS + 1, 1]]}),
            &["logit_bias[0]", "272"],
        ),
        (json!({"logit_bias": {"5": "x"}}), &["logit_bias.5"]),
        (
            json!({"tools": [{"function": {}}]}),
            &["tools[0]", "function.name"],
        ),
        (
            json!({"tool_choice": "required"}),
            &["tool_choice", "no tools"],
        ),
        (
            json!({"tools": note_tool("a"), "tool_choice": {"type": "function", "function": {"name": "other"}}}),
            &["other"],
        ),
        (
            json!({"response_format": {"type": "json_schema"}}),
            &["response_format.json_schema.schema"],
        ),
        (json!({"grammar": "root ::= ("}), &["grammar", "line 1"]),
        (
            json!({"regex": "a", "json_schema": {}}),
            &["regex", "json_schema", "not both"],
        ),
        (
            json!({"dynatemp_range": 0.5}),
            &["dynatemp_range", "not supported"],
        ),
    ] {
        fails_with(chat.complete(&asking("hi", fields)), words);
    }

    let mut options = greedy();
    options.ignore_unknown_fields = true;
    hear(
        Chat::new(&engine, &options)
            .unwrap()
            .complete(&asking("hi", json!({"new": 1}))),
    );
    options.request = Some(asking("hi", json!({})));
    fails_with(Chat::new(&engine, &options), &["messages"]);
}

#[test]
fn any_value_in_any_field_gives_a_reply_or_an_error() {
    let chat = Chat::new(&tiny_engine(), &greedy()).unwrap();
    let names = "n choice stop seed logprobs top_logprobs logit_bias tools tool_choice response_format \
        json_schema grammar regex choices chat_template_kwargs reasoning_budget reasoning_effort \
        continue_final_message when_full n_keep priority top_k temperature repeat_last_n mirostat \
        dry_multiplier dry_allowed_length dry_penalty_last_n dry_sequence_breakers special";
    let names: Vec<_> = names.split_whitespace().collect();
    let values = json!([
        true, 0, -1, 2, 1e300, u64::MAX, i64::MIN, "", "shift", "\0", [], [[]], [""], [[1, 2]], {},
        {"type": 1}, {"messages": 1}, {"": {}}
    ]);
    let mut rng = fastrand::Rng::with_seed(3);
    let mut replies = 0;
    for _ in 0..600 {
        let mut fields = json!({"max_tokens": 2});
        for _ in 0..rng.usize(1..3) {
            fields[rng.choice(&names).unwrap()] =
                rng.choice(values.as_array().unwrap()).unwrap().clone();
        }
        let errors = match chat.complete_all(&asking("hi", fields.clone())) {
            Ok(all) => all
                .into_iter()
                .filter_map(|reply| hear(Ok(reply)).done.error)
                .collect(),
            Err(error) => vec![error],
        };
        replies += usize::from(errors.is_empty());
        assert!(
            errors
                .iter()
                .all(|e| e.kind() != quipu::ErrorKind::Internal),
            "{fields}: {errors:?}"
        );
    }
    assert!(replies > 20);
}

#[test]
fn a_call_with_a_number_beyond_a_double_can_be_history() {
    let chat = Chat::new(&tiny_engine(), &greedy()).unwrap();
    let after = |arguments: &str| {
        let call = json!({"id": "1", "function": {"name": "add", "arguments": arguments}});
        let messages = json!([
            {"role": "user", "content": "hi"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": "done"},
        ]);
        shown(&chat, &json!({"messages": messages}).to_string())
    };
    let prompt = after(r#"{"a": [-1e999, 25], "b": "\" 1e999"}"#);
    assert!(prompt.contains(r#""-1e999""#) && !prompt.contains(r#""25""#));
    assert_eq!(prompt, after(r#"{"a": ["-1e999", 25], "b": "\" 1e999"}"#));
}

#[test]
fn how_a_schema_was_saved_does_not_change_the_prompt() {
    let schemas = [
        "{\"type\":\"null\"}",
        "\u{feff}{\r\n  \"type\": \"null\"\r\n}\r\n",
    ];
    let [plain, saved] = schemas.map(|schema| {
        let mut options = greedy();
        options.reply.grammar = Some(Grammar::JsonSchema(schema.into()));
        let chat = Chat::new(&tiny_engine(), &options).unwrap();
        shown(&chat, &asking("hi", json!({})))
    });
    assert_eq!(saved, plain);
}

#[test]
fn an_effort_overrides_options_that_turn_reasoning_off() {
    let mut options = ChatOptions::default();
    options.template = Some(format!("{{{{ enable_thinking }}}}{CHAT_TEMPLATE}"));
    options.request = Some(r#"{"reasoning_effort": "none"}"#.into());
    let chat = Chat::new(&tiny_engine(), &options).unwrap();
    let off = json!({"enable_thinking": false});
    for (fields, expected) in [
        (json!({}), "False"),
        (json!({"reasoning_effort": "none"}), "False"),
        (json!({"reasoning_effort": "high"}), "True"),
        (
            json!({"reasoning_effort": "high", "chat_template_kwargs": off}),
            "False",
        ),
    ] {
        assert!(shown(&chat, &asking("hi", fields)).starts_with(expected));
    }
}

#[test]
fn an_error_quotes_only_a_part_of_a_long_input() {
    let chat = Chat::new(&tiny_engine(), &greedy()).unwrap();
    let long = "é".repeat(200_000);
    let part = json!({"role": "user", "content": [{"type": long}]});
    for (fields, words, most) in [
        (json!({&long: 1}), "unknown field", 200),
        (json!({"top_k": long}), "top_k must be", 200),
        (json!({"messages": [part]}), "is supported", 200),
        (
            json!({"json_schema": {&long: 1}}),
            "is not supported",
            13_000,
        ),
    ] {
        let error = chat.complete(&fields.to_string()).unwrap_err();
        let message = error.message();
        assert!(
            message.contains(words) && message.len() < most,
            "{message:.300}"
        );
    }
}
