//! From the states of a text's tokens to one vector.

use super::Affine;

/// How the states of a text's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean of all the tokens.
    Mean,
    /// The first token, which BERT calls CLS.
    First,
    /// The last token.
    Last,
}

/// What a file says about embedding a text.
#[derive(Default)]
pub(crate) struct Pooler {
    pub pooling: Option<Pooling>,
    /// Applied in turn to the pooled vector.
    pub dense: Vec<Affine>,
    /// The family's prefixes for queries and for documents, where its published files have none.
    pub prefixes: [&'static str; 2],
    /// Whether the family was trained with dense layers, which some published files lack.
    pub expects_dense: bool,
    /// Whether the last token that it pools should be the end token, which some files do not add.
    pub expects_end_token: bool,
}
