//! Which replies the answer cache keeps, and how it gives them back.

use std::fs;

use quipu::{Adapter, AnswerCache, Chat, ChatOptions, Engine, ErrorKind, Finish, Source};
use serde_json::{Value, json};

use crate::cache_file::{open, scratch};
use crate::common::TinyModel;
use crate::host::*;

/// Short seeded replies, which finish normally.
fn cached_in(cache: &AnswerCache) -> ChatOptions {
    let mut options = ChatOptions::default();
    options.answer_cache = Some(cache.clone());
    options.request = Some(r#"{"regex": "[a-z]{8}", "seed": 1}"#.into());
    options
}

fn ask(engine: &Engine, cache: &AnswerCache, fields: Value) -> Heard {
    hear(
        Chat::new(engine, &cached_in(cache))
            .unwrap()
            .complete(&asking("hi", fields)),
    )
}

#[test]
fn a_hit_replays_the_same_events_and_computes_nothing() {
    let (_folder, path) = scratch();
    for fields in [
        json!({"top_logprobs": 2}),
        json!({"grammar": "", "logit_bias": {"X": 60, "Y": 50, "!": 40}, "presence_penalty": 60, "stop": "!"}),
        json!({"grammar": "", "tools": note_tool("é"), "tool_choice": "required", "parallel_tool_calls": false}),
    ] {
        let first = ask(&tiny_engine(), &open(&path), fields.clone());
        let engine = tiny_engine();
        let second = ask(&engine, &open(&path), fields);
        assert!(
            !first.done.from_answer_cache && second.done.from_answer_cache,
            "{first:?}"
        );
        assert_eq!(
            (&first.transcript, engine.stats().passes),
            (&second.transcript, 0)
        );
        let facts = |Heard { done, .. }| {
            (
                done.answer_key.unwrap(),
                done.finish,
                done.prompt_tokens,
                done.generated_tokens,
                done.seed,
            )
        };
        assert_eq!(facts(first), facts(second));
    }
    let listed = open(&path).list(0, 9).unwrap();
    assert!(
        listed
            .iter()
            .all(|item| (&*item.model, &*item.question, item.hits) == ("Tiny", "hi", 1))
    );
    assert!(listed[0].answer.starts_with("add-note({") && listed[1].answer == "XY");
}

#[test]
fn the_key_covers_all_that_affects_the_reply_and_nothing_else() {
    let (_folder, path) = scratch();
    let (cache, engine) = (open(&path), tiny_engine());
    let is_hit = |engine: &Engine, fields| ask(engine, &cache, fields).done.from_answer_cache;
    for fields in [
        json!({}),
        json!({"seed": 2}),
        json!({"choice": 1}),
        json!({"top_k": 7}),
        json!({"temperature": 0}),
        json!({"logit_bias": {"97": 1}}),
        json!({"regex": "[a-z]{7}"}),
        json!({"stop": "!"}),
        json!({"max_tokens": 50}),
        json!({"logprobs": true}),
        json!({"reasoning_budget": 3}),
    ] {
        assert!(
            !is_hit(&engine, fields.clone()) && is_hit(&engine, fields.clone()),
            "{fields}"
        );
    }
    for fields in [
        json!({"priority": 3, "speculate": false, "user": "u"}),
        json!({"temperature": 0, "seed": 99}),
    ] {
        assert!(is_hit(&engine, fields));
    }
    let chat = Chat::new(&engine, &cached_in(&cache)).unwrap();
    assert!(
        !hear(chat.complete(&asking("hi ", json!({}))))
            .done
            .from_answer_cache
    );

    let other = TinyModel {
        seed: 2,
        ..TinyModel::default()
    };
    assert!(!is_hit(&engine_for(&other, 2048), json!({})));
    let adapter = Adapter::load(
        engine.model(),
        Source::Memory(vec![other.adapter(1).into()]),
    )
    .unwrap();
    for (scale, expected) in [(1.0, false), (0.5, false), (1.0, true)] {
        let mut context = context_for(engine.model(), 2048);
        context.set_adapters(&[(&adapter, scale)]).unwrap();
        assert_eq!(is_hit(&context.engine(), json!({})), expected);
    }
}

#[test]
fn only_repeatable_replies_that_finish_normally_are_stored() {
    let (_folder, path) = scratch();
    let (cache, engine) = (open(&path), engine_for(&TinyModel::default(), 128));
    for (fields, finish) in [
        (json!({"max_tokens": 2}), Finish::MaxTokens),
        (json!({"regex": "7{200}"}), Finish::ContextFull),
        (
            json!({"regex": "7{200}", "when_full": "shift"}),
            Finish::EndToken,
        ),
        (
            json!({"regex": "XY", "logit_bias": [[b'Y', false]]}),
            Finish::Failed,
        ),
        (json!({"seed": -1}), Finish::EndToken),
        (json!({"answer_cache": "bypass"}), Finish::EndToken),
    ] {
        let done = ask(&engine, &cache, fields).done;
        assert_eq!((done.finish, done.answer_key), (finish, None));
    }
    engine.pause();
    let reply = Chat::new(&engine, &cached_in(&cache))
        .unwrap()
        .complete(&asking("hi", json!({})));
    engine.cancel();
    assert_eq!(hear(reply).done.finish, Finish::Cancelled);
    assert_eq!(cache.usage().unwrap().entries, 0);
}

#[test]
fn an_answer_can_be_bypassed_refreshed_regenerated_or_deleted() {
    let (_folder, path) = scratch();
    let (cache, engine) = (open(&path), tiny_engine());
    let unseeded = |mode: &str| json!({"seed": -1, "cache_unseeded": true, "answer_cache": mode});
    let stored = || {
        let heard = ask(&engine, &cache, unseeded("normal"));
        assert!(heard.done.from_answer_cache);
        heard.text
    };
    let first = ask(&engine, &cache, unseeded("normal")).text;
    assert_ne!(ask(&engine, &cache, unseeded("bypass")).text, first);
    assert_eq!(stored(), first);
    let refreshed = ask(&engine, &cache, unseeded("refresh")).text;
    assert!(refreshed != first && stored() == refreshed);

    let conversation = start(&engine, &cached_in(&cache));
    let hit = hear(conversation.send_json(&asking("hi", unseeded("normal"))));
    assert_eq!(
        (&hit.text, &conversation.history().unwrap()[1].content),
        (&refreshed, &refreshed)
    );
    let again = hear(conversation.regenerate(None));
    assert!(!again.done.from_answer_cache && again.text != refreshed && stored() == again.text);
    assert!(
        cache
            .delete(&hit.done.answer_key.unwrap().to_string())
            .unwrap()
    );
    assert!(
        !ask(&engine, &cache, unseeded("normal"))
            .done
            .from_answer_cache
    );
}

#[test]
fn equal_histories_have_equal_keys_however_they_were_sampled() {
    let (_folder, path) = scratch();
    let (cache, engine) = (open(&path), tiny_engine());
    let [sampled, typed] = [(); 2].map(|()| start(&engine, &cached_in(&cache)));
    let letter_by_letter = json!({"regex": "hello", "logit_bias": Vec::from_iter((256..269).map(|id| json!([id, false])))});
    assert_eq!(
        hear(sampled.send_json(&asking("hi", letter_by_letter)))
            .chunks
            .len(),
        5
    );
    typed.set_history(sampled.history().unwrap()).unwrap();
    let [first, second] = [sampled, typed].map(|conversation| hear(conversation.send("more")));
    assert!(second.done.from_answer_cache && second.done.answer_key == first.done.answer_key);
}

#[test]
fn a_cache_that_cannot_be_used_does_not_stop_the_reply() {
    let (_folder, path) = scratch();
    let (cache, engine) = (open(&path), tiny_engine());
    let expected = ask(&engine, &cache, json!({})).text;
    let other = rusqlite::Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    for (mode, is_hit) in [("normal", true), ("refresh", false)] {
        let heard = ask(&engine, &cache, json!({"answer_cache": mode}));
        assert_eq!(
            (&heard.text, heard.done.from_answer_cache),
            (&expected, is_hit)
        );
        assert_eq!(heard.done.cache_error.unwrap().kind(), ErrorKind::Busy);
    }

    let path = path.with_extension("txt");
    fs::write(&path, "my notes").unwrap();
    let heard = ask(&engine, &open(&path), json!({}));
    assert_eq!(
        (heard.text, heard.done.finish),
        (expected, Finish::EndToken)
    );
    assert!(
        heard
            .done
            .cache_error
            .unwrap()
            .message()
            .contains("answers.txt")
    );
    assert_eq!(fs::read(&path).unwrap(), b"my notes");
}
