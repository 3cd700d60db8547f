//! Published files whose keys are missing or wrong.

use crate::vocabularies::*;

#[test]
fn gemmas_end_token_ends_a_reply_even_when_typed_as_text() {
    for (start, is_gemma) in [("<bos>", true), ("<start>", false)] {
        let mut vocabulary = Vocabulary::gemma4("a");
        let (start, end) = (
            vocabulary.add(start, CONTROL),
            vocabulary.add("<eos>", NORMAL),
        );
        vocabulary
            .settings
            .set("tokenizer.ggml.bos_token_id", start);
        assert_eq!(vocabulary.tokenizer().ends_generation(end), is_gemma);
    }
}

#[test]
fn xlm_r_is_wrapped_without_being_told() {
    let mut vocabulary = Vocabulary::unigram("a");
    vocabulary.settings.remove("tokenizer.ggml.add_bos_token");
    vocabulary.settings.set("general.architecture", "bert");
    let expected = ["<s>", "▁", "a", "</s>"].map(|text| vocabulary.id(text));
    assert_eq!(vocabulary.tokenizer().encode("a", ADD).unwrap(), expected);
}

#[test]
fn qwen2_needs_no_name_for_its_rule() {
    let mut vocabulary = Vocabulary::byte_level("default");
    vocabulary.settings.remove("tokenizer.ggml.pre");
    vocabulary.settings.set("general.architecture", "qwen2");
    vocabulary.add_merge("1", "2");
    // Qwen's rule takes one digit at a time.
    assert_eq!(
        vocabulary.tokenizer().encode("12", PLAIN).unwrap(),
        bytes("12")
    );
}
