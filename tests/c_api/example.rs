//! `examples/generate.c`.

use std::sync::LazyLock;

use crate::models::real_model;
use crate::toolchain::{Program, in_repository};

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
