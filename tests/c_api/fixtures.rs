//! The files that the C client works on. `client/client.h` has the matching constants.

use std::fs;
use std::path::Path;

use quipu::tools::Writer;
use quipu::{
    Array, Context, ContextOptions, LoadOptions, Metadata, Model, RopeScaling, Sampler,
    SamplerOptions, Token,
};
use tempfile::TempDir;

use crate::common::TinyModel;

const HELLO_WORLD: [Token; 2] = [263, 268];

pub fn tiny_model() -> TinyModel {
    let model = TinyModel {
        context: 8192,
        ..TinyModel::default()
    };
    model
        .with_key("tokenizer.ggml.add_bos_token", true)
        .with_key("test.largest", u64::MAX)
        .with_key("test.negative", -5_i8)
        .with_key("test.texts", Array::from_strings([&b""[..], b"a\xff"]))
}

fn sentencepiece() -> Metadata {
    let mut metadata = Metadata::new();
    metadata.set("general.architecture", "llama");
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set(
        "tokenizer.ggml.tokens",
        Array::from_strings(["<unk>", "<s>", "</s>", "▁hi"]),
    );
    metadata.set(
        "tokenizer.ggml.token_type",
        Array::from_numbers(&[2, 3, 3, 1]),
    );
    metadata.set("tokenizer.ggml.scores", Array::from_numbers(&[0_f32; 4]));
    metadata
}

pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let tiny = tiny_model();
    tiny.write(path.join("model.gguf"));
    tiny_model()
        .without("tokenizer.ggml.pre")
        .write(path.join("no-pre.gguf"));
    for (name, metadata) in [
        ("vocabulary.gguf", tiny.metadata()),
        ("sentencepiece.gguf", sentencepiece()),
    ] {
        let file = Writer::write_file(Vec::new(), &metadata, &[]).unwrap();
        fs::write(path.join(name), file).unwrap();
    }
    fs::create_dir(path.join("笔记 é")).unwrap();
    for (number, part) in (1..).zip(tiny.split(3)) {
        let name = format!("笔记 é/Заметки 📝-{number:05}-of-00003.gguf");
        fs::write(path.join(name), part).unwrap();
    }

    let model = Model::load(tiny.source(), LoadOptions::default()).unwrap();
    write_logits(&model, path);
    write_reply(&model, path);
    folder
}

fn after_hello_world(model: &Model, change: fn(&mut ContextOptions)) -> Context {
    let mut options = ContextOptions::default();
    options.context_len = Some(100);
    options.threads = 1;
    options.batch_threads = 1;
    change(&mut options);
    let mut context = Context::new(model, &options).unwrap();
    context.decode(&HELLO_WORLD).unwrap();
    context
}

fn write_logits(model: &Model, folder: &Path) {
    let mut written = Vec::new();
    let mut write = |name: &str, change: fn(&mut ContextOptions)| {
        let context = after_hello_world(model, change);
        let bytes: Vec<u8> = context
            .logits()
            .iter()
            .flat_map(|logit| logit.to_ne_bytes())
            .collect();
        assert!(!written.contains(&bytes), "{name} changes nothing");
        fs::write(folder.join(name), &bytes).unwrap();
        written.push(bytes);
    };
    write("default.logits", |_| {});
    write("base.logits", |options| options.rope_base = Some(500.0));
    write("linear.logits", |options| {
        options.rope_scaling = Some(RopeScaling::Linear);
        options.rope_factor = Some(4.0);
    });
    write("yarn.logits", |options| {
        options.rope_scaling = Some(RopeScaling::Yarn);
        options.rope_factor = Some(4.0);
        options.yarn_original_len = Some(64);
    });
}

fn write_reply(model: &Model, folder: &Path) {
    let options = SamplerOptions {
        temperature: 1.5,
        top_k: 30,
        top_p: 0.9,
        min_p: 0.2,
        seed: Some(0x1234_5678_9abc_def0),
    };
    let mut sampler = Sampler::new(&options).unwrap().with_choice(2);
    let mut context = after_hello_world(model, |_| {});
    let mut reply = Vec::new();
    for _ in 0..40 {
        let token = sampler.sample(context.logits()).unwrap();
        context.decode(&[token]).unwrap();
        reply.extend(token.to_ne_bytes());
    }
    fs::write(folder.join("reply.tokens"), reply).unwrap();
}
