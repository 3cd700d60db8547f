//! SmolLM2-135M-Instruct, and the conformance data where there is some.

use std::fs;
use std::path::Path;
use std::process::Command;

use quipu::{Source, Token};
use serde::Deserialize;

use crate::models::{REAL_REPO, conformance, quantized_model, real_model};
use crate::oracle::{Oracle, final_estimate, likeliest, log_probability};
use crate::sandbox::{Outcome, Sandbox};

const TOLERANCE: f64 = 0.02;

/// The command with the user's own caches, once they hold the model.
fn with_real_caches(line: &str) -> Command {
    real_model();
    let mut command = Command::new(env!("CARGO_BIN_EXE_quipu"));
    command.args(line.split_whitespace());
    command
}

/// A sandbox whose `m.gguf` comes from this build's converter, which the cached one may not.
fn freshly_converted() -> Sandbox {
    let sandbox = Sandbox::new();
    let line = format!("convert {REAL_REPO} --outtype f16 --outfile");
    with_real_caches(&line).arg(sandbox.path("m.gguf")).prints();
    sandbox
}

#[test]
fn the_default_model_answers_a_question_offline() {
    let mut ask = with_real_caches("run --offline --temp 0 -n 64 -p");
    let reply = ask.arg("What is the capital of France?").prints();
    assert!(
        reply.starts_with("The capital of France is Paris."),
        "{reply}"
    );
    assert!(!reply.contains("<|"), "{reply}");
}

#[derive(Deserialize)]
struct Reference {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    prompt: String,
    prompt_ids: Vec<Token>,
    greedy_ids: Vec<Token>,
    greedy_text: String,
    smallest_margin: f64,
    top5: Vec<Vec<(Token, f64)>>,
}

#[test]
fn our_conversion_predicts_what_transformers_does() {
    let Some(path) = conformance("reference/smollm2-135m-instruct.json") else {
        return;
    };
    let reference: Reference = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(!reference.cases.is_empty());
    let sandbox = freshly_converted();
    let oracle = Oracle::new(Source::Path(sandbox.path("m.gguf")));
    for case in reference.cases {
        let quipu = |line: &str| {
            let mut command = sandbox.quipu(line);
            command
                .args(["-m", "m.gguf", "--no-escape", "-p", &case.prompt])
                .prints()
        };
        assert_eq!(quipu("tokenize --ids"), format!("{:?}\n", case.prompt_ids));

        let rows = oracle.logits(&[&case.prompt_ids[..], &case.greedy_ids].concat());
        for (step, best) in case.top5.iter().enumerate() {
            let logits = &rows[case.prompt_ids.len() - 1 + step];
            for &(token, expected) in best {
                let found = log_probability(logits, token);
                let is_close = (found - expected).abs() <= TOLERANCE;
                assert!(
                    is_close,
                    "{:?}, step {step}: {found} is not {expected}",
                    case.prompt
                );
            }
            // Errors within the tolerance can swap two tokens that are closer than this.
            if best[0].1 - best[1].1 > 2.0 * TOLERANCE {
                assert_eq!(likeliest(logits), case.greedy_ids[step]);
            }
        }
        if case.smallest_margin > 2.0 * TOLERANCE {
            let line = format!("run --raw --temp 0 -n {}", case.greedy_ids.len());
            assert_eq!(quipu(&line), case.greedy_text);
        }
    }
}

#[test]
fn vocabulary_files_tokenize_their_published_cases() {
    let sandbox = Sandbox::new();
    // Each family's whole list runs in the tokenizer's own tests. This covers the way from a file.
    for name in ["llama-spm", "gpt-2"] {
        let Some(model) = conformance(&format!("tokenizers/ggml-vocab-{name}.gguf")) else {
            return;
        };
        let read = |ending| fs::read_to_string(model.with_extension(ending)).unwrap();
        let (texts, answers) = (read("gguf.inp"), read("gguf.out"));
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), answers.lines().count());
        for (text, ids) in texts.iter().zip(answers.lines()) {
            sandbox.write("t.txt", text);
            let mut tokenize =
                sandbox.quipu("tokenize -f t.txt --ids --no-bos --no-parse-special -m");
            let ids = ids.split_whitespace().collect::<Vec<_>>().join(", ");
            assert_eq!(
                tokenize.arg(&model).prints(),
                format!("[{ids}]\n"),
                "{text:?}"
            );
        }
    }
}

/// `expected` is what `llama-perplexity` gives for the same command line.
fn check_perplexity(model: &Path, text: &Path, expected: f64, tolerance: f64) {
    let sandbox = Sandbox::new();
    let mut score = sandbox.quipu("perplexity -c 512 --chunks 8 -m");
    let output = score.arg(model).arg("-f").arg(text).prints();
    let (found, _) = final_estimate(&output);
    assert!(
        (found / expected - 1.0).abs() <= tolerance,
        "{found} is not {expected}"
    );
}

const WIKITEXT: &str = "text/wikitext-2-valid.txt";

#[test]
fn perplexity_in_f16_is_llama_cpps() {
    if let Some(text) = conformance(WIKITEXT) {
        check_perplexity(&freshly_converted().path("m.gguf"), &text, 12.9748, 0.002);
    }
}

#[test]
fn perplexity_of_llama_quantizes_files_is_llama_cpps() {
    let Some(text) = conformance(WIKITEXT) else {
        return;
    };
    for (ty, expected) in [("Q8_0", 13.0568), ("Q4_K_M", 13.6702)] {
        if let Some(model) = quantized_model(ty) {
            check_perplexity(&model, &text, expected, 0.01);
        }
    }
}
