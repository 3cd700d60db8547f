//! A reply's place in a grammar, and the tokens that may come next. Only this file uses llguidance.

use std::fmt;
use std::sync::Arc;

use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{
    InferenceCapabilities, SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv,
};
use llguidance::{ParserFactory, TokenParser};

use super::guarded;
use crate::Token;
use crate::error::{Error, Result, ensure, error, try_string, try_with_capacity};
use crate::text::Tokenizer;

/// The trie recurses once for each byte of a token. Longer ones are never allowed as text.
const MAX_TOKEN_BYTES: usize = 512;
/// Nearly every token matches this, and all of those are allowed in one step wherever that is right,
/// as inside a string. llguidance's own four such sets take over twice the memory.
const PLAIN_TOKENS: &str = r#"[^"\\\x00-\x1F\x7F]{1,16}"#;
const MAX_MESSAGE_LETTERS: usize = 300;

struct Trie(TokTrie);

impl TokenizerEnv for Trie {
    fn tok_trie(&self) -> &TokTrie {
        &self.0
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<Token> {
        self.0.greedy_tokenize(bytes)
    }

    /// So the model chooses how to spell text that the grammar dictates.
    fn tokenize_is_canonical(&self) -> bool {
        false
    }
}

/// What all the constraints of one tokenizer share.
struct Vocabulary {
    factory: ParserFactory,
    ends: Vec<Token>,
    /// The one end token that llguidance knows of. It is just past the real tokens, so that a
    /// grammar may also name any of those.
    stand_in: Token,
}

impl Vocabulary {
    fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let stand_in = tokenizer.len() as Token;
        let mut texts = try_with_capacity(tokenizer.len() + 1, "the index of the vocabulary")?;
        for token in 0..stand_in {
            let (piece, is_end) = (tokenizer.piece(token)?, tokenizer.ends_generation(token));
            let is_text = !(is_end || tokenizer.is_special(token))
                && piece.len() <= MAX_TOKEN_BYTES
                && !piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER);
            texts.push(if is_text { piece.to_vec() } else { Vec::new() });
        }
        texts.push(Vec::new());
        let trie = TokTrie::from(&TokRxInfo::new(stand_in + 1, stand_in), &texts);
        drop(texts);

        let trie: TokEnv = Arc::new(Trie(trie));
        let slices = [PLAIN_TOKENS.to_owned()];
        let mut factory = ParserFactory::new(&trie, InferenceCapabilities::default(), &slices)
            .map_err(|cause| error!(Internal, "cannot index the vocabulary: {cause}"))?;
        // These end a reply, so they are far above the defaults, which suit a shared server.
        *factory.quiet().limits_mut() = ParserLimits {
            max_items_in_row: 20_000,
            initial_lexer_fuel: 10_000_000,
            step_lexer_fuel: 5_000_000,
            step_max_items: 10_000_000,
            // It numbers symbols in 16 bits, and panics past that.
            max_grammar_size: 65_000,
            verbose_errors: false,
            ..ParserLimits::default()
        };
        Ok(Self {
            factory,
            ends: tokenizer.end_tokens().to_vec(),
            stand_in,
        })
    }
}

pub(in crate::sample) struct Matcher {
    vocabulary: Arc<Vocabulary>,
    parser: TokenParser,
    /// The tokens that may come next, once they have been asked for.
    allowed: Option<SimpleVob>,
    is_complete: bool,
    must_end: bool,
}

impl Matcher {
    pub fn new(tokenizer: &Tokenizer, lark: &str) -> Result<Self> {
        let vocabulary = tokenizer.index(|| Vocabulary::new(tokenizer))?;
        let grammar = TopLevelGrammar::from_lark(try_string(lark)?);
        let mut parser = vocabulary.factory.create_parser(grammar).map_err(refusal)?;
        parser.start_without_prompt();
        let mut matcher = Self {
            vocabulary,
            parser,
            allowed: None,
            is_complete: false,
            must_end: false,
        };
        matcher.settle()?;
        // A grammar that matches nothing fails here, and every reply starts with this done.
        matcher.allowed(tokenizer.len())?;
        Ok(matcher)
    }

    /// A bit for each token, which is set if it may come next.
    pub fn allowed(&mut self, vocab_size: usize) -> Result<&[u32]> {
        ensure!(
            vocab_size == self.vocabulary.stand_in as usize,
            InvalidArgument,
            "got {vocab_size} logits, but the constraint was compiled for {} tokens",
            self.vocabulary.stand_in
        );
        let allowed = match self.allowed.take() {
            Some(allowed) => allowed,
            None => guarded(|| self.find_allowed())?,
        };
        Ok(self.allowed.insert(allowed).as_slice())
    }

    fn find_allowed(&mut self) -> Result<SimpleVob> {
        let mut allowed = match self.must_end {
            true => self.parser.token_env.tok_trie().alloc_token_set(),
            false => self.parser.compute_mask().map_err(failure)?,
        };
        if self.is_complete {
            for &end in &self.vocabulary.ends {
                allowed.allow_token(end);
            }
        }
        Ok(allowed)
    }

    /// Moves past `token`. If it may not come next, nothing changes.
    pub fn advance(&mut self, token: Token) -> Result<()> {
        guarded(|| {
            let is_end = self.vocabulary.ends.binary_search(&token).is_ok();
            if is_end && self.is_complete {
                (self.must_end, self.allowed) = (true, None);
                return Ok(());
            }
            ensure!(
                !self.must_end
                    && token < self.vocabulary.stand_in
                    && self.parser.validate_token(token).map_err(failure)?,
                InvalidArgument,
                "the constraint does not allow token {token} here"
            );
            (self.is_complete, self.allowed) = (false, None);
            self.parser.consume_token(token).map_err(failure)?;
            self.settle()
        })
    }

    /// Moves past plain text, however it was spelled.
    pub fn advance_over(&mut self, text: &[u8]) -> Result<()> {
        let trie = self.parser.token_env.tok_trie();
        let tokens = trie.greedy_tokenize(text);
        ensure!(
            trie.decode_raw(&tokens) == text,
            InvalidArgument,
            "the vocabulary cannot spell the text that the constraint starts with"
        );
        tokens.into_iter().try_for_each(|token| self.advance(token))
    }

    fn settle(&mut self) -> Result<()> {
        self.is_complete = self.parser.is_accepting();
        self.must_end = self.parser.check_stop().map_err(failure)?;
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn must_end(&self) -> bool {
        self.must_end
    }
}

impl Clone for Matcher {
    /// llguidance's own clone shares the lexer, whose limits one reply could use up for all.
    fn clone(&self) -> Self {
        Self {
            vocabulary: Arc::clone(&self.vocabulary),
            parser: self.parser.deep_clone(),
            allowed: self.allowed.clone(),
            ..*self
        }
    }
}

impl fmt::Debug for Matcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Matcher").finish_non_exhaustive()
    }
}

/// llguidance's message without the Lark, and the place in it, that the caller never saw.
fn summary(cause: impl fmt::Display) -> String {
    let message = format!("{cause:#}");
    let mut line = message.lines().next().unwrap_or("");
    if line.starts_with("at ") {
        line = line.split_once("): ").map_or(line, |(_, rest)| rest);
    }
    let line = line.trim_start_matches("failed to compile JSON schema: ");
    line.chars().take(MAX_MESSAGE_LETTERS).collect()
}

fn refusal(cause: impl fmt::Display) -> Error {
    match summary(cause) {
        cause if cause.starts_with("oneOf") => error!(
            Unsupported,
            "the keyword oneOf is supported only where types or constants tell the options apart"
        ),
        cause => error!(InvalidArgument, "{cause}"),
    }
}

fn failure(cause: impl fmt::Display) -> Error {
    match summary(cause).as_str() {
        "NoExtensionBias" => error!(InvalidArgument, "no token can satisfy the constraint"),
        cause => error!(
            Unsupported,
            "the constraint is too complex to follow: {cause}"
        ),
    }
}
