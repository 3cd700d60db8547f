//! `gguf-dump` and `devices`.

use quipu::{Array, Isa};
use serde_json::{Value, json};

use crate::common::{CHAT_TEMPLATE, TinyModel};
use crate::sandbox::{Outcome, Sandbox};

fn model() -> TinyModel {
    TinyModel::default()
        .with_key("test.big", u64::MAX)
        .with_key(
            "test.list",
            Array::from_numbers(&[-1_i16, 2, 3, 4, 5, 6, 7]),
        )
        .with_key("test.odd\u{1b}[2J", "a\nb\u{1b}[2J")
}

#[test]
fn the_dump_has_one_line_for_each_key_and_tensor() {
    let model = model();
    let sandbox = Sandbox::with(&model);
    let dump = sandbox.quipu("gguf-dump m.gguf").prints();
    let entries = dump.lines().filter(|line| line.starts_with("  "));
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let entries: Vec<_> = entries.map(squeeze).collect();
    assert_eq!(
        entries.len(),
        model.metadata().len() + model.tensors().len()
    );
    for entry in [
        r#"general.architecture STRING "llama""#,
        "test.list [INT16; 7] [-1, 2, 3, 4, 5, 6, ...]",
        "blk.1.ffn_up.weight F32 [64, 96] 24576 bytes",
    ] {
        assert!(entries.iter().any(|found| found == entry), "{dump}");
    }
    assert!(!dump.contains('\u{1b}'));
    assert!(
        !sandbox
            .quipu("gguf-dump --no-tensors m.gguf")
            .prints()
            .contains("blk.1")
    );

    sandbox.write("page.gguf", "<!DOCTYPE html><html></html>");
    sandbox
        .quipu("gguf-dump page.gguf")
        .fails_with(&["page.gguf", "HTML"]);
}

#[test]
fn the_json_dump_has_exact_values() {
    let sandbox = Sandbox::with(&model());
    let dump = |line: &str| serde_json::from_str::<Value>(&sandbox.quipu(line).prints()).unwrap();
    let short = dump("gguf-dump m.gguf --json");
    let metadata = &short["metadata"];
    assert_eq!(
        metadata["test.big"],
        json!({"type": "UINT64", "value": u64::MAX})
    );
    assert_eq!(metadata["tokenizer.chat_template"]["value"], CHAT_TEMPLATE);
    assert_eq!(
        metadata["test.list"],
        json!({"type": "ARRAY", "array_types": ["INT16"], "length": 7})
    );
    let tensor = json!({"shape": [96, 64], "type": "F32", "bytes": 24576});
    assert_eq!(short["tensors"]["blk.0.ffn_down.weight"], tensor);
    let long = dump("gguf-dump m.gguf --json --json-array");
    assert_eq!(
        long["metadata"]["test.list"]["value"],
        json!([-1, 2, 3, 4, 5, 6, 7])
    );
}

#[test]
fn devices_shows_the_kernels_that_the_environment_allows() {
    let sandbox = Sandbox::new();
    for isa in Isa::available() {
        let shown = sandbox
            .quipu("devices")
            .env("QUIPU_ISA", isa.to_string())
            .prints();
        assert!(
            shown.contains(&format!("kernels in use: {isa}\n")),
            "{shown}"
        );
    }
    sandbox
        .quipu("devices")
        .env("QUIPU_ISA", "abacus")
        .fails_with(&["abacus"]);
}
