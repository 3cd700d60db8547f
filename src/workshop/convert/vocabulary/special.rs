//! Which tokens start, end and pad a text, and which of them the tokenizer adds.

use serde_json::Value;

use super::pre_tokenizer::steps;
use super::{Algorithm, TokenType, Vocabulary};
use crate::error::{Result, ensure, error};
use crate::gguf::{Array, Metadata, quoted};
use crate::workshop::convert::folder::{Folder, Json};

const BOS_KEY: &str = "tokenizer.ggml.bos_token_id";
const EOS_KEY: &str = "tokenizer.ggml.eos_token_id";
// The misspelling is GGUF's.
const SEP_KEY: &str = "tokenizer.ggml.seperator_token_id";
const UNKNOWN_KEY: &str = "tokenizer.ggml.unknown_token_id";

/// Transformers' name for each role, and GGUF's key.
const ROLES: [(&str, &str); 6] = [
    ("bos", BOS_KEY),
    ("eos", EOS_KEY),
    ("unk", UNKNOWN_KEY),
    ("pad", "tokenizer.ggml.padding_token_id"),
    ("sep", SEP_KEY),
    ("mask", "tokenizer.ggml.mask_token_id"),
];

/// The text of the token in each of [`ROLES`], where the folder or the kind of model names one.
pub(super) struct Names([Option<String>; ROLES.len()]);

impl Names {
    pub fn read(
        folder: &Folder,
        settings: &Json,
        algorithm: &Algorithm,
        architecture: &str,
    ) -> Result<Self> {
        let older_settings = folder.json_or_empty("special_tokens_map.json")?;
        let usual: &[&str] = match algorithm {
            Algorithm::WordPiece { .. } => &["[CLS]", "[SEP]", "[UNK]", "[PAD]", "[SEP]", "[MASK]"],
            Algorithm::Unigram(_) => &["<s>", "</s>", "<unk>", "<pad>", "</s>", "<mask>"],
            _ if architecture.starts_with("gemma") => &["<bos>", "<eos>", "<unk>", "<pad>"],
            _ => &[],
        };
        Ok(Self(std::array::from_fn(|index| {
            let role = match (ROLES[index].0, algorithm) {
                ("bos", Algorithm::WordPiece { .. }) => "cls",
                ("eos", Algorithm::WordPiece { .. }) => "sep",
                (role, _) => role,
            };
            let stated = [settings, &older_settings].into_iter().find_map(|file| {
                let token = file.get(&format!("{role}_token"));
                token.as_str().or(token["content"].as_str())
            });
            stated.or(usual.get(index).copied()).map(str::to_owned)
        })))
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(String::as_str)
    }
}

pub(super) fn describe_roles(
    names: &Names,
    config: &Json,
    vocabulary: &Vocabulary,
    metadata: &mut Metadata,
) {
    for ((role, key), name) in ROLES.into_iter().zip(&names.0) {
        let named = name.as_ref().and_then(|name| vocabulary.id_of(name));
        let numbered = ids(config.get(&format!("{role}_token_id")), vocabulary);
        if let Some(id) = named.or(numbered.first().copied()) {
            metadata.set(key, id);
        }
    }
    let is_unknown = |entry: &super::Entry| entry.ty == TokenType::Unknown;
    if let Some(id) = vocabulary.entries.iter().position(is_unknown) {
        metadata.set(UNKNOWN_KEY, id as u32);
    }
}

/// Says whether each text gets the start token and the end token.
pub(super) fn describe_wrapping(
    settings: &Json,
    tokenizer: Option<&Json>,
    algorithm: &Algorithm,
    vocabulary: &Vocabulary,
    metadata: &mut Metadata,
) -> Result<()> {
    let processors = tokenizer.map(|tokenizer| steps(tokenizer.get("post_processor")));
    let added = processors
        .iter()
        .flatten()
        .find_map(|step| added_tokens(step));
    let (adds_bos, adds_eos) = match added.transpose()? {
        Some(added) => {
            for (token, key) in added.into_iter().zip([BOS_KEY, EOS_KEY]) {
                if let Some(token) = token {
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
            (added[0].is_some(), added[1].is_some())
        }
        None if matches!(
            algorithm,
            Algorithm::WordPiece { .. } | Algorithm::Unigram(_)
        ) =>
        {
            (true, true)
        }
        // With only `tokenizer.model`, transformers starts each text with the start token.
        None => (
            settings
                .optional("add_bos_token")?
                .unwrap_or(tokenizer.is_none()),
            settings.optional("add_eos_token")?.unwrap_or(false),
        ),
    };
    let adds_bos = adds_bos || matches!(algorithm, Algorithm::Gemma4 { .. });
    let has = |key| metadata.get(key).is_some();
    let (has_bos, has_eos) = (has(BOS_KEY), has(EOS_KEY));
    if let Algorithm::WordPiece { .. } = algorithm {
        // A reader would assume BERT's own ids for these, and ends each text with the separator.
        ensure!(
            has_bos && has_eos && has(UNKNOWN_KEY),
            Malformed,
            "the WordPiece vocabulary lacks its start, separator or unknown token"
        );
        metadata.set(SEP_KEY, metadata.require::<u32>(EOS_KEY)?);
    }
    metadata.set("tokenizer.ggml.add_bos_token", adds_bos && has_bos);
    metadata.set("tokenizer.ggml.add_eos_token", adds_eos && has_eos);
    Ok(())
}

/// Says which tokens end a reply, and which are never sampled.
pub(super) fn describe_generation(
    folder: &Folder,
    config: &Json,
    vocabulary: &Vocabulary,
    metadata: &mut Metadata,
) -> Result<()> {
    let generation = folder.json_or_empty("generation_config.json")?;
    let suppressed = ids(generation.get("suppress_tokens"), vocabulary);
    if !suppressed.is_empty() {
        let suppressed: Vec<_> = suppressed.into_iter().map(u32::cast_signed).collect();
        metadata.set(
            "tokenizer.ggml.suppress_tokens",
            Array::from_numbers(&suppressed),
        );
    }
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

/// The tokens that a post-processor puts before and after a text, if it is a kind that adds any.
fn added_tokens(processor: &Value) -> Option<Result<[Option<&str>; 2]>> {
    match processor["type"].as_str()? {
        "TemplateProcessing" => Some(read_template(processor)),
        "BertProcessing" | "RobertaProcessing" => {
            Some(Ok(["cls", "sep"].map(|role| processor[role][0].as_str())))
        }
        _ => None,
    }
}

fn read_template(processor: &Value) -> Result<[Option<&str>; 2]> {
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
    Ok([before, after].map(|side| {
        Some(
            side.first()?["SpecialToken"]["id"]
                .as_str()
                .unwrap_or_default(),
        )
    }))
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
