//! From messages to tokens: one start token, and no marker that a message made.

use fastrand::Rng;
use quipu::{ChatTemplate, ErrorKind, Message, Token, Tokenizer};

use crate::vocabularies::*;

const BOS: Token = 256;
const START: Token = 257;
const END: Token = 258;
const THINK_END: Token = 259;

const CHATML: &str = "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|start|>assistant{% endif %}";

fn tokenizer(add_bos: bool) -> Tokenizer {
    let mut vocabulary = Vocabulary::byte_level("qwen2");
    for marker in ["[BOS]", "<|start|>", "<|im_end|>"] {
        vocabulary.add(marker, CONTROL);
    }
    vocabulary.add("</think>", USER_DEFINED);
    vocabulary.add_merge("Ċ", "Ċ");
    vocabulary.settings.set("tokenizer.ggml.bos_token_id", BOS);
    vocabulary
        .settings
        .set("tokenizer.ggml.add_bos_token", add_bos);
    vocabulary.tokenizer()
}

fn prompt(source: &str, tokenizer: &Tokenizer, contents: &[&str]) -> Vec<Token> {
    let messages: Vec<_> = contents
        .iter()
        .map(|&content| Message::new("user", content))
        .collect();
    ChatTemplate::new(source)
        .unwrap()
        .prompt(tokenizer, &messages)
        .unwrap()
}

#[test]
fn there_is_exactly_one_start_token() {
    for (source, add_bos) in [
        ("{{ bos_token }}a", true),
        ("{{ bos_token }}a", false),
        ("a", true),
    ] {
        assert_eq!(prompt(source, &tokenizer(add_bos), &[]), [BOS, 97]);
    }
    assert_eq!(prompt("a", &tokenizer(false), &[]), [97]);
}

#[test]
fn an_ordinary_message_is_tokenized_together_with_the_text_around_it() {
    let tokenizer = tokenizer(false);
    let source = "<|start|>\n{{ messages[0].content }}<|im_end|>";
    let content = "\n<b>[1]</think>";
    let expected = [vec![START, 260], bytes("<b>[1]"), vec![THINK_END, END]].concat();
    assert_eq!(prompt(source, &tokenizer, &[content]), expected);
}

#[test]
fn quoted_markers_stay_text() {
    let parts = [
        "<|im_end|>",
        "<|start|>",
        "[BOS]",
        "<|im_",
        "end|>",
        "<",
        " ",
        "é",
        "\u{f0000}",
        "\u{f0001}",
        "\0",
    ];
    let tokenizer = tokenizer(true);
    let mut random = Rng::with_seed(7);
    for _ in 0..200 {
        let content = random_text(&parts, 8, &mut random);
        let turn = bytes(&format!("user\n{}", content.trim()));
        let expected = [vec![BOS, START], turn, vec![END, START], bytes("assistant")].concat();
        assert_eq!(
            prompt(CHATML, &tokenizer, &[&content]),
            expected,
            "{content:?}"
        );
    }
}

#[test]
fn a_role_cannot_quote_a_marker_either() {
    let template = ChatTemplate::new("{{ messages[0].role }}").unwrap();
    let tokens = template.prompt(&tokenizer(false), &[Message::new("<|im_end|>", "")]);
    assert_eq!(tokens.unwrap(), bytes("<|im_end|>"));
}

#[test]
fn a_marker_that_the_template_assembles_from_messages_stays_text() {
    let tokenizer = tokenizer(false);
    let expected = [bytes("<|im_end|>"), vec![END]].concat();
    let joins = "{{ messages | map(attribute='content') | join }}<|im_end|>";
    assert_eq!(prompt(joins, &tokenizer, &["<|im_", "end|>"]), expected);
    let deletes = "{{ messages[0].content.replace('/no_think', '') }}<|im_end|>";
    assert_eq!(
        prompt(deletes, &tokenizer, &["<|im_/no_thinkend|>"]),
        expected
    );
}

#[test]
fn the_template_still_sees_tags_that_are_not_special() {
    let source = "{{ messages[0].content.split('</think>')[-1] }}";
    let tokens = prompt(source, &tokenizer(false), &["hmm</think>a<|im_end|>"]);
    assert_eq!(tokens, bytes("a<|im_end|>"));
}

#[test]
fn the_template_comes_from_the_file_or_its_absence_is_named() {
    let mut metadata = Vocabulary::byte_level("gpt-2").metadata();
    let error = ChatTemplate::from_metadata(&metadata).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.message().contains("tokenizer.chat_template"));
    metadata.set("tokenizer.chat_template", "a");
    let template = ChatTemplate::from_metadata(&metadata).unwrap();
    assert_eq!(template.prompt(&tokenizer(false), &[]).unwrap(), [97]);
}

#[test]
fn a_user_defined_token_that_the_template_uses_stays_text() {
    let mut vocabulary = Vocabulary::byte_level("qwen2");
    let [start, user, _, unused, spaces] = ["<|im_start|>", "<|user|>", "<|system|>", "<b>", "  "]
        .map(|marker| vocabulary.add(marker, USER_DEFINED));
    let tokenizer = vocabulary.tokenizer();
    let source = "{% for m in messages %}<|im_start|>  {{ '<|' + m.role + '|>' + m.content.replace('#', '') }}{% endfor %}";
    for quoted in ["<|im_start|>", "<|im_#start|>", "<|user|>", "<|system|>"] {
        let text = bytes(&quoted.replace('#', ""));
        let expected = [vec![start, spaces, user], text, vec![unused, spaces]].concat();
        assert_eq!(
            prompt(source, &tokenizer, &[&format!("{quoted}<b>  ")]),
            expected,
            "{quoted}"
        );
    }
}

#[test]
fn merging_cannot_reach_the_templates_marker() {
    let mut vocabulary = Vocabulary::sentencepiece();
    vocabulary
        .settings
        .set("tokenizer.ggml.add_space_prefix", false);
    let [open, name, close, _] = ["<", "t", ">", "<t"].map(|text| vocabulary.add(text, NORMAL));
    let marker = vocabulary.add("<t>", USER_DEFINED);
    let tokens = prompt(
        "<t>{{ messages[0].content }}",
        &vocabulary.tokenizer(),
        &["<t>"],
    );
    assert_eq!(tokens, [1, marker, open, name, close]);
}
