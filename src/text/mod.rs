//! Text to tokens and back, chat templates, and the parsing of replies. `docs/tokenizers.md`,
//! `docs/templates.md` and `docs/tools.md` describe the behaviour.

mod byte_level;
mod character_map;
mod composition;
mod detokenizer;
mod encoder;
mod family;
mod footprint;
mod id_table;
pub(crate) mod json;
mod markers;
mod merge;
mod merge_list;
mod model;
mod passages;
mod pieces;
pub(crate) mod pre_tokenizers;
pub(crate) mod reply;
mod sentencepiece;
mod split;
mod stop;
mod template;
mod tokenizer;
mod unigram;
mod vocabulary;
mod word_piece;

pub use detokenizer::Detokenizer;
pub use footprint::tokenizer_bytes;
pub use json::count_json_values;
pub(crate) use json::{MAX_COPIED_BYTES, check_json_size, room_of, room_of_fields};
pub use passages::SplitOptions;
pub(crate) use reply::Part;
pub use stop::StopStrings;
pub use template::{ChatTemplate, Message, Prompt, PromptOptions, Tool, ToolCall};
pub(crate) use tokenizer::MAX_TEXT_BYTES;
pub use tokenizer::{EncodeOptions, Tokenizer};
