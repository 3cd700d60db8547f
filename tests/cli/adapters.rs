//! `--lora` and `--lora-scaled`.
// A name here has a colon.
#![cfg(unix)]

use quipu::{Adapter, Context, ContextOptions, LoadOptions, Model, Source};

use crate::common::TinyModel;
use crate::sandbox::{Outcome, Sandbox};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, seed) in [("a.gguf", 1), ("b.gguf", 2), ("b,c:2.gguf", 2)] {
        sandbox.write(name, TinyModel::default().adapter(seed));
    }
    sandbox
}

/// The library's logits after "a", with the first two adapters at these scales.
fn logits(scales: [f32; 2]) -> Vec<u8> {
    let tiny = TinyModel::default();
    let model = Model::load(tiny.source(), LoadOptions::default()).unwrap();
    let [a, b] = [1, 2].map(|seed| {
        Adapter::load(&model, Source::Memory(vec![tiny.adapter(seed).into()])).unwrap()
    });
    let mut context = Context::new(&model, &ContextOptions::default()).unwrap();
    context
        .set_adapters(&[(&a, scales[0]), (&b, scales[1])])
        .unwrap();
    context.decode(&[b'a'.into()]).unwrap();
    context
        .logits()
        .iter()
        .flat_map(|x| x.to_le_bytes())
        .collect()
}

#[test]
fn every_spelling_gives_each_adapter_its_scale() {
    let sandbox = sandbox();
    for (flags, scales) in [
        ("--lora a.gguf", [1.0, 0.0]),
        ("--lora a.gguf --lora b.gguf", [1.0, 1.0]),
        ("--lora a.gguf,b.gguf", [1.0, 1.0]),
        ("--lora b,c:2.gguf", [0.0, 1.0]),
        ("--lora-scaled a.gguf:0", [0.0, 0.0]),
        ("--lora-scaled a.gguf:0.5,b.gguf:-2", [0.5, -2.0]),
        (
            "--lora-scaled a.gguf 0.5 --lora_scaled b.gguf -2",
            [0.5, -2.0],
        ),
        ("--lora a.gguf --lora-scaled b,c:2.gguf 3", [1.0, 3.0]),
    ] {
        sandbox
            .quipu(&format!("logits -m m.gguf {flags} -p a -o out"))
            .prints();
        assert!(sandbox.read("out") == logits(scales), "{flags}");
    }
}

#[test]
fn every_command_that_computes_applies_them() {
    let sandbox = sandbox();
    for line in [
        "run --raw -n 20 --temp 0",
        "perplexity -c 8",
        "embed --pooling mean",
    ] {
        let print = |flags| {
            sandbox
                .quipu(&format!("{line} -m m.gguf -p 0123456789abcdef {flags}"))
                .prints()
        };
        assert_ne!(print(""), print("--lora-scaled a.gguf:4"), "{line}");
    }
    sandbox
        .quipu("bench -m m.gguf -p 4 -n 1 -r 1 --lora a.gguf")
        .prints();
}

#[test]
fn a_bad_adapter_is_named() {
    let sandbox = sandbox();
    let wider = TinyModel {
        embedding: 96,
        ..TinyModel::default()
    };
    sandbox.write("wider.gguf", wider.adapter(1));
    for (line, words) in [
        ("run -p a --lora absent.gguf", &["absent.gguf"][..]),
        (
            "bench -p 1 -n 0 --lora wider.gguf",
            &["wider.gguf", "attn_q"],
        ),
        ("run -p a --lora m.gguf", &["m.gguf", "adapter"]),
        (
            "run -p a --lora-scaled a.gguf",
            &["--lora-scaled", "FILE:0.5"],
        ),
        (
            "run -p a --lora-scaled a.gguf nan",
            &["--lora-scaled", "nan"],
        ),
        ("logits -p a --lora a.gguf -o a.gguf", &["overwrite"]),
    ] {
        sandbox
            .quipu(&format!("{line} -m m.gguf"))
            .fails_with(words);
    }
}
