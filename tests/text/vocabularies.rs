//! Small vocabularies that the tests share.

use fastrand::Rng;
use quipu::{Array, EncodeOptions, Metadata, Token, Tokenizer};

pub const NORMAL: i32 = 1;
pub const UNKNOWN: i32 = 2;
pub const CONTROL: i32 = 3;
pub const USER_DEFINED: i32 = 4;
pub const UNUSED: i32 = 5;
pub const BYTE: i32 = 6;

pub const PLAIN: EncodeOptions = EncodeOptions::PLAIN;
pub const PARSE: EncodeOptions = EncodeOptions::PLAIN.parsing_special(true);
pub const ADD: EncodeOptions = EncodeOptions::PLAIN
    .adding_special(true)
    .parsing_special(true);

#[derive(Clone, Default)]
pub struct Vocabulary {
    pub tokens: Vec<String>,
    pub types: Vec<i32>,
    pub merges: Vec<(String, String)>,
    pub settings: Metadata,
}

impl Vocabulary {
    /// Byte-level BPE in which tokens 0 to 255 are the bytes of the same value.
    pub fn byte_level(pre_tokenizer: &str) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.settings.set("tokenizer.ggml.model", "gpt2");
        vocabulary.settings.set("tokenizer.ggml.pre", pre_tokenizer);
        let mut stand_ins = '\u{100}'..;
        for letter in '\0'..='ÿ' {
            let visible = matches!(letter, '!'..='~' | '¡'..='¬' | '®'..='ÿ');
            let letter = if visible {
                letter
            } else {
                stand_ins.next().unwrap()
            };
            vocabulary.add(&letter.to_string(), NORMAL);
        }
        vocabulary
    }

    /// SentencePiece with `<unk>`, `<s>` and `</s>`, then the 256 bytes.
    pub fn sentencepiece() -> Self {
        let mut vocabulary = Self::default();
        vocabulary.settings.set("tokenizer.ggml.model", "llama");
        vocabulary.add("<unk>", UNKNOWN);
        vocabulary.add("<s>", CONTROL);
        vocabulary.add("</s>", CONTROL);
        for byte in 0..=255 {
            vocabulary.add(&format!("<0x{byte:02X}>"), BYTE);
        }
        vocabulary.add("▁", NORMAL);
        vocabulary
    }

    /// The same with a token for each of `letters`, merged as Gemma 4 merges.
    pub fn gemma4(letters: &str) -> Self {
        let mut vocabulary = Self::sentencepiece();
        vocabulary.settings.set("tokenizer.ggml.model", "gemma4");
        vocabulary
            .settings
            .set("tokenizer.ggml.bos_token_id", 1_u32);
        vocabulary.add_letters("", letters);
        vocabulary
    }

    /// WordPiece with `[UNK]`, `[CLS]` and `[SEP]`. Each of `letters` can start or continue a word.
    pub fn word_piece(letters: &str) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.settings.set("tokenizer.ggml.model", "bert");
        vocabulary.add_roles([
            ("unknown", "[UNK]"),
            ("cls", "[CLS]"),
            ("seperator", "[SEP]"),
        ]);
        vocabulary.add_letters("▁", letters);
        vocabulary.add_letters("", letters);
        vocabulary
    }

    /// Unigram as XLM-R sets it up, with `<s>`, `</s>` and `<unk>`, the space and `letters`.
    pub fn unigram(letters: &str) -> Self {
        let mut vocabulary = Self::default();
        vocabulary.settings.set("tokenizer.ggml.model", "t5");
        for key in [
            "add_bos_token",
            "add_space_prefix",
            "remove_extra_whitespaces",
        ] {
            vocabulary
                .settings
                .set(format!("tokenizer.ggml.{key}"), true);
        }
        vocabulary.add_roles([("bos", "<s>"), ("eos", "</s>"), ("unknown", "<unk>")]);
        vocabulary.add("▁", NORMAL);
        vocabulary.add_letters("", letters);
        vocabulary
    }

    fn add_roles(&mut self, roles: [(&str, &str); 3]) {
        for (role, text) in roles {
            let token = self.add(text, CONTROL);
            self.settings
                .set(format!("tokenizer.ggml.{role}_token_id"), token);
        }
    }

    fn add_letters(&mut self, prefix: &str, letters: &str) {
        for letter in letters.chars() {
            self.add(&format!("{prefix}{letter}"), NORMAL);
        }
    }

    /// Adds `count` tokens made of `parts`, half of which start a word.
    pub fn add_random_pieces(&mut self, parts: &[&str], count: usize, random: &mut Rng) {
        let len = self.tokens.len() + count;
        while self.tokens.len() < len {
            let rest = random_text(parts, 5, random);
            let piece = format!("{}{rest}", ["", "▁"][random.usize(..2)]);
            if rest.chars().count() > 1 && !self.tokens.contains(&piece) {
                self.add(&piece, NORMAL);
            }
        }
    }

    pub fn add(&mut self, text: &str, token_type: i32) -> Token {
        self.tokens.push(text.into());
        self.types.push(token_type);
        self.tokens.len() as Token - 1
    }

    pub fn add_merge(&mut self, left: &str, right: &str) -> Token {
        self.merges.push((left.into(), right.into()));
        self.add(&format!("{left}{right}"), NORMAL)
    }

    /// Adds `count` merges of `letters` and of the tokens that earlier merges made.
    pub fn add_random_merges(&mut self, letters: &str, count: usize, random: &mut Rng) {
        let mut parts: Vec<String> = letters.chars().map(String::from).collect();
        while self.merges.len() < count {
            // Short parts are likelier, so that the merges occur in random text.
            let [left, right] = [(); 2].map(|()| {
                let limit = random.usize(..parts.len());
                parts[random.usize(..=limit)].clone()
            });
            let joined = format!("{left}{right}");
            if joined.chars().count() <= 5 && !self.tokens.contains(&joined) {
                self.add_merge(&left, &right);
                parts.push(joined);
            }
        }
    }

    pub fn id(&self, text: &str) -> Token {
        self.tokens.iter().position(|token| token == text).unwrap() as Token
    }

    /// Scores fall with the id, so earlier merges come first under either model.
    pub fn metadata(&self) -> Metadata {
        let merges = self
            .merges
            .iter()
            .map(|(left, right)| format!("{left} {right}"));
        let scores: Vec<f32> = (0..self.tokens.len()).map(|id| 300.0 - id as f32).collect();
        let mut metadata = self.settings.clone();
        metadata.set("tokenizer.ggml.tokens", Array::from_strings(&self.tokens));
        metadata.set(
            "tokenizer.ggml.token_type",
            Array::from_numbers(&self.types),
        );
        metadata.set("tokenizer.ggml.merges", Array::from_strings(merges));
        metadata.set("tokenizer.ggml.scores", Array::from_numbers(&scores));
        metadata
    }

    pub fn tokenizer(&self) -> Tokenizer {
        Tokenizer::new(&self.metadata()).unwrap()
    }
}

/// The tokens of `text` in a byte-level vocabulary without merges.
pub fn bytes(text: &str) -> Vec<Token> {
    text.bytes().map(Token::from).collect()
}

pub fn random_text(parts: &[&str], most: usize, random: &mut Rng) -> String {
    let len = random.usize(..=most);
    (0..len).map(|_| *random.choice(parts).unwrap()).collect()
}
