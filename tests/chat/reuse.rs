//! A turn computes only what is new.

use quipu::{Chat, ChatOptions, Conversation, Done, Engine, Finish, TensorType};
use serde_json::json;

use crate::fixture::Fixture;
use crate::host::*;
use crate::scripted::scripted;

/// The prompt ends with words that the reply loses once it is history.
const REWRITING: &str = "{% for m in messages %}{{ m.role }}:\n{{ m.content | trim }}\n\n{% endfor %}\
    {% if add_generation_prompt %}assistant:\n(thinking it over first)\n{% endif %}";

fn computed(done: &Done) -> usize {
    done.prompt_tokens - done.reused_tokens
}

fn prompt_len(engine: &Engine, options: &ChatOptions, text: &str) -> usize {
    let chat = Chat::new(engine, options).unwrap();
    chat.prompt(&asking(text, json!({}))).unwrap().len()
}

/// The last reply, as a new engine gives it to a request with the same messages.
fn from_scratch(conversation: &Conversation, engine: &Engine, options: &ChatOptions) -> String {
    let mut messages: Vec<_> = conversation
        .history()
        .unwrap()
        .iter()
        .map(|m| m.to_json())
        .collect();
    messages.pop();
    let chat = Chat::new(&context_for(engine.model(), 2048).engine(), options).unwrap();
    hear(chat.complete(&json!({"messages": messages}).to_string())).text
}

#[test]
fn the_system_prompt_can_be_computed_ahead() {
    let engine = tiny_engine();
    let mut options = greedy();
    assert_eq!(
        hear(start(&engine, &options).prepare())
            .done
            .error
            .map(|e| e.kind()),
        None
    );
    let alone = prompt_len(&engine, &options, "hi");
    options.system = Some("Be brief. ".repeat(30));
    let conversation = start(&engine, &options);
    let ahead = hear(conversation.prepare());
    assert_eq!((ahead.done.generated_tokens, conversation.len()), (0, 1));
    let heard = hear(conversation.send("hi"));
    assert!(computed(&heard.done) <= alone, "{:?}", heard.done);
    assert_eq!(heard.text, from_scratch(&conversation, &engine, &options));
}

#[test]
fn a_reply_that_tokenizes_differently_is_ready_for_the_next_turn() {
    let words = [
        "These words",
        " are tokens",
        " that no text",
        " is split into.",
    ];
    let engine = engine_for(&scripted(&words), 1024);
    let options = ChatOptions::default();
    let conversation = start(&engine, &options);
    assert_eq!(
        hear(conversation.send("first")).done.finish,
        Finish::EndToken
    );
    let done = hear(conversation.send("second")).done;
    assert!(
        computed(&done) <= prompt_len(&engine, &options, "second"),
        "{done:?}"
    );
    assert!(done.reused_tokens > prompt_len(&engine, &options, "first") + 30);
}

#[test]
fn rewritten_turns_and_edits_cost_only_the_changed_tail() {
    for family in ["qwen35", "lfm2", "gemma3", "llama"] {
        let model = Fixture::read(family).load(TensorType::F32).unwrap().model;
        let engine = context_for(&model, 2048).engine();
        let mut options = greedy();
        options.template = Some(REWRITING.into());
        let conversation = start(&engine, &options);
        let check = |text: &str, done: Done| {
            let tail = prompt_len(&engine, &options, text);
            assert!(
                computed(&done) <= tail + 1,
                "{family}: {text}: {tail}: {done:?}"
            );
            done.prompt_tokens
        };
        let mut len = 0;
        for turn in 0..10 {
            let text = format!("message {turn}, in a few words");
            len = check(&text, hear(conversation.send(&text)).done);
        }
        // Nothing was computed more than twice, in the background either.
        assert!(
            engine.stats().computed <= 2 * len as u64 + 200,
            "{family}: {:?}",
            engine.stats()
        );
        let edited = hear(conversation.edit(18, "something else"));
        assert_eq!(
            edited.text,
            from_scratch(&conversation, &engine, &options),
            "{family}"
        );
        check("something else", edited.done);
        let again = hear(conversation.regenerate(None));
        assert_eq!(again.text, edited.text, "{family}");
        check("", again.done);
    }
}
