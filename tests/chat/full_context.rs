//! Conversations that outgrow their context.

use quipu::{Chat, ChatOptions, ContextPolicy, Engine, ErrorKind, Finish};
use serde_json::json;

use crate::common::TinyModel;
use crate::host::*;

fn setup(policy: ContextPolicy) -> (Engine, ChatOptions) {
    let mut options = greedy();
    options.system = Some("SYSTEM".into());
    options.when_full = policy;
    options.reply.max_tokens = Some(3);
    (engine_for(&TinyModel::default(), 256), options)
}

#[test]
fn by_default_a_full_context_is_an_error() {
    let (engine, options) = setup(ContextPolicy::Fail);
    let conversation = start(&engine, &options);
    let failure = (0..40).find_map(|turn| match conversation.send("hi") {
        Err(error) => Some((turn, error)),
        reply => {
            assert_eq!(hear(reply).done.dropped_messages, 0);
            None
        }
    });
    let (turns, error) = failure.unwrap();
    assert_eq!(
        (error.kind(), conversation.len()),
        (ErrorKind::ContextFull, 1 + 2 * turns)
    );
    conversation.clear().unwrap();
    hear(conversation.send("hi"));
}

#[test]
fn whole_old_turns_are_dropped_and_the_system_prompt_stays() {
    let (engine, options) = setup(ContextPolicy::DropOldTurns);
    let conversation = start(&engine, &options);
    let strict = Chat::new(&engine, &setup(ContextPolicy::Fail).1).unwrap();
    let mut counts = Vec::new();
    for turn in 0..40 {
        let heard = hear(conversation.send(&turn.to_string()));
        let dropped = heard.done.dropped_messages;
        let mut history = conversation.history().unwrap();
        assert_eq!(
            (history.len(), heard.done.finish),
            (3 + 2 * turn, Finish::MaxTokens)
        );
        history.pop();
        history.drain(1..1 + dropped);
        assert_eq!(
            (&*history[0].content, &*history[1].role),
            ("SYSTEM", "user")
        );
        let messages: Vec<_> = history.iter().map(|message| message.to_json()).collect();
        let same = hear(strict.complete(&json!({"messages": messages}).to_string()));
        assert_eq!(
            (same.text, same.done.prompt_tokens),
            (heard.text, heard.done.prompt_tokens)
        );
        assert!(
            dropped == 0 || heard.done.prompt_tokens > 64,
            "too much went in turn {turn}"
        );
        counts.push(dropped);
    }
    assert!(counts.is_sorted() && counts[39] > 50, "{counts:?}");
    counts.dedup();
    assert!(
        counts.len() < 15,
        "the prompt starts anew too often: {counts:?}"
    );
}

#[test]
fn a_message_longer_than_the_context_is_an_error_under_every_policy() {
    for policy in [
        ContextPolicy::Fail,
        ContextPolicy::DropOldTurns,
        ContextPolicy::Shift,
    ] {
        let (engine, options) = setup(policy);
        let conversation = start(&engine, &options);
        hear(conversation.send("hi"));
        let error = fails_with(conversation.send(&"7".repeat(300)), &["has 3", "holds 256"]);
        assert_eq!(
            (error.kind(), conversation.len()),
            (ErrorKind::ContextFull, 3)
        );
    }
}

#[test]
fn a_reply_that_fills_the_context_ends_or_shifts() {
    for (policy, finish) in [
        (ContextPolicy::Fail, Finish::ContextFull),
        (ContextPolicy::DropOldTurns, Finish::ContextFull),
        (ContextPolicy::Shift, Finish::MaxTokens),
    ] {
        let (engine, mut options) = setup(policy);
        options.reply.max_tokens = Some(400);
        let conversation = start(&engine, &options);
        let heard = hear(conversation.send("hi"));
        assert_eq!(heard.done.finish, finish);
        assert_eq!(
            heard.done.dropped_tokens > 0,
            policy == ContextPolicy::Shift
        );
        assert_eq!(conversation.history().unwrap()[2].content, heard.text);
        if policy != ContextPolicy::Fail {
            assert_eq!(hear(conversation.send("more")).done.dropped_messages, 2);
        }
    }
}
