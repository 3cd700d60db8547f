//! Saved state: what it continues, and what is refused.

use std::fs;

use fastrand::Rng;
use quipu::{Adapter, CacheType, Context, ContextOptions, ErrorKind, Source, TensorType};
use twox_hash::XxHash3_128;

use crate::common::{TinyModel, random_weights};
use crate::kinds::{bits, check_for_leaks, each_kind, lone_reply, options, request, run, tokens};
use crate::load;

// Where `docs/saved-state.md` puts the header's parts, and the tokens.
const LIBRARY: usize = 12;
const KEY_TYPE: usize = 108;
const NUMBERS: usize = 204;
const HEADER_CHECKSUM: usize = 232;
const TOKENS: usize = 248;

fn saved(context: &mut Context) -> Vec<u8> {
    let mut bytes = Vec::new();
    context.save_to(&mut bytes).unwrap();
    bytes
}

/// Makes both checksums right again.
fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    for at in [HEADER_CHECKSUM, bytes.len() - 16] {
        let checksum = XxHash3_128::oneshot(&bytes[..at]).to_le_bytes();
        bytes[at..at + 16].copy_from_slice(&checksum);
    }
    bytes
}

#[test]
fn a_file_continues_in_another_context_without_computing_anything_again() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (
        folder.path().join("笔记 é 📝.state"),
        tokens(300, &mut Rng::with_seed(1)),
    );
    for (model, reloaded) in each_kind().iter().zip(each_kind()) {
        let mut context = Context::new(model, &options(512)).unwrap();
        context.decode(&text).unwrap();
        // An app that has gone to the background can still save.
        context.engine().pause();
        context.save(&path).unwrap();
        context.engine().resume();

        let mut restored = Context::new(&reloaded, &options(301)).unwrap();
        restored.restore(&path).unwrap();
        assert_eq!(restored.tokens(), text);
        assert!(bits(restored.logits()) == bits(context.logits()));
        for context in [&mut context, &mut restored] {
            context.decode(&[7]).unwrap();
        }
        assert!(bits(restored.logits()) == bits(context.logits()));
        assert_eq!(restored.engine().stats().computed, 1);

        // Nothing of what shared its last page is in the file.
        context.truncate(300);
        let without_logits = saved(&mut context);
        let file = fs::read(&path).unwrap();
        let body = TOKENS..without_logits.len() - 16;
        assert!(file[body.clone()] == without_logits[body]);
        assert_eq!(
            context.save_to(&mut [0; 100][..]).unwrap_err().kind(),
            ErrorKind::Io
        );
        for missing in [folder.path(), &folder.path().join("no/such")] {
            assert_eq!(context.restore(missing).unwrap_err().kind(), ErrorKind::Io);
            assert_eq!(context.save(missing).unwrap_err().kind(), ErrorKind::Io);
        }
    }
}

#[test]
fn a_saved_prefix_serves_the_next_turn_and_an_edit() {
    let prompt = tokens(500, &mut Rng::with_seed(2));
    for model in each_kind() {
        let engine = Context::new(&model, &options(1024)).unwrap().engine();
        let mut first = request(&prompt, 20, None);
        first.checkpoints = vec![100, 300];
        let history = [&prompt[..], &run(&engine, first).tokens].concat();
        let mut bytes = Vec::new();
        assert_eq!(
            engine
                .save_prefix(&history, &[100, 300], &mut bytes)
                .unwrap(),
            519
        );
        assert_eq!(engine.save_prefix(&[256], &[], &mut bytes).unwrap(), 0);

        for (snapshots, len) in [(0, 519), (4, 519), (4, 300), (4, 100)] {
            let mut options = options(1024);
            options.snapshots = snapshots;
            let (other, mut input) = (Context::new(&model, &options).unwrap().engine(), &bytes[..]);
            assert_eq!(
                [(); 2].map(|()| other.restore_prefix(&mut input).unwrap()),
                [519, 0]
            );
            assert!(input.is_empty());
            let next = [&history[..len], &[256; 5]].concat();
            let outcome = run(&other, request(&next, 3, None));
            assert_eq!(outcome.done.reused_tokens, len, "{model:?}");
            assert_eq!(outcome.tokens, lone_reply(&model, &options, &next, 3, None));
            check_for_leaks(&other);
        }
    }
}

#[test]
fn a_state_from_anything_else_is_refused_by_name() {
    let tiny = TinyModel::default();
    let model = load(&tiny);
    let mut context = Context::new(&model, &options(256)).unwrap();
    context.decode(&[1; 100]).unwrap();
    let bytes = saved(&mut context);

    let with = |change: fn(&mut ContextOptions)| {
        let mut options = options(256);
        change(&mut options);
        Context::new(&model, &options).unwrap()
    };
    let of = |tiny| Context::new(&load(&tiny), &options(256)).unwrap();
    let quantized = TinyModel {
        weights: random_weights(TensorType::Q8_0),
        ..TinyModel::default()
    };
    let adapter = Adapter::load(&model, Source::Memory(vec![tiny.adapter(1).into()])).unwrap();
    context.set_adapters(&[(&adapter, 1.0)]).unwrap();
    for (mut other, words) in [
        (of(quantized), "another model"),
        (
            of(TinyModel {
                seed: 2,
                ..TinyModel::default()
            }),
            "another model",
        ),
        (context, "other adapters"),
        (
            with(|options| options.key_type = CacheType::Q8_0),
            "f16 for keys, and this context has q8_0",
        ),
        (
            with(|options| options.value_type = CacheType::Q4_0),
            "f16 for values",
        ),
        (with(|options| options.rope_base = Some(10_001.0)), "RoPE"),
        (
            with(|options| options.context_len = Some(99)),
            "100 tokens do not fit in a context of 99",
        ),
    ] {
        let error = other.restore_from(&bytes[..]).unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn another_versions_state_gives_its_tokens_and_none_of_its_numbers() {
    let mut rng = Rng::with_seed(4);
    let text = tokens(150, &mut rng);
    let as_another_version = |mut bytes: Vec<u8>| {
        bytes[LIBRARY..][..6].copy_from_slice(b"0.0.9\0");
        bytes[KEY_TYPE] ^= 1;
        sealed(bytes)
    };
    for model in each_kind() {
        let new_context = || Context::new(&model, &options(256)).unwrap();
        let (mut context, mut later) = (new_context(), new_context());
        let empty = as_another_version(saved(&mut context));
        context.decode(&text).unwrap();
        let mut bytes = saved(&mut context);
        // Its pages may have any layout.
        let start = TOKENS + 4 * text.len();
        bytes.truncate(start + 1000 + 16);
        bytes[HEADER_CHECKSUM - 8..][..8].copy_from_slice(&1000_u64.to_le_bytes());
        rng.fill(&mut bytes[start..]);
        let bytes = as_another_version(bytes);

        later.decode(&[1, 2, 3]).unwrap();
        let held = saved(&mut later);
        let mut damaged = bytes.clone();
        damaged[bytes.len() - 20] ^= 1;
        let refusal = later.restore_from(&damaged[..]).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Malformed);
        later.engine().pause();
        let refusal = later.restore_from(&bytes[..]).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Busy);
        later.engine().resume();
        assert!(saved(&mut later) == held);

        later.restore_from(&bytes[..]).unwrap();
        assert_eq!(later.tokens(), text);
        assert!(saved(&mut later) == saved(&mut context));
        later.restore_from(&empty[..]).unwrap();
        assert!(later.is_empty());

        let (engine, mut prefix) = (new_context().engine(), Vec::new());
        let mut first = request(&text, 1, None);
        first.checkpoints = vec![40, 100];
        run(&engine, first);
        engine.save_prefix(&text, &[40, 100], &mut prefix).unwrap();
        let mut input = &as_another_version(prefix)[..];
        assert_eq!(later.engine().restore_prefix(&mut input).unwrap(), 0);
        assert!(input.is_empty());
    }
}

#[test]
fn a_damaged_state_is_refused_and_changes_nothing() {
    let mut rng = Rng::with_seed(3);
    for model in each_kind() {
        let mut context = Context::new(&model, &options(256)).unwrap();
        context.decode(&tokens(150, &mut rng)).unwrap();
        let bytes = saved(&mut context);
        context.clear();
        context.decode(&tokens(200, &mut rng)).unwrap();
        let held = saved(&mut context);
        let mut refusal = |bytes: &[u8]| context.restore_from(bytes).unwrap_err().kind();

        let body = (0..30).map(|_| rng.usize(TOKENS..bytes.len()));
        for at in Vec::from_iter((0..TOKENS + 8).chain(body).chain([bytes.len() - 1])) {
            assert_eq!(refusal(&bytes[..at]), ErrorKind::Truncated);
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << rng.u8(..8);
            let is_version = (8..12).contains(&at);
            let expected = if is_version {
                ErrorKind::Unsupported
            } else {
                ErrorKind::Malformed
            };
            assert_eq!(refusal(&flipped), expected, "byte {at}");
        }
        // A checksum is no reason to trust a field.
        let mut forged = |at: usize, number: u32| {
            let mut bytes = bytes.clone();
            bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
            refusal(&sealed(bytes))
        };
        assert_eq!(forged(TOKENS + 40, 272), ErrorKind::Malformed);
        assert_eq!(forged(NUMBERS, u32::MAX), ErrorKind::ContextFull);
        for field in 1..5 {
            assert_eq!(forged(NUMBERS + 4 * field, u32::MAX), ErrorKind::Malformed);
        }
        for (field, number) in [(0, 0), (0, 149), (0, 256), (3, 1), (4, 0)] {
            forged(NUMBERS + 4 * field, number);
        }
        assert!(saved(&mut context) == held);

        // Any bytes at all in the pages and the state can be computed with.
        let mut noise = bytes.clone();
        rng.fill(&mut noise[TOKENS + 4 * 150..]);
        context.restore_from(&sealed(noise)[..]).unwrap();
        context.decode(&[1, 2]).unwrap();
        let engine = context.engine();
        drop(context);
        check_for_leaks(&engine);
    }
}
