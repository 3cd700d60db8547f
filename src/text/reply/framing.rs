//! The markers around a reply's reasoning and its text.

use super::Opening;

#[derive(Debug)]
pub(crate) struct Framing {
    /// A template that holds all of these uses this framing.
    signs: &'static [&'static str],
    pub reasoning: Option<Reasoning>,
    /// Markers that may open the visible text. The first is the usual one.
    pub text_openers: &'static [&'static str],
    pub text_closers: &'static [&'static str],
    /// Markers between the parts of a reply, which mean nothing.
    pub fillers: &'static [&'static str],
    /// Whether even the visible text must be opened by a marker.
    pub is_strict: bool,
}

#[derive(Debug)]
pub(crate) struct Reasoning {
    pub opener: &'static str,
    pub closer: &'static str,
    /// The closer as the model writes it, with what surrounds it.
    pub ending: &'static str,
}

pub(crate) const PLAIN: Framing = Framing {
    signs: &[],
    reasoning: None,
    text_openers: &[],
    text_closers: &[],
    fillers: &[],
    is_strict: false,
};

pub(crate) const THINK: Framing = Framing {
    signs: &["</think>"],
    reasoning: Some(Reasoning {
        opener: "<think>",
        closer: "</think>",
        ending: "\n</think>\n\n",
    }),
    fillers: &["</think>"],
    ..PLAIN
};

pub(super) const FRAMINGS: &[Framing] = &[
    // gpt-oss
    Framing {
        signs: &["<|channel|>", "<|message|>"],
        reasoning: Some(Reasoning {
            opener: "<|channel|>analysis<|message|>",
            closer: "<|end|>",
            ending: "<|end|><|start|>assistant",
        }),
        text_openers: &[
            "<|channel|>final<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
            "<|channel|>commentary<|message|>",
        ],
        text_closers: &["<|end|>"],
        fillers: &["<|start|>assistant"],
        is_strict: true,
    },
    // Gemma 4
    Framing {
        signs: &["<|channel>", "<channel|>"],
        reasoning: Some(Reasoning {
            opener: "<|channel>thought",
            closer: "<channel|>",
            ending: "\n<channel|>",
        }),
        fillers: &["<channel|>"],
        ..PLAIN
    },
    // Mistral
    Framing {
        signs: &["[/THINK]"],
        reasoning: Some(Reasoning {
            opener: "[THINK]",
            closer: "[/THINK]",
            ending: "[/THINK]",
        }),
        ..PLAIN
    },
    // Granite 3
    Framing {
        signs: &["</think>", "</response>"],
        text_openers: &["<response>"],
        text_closers: &["</response>"],
        ..THINK
    },
    THINK,
    // Some templates only ever open the reasoning.
    Framing {
        signs: &["<think>"],
        ..THINK
    },
];

impl Framing {
    /// The framing that a template's source shows, if any.
    pub fn of(source: &str) -> Option<&'static Self> {
        let fits = |framing: &&Self| framing.signs.iter().all(|sign| source.contains(sign));
        FRAMINGS.iter().find(fits)
    }

    /// Where a reply stands that follows `prompt`.
    pub fn opening(&self, prompt: &str) -> Opening {
        let ends_with = |marker: &&str| prompt.trim_end().ends_with(marker);
        match &self.reasoning {
            _ if self.text_openers.iter().any(ends_with) => Opening::InText,
            Some(reasoning) if ends_with(&reasoning.opener) => Opening::InReasoning,
            Some(reasoning) if ends_with(&reasoning.closer) => Opening::AfterReasoning,
            _ => Opening::Nothing,
        }
    }

    pub fn markup(&self) -> impl Iterator<Item = &'static str> {
        let reasoning = self.reasoning.iter();
        let lists = [self.text_openers, self.text_closers, self.fillers];
        (reasoning.flat_map(|reasoning| [reasoning.opener, reasoning.closer]))
            .chain(lists.into_iter().flatten().copied())
    }
}
