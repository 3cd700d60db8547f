//! `/tokenize` and `/detokenize`

use quipu::{EncodeOptions, Token};
use serde_json::{Value, json};

use crate::server::body::Fields;
use crate::server::exchange::{Answer, Client};
use crate::server::failure::{Failure, Outcome};
use crate::server::served::Served;

/// Each takes some hundred bytes while the answer is put together.
const MAX_PIECES: usize = 1 << 20;

pub fn token_list(value: &Value) -> Option<Vec<Token>> {
    let token = |item: &Value| item.as_u64()?.try_into().ok();
    value.as_array()?.iter().map(token).collect()
}

pub fn tokenize(_: &mut Client, served: &Served, mut fields: Fields) -> Outcome<Answer> {
    let tokenizer = served.model.tokenizer()?;
    let options = EncodeOptions::PLAIN
        .adding_special(fields.flag("add_special")?.unwrap_or(false))
        .parsing_special(fields.flag("parse_special")?.unwrap_or(true));
    let tokens = tokenizer.encode(&fields.text("content")?.unwrap_or_default(), options)?;
    if fields.flag("with_pieces")? != Some(true) {
        return Ok(Answer::Whole(json!({"tokens": tokens})));
    }
    if tokens.len() > MAX_PIECES {
        return Err(Failure::field(
            "with_pieces",
            &format!("is for {MAX_PIECES} tokens at most"),
        ));
    }
    let with_piece = |&token: &Token| {
        let bytes = tokenizer.piece(token)?;
        let piece = str::from_utf8(bytes).map_or_else(|_| json!(bytes), Value::from);
        Ok(json!({"id": token, "piece": piece}))
    };
    let pieces = tokens.iter().map(with_piece).collect::<Outcome<Value>>()?;
    Ok(Answer::Whole(json!({"tokens": pieces})))
}

pub fn detokenize(_: &mut Client, served: &Served, mut fields: Fields) -> Outcome<Answer> {
    let tokens = token_list(&fields.require("tokens")?);
    let tokens = tokens.ok_or_else(|| Failure::field("tokens", "must be an array of tokens"))?;
    let content = served.model.tokenizer()?.decode(&tokens, true)?;
    Ok(Answer::Whole(json!({"content": content})))
}
