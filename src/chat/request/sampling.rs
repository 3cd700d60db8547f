//! A request's sampler fields: OpenAI's, and llama.cpp's additions.

use std::cell::Cell;

use serde_json::Value;

use super::field::Field;
use crate::Token;
use crate::error::{Result, ensure, try_collect};
use crate::sample::SamplerOptions;
use crate::text::{EncodeOptions, Tokenizer, json};

const MAX_BIASED_BYTES: usize = 1 << 16;

/// Says whether the field is one of the sampler's.
pub(super) fn read(
    field: &Field,
    tokenizer: &Tokenizer,
    options: &mut SamplerOptions,
) -> Result<bool> {
    let reach = || field.limit().map(|len| len.unwrap_or(usize::MAX));
    match field.path.as_str() {
        "temperature" => options.temperature = field.number()?,
        "top_k" => options.top_k = field.limit()?.unwrap_or(0),
        "top_p" => options.top_p = field.number()?,
        "min_p" => options.min_p = field.number()?,
        "typical_p" | "typ_p" => options.typical_p = field.number()?,
        "repeat_penalty" | "repetition_penalty" => options.repeat_penalty = field.number()?,
        "frequency_penalty" => options.frequency_penalty = field.number()?,
        "presence_penalty" => options.presence_penalty = field.number()?,
        "repeat_last_n" => options.repeat_last_n = reach()?,
        "dry_multiplier" => options.dry_multiplier = field.number()?,
        "dry_base" => options.dry_base = field.number()?,
        "dry_allowed_length" => options.dry_allowed_length = field.count()?,
        "dry_penalty_last_n" => options.dry_last_n = reach()?,
        "dry_sequence_breakers" => options.dry_breakers = field.texts()?,
        "xtc_probability" => options.xtc_probability = field.number()?,
        "xtc_threshold" => options.xtc_threshold = field.number()?,
        "mirostat" => options.mirostat = field.count_in(0, 2)?.try_into()?,
        "mirostat_tau" => options.mirostat_tau = field.number()?,
        "mirostat_eta" => options.mirostat_eta = field.number()?,
        "seed" => options.seed = seed(field)?,
        "logit_bias" => options.logit_bias = biases(field, tokenizer)?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// OpenAI's seeds are signed, and -1 is llama.cpp's way to give none.
fn seed(field: &Field) -> Result<Option<u64>> {
    const EXPECTED: &str = "a whole number of 64 bits";
    match field.whole::<i64>(EXPECTED) {
        Ok(-1) => Ok(None),
        Ok(seed) => Ok(Some(seed.cast_unsigned())),
        Err(_) => field.whole(EXPECTED).map(Some),
    }
}

/// `{"15": 2.5}`, or llama.cpp's `[[15, 2.5], ["text", false]]`, where `false` bans.
fn biases(field: &Field, tokenizer: &Tokenizer) -> Result<Vec<(Token, f32)>> {
    let text_bytes = Cell::new(0);
    let read = |target: &Value, bias: Field| -> Result<Vec<(Token, f32)>> {
        let tokens = match target.as_str() {
            Some(text) => {
                text_bytes.set(text_bytes.get() + text.len().max(1));
                ensure!(
                    text_bytes.get() <= MAX_BIASED_BYTES,
                    InvalidArgument,
                    "the texts in logit_bias have over {MAX_BIASED_BYTES} bytes"
                );
                tokenizer.encode(text, EncodeOptions::default())?
            }
            None => {
                let last = tokenizer.len() as Token - 1;
                vec![Field::new(format!("the token of {}", bias.path), target).count_in(0, last)?]
            }
        };
        let bias = match bias.value {
            Value::Bool(false) => f32::NEG_INFINITY,
            _ => bias.number()?,
        };
        try_collect(
            tokens.into_iter().map(|token| Ok((token, bias))),
            &field.path,
        )
    };
    let groups = match field.value {
        Value::Object(members) => {
            let member = |name: &String| {
                let target = name
                    .parse::<i64>()
                    .map_or_else(|_| json::string(name), |token| Ok(token.into()))?;
                read(&target, field.member(name))
            };
            try_collect(members.keys().map(member), &field.path)?
        }
        Value::Array(_) => field.list(|pair| match pair.value.as_array().map(Vec::as_slice) {
            Some([target, bias]) => read(target, Field::new(pair.path, bias)),
            _ => Err(pair.must_be("a token and a bias")),
        })?,
        _ => return Err(field.must_be("an object or an array")),
    };
    try_collect(groups.into_iter().flatten().map(Ok), &field.path)
}
