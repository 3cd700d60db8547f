//! Which tokens start, end and pad a text, and which of them the tokenizer adds.

use serde_json::Value;

use super::pre_tokenizer::steps;
use super::{TokenType, Vocabulary};
use crate::error::{Result, ensure, error};
use crate::gguf::{Metadata, quoted};
use crate::workshop::convert::folder::{Folder, Json};

const BOS_KEY: &str = "tokenizer.ggml.bos_token_id";
const EOS_KEY: &str = "tokenizer.ggml.eos_token_id";

/// Transformers' name for each role, and GGUF's key.
const ROLES: [(&str, &str); 4] = [
    ("bos", BOS_KEY),
    ("eos", EOS_KEY),
    ("unk", "tokenizer.ggml.unknown_token_id"),
    ("pad", "tokenizer.ggml.padding_token_id"),
];

pub(super) fn describe(
    folder: &Folder,
    config: &Json,
    settings: &Json,
    tokenizer: Option<&Json>,
    vocabulary: &Vocabulary,
    metadata: &mut Metadata,
) -> Result<()> {
    let older_settings = folder.json_or_empty("special_tokens_map.json")?;
    for (role, key) in ROLES {
        let named = [settings, &older_settings].into_iter().find_map(|file| {
            let token = file.get(&format!("{role}_token"));
            vocabulary.id_of(token.as_str().or(token["content"].as_str())?)
        });
        let numbered = ids(config.get(&format!("{role}_token_id")), vocabulary);
        if let Some(id) = named.or(numbered.first().copied()) {
            metadata.set(key, id);
        }
    }
    let is_unknown = |entry: &super::Entry| entry.ty == TokenType::Unknown;
    if let Some(id) = vocabulary.entries.iter().position(is_unknown) {
        metadata.set("tokenizer.ggml.unknown_token_id", id as u32);
    }

    let processors = tokenizer.map(|tokenizer| steps(tokenizer.get("post_processor")));
    let mut processors = processors.iter().flatten();
    let (adds_bos, adds_eos) = match processors.find(|step| step["type"] == "TemplateProcessing") {
        Some(processor) => read_template(processor, vocabulary, metadata)?,
        // With only `tokenizer.model`, transformers starts each text with the start token.
        None => (
            settings
                .optional("add_bos_token")?
                .unwrap_or(tokenizer.is_none()),
            settings.optional("add_eos_token")?.unwrap_or(false),
        ),
    };
    metadata.set(
        "tokenizer.ggml.add_bos_token",
        adds_bos && metadata.get(BOS_KEY).is_some(),
    );
    metadata.set(
        "tokenizer.ggml.add_eos_token",
        adds_eos && metadata.get(EOS_KEY).is_some(),
    );

    let generation = folder.json_or_empty("generation_config.json")?;
    let stops = [&generation, config].map(|file| ids(file.get("eos_token_id"), vocabulary));
    add_stop_tokens(&stops.concat(), metadata)
}

/// One id or a list of them. Configs put -1 and other numbers with no token for "none".
fn ids(setting: &Value, vocabulary: &Vocabulary) -> Vec<u32> {
    let listed = setting
        .as_array()
        .map_or(std::slice::from_ref(setting), Vec::as_slice);
    let numbers = listed.iter().filter_map(Value::as_u64);
    let known = numbers.filter(|&id| id < vocabulary.entries.len() as u64);
    known.map(|id| id as u32).collect()
}

/// Whether a token goes before and after each text. Those become the start and end tokens.
fn read_template(
    processor: &Value,
    vocabulary: &Vocabulary,
    metadata: &mut Metadata,
) -> Result<(bool, bool)> {
    let items = processor["single"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let text = items.iter().position(|item| item["Sequence"].is_object());
    let (before, after) = text.map_or((items, items), |at| (&items[..at], &items[at + 1..]));
    ensure!(
        text.is_some() && before.len() <= 1 && after.len() <= 1,
        Unsupported,
        "tokenizer.json: GGUF can add only one token before a text and one after it"
    );
    for (side, key) in [(before, BOS_KEY), (after, EOS_KEY)] {
        for item in side {
            let token = item["SpecialToken"]["id"].as_str().unwrap_or_default();
            let id = vocabulary.id_of(token).ok_or_else(|| {
                error!(
                    Malformed,
                    "tokenizer.json adds {}, which is not a token",
                    quoted(token)
                )
            })?;
            metadata.set(key, id);
        }
    }
    Ok((!before.is_empty(), !after.is_empty()))
}

/// Puts stop tokens that a reader would not know by name in GGUF's two spare keys.
fn add_stop_tokens(stops: &[u32], metadata: &mut Metadata) -> Result<()> {
    let tokenizer = crate::text::Tokenizer::new(metadata)?;
    let mut missed: Vec<_> = stops
        .iter()
        .filter(|&&id| !tokenizer.ends_generation(id))
        .collect();
    missed.sort_unstable();
    missed.dedup();
    let mut keys = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"].into_iter();
    for &id in missed {
        match keys.next() {
            Some(key) => metadata.set(key, id),
            None => log::warn!("token {id} will not end a reply: GGUF holds three stop tokens"),
        }
    }
    Ok(())
}
