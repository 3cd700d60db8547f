//! Turns a folder's tokenizer into the `tokenizer.*` keys.

mod chat_template;
mod pre_tokenizer;
mod sentencepiece;
mod special;
mod tokenizer_json;

use std::collections::BTreeMap;

use serde::Deserialize;

use super::folder::{Folder, Json};
use crate::error::{Result, ensure, try_with_capacity};
use crate::gguf::{Array, Metadata, quoted};

/// SentencePiece's sign for a space.
const SPACE_MARK: &str = "▁";

/// GGUF's token types, which have SentencePiece's numbers.
#[derive(Clone, Copy, PartialEq)]
enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

struct Entry {
    text: String,
    ty: TokenType,
    score: f32,
}

enum Algorithm {
    ByteLevel {
        pre_tokenizer: &'static str,
        merges: Vec<String>,
    },
    SentencePiece {
        adds_space: bool,
    },
}

/// One entry for each row of the model's token table.
struct Vocabulary {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct AddedToken<'a> {
    id: Option<usize>,
    content: &'a str,
    #[serde(default)]
    special: bool,
}

impl Vocabulary {
    /// Models round their table up, so rows that no token claims keep a placeholder.
    fn unused(len: usize) -> Result<Self> {
        let mut entries = try_with_capacity(len, "the vocabulary")?;
        entries.extend((0..len).map(|id| Entry {
            text: format!("[PAD{id}]"),
            ty: TokenType::Unused,
            score: -10_000.0,
        }));
        Ok(Self { entries })
    }

    fn set(&mut self, id: usize, entry: Entry) -> Result<()> {
        ensure!(
            id < self.entries.len(),
            Malformed,
            "token {} has id {id}, but the model has only {} tokens",
            quoted(&entry.text),
            self.entries.len()
        );
        self.entries[id] = entry;
        Ok(())
    }

    /// Lays a token that is matched whole over whatever has its id.
    fn add(&mut self, id: usize, text: &str, special: bool) {
        let Some(entry) = self.entries.get_mut(id) else {
            log::warn!(
                "token {} is left out: the model has no row {id}",
                quoted(text)
            );
            return;
        };
        let is_builtin = matches!(
            entry.ty,
            TokenType::Unknown | TokenType::Byte | TokenType::Control
        );
        if is_builtin && entry.text == text {
            return;
        }
        let (text, ty) = match special || is_turn_marker(text) {
            true => (text.to_owned(), TokenType::Control),
            false => (text.replace(SPACE_MARK, " "), TokenType::UserDefined),
        };
        *entry = Entry {
            text,
            ty,
            score: -1000.0,
        };
    }

    fn id_of(&self, text: &str) -> Option<u32> {
        let id = self.entries.iter().rposition(|entry| entry.text == text)?;
        u32::try_from(id).ok()
    }
}

/// Publishers often leave `<|im_end|>` and its like unflagged, which would let a user's text end a turn.
fn is_turn_marker(text: &str) -> bool {
    let encloses = |open, close| text.starts_with(open) && text.ends_with(close);
    encloses("<|", "|>") || encloses("<｜", "｜>")
}

/// Adds the tokenizer of the model in `folder`, which has `len` tokens, to `metadata`.
pub(super) fn describe(
    folder: &Folder,
    config: &Json,
    len: usize,
    metadata: &mut Metadata,
) -> Result<()> {
    let settings = folder.json_or_empty("tokenizer_config.json")?;
    let tokenizer = folder.json("tokenizer.json")?;
    let mut vocabulary = Vocabulary::unused(len)?;
    let algorithm = read_base(folder, tokenizer.as_ref(), &mut vocabulary)?;
    read_added(folder, tokenizer.as_ref(), &settings, &mut vocabulary)?;

    let entries = &vocabulary.entries;
    let types: Vec<_> = entries.iter().map(|entry| entry.ty as i32).collect();
    let texts = Array::from_strings(entries.iter().map(|entry| &entry.text));
    metadata.set("tokenizer.ggml.tokens", texts);
    metadata.set("tokenizer.ggml.token_type", Array::from_numbers(&types));
    match algorithm {
        Algorithm::ByteLevel {
            pre_tokenizer,
            merges,
        } => {
            metadata.set("tokenizer.ggml.model", "gpt2");
            metadata.set("tokenizer.ggml.pre", pre_tokenizer);
            metadata.set("tokenizer.ggml.merges", Array::from_strings(merges));
            metadata.set("tokenizer.ggml.add_space_prefix", false);
        }
        Algorithm::SentencePiece { adds_space } => {
            let scores: Vec<_> = entries.iter().map(|entry| entry.score).collect();
            let adds_space = settings.optional("add_prefix_space")?.unwrap_or(adds_space);
            metadata.set("tokenizer.ggml.model", "llama");
            metadata.set("tokenizer.ggml.pre", "default");
            metadata.set("tokenizer.ggml.scores", Array::from_numbers(&scores));
            metadata.set("tokenizer.ggml.add_space_prefix", adds_space);
        }
    }
    if let Some(cleans) = settings.optional::<bool>("clean_up_tokenization_spaces")? {
        metadata.set("tokenizer.ggml.clean_spaces", cleans);
    }
    special::describe(
        folder,
        config,
        &settings,
        tokenizer.as_ref(),
        &vocabulary,
        metadata,
    )?;
    chat_template::describe(folder, &settings, metadata)
}

fn read_base(
    folder: &Folder,
    tokenizer: Option<&Json>,
    vocabulary: &mut Vocabulary,
) -> Result<Algorithm> {
    // Beside a byte-level tokenizer, `tokenizer.model` is tiktoken's file and not SentencePiece's.
    if let Some(tokenizer) = tokenizer.filter(|tokenizer| pre_tokenizer::is_byte_level(tokenizer)) {
        return tokenizer_json::read_byte_level(tokenizer, vocabulary);
    }
    match (folder.bytes("tokenizer.model")?, tokenizer) {
        (Some(model), _) => {
            sentencepiece::read(&model, vocabulary).map_err(|error| error.about("tokenizer.model"))
        }
        (None, Some(tokenizer)) => tokenizer_json::read_byte_fallback(tokenizer, vocabulary),
        (None, None) => Err(folder.lacks("tokenizer.json or tokenizer.model")),
    }
}

/// Added tokens have had three homes. The newer overrule the older.
fn read_added(
    folder: &Folder,
    tokenizer: Option<&Json>,
    settings: &Json,
    vocabulary: &mut Vocabulary,
) -> Result<()> {
    let oldest = folder.json_or_empty("added_tokens.json")?;
    let mut added = BTreeMap::new();
    for (text, id) in oldest.whole::<BTreeMap<&str, usize>>()?.unwrap_or_default() {
        added.insert(id, (text, false));
    }
    let listed = tokenizer.map(|tokenizer| tokenizer.optional::<Vec<AddedToken>>("added_tokens"));
    for token in listed.transpose()?.flatten().unwrap_or_default() {
        added.extend(token.id.map(|id| (id, (token.content, token.special))));
    }
    let by_id = settings.optional::<BTreeMap<usize, AddedToken>>("added_tokens_decoder")?;
    for (id, token) in by_id.unwrap_or_default() {
        added.insert(id, (token.content, token.special));
    }
    for (id, (text, special)) in added {
        vocabulary.add(id, text, special);
    }
    Ok(())
}
