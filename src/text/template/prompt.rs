//! From a conversation to tokens.

use serde_json::{Map, Value, json};

use super::adapting::{self, append};
use super::engine::Engine;
use super::habits::Habits;
use super::input::{Input, Turn};
use super::quoting::{self, Masks};
use super::{Tool, special_tokens};
use crate::Token;
use crate::error::{
    ErrorKind, Result, TryClone, ok_unless_starved, try_append, try_collect, try_copy, try_push,
    try_string,
};
use crate::text::markers::Fragment;
use crate::text::reply::framing::{Framing, PLAIN, THINK};
use crate::text::reply::{Opening, ReplyFormat};
use crate::text::{Tokenizer, json};

/// What goes into a prompt beside the messages. None of it becomes a marker.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PromptOptions {
    /// The functions that the model may call.
    pub tools: Vec<Tool>,
    /// More of the template's variables, such as `enable_thinking`.
    pub variables: Map<String, Value>,
    /// A paragraph to add to the system prompt, or to the template's own if there is none.
    pub instruction: String,
    /// Whether the last message is the start of the assistant's reply, which the model carries on.
    pub continue_last: bool,
}

impl TryClone for PromptOptions {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            tools: self.tools.try_clone()?,
            variables: self.variables.try_clone()?,
            instruction: self.instruction.try_clone()?,
            ..*self
        })
    }
}

/// The tokens that ask for a reply, and the places in them where a later prompt may branch off.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prompt {
    /// All of it.
    pub tokens: Vec<Token>,
    /// How many tokens depend only on the system prompt and the options.
    pub system_end: usize,
    /// How many tokens come before those that open the reply.
    pub history_end: usize,
    pub(crate) reply: ReplyFormat,
}

/// One template, with one tokenizer.
pub(super) struct Layout<'a> {
    engine: &'a Engine,
    habits: &'a Habits,
    tokenizer: &'a Tokenizer,
    framing: &'static Framing,
    source: String,
    reserved: Vec<Token>,
}

impl<'a> Layout<'a> {
    pub fn new(
        engine: &'a Engine,
        habits: &'a Habits,
        tokenizer: &'a Tokenizer,
        input: &Input,
    ) -> Result<Self> {
        let mut source = engine.source()?;
        // A model that has the token may reason, though its template never mentions it.
        let has_token = tokenizer.markers(true)?.find("<think>", 0);
        let has_token = has_token.is_some_and(|found| found.end - found.start == "<think>".len());
        let framing = (habits.framing).unwrap_or(if has_token { &THINK } else { &PLAIN });
        let markup = framing.markup().chain(habits.call_format().markup());
        for marker in markup.chain(["<tool_response>", "</tool_response>", "<tools>", "</tools>"]) {
            try_append(&mut source, &["\n", marker])?;
        }
        let roles = try_collect(input.turns.iter().map(|turn| Ok(&*turn.role)), "the roles")?;
        let reserved = quoting::reserved_tokens(tokenizer, &roles, &source, |roles| {
            let mut variables = special_tokens(tokenizer);
            let turn = |role: &&str| {
                Ok(json::object([
                    ("role", json::string(role)?),
                    ("content", ".".into()),
                ]))
            };
            let turns = try_collect(roles.iter().map(turn), "the roles")?;
            variables.insert("messages".into(), Value::Array(turns));
            variables.insert("add_generation_prompt".into(), true.into());
            engine.render(&variables)
        })?;
        Ok(Self {
            engine,
            habits,
            tokenizer,
            framing,
            source,
            reserved,
        })
    }

    pub fn prompt(&self, mut input: Input, capacity: usize) -> Result<Prompt> {
        let whole = match self.tokens(&mut input, true) {
            Ok((tokens, opening)) if tokens.len() > capacity => {
                return Ok(self.without_places(tokens, opening));
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
            whole => whole,
        };
        let system_turns = input.turns.iter().take_while(|it| is_system(it)).count();
        let has_only_those = system_turns == input.turns.len() && input.started.is_none();
        let start = ok_unless_starved(self.start_of_next(input.first_turns(system_turns)?))?;
        let (tokens, opening) = match (whole, &start) {
            // Some templates refuse a conversation without a question.
            (Err(_), Some(start)) if has_only_those => {
                (try_copy(start, "tokens")?, Opening::Nothing)
            }
            (outcome, _) => outcome?,
        };
        let history = ok_unless_starved(self.tokens(&mut input, false))?.map(|(tokens, _)| tokens);
        let shared = |other: Option<Vec<_>>| other.map_or(0, |other| shared_len(&tokens, &other));
        let system_end = shared(start);
        Ok(Prompt {
            system_end,
            history_end: shared(history).max(system_end),
            ..self.without_places(tokens, opening)
        })
    }

    fn without_places(&self, tokens: Vec<Token>, opening: Opening) -> Prompt {
        Prompt {
            tokens,
            system_end: 0,
            history_end: 0,
            reply: ReplyFormat {
                framing: self.framing,
                calls: self.habits.call_format(),
                opening,
            },
        }
    }

    /// What the next prompt starts with, whatever the user or a tool says next.
    pub fn start_of_next(&self, mut input: Input) -> Result<Vec<Token>> {
        let awaits_results = (input.turns.last()).is_some_and(|last| !last.calls.is_empty());
        let role = if awaits_results { "tool" } else { "user" };
        if let Some(started) = input.started.take() {
            try_push(&mut input.turns, started, "the messages")?;
        }
        let mut after = |content| {
            try_push(&mut input.turns, Turn::new(role, content), "the messages")?;
            let outcome = self.tokens(&mut input, true);
            input.turns.pop();
            outcome.map(|(tokens, _)| tokens)
        };
        let mut tokens = after("a")?;
        tokens.truncate(shared_len(&tokens, &after("1")?));
        Ok(tokens)
    }

    /// Leaves `input` as it was.
    pub fn tokens(&self, input: &mut Input, opens_reply: bool) -> Result<(Vec<Token>, Opening)> {
        let tokenizer = self.tokenizer;
        let masks = Masks::new(tokenizer, &self.reserved, input, &self.source)?;
        let text = masks.render(input, |input| self.render(input, opens_reply))?;
        let mut tokens = Vec::new();
        for fragment in tokenizer.fragments(&text, true, &[])? {
            match fragment {
                Fragment::Marker(token) => try_push(&mut tokens, token, "tokens")?,
                Fragment::Text(text) => {
                    tokenizer.append(&masks.remove(text)?, false, &self.reserved, &mut tokens)?;
                }
            }
        }
        tokenizer.add_start(&mut tokens)?;
        let opening = match &input.started {
            Some(started) if !started.content.is_empty() => Opening::InText,
            Some(started) if self.reasons_in(started) => Opening::MidReasoning,
            _ => self.framing.opening(&text),
        };
        Ok((tokens, opening))
    }

    fn render(&self, input: Input, opens_reply: bool) -> Result<String> {
        let Input { mut turns, .. } = input;
        let mut variables = input.variables;
        // Granite's name for it.
        if let Some(thinking) = variables.get("enable_thinking") {
            let thinking = thinking.try_clone()?;
            variables.entry("thinking").or_insert(thinking);
        }
        variables.extend(special_tokens(self.tokenizer));
        variables.insert("add_generation_prompt".into(), opens_reply.into());
        variables.shift_remove("tools");
        let mut additions = String::new();
        if !input.tools.is_empty() && self.habits.lists_tools {
            variables.insert("tools".into(), adapting::tools(input.tools));
        } else if !input.tools.is_empty() {
            additions = adapting::describe_tools(self.habits.call_format(), input.tools)?;
        }
        append(&mut additions, &input.instruction)?;
        if !additions.is_empty() {
            if !turns.first().is_some_and(is_system) {
                let system = Turn::new("system", self.default_system(&mut variables)?);
                try_push(&mut turns, system, "the messages")?;
                turns.rotate_right(1);
            }
            append(&mut turns[0].content, &additions)?;
        }
        variables.insert("messages".into(), adapting::messages(self.habits, turns)?);
        let mut text = self.engine.render(&variables)?;
        if let Some(started) = input.started.filter(|_| opens_reply) {
            self.start_reply(&mut text, &started)?;
        }
        Ok(text)
    }

    /// The system prompt that the template supplies when it is given none. It sets `messages`.
    fn default_system(&self, variables: &mut Map<String, Value>) -> Result<String> {
        const STAND_IN: &str = "\u{e000}";
        let mut render = |roles: &[(&str, &str)]| {
            let turn = |(role, content): &_| json!({"role": role, "content": content});
            variables.insert("messages".into(), roles.iter().map(turn).collect());
            ok_unless_starved(self.engine.render(variables))
        };
        let with = render(&[("system", STAND_IN), ("user", ".")])?;
        let without = render(&[("user", ".")])?;
        let supplied = with
            .as_ref()
            .zip(without.as_ref())
            .and_then(|(with, without)| {
                let (before, after) = with.split_once(STAND_IN)?;
                without.strip_prefix(before)?.strip_suffix(after)
            });
        try_string(supplied.unwrap_or_default())
    }

    fn reasons_in(&self, started: &Turn) -> bool {
        self.framing.reasoning.is_some() && !started.reasoning.is_empty()
    }

    fn start_reply(&self, text: &mut String, started: &Turn) -> Result<()> {
        let has_content = !started.content.is_empty();
        if let Some(reasoning) = &self.framing.reasoning {
            let was_open = self.framing.opening(text) == Opening::InReasoning;
            let is_open = was_open || self.reasons_in(started);
            if is_open && !was_open {
                let line_break = if reasoning.ending.starts_with('\n') {
                    "\n"
                } else {
                    ""
                };
                try_append(text, &[reasoning.opener, line_break])?;
            }
            try_append(text, &[&started.reasoning])?;
            if is_open && has_content {
                try_append(text, &[reasoning.ending])?;
            }
        }
        if has_content && self.framing.is_strict {
            try_append(text, &[self.framing.text_openers[0]])?;
        }
        try_append(text, &[&started.content])
    }
}

fn is_system(turn: &Turn) -> bool {
    matches!(turn.role.as_str(), "system" | "developer")
}

fn shared_len(tokens: &[Token], others: &[Token]) -> usize {
    let pairs = tokens.iter().zip(others);
    pairs.take_while(|(token, other)| token == other).count()
}
