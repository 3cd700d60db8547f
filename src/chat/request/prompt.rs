//! A request's `prompt`, which is continued as it is.

use serde_json::Value;

use super::field::Field;
use crate::Token;
use crate::chat::layout::check_worth_tokenizing;
use crate::error::{Result, try_push, try_reserve};
use crate::text::{EncodeOptions, Tokenizer};

/// A text, or a list of tokens and texts. Only a text at the very start gets the start token.
pub(super) fn read(field: &Field, tokenizer: &Tokenizer, capacity: usize) -> Result<Vec<Token>> {
    let encode = |text, add_special| {
        let options = EncodeOptions {
            add_special,
            parse_special: true,
        };
        tokenizer.encode(text, options)
    };
    let parts = match field.value {
        Value::String(_) => std::slice::from_ref(field.value),
        Value::Array(parts) => parts,
        _ => return Err(field.must_be("a string, or an array of tokens and strings")),
    };
    let texts = parts.iter().filter_map(Value::as_str);
    check_worth_tokenizing(texts.map(str::len).sum(), capacity)?;
    let mut tokens = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        match part.as_str() {
            Some(text) => {
                let more = encode(text, index == 0)?;
                let total = tokens.len() + more.len();
                try_reserve(&mut tokens, total, "the prompt")?;
                tokens.extend(more);
            }
            None => {
                let part = Field::new(format!("{}[{index}]", field.path), part);
                let token = part.count_in(0, tokenizer.len() as Token - 1)?;
                try_push(&mut tokens, token, "the prompt")?;
            }
        }
    }
    Ok(tokens)
}
