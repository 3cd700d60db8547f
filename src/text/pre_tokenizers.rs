//! What each value of `tokenizer.ggml.pre` means. GGUF stores the name and not the patterns.

use crate::error::{Result, error};
use crate::gguf::{Metadata, quoted};

const KEY: &str = "tokenizer.ggml.pre";

pub(super) struct PreTokenizer {
    pub names: &'static [&'static str],
    /// Applied in turn. The only look-aheads allowed are those that [`super::split`] does by hand.
    pub patterns: &'static [&'static str],
    /// A word that is itself a token is taken whole, whatever the merges would make of it.
    pub ignore_merges: bool,
    /// Whether a text takes a start token, if the file does not say.
    pub add_bos: bool,
}

impl PreTokenizer {
    /// The one that the caller has `chosen`, or else the file's.
    pub fn find(chosen: Option<&str>, metadata: &Metadata) -> Result<&'static Self> {
        let named = |name| {
            PRE_TOKENIZERS
                .iter()
                .find(|known| known.names.contains(&name))
        };
        if let Some(name) = chosen {
            return named(name)
                .ok_or_else(|| error!(InvalidArgument, "unknown pre-tokenizer {}", quoted(name)));
        }
        // Qwen1.5's files are older than the key, and all had one rule.
        let implied = metadata
            .optional::<&str>("general.architecture")?
            .filter(|&family| family == "qwen2");
        let name = metadata.optional::<&str>(KEY)?.or(implied).ok_or_else(|| {
            error!(
                Unsupported,
                "the file has a BPE vocabulary but no {KEY} to say how its text is split: \
                 convert the model again with a current converter, or name the rule with the \
                 pre_tokenizer load option or --pre-tokenizer (llama.cpp assumes \"default\")"
            )
        })?;
        named(name).ok_or_else(|| {
            let name = quoted(name);
            error!(Unsupported, "unsupported pre-tokenizer {name} in {KEY}")
        })
    }

    const fn new(names: &'static [&'static str], patterns: &'static [&'static str]) -> Self {
        Self {
            names,
            patterns,
            ignore_merges: false,
            add_bos: false,
        }
    }

    const fn ignoring_merges(self) -> Self {
        Self {
            ignore_merges: true,
            ..self
        }
    }

    const fn adding_bos(self) -> Self {
        Self {
            add_bos: true,
            ..self
        }
    }
}

/// GGUF's name for splitting by `patterns` in turn, however their character classes are written.
#[cfg(feature = "tools")]
pub(crate) fn name_of(patterns: &[&str], ignore_merges: bool) -> Option<&'static str> {
    /// Bounds what a file gives the parser.
    const MAX_PATTERN_BYTES: usize = 4096;
    let meaning = |pattern: &str| {
        let rest = pattern.strip_suffix(super::split::SPACE_RUN);
        let parsed = regex_automata::util::syntax::parse(rest.unwrap_or(pattern)).ok()?;
        Some((parsed, rest.is_some()))
    };
    let same = |ours: &str, theirs: &str| {
        ours == theirs
            || (theirs.len() <= MAX_PATTERN_BYTES
                && meaning(ours).is_some_and(|ours| meaning(theirs) == Some(ours)))
    };
    let matches = |known: &&PreTokenizer| {
        known.ignore_merges == ignore_merges
            && known.patterns.len() == patterns.len()
            && known.patterns.iter().zip(patterns).all(|(ours, theirs)| {
                // DeepSeek LLM's own file splits digits singly. It has no token of two.
                same(ours, theirs)
                    || (known.names == ["deepseek-llm"] && (*ours, *theirs) == (DIGITS, DIGIT))
            })
    };
    Some(PRE_TOKENIZERS.iter().find(matches)?.names[0])
}

/// Where two split alike, a converted file gets the first name of the first.
pub(super) const PRE_TOKENIZERS: &[PreTokenizer] = &[
    PreTokenizer::new(
        &[
            "llama-bpe",
            "llama3",
            "llama-v3",
            "falcon3",
            "falcon-h1",
            "lfm2",
            "midm-2.0",
            "jina-v5-nano",
        ],
        &[LLAMA3],
    )
    .ignoring_merges()
    .adding_bos(),
    PreTokenizer::new(&["smaug-bpe", "dbrx", "chatglm-bpe"], &[LLAMA3]),
    PreTokenizer::new(&["glm4", "glm5"], &[LLAMA3]).ignoring_merges(),
    PreTokenizer::new(&["minicpm5"], &[THREE_DIGITS, LLAMA3]).ignoring_merges(),
    PreTokenizer::new(&["tekken", "pixtral"], &[TEKKEN])
        .ignoring_merges()
        .adding_bos(),
    PreTokenizer::new(
        &["gpt-4o", "llama4", "kanana2", "minimax-m2", "talkie"],
        &[GPT4O],
    ),
    PreTokenizer::new(&["tekken-num3"], &[TEKKEN_GROUPED])
        .ignoring_merges()
        .adding_bos(),
    PreTokenizer::new(&["inkling2"], &[GPT4O]).ignoring_merges(),
    PreTokenizer::new(&["kimi-k2"], &[KIMI_K2]),
    PreTokenizer::new(&["youtu"], &[YOUTU_ASIAN, YOUTU]).ignoring_merges(),
    PreTokenizer::new(
        &[
            "qwen2",
            "deepseek-r1-qwen",
            "megrez",
            "stablelm2",
            "hunyuan",
            "kormo",
            "grok-2",
            "f2llmv2",
            "domyn-edge",
        ],
        &[QWEN2],
    ),
    PreTokenizer::new(&["qwen35"], &[QWEN35]),
    PreTokenizer::new(&["seed-coder"], &[SEED_CODER]),
    PreTokenizer::new(
        &[
            "gpt-2",
            "phi-2",
            "mpt",
            "olmo",
            "jais",
            "gigachat",
            "a.x-4.0",
            "mellum",
            "trillion",
            "exaone4",
            "granite-docling",
            "roberta-bpe",
        ],
        &[GPT2],
    ),
    PreTokenizer::new(
        &[
            "smollm",
            "starcoder",
            "refact",
            "command-r",
            "codeshell",
            "exaone",
            "minerva-7b",
            "mellum2",
        ],
        &[DIGIT, GPT2],
    ),
    PreTokenizer::new(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
    PreTokenizer::new(
        &["default"],
        &[r"[\p{P}$+<=>^~|]+", GPT2, DIGITS, "[0-9]{3}"],
    ),
    PreTokenizer::new(
        &["deepseek-llm"],
        &[
            LINE_END,
            DEEPSEEK_LETTERS,
            DEEPSEEK_PUNCTUATION,
            r"\s+$",
            DEEPSEEK_ASIAN,
            DIGITS,
        ],
    ),
    PreTokenizer::new(
        &["deepseek-coder"],
        &[LINE_END, r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_ASIAN, DIGIT],
    ),
    PreTokenizer::new(
        &["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"],
        &[THREE_DIGITS, r"[\u4e00-\u9fa5\u3040-\u30ff]+", DEEPSEEK_V3],
    ),
    PreTokenizer::new(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    PreTokenizer::new(&["viking"], &[BLOOM, DIGIT]),
];

pub(crate) const DIGIT: &str = r"\p{N}";
pub(crate) const DIGITS: &str = r"\p{N}+";
const THREE_DIGITS: &str = r"\p{N}{1,3}";
const LINE_END: &str = r"[\r\n]";

pub(crate) const GPT2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const SEED_CODER: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// The pattern that ends a word where a capital follows a small letter. Its variants differ in
/// what a word may end with, and in how they take digits.
macro_rules! cased_words {
    ($ending:literal, $digits:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $ending,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $ending,
            "|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        )
    };
}

const TEKKEN: &str = cased_words!("", r"\p{N}");
const TEKKEN_GROUPED: &str = cased_words!("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}");
const GPT4O: &str = cased_words!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}");
const YOUTU: &str = cased_words!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}");

const KIMI_K2: &str = concat!(
    r"\p{Han}+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const YOUTU_ASIAN: &str = concat!(
    r"[\uac00-\ud7a3\u3131-\u318e]+",
    r"|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+",
    r"|[\u3105-\u312f]+|[\u4e00-\u9fa5\u3040-\u30ff]+",
);

const BLOOM: &str = r" ?[^(\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+";

const DEEPSEEK_V3: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const DEEPSEEK_ASIAN: &str = r"[\u0800-\u9fa5\uac00-\ud7ff]+";

const DEEPSEEK_PUNCTUATION: &str =
    r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+";

/// Close to Unicode's cased letters, but fixed when the tokenizer was trained.
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293",
    r"\u0295-\u02af\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c",
    r"\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5",
    r"\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77",
    r"\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59",
    r"\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc",
    r"\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107",
    r"\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139",
    r"\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee",
    r"\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e",
    r"\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\u{10400}-\u{1044f}",
    r"\u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\u{10cc0}-\u{10cf2}",
    r"\u{118a0}-\u{118df}\u{1e900}-\u{1e943}]+",
);
