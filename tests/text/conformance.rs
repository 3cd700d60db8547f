//! Published vocabularies and templates with known answers, when they lie beside the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use quipu::{ChatTemplate, Gguf, LoadOptions, Source, Token, Tokenizer};
use serde_json::Value;

use crate::vocabularies::PLAIN;

fn folder(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/conformance");
    path.exists().then(|| path.join(name))
}

#[test]
fn published_vocabularies_give_the_known_tokens() {
    let Some(folder) = folder("tokenizers") else {
        return;
    };
    let mut names: Vec<String> = fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    names.retain(|name| name.ends_with(".gguf"));
    assert!(names.len() >= 12);
    for name in names {
        let path = |ending| folder.join(format!("{name}{ending}"));
        let file = Gguf::open(Source::Path(path("")), LoadOptions::default()).unwrap();
        let tokenizer = Tokenizer::new(file.metadata()).unwrap();
        let [texts, answers] =
            [".inp", ".out"].map(|ending| fs::read_to_string(path(ending)).unwrap());
        let texts: Vec<&str> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        assert_eq!(texts.len(), answers.lines().count());
        for (text, answer) in texts.into_iter().zip(answers.lines()) {
            let expected: Vec<Token> = answer
                .split_whitespace()
                .map(|id| id.parse().unwrap())
                .collect();
            assert_eq!(
                tokenizer.encode(text, PLAIN).unwrap(),
                expected,
                "{name}: {text:?}"
            );
            // BERT forgets case, accents and spacing.
            if !name.contains("bert") {
                assert_eq!(tokenizer.decode(&expected, false).unwrap(), text, "{name}");
            }
        }
    }
}

#[test]
fn published_templates_render_the_known_text() {
    let Some(folder) = folder("chat-templates") else {
        return;
    };
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let cases: Vec<Value> = serde_json::from_str(&read("cases.json")).unwrap();
    assert!(!cases.is_empty());
    for case in &cases {
        let name = case["template"].as_str().unwrap();
        let request = case["request"].as_object().unwrap();
        let rendered = ChatTemplate::new(&read(name)).and_then(|template| template.render(request));
        let rendered = rendered.unwrap_or_else(|error| panic!("{name}, {}: {error}", case["name"]));
        let expected = case["expected"].as_str().unwrap();
        let expected = expected.replace("@DATE@", date_in(&rendered, expected));
        assert_eq!(rendered, expected, "{name}, {}", case["name"]);
    }
}

/// The date that stands where `expected` has its placeholder.
fn date_in<'a>(rendered: &'a str, expected: &str) -> &'a str {
    let date = expected
        .split_once("@DATE@")
        .and_then(|(before, after)| rendered.strip_prefix(before)?.strip_suffix(after));
    let is_date = |date: &&str| date.len() <= "September 30, 2000".len() && date.contains("20");
    date.filter(is_date).unwrap_or("a date")
}
