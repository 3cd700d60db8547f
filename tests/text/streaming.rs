//! Detokenizing one token at a time.

use fastrand::Rng;
use quipu::{Detokenizer, ErrorKind};

use crate::vocabularies::*;

#[test]
fn each_character_comes_whole_with_its_last_byte() {
    let text = "👩‍👩‍👧 𠮷 é\0";
    for (vocabulary, first_byte) in [
        (Vocabulary::byte_level("gpt-2"), 0),
        (Vocabulary::sentencepiece(), 3),
    ] {
        let tokenizer = vocabulary.tokenizer();
        let mut stream = Detokenizer::new(false);
        for letter in text.chars().map(String::from) {
            for (index, byte) in bytes(&letter).into_iter().enumerate() {
                let expected = if index + 1 == letter.len() {
                    &letter
                } else {
                    ""
                };
                assert_eq!(
                    stream.push(&tokenizer, first_byte + byte).unwrap(),
                    expected
                );
            }
        }
        assert_eq!(stream.finish(), "");
    }
}

#[test]
fn any_bytes_give_what_lossy_decoding_gives() {
    let mut random = Rng::with_seed(3);
    let mut vocabulary = Vocabulary::byte_level("gpt-2");
    let alphabet = [
        0, 0x61, 0x80, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc3, 0xe0, 0xed, 0xf0, 0xf4, 0xff,
    ];
    let mut pieces = Vec::new();
    for _ in 0..200 {
        let piece: Vec<u8> = (0..random.usize(1..4))
            .map(|_| random.choice(alphabet).unwrap())
            .collect();
        let spelling: String = piece
            .iter()
            .map(|&byte| &*vocabulary.tokens[usize::from(byte)])
            .collect();
        pieces.push((vocabulary.add(&spelling, NORMAL), piece));
    }
    let tokenizer = vocabulary.tokenizer();
    let mut stream = Detokenizer::new(false);
    for _ in 0..2000 {
        let (mut bytes, mut text) = (Vec::new(), String::new());
        for _ in 0..random.usize(..8) {
            let (token, piece) = random.choice(&pieces).unwrap();
            bytes.extend(piece);
            text += stream.push(&tokenizer, *token).unwrap();
        }
        text += stream.finish();
        assert_eq!(text, String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_token_outside_the_vocabulary_leaves_the_stream_as_it_was() {
    let tokenizer = Vocabulary::byte_level("gpt-2").tokenizer();
    let mut stream = Detokenizer::new(false);
    stream.push(&tokenizer, 0xc3).unwrap();
    let error = stream.push(&tokenizer, 256).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        error.message(),
        "token 256 is outside the vocabulary of 256 tokens"
    );
    assert_eq!(stream.push(&tokenizer, 0xa9).unwrap(), "é");
}
