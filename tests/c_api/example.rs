//! The programs in `examples`.

use std::sync::LazyLock;

use crate::common::TinyModel;
use crate::models::real_model;
use crate::toolchain::{Program, in_repository, run};

static EXAMPLE: LazyLock<Program> = LazyLock::new(|| {
    Program::build(
        "generate",
        &[in_repository("examples/generate.c")],
        &["-std=c99"],
    )
});

/// The expected text is the greedy reply from `transformers` in float32.
#[test]
fn it_answers_as_transformers_does() {
    for (linkage, mut example) in EXAMPLE.commands() {
        example
            .arg(real_model())
            .arg("What is the capital of France?");
        let output = example.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{linkage:?}");
        let reply = String::from_utf8(output.stdout).unwrap();
        assert_eq!(reply, "The capital of France is Paris.\n", "{linkage:?}");
        assert!(output.status.success(), "{linkage:?}");
    }
}

#[test]
fn it_reports_a_failure_and_exits_with_1() {
    for (linkage, mut example) in EXAMPLE.commands() {
        let output = example.args(["absent.gguf", "Hello"]).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(complaint.starts_with("error: absent.gguf"), "{complaint}");
        assert_eq!(output.status.code(), Some(1), "{linkage:?}");
        assert!(output.stdout.is_empty());
    }
}

#[test]
fn it_is_under_60_lines() {
    assert!(include_str!("../../examples/generate.c").lines().count() < 60);
}

#[test]
fn the_search_finds_a_text_that_is_its_query() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("m.gguf");
    // With this prefix, the query "a" is what the model sees of the document "ba".
    TinyModel::embedding()
        .with_key("llama.embedding.query_prefix", "D:b")
        .write(&model);
    let search = Program::build(
        "search",
        &[in_repository("examples/search.c")],
        &["-std=c99"],
    );
    for (_, mut search) in search.commands() {
        let scores = run(search.arg(&model).args(["a", "a", "ba"]));
        assert!(
            scores.starts_with("0.") && scores.ends_with(" a\n1.000 ba\n"),
            "{scores}"
        );
    }
}
