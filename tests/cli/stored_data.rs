//! What version 1 of each format wrote, in `samples/`, must open for ever. Never change a sample: a
//! new format adds a folder.

use std::fs;
use std::path::{Path, PathBuf};

use quipu::{
    AnswerCache, ChatOptions, Context, ContextOptions, Conversation, Event, LoadOptions, Model,
    Token,
};
use serde_json::{Value, json};
use twox_hash::XxHash3_128;

use crate::common::TinyModel;
use crate::sandbox::{Outcome, Sandbox};

const TOKENS: [Token; 5] = [263, 268, 0xc3, 0xa9, 46];
const QUESTION: &str = "Привет 📝";
const ANSWER: &str = "Да, é.";

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cli/samples/version_1")
        .join(name)
}

/// The samples name it by its identity and its checksum.
fn tiny() -> TinyModel {
    TinyModel {
        layers: 1,
        heads: 2,
        kv_heads: 1,
        ..TinyModel::default()
    }
}

fn new_context() -> Context {
    let model = Model::load(tiny().source(), LoadOptions::default()).unwrap();
    Context::new(&model, &ContextOptions::default()).unwrap()
}

fn conversation(context: &Context, answer_cache: Option<AnswerCache>) -> Conversation {
    let mut options = ChatOptions::default();
    options.request = Some(json!({"temperature": 0, "choices": [ANSWER]}).to_string());
    options.answer_cache = answer_cache;
    Conversation::new(&context.engine(), &options).unwrap()
}

/// Tells whether the answer came from the cache.
fn ask(conversation: &Conversation) -> bool {
    match conversation.send(QUESTION).unwrap().last() {
        Some(Event::Done(done)) if done.error.is_none() => done.from_answer_cache,
        other => panic!("{other:?}"),
    }
}

/// A sample, and the same as an older library would have written the sequence that starts at `start`.
fn from_two_libraries(name: &str, start: impl Fn(&[u8]) -> usize) -> [Vec<u8>; 2] {
    let bytes = fs::read(sample(name)).unwrap();
    let mut older = bytes.clone();
    let state = &mut older[start(&bytes)..];
    state[12..18].copy_from_slice(b"0.0.1\0");
    for at in [232, state.len() - 16] {
        let checksum = XxHash3_128::oneshot(&state[..at]).to_le_bytes();
        state[at..at + 16].copy_from_slice(&checksum);
    }
    [bytes, older]
}

/// This also fails if the arithmetic changes and the library's version does not.
#[test]
fn a_saved_sequence_goes_on_as_a_fresh_one_does() {
    for bytes in from_two_libraries("sequence", |_| 0) {
        let (mut restored, mut fresh) = (new_context(), new_context());
        restored.restore_from(&bytes[..]).unwrap();
        fresh.decode(&TOKENS).unwrap();
        for token in [1, 2] {
            assert_eq!(
                (restored.tokens(), restored.logits()),
                (fresh.tokens(), fresh.logits())
            );
            restored.decode(&[token]).unwrap();
            fresh.decode(&[token]).unwrap();
        }
    }
}

#[test]
fn a_saved_conversation_has_its_messages() {
    let start = |bytes: &[u8]| bytes.windows(8).position(|it| it == b"QUIPUSEQ").unwrap();
    for (bytes, version) in from_two_libraries("conversation", start)
        .iter()
        .zip(["0.1.0", "0.0.1"])
    {
        let restored = conversation(&new_context(), None);
        let found = restored.restore_from_slice(bytes).unwrap();
        let is_ours = version == env!("CARGO_PKG_VERSION");
        assert_eq!(found.cached_tokens > 0, is_ours, "{found:?}");
        assert!(is_ours || found.recompute_reason.unwrap().contains(version));
        let history: Value = serde_json::from_str(&restored.history_json().unwrap()).unwrap();
        let expected = json!([
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": ANSWER},
        ]);
        assert_eq!(history, expected);
        ask(&restored);
    }
}

#[test]
fn an_answer_cache_lists_its_answers_and_takes_more() {
    let sandbox = Sandbox::new();
    fs::copy(sample("answers"), sandbox.path("answers")).unwrap();
    let cache = AnswerCache::open(&sandbox.path("answers"), &Default::default()).unwrap();
    cache.check().unwrap();
    let listed = cache.list(0, 9).unwrap();
    let listed = Vec::from_iter(
        listed
            .iter()
            .map(|it| (&*it.model, &*it.question, &*it.answer, it.hits)),
    );
    assert_eq!(listed, [("Tiny", QUESTION, ANSWER, 0)]);
    // The library's version is part of a key.
    let hits = [(); 2].map(|()| ask(&conversation(&new_context(), Some(cache.clone()))));
    assert_eq!(hits, [env!("CARGO_PKG_VERSION") == "0.1.0", true]);
}

#[test]
fn a_stored_model_runs_with_its_settings() {
    let (sandbox, text) = (
        Sandbox::with(&tiny()),
        fs::read(sample("manifest.json")).unwrap(),
    );
    let manifest: Value = serde_json::from_slice(&text).unwrap();
    sandbox.write("store/manifests/me+pirate@v2.json", text);
    sandbox.write("a.gguf", tiny().adapter(1));
    for (blob, file) in [
        (&manifest["weights"], "m.gguf"),
        (&manifest["adapters"][0], "a.gguf"),
    ] {
        let path = format!(
            "store/blobs/{}/model.gguf",
            blob["sha256"].as_str().unwrap()
        );
        sandbox.write(&path, sandbox.read(file));
    }
    assert!(sandbox.quipu("list").prints().contains("me/pirate:v2"));
    let run = |flags: &str| sandbox.quipu(&format!("run -p hi {flags}")).prints();
    let expected = run("-m m.gguf --lora a.gguf -sys Arr --temp 1.5 -s 3 -n 25 -c 128 -r <end>");
    assert_eq!(run("me/pirate:v2"), expected);
    assert_ne!(run("-m m.gguf --temp 1.5 -s 3 -n 25"), expected);
}

#[test]
#[ignore = "it writes today's samples to the folder that QUIPU_TEST_SAMPLES names"]
fn write_samples() {
    let folder = PathBuf::from(std::env::var_os("QUIPU_TEST_SAMPLES").unwrap());
    fs::create_dir(&folder).unwrap();
    let mut context = new_context();
    context.decode(&TOKENS).unwrap();
    context.save(&folder.join("sequence")).unwrap();
    let cache = AnswerCache::open(&folder.join("answers"), &Default::default()).unwrap();
    let talk = conversation(&context, Some(cache));
    ask(&talk);
    talk.save(&folder.join("conversation")).unwrap();

    let sandbox = Sandbox::with(&tiny());
    sandbox.write("a.gguf", tiny().adapter(1));
    let modelfile = "FROM m.gguf\nADAPTER a.gguf\nSYSTEM Arr\nLICENSE Mine\nPARAMETER temperature 1.5\n\
        PARAMETER seed 3\nPARAMETER num_predict 25\nPARAMETER num_ctx 128\nPARAMETER stop <end>\n";
    sandbox.write("Modelfile", modelfile);
    sandbox.quipu("create me/pirate:v2").prints();
    let manifest = sandbox.read("store/manifests/me+pirate@v2.json");
    fs::write(folder.join("manifest.json"), manifest).unwrap();
}
