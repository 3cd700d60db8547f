//! Saving a conversation, and restoring it into the same model or another.

use std::fs;

use quipu::{ErrorKind, TensorType};

use crate::cache_file::scratch;
use crate::common::TinyModel;
use crate::fixture::Fixture;
use crate::host::*;

#[test]
fn a_restored_conversation_goes_on_as_the_first_would() {
    let (_folder, path) = scratch();
    let mut options = greedy();
    options.template = Some("chatml".into());
    for family in ["llama", "gemma3", "qwen35"] {
        let model = Fixture::read(family).load(TensorType::F32).unwrap().model;
        let new = || start(&context_for(&model, 1024).engine(), &options);
        let original = new();
        for text in ["one \0 é", "two"] {
            hear(original.send(text));
        }
        original.save(&path).unwrap();
        let (bytes, history) = (original.save_to_vec().unwrap(), original.history().unwrap());
        let expected = hear(original.send("three"));

        let [from_file, from_buffer] = [new(), new()];
        let outcomes = [
            from_file.restore(&path),
            from_buffer.restore_from_slice(&bytes),
        ];
        for (copy, restored) in [from_file, from_buffer]
            .iter()
            .zip(outcomes.map(Result::unwrap))
        {
            assert_eq!(
                (restored.messages, restored.recompute_reason),
                (4, None),
                "{family}"
            );
            assert_eq!(copy.history().unwrap(), history);
            let heard = hear(copy.send("three"));
            assert_eq!(heard.text, expected.text, "{family}");
            assert_eq!(
                heard.done.reused_tokens, expected.done.reused_tokens,
                "{family}"
            );
            assert_eq!(heard.done.reused_tokens, restored.cached_tokens, "{family}");
        }
    }
}

#[test]
fn another_model_restores_by_recomputing_and_says_so() {
    let original = start(&tiny_engine(), &greedy());
    hear(original.send("one"));
    let updated = TinyModel {
        seed: 2,
        ..TinyModel::default()
    };
    let [copy, typed] = [(); 2].map(|()| start(&engine_for(&updated, 256), &greedy()));
    let restored = copy
        .restore_from_slice(&original.save_to_vec().unwrap())
        .unwrap();
    assert_eq!((restored.messages, restored.cached_tokens), (2, 0));
    assert!(restored.recompute_reason.unwrap().contains("model"));
    typed.set_history(original.history().unwrap()).unwrap();
    let heard = hear(copy.send("two"));
    assert_eq!(
        (heard.text, heard.done.reused_tokens),
        (hear(typed.send("two")).text, 0)
    );
}

#[test]
fn damaged_messages_are_refused_and_a_damaged_state_is_recomputed() {
    let original = start(&tiny_engine(), &greedy());
    hear(original.send("one"));
    let bytes = original.save_to_vec().unwrap();
    let messages_end = 20 + original.history_json().unwrap().len() + 16;
    let copy = start(&tiny_engine(), &greedy());
    for place in (0..messages_end + 40).chain([bytes.len() / 2, bytes.len() - 1]) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 0x80;
        for damaged in [&flipped[..], &bytes[..place]] {
            copy.clear().unwrap();
            let outcome = copy.restore_from_slice(damaged);
            assert_eq!(outcome.is_err(), place < messages_end, "{place}");
            assert_eq!(copy.is_empty(), outcome.is_err());
            assert!(
                outcome
                    .ok()
                    .is_none_or(|restored| restored.recompute_reason.is_some())
            );
        }
    }
    assert_eq!(hear(copy.send("two")).text, hear(original.send("two")).text);

    let (folder, path) = scratch();
    fails_with(copy.restore(&path), &["answers.db"]);
    fails_with(copy.restore(folder.path()), &["not a regular file"]);
    let mut newer = bytes.clone();
    newer[8] = 2;
    for (contents, kind) in [
        (&newer[..], ErrorKind::Unsupported),
        (&bytes[..30], ErrorKind::Truncated),
        (b"<!DOCTYPE html>", ErrorKind::Malformed),
    ] {
        fs::write(&path, contents).unwrap();
        assert_eq!(
            fails_with(copy.restore(&path), &["answers.db"]).kind(),
            kind
        );
    }
}
