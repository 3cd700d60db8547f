//! What a caller can choose about quantizing.

use std::path::PathBuf;
use std::str::FromStr;

use regex_automata::meta::Regex;

use super::Mix;
use crate::error::{Error, Result, ensure, error, try_collect};
use crate::gguf::{Metadata, quoted};
use crate::quant::TensorType;

/// How to quantize a model. Start from [`QuantizeOptions::new`] and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// The types of the tensors that no other option names.
    pub mix: Mix,
    /// An importance matrix, in either of llama.cpp's formats.
    pub importance: Option<PathBuf>,
    /// If there are any, only tensors whose names contain one of these use the importance matrix.
    pub importance_only_for: Vec<String>,
    /// Tensors whose names contain one of these do not use it.
    pub importance_not_for: Vec<String>,
    /// 0 means the physical cores. The output does not depend on it.
    pub threads: usize,
    /// Lets tensors that are already quantized be quantized again, which adds the two errors.
    pub allow_requantize: bool,
    /// Gives every matrix the mix's usual type.
    pub pure: bool,
    /// Keeps `output.weight` as it is.
    pub leave_output: bool,
    /// The type of the output matrix, which may also be the token embeddings.
    pub output_type: Option<TensorType>,
    /// The type of the token embeddings.
    pub embedding_type: Option<TensorType>,
    /// The first rule that matches a matrix decides its type.
    pub rules: Vec<TensorRule>,
    /// Writes a split model in as many parts, and not as one file.
    pub keep_split: bool,
    /// Keys to set in the output.
    pub metadata: Metadata,
}

impl QuantizeOptions {
    /// The options that write `mix` and change nothing else.
    pub fn new(mix: Mix) -> Self {
        Self {
            mix,
            importance: None,
            importance_only_for: Vec::new(),
            importance_not_for: Vec::new(),
            threads: 0,
            allow_requantize: false,
            pure: false,
            leave_output: false,
            output_type: None,
            embedding_type: None,
            rules: Vec::new(),
            keep_split: false,
            metadata: Metadata::new(),
        }
    }
}

/// A type for the matrices in whose names a regular expression is found. It is parsed from text
/// such as `attn_(q|k)=q8_0`.
#[derive(Clone, Debug)]
pub struct TensorRule {
    pub(super) text: String,
    pub(super) pattern: Regex,
    pub(super) ty: TensorType,
}

impl TensorRule {
    /// The rules in `text`, which white space separates.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        const MAX_RULES: usize = 10_000;
        let words = text.trim_start_matches('\u{feff}').split_whitespace();
        ensure!(
            words.clone().nth(MAX_RULES).is_none(),
            InvalidArgument,
            "there are more than {MAX_RULES} rules for tensors' types"
        );
        try_collect(words.map(str::parse), "the rules")
    }
}

impl FromStr for TensorRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const MAX_LEN: usize = 1000;
        let bad = |cause: &str| error!(InvalidArgument, "the rule {} {cause}", quoted(text));
        if text.len() > MAX_LEN {
            return Err(bad(&format!("is longer than {MAX_LEN} bytes")));
        }
        let (pattern, ty) = (text.rsplit_once('='))
            .filter(|(pattern, _)| !pattern.is_empty())
            .ok_or_else(|| bad("is not PATTERN=TYPE, such as attn_q=q8_0"))?;
        let syntax = regex_automata::util::syntax::Config::new().case_insensitive(true);
        let limits = Regex::config().nfa_size_limit(Some(1 << 16));
        let pattern = (Regex::builder().configure(limits))
            .syntax(syntax.unicode(false).utf8(false))
            .build(pattern)
            .map_err(|_| bad("does not start with a regular expression of a usual size"))?;
        Ok(Self {
            text: text.to_owned(),
            pattern,
            ty: ty.parse()?,
        })
    }
}
