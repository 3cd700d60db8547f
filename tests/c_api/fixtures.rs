//! The files that the C client works on. `client/client.h` has the matching constants.

use std::fs;
use std::path::{Path, PathBuf};

use quipu::tools::Writer;
use quipu::{
    Adapter, Array, Context, ContextOptions, EmbedOptions, Embedder, EmbedderOptions, LoadOptions,
    Metadata, Model, Pooling, Prefix, RopeScaling, Sampler, SamplerOptions, Source, TensorType,
    Token,
};
use tempfile::TempDir;

use crate::common::{TinyModel, f32_tensor, random_weights, weights_of_any_type};
use crate::family::Fixture;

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
    let suppressed = Array::from_numbers(&[HELLO_WORLD[0] as i32]);
    tiny_model()
        .with_key("tokenizer.ggml.suppress_tokens", suppressed)
        .write(path.join("suppressing.gguf"));
    tiny_model()
        .with_key("general.sampling.temp", 0.0f32)
        .with_key("general.sampling.penalty_repeat", 3.0f32)
        .with_key("general.sampling.penalty_last_n", -1i32)
        .write(path.join("recommending.gguf"));
    tiny_model()
        .with_weights(random_weights(TensorType::Q8_0))
        .write(path.join("q8.gguf"));
    let norm = f32_tensor("output_norm.weight", &[64], &[f32::NAN; 64]);
    tiny_model().with_tensor(norm).write(path.join("nan.gguf"));
    for family in ["gemma3", "qwen35"] {
        let file = Fixture::read(family).converted(TensorType::F32);
        fs::write(path.join(format!("{family}.gguf")), file).unwrap();
    }
    let wider = TinyModel {
        embedding: 96,
        ..TinyModel::default()
    };
    for (name, base, seed) in [
        ("a.gguf", &tiny, 1),
        ("b.gguf", &tiny, 2),
        ("wider.gguf", &wider, 1),
    ] {
        fs::write(path.join(name), base.adapter(seed)).unwrap();
    }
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
    write_vectors(path);
    folder
}

/// Also files whose keys, vocabulary, tensors or layers each take a large allocation.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn with_large_files() -> TempDir {
    let large = TinyModel {
        layers: 1,
        feed_forward: 24_576,
        vocabulary: 90_000,
        tied: true,
        ..TinyModel::default()
    };
    let large = large.with_key("general.description", "a".repeat(400_000).as_str());
    let folder = folder();
    let deep = TinyModel {
        layers: 400,
        ..TinyModel::default()
    };
    deep.write(folder.path().join("deep.gguf"));
    large.write(folder.path().join("large.gguf"));
    fs::write(folder.path().join("large-adapter.gguf"), large.adapter(1)).unwrap();
    folder
}

/// A model in each format. Where its blocks allow, rows end within a step of the kernels.
pub fn formats() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for &ty in TensorType::ALL.iter().filter(|ty| ty.is_supported()) {
        let tiny = TinyModel {
            layers: 1,
            embedding: 256,
            feed_forward: 288_usize.next_multiple_of(ty.block_len()),
            kv_heads: 1,
            head_size: 64,
            weights: weights_of_any_type(ty),
            ..TinyModel::default()
        };
        tiny.write(folder.path().join(format!("format-{ty}.gguf")));
    }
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

/// Writes results, which must all differ, or the client's checks could not tell them apart.
fn distinct_writer(folder: &Path) -> impl FnMut(&str, &[f32]) {
    let mut written = Vec::new();
    move |name, floats| {
        let bytes = Vec::from_iter(floats.iter().flat_map(|x| x.to_ne_bytes()));
        assert!(!written.contains(&bytes), "{name} changes nothing");
        fs::write(folder.join(name), &bytes).unwrap();
        written.push(bytes);
    }
}

fn adapter(model: &Model, path: PathBuf) -> Adapter {
    Adapter::load(model, Source::Path(path)).unwrap()
}

fn write_vectors(folder: &Path) {
    let tiny = TinyModel::embedding();
    tiny.write(folder.join("embedding.gguf"));
    let long = TinyModel {
        layers: 1,
        context: 8192,
        ..TinyModel::embedding()
    };
    long.write(folder.join("long-embedding.gguf"));
    let model = Model::load(tiny.source(), LoadOptions::default()).unwrap();
    let a = adapter(&model, folder.join("a.gguf"));
    let mut save = distinct_writer(folder);
    let mut write = |name, pooling, scale, change: fn(&mut EmbedOptions)| {
        let (mut setup, mut options) = (EmbedderOptions::default(), EmbedOptions::default());
        (setup.pooling, setup.threads) = (pooling, 1);
        change(&mut options);
        let mut embedder = Embedder::new(&model, &setup).unwrap();
        embedder.set_adapters(&[(&a, scale)]).unwrap();
        save(
            name,
            &embedder
                .embed(&["hello world", "", "the end"], &options)
                .unwrap(),
        );
    };
    write("default.vectors", None, 0.0, |_| {});
    write("last.vectors", Some(Pooling::Last), 0.0, |_| {});
    write("a.vectors", None, 3.0, |_| {});
    write("document.vectors", None, 0.0, |o| {
        o.prefix = Prefix::Document
    });
    write("short-query.vectors", None, 0.0, |o| {
        (o.prefix, o.dimensions, o.normalize) = (Prefix::Query, Some(5), false);
    });
}

fn write_logits(model: &Model, folder: &Path) {
    let mut save = distinct_writer(folder);
    let [a, b] = ["a.gguf", "b.gguf"].map(|name| adapter(model, folder.join(name)));
    for (name, adapters) in [
        ("a.logits", &[(&a, 1.0)][..]),
        ("both.logits", &[(&a, 0.5), (&b, -2.0)]),
    ] {
        let mut context = after_hello_world(model, |_| {});
        context.clear();
        context.set_adapters(adapters).unwrap();
        context.decode(&HELLO_WORLD).unwrap();
        save(name, context.logits());
    }
    let mut write = |name, change: fn(&mut ContextOptions)| {
        save(name, after_hello_world(model, change).logits())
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
    let mut options = SamplerOptions::default();
    options.temperature = 1.5;
    options.top_k = 30;
    options.top_p = 0.9;
    options.min_p = 0.2;
    options.seed = Some(0x1234_5678_9abc_def0);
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
