//! Reads SentencePiece's model file, a protocol buffer of which few fields matter.

use super::{Algorithm, Entry, Rewriting, SPACE_MARK, TokenType, Vocabulary};
use crate::error::{Error, Result, ensure, error};

// Field numbers from sentencepiece_model.proto.
const MODEL_PIECE: u64 = 1;
const MODEL_TRAINER: u64 = 2;
const MODEL_NORMALIZER: u64 = 3;
const PIECE_TEXT: u64 = 1;
const PIECE_SCORE: u64 = 2;
const PIECE_TYPE: u64 = 3;
const TRAINER_MODEL_TYPE: u64 = 3;
const TRAINER_SPACE_AS_SUFFIX: u64 = 24;
const NORMALIZER_CHARACTER_MAP: u64 = 2;
const NORMALIZER_ADDS_SPACE: u64 = 3;
const NORMALIZER_TRIMS_SPACES: u64 = 4;

const UNIGRAM: u64 = 1;
const BPE: u64 = 2;

pub(super) fn read_bpe(model: &[u8], vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    let (_, rewriting) = read(model, BPE, |index, piece| vocabulary.set(index, piece))?;
    if rewriting.trims_spaces || !rewriting.character_map.is_empty() {
        log::warn!(
            "tokenizer.model rewrites characters or runs of spaces, which GGUF cannot hold: such text will be tokenized as it stands"
        );
    }
    Ok(Algorithm::SentencePiece {
        adds_space: rewriting.adds_space,
    })
}

/// XLM-R numbers its tokens as fairseq does: `<s>`, `<pad>`, `</s>` and `<unk>`, then
/// SentencePiece's ordinary ones, then `<mask>`.
pub(super) fn read_xlm_roberta(model: &[u8], vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    let (count, rewriting) = read(model, UNIGRAM, |index, piece| {
        vocabulary.set([3, 0, 2].get(index).copied().unwrap_or(index + 1), piece)
    })?;
    vocabulary.add(1, "<pad>", true);
    vocabulary.add(count + 1, "<mask>", true);
    Ok(Algorithm::Unigram(rewriting))
}

/// Gives `keep` each piece with its index, and returns how many there were.
fn read(
    model: &[u8],
    model_type: u64,
    mut keep: impl FnMut(usize, Entry) -> Result<()>,
) -> Result<(usize, Rewriting)> {
    let (mut trainer, mut normalizer) = (&[][..], &[][..]);
    let mut count = 0;
    each_field(model, |number, field| {
        match (number, field) {
            (MODEL_PIECE, Field::Bytes(piece)) => {
                keep(count, read_piece(piece)?)?;
                count += 1;
            }
            (MODEL_TRAINER, Field::Bytes(message)) => trainer = message,
            (MODEL_NORMALIZER, Field::Bytes(message)) => normalizer = message,
            _ => {}
        }
        Ok(())
    })?;
    ensure!(count > 0, Malformed, "it holds no tokens");
    // The settings come last, and would otherwise take defaults that hide a cut.
    ensure!(
        !trainer.is_empty(),
        Truncated,
        "it ends after {count} tokens, before its settings"
    );
    check_trainer(trainer, model_type)?;
    Ok((count, read_normalizer(normalizer)?))
}

fn read_piece(message: &[u8]) -> Result<Entry> {
    let (mut text, mut score, mut type_id) = (&[][..], 0.0, TokenType::Normal as u64);
    each_field(message, |number, field| {
        match (number, field) {
            (PIECE_TEXT, Field::Bytes(bytes)) => text = bytes,
            (PIECE_SCORE, Field::Fixed32(bytes)) => score = f32::from_le_bytes(bytes),
            (PIECE_TYPE, Field::Integer(id)) => type_id = id,
            _ => {}
        }
        Ok(())
    })?;
    let text = str::from_utf8(text).map_err(|_| error!(Malformed, "a token is not UTF-8"))?;
    let ty = match type_id {
        1 => TokenType::Normal,
        2 => TokenType::Unknown,
        3 => TokenType::Control,
        4 => TokenType::UserDefined,
        5 => TokenType::Unused,
        6 => TokenType::Byte,
        _ => return Err(error!(Malformed, "unknown token type {type_id}")),
    };
    let text = match ty {
        // These are matched against the text before its spaces are marked.
        TokenType::UserDefined => text.replace(SPACE_MARK, " "),
        _ => text.to_owned(),
    };
    Ok(Entry { text, ty, score })
}

fn check_trainer(message: &[u8], expected: u64) -> Result<()> {
    let (mut model_type, mut space_as_suffix) = (UNIGRAM, false);
    each_field(message, |number, field| {
        match (number, field) {
            (TRAINER_MODEL_TYPE, Field::Integer(id)) => model_type = id,
            (TRAINER_SPACE_AS_SUFFIX, Field::Integer(flag)) => space_as_suffix = flag != 0,
            _ => {}
        }
        Ok(())
    })?;
    let [found, wanted] = [model_type, expected].map(|id| match id {
        UNIGRAM => "unigram",
        BPE => "BPE",
        _ => "word or character",
    });
    ensure!(
        model_type == expected,
        Unsupported,
        "a {found} model cannot be converted from this file, only {wanted}"
    );
    ensure!(
        !space_as_suffix,
        Unsupported,
        "GGUF cannot hold 'treat_whitespace_as_suffix'"
    );
    Ok(())
}

fn read_normalizer(message: &[u8]) -> Result<Rewriting> {
    let (mut adds_space, mut trims_spaces, mut character_map) = (true, true, &[][..]);
    each_field(message, |number, field| {
        match (number, field) {
            (NORMALIZER_CHARACTER_MAP, Field::Bytes(map)) => character_map = map,
            (NORMALIZER_ADDS_SPACE, Field::Integer(flag)) => adds_space = flag != 0,
            (NORMALIZER_TRIMS_SPACES, Field::Integer(flag)) => trims_spaces = flag != 0,
            _ => {}
        }
        Ok(())
    })?;
    Ok(Rewriting {
        adds_space,
        trims_spaces,
        character_map: character_map.into(),
    })
}

enum Field<'a> {
    Integer(u64),
    Fixed32([u8; 4]),
    Bytes(&'a [u8]),
}

fn each_field<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>) -> Result<()>,
) -> Result<()> {
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let field = match tag & 7 {
            0 => Field::Integer(varint(&mut message)?),
            1 => Field::Integer(u64::from_le_bytes(fixed(&mut message)?)),
            2 => {
                let len = usize::try_from(varint(&mut message)?).map_err(|_| damaged())?;
                Field::Bytes(message.split_off(..len).ok_or_else(damaged)?)
            }
            5 => Field::Fixed32(fixed(&mut message)?),
            _ => return Err(damaged()),
        };
        visit(tag >> 3, field)?;
    }
    Ok(())
}

fn fixed<const N: usize>(message: &mut &[u8]) -> Result<[u8; N]> {
    let (bytes, rest) = message.split_first_chunk().ok_or_else(damaged)?;
    *message = rest;
    Ok(*bytes)
}

fn varint(message: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = fixed(message)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged())
}

fn damaged() -> Error {
    error!(Malformed, "it is cut short or is not a SentencePiece model")
}
