//! What a template does with system prompts, tools, calls and reasoning, found by trying it.

use std::cell::OnceCell;

use serde_json::{Map, Value, json};

use super::engine::Engine;
use crate::error::{Error, Result, ok_unless_starved, try_format};
use crate::text::reply::formats::{CallFormat, GENERIC};
use crate::text::reply::framing::Framing;
use crate::text::reply::{Opening, Parser, Part, ReplyFormat, framing};
use crate::text::{Tool, ToolCall, json};

/// Texts that no template holds.
const FIRST: &str = "probe_first";
const SECOND: &str = "probe_second";
const SAID: &str = "probe said";
const RESULT: &str = "probe result";
/// The only kind that every template takes.
const SHORT_ID: &str = "probe0001";

#[derive(Debug)]
pub(super) struct Habits {
    pub framing: Option<&'static Framing>,
    /// The model's own format for calls.
    pub format: Option<&'static CallFormat>,
    pub takes_system: bool,
    pub takes_developer: bool,
    pub lists_tools: bool,
    /// Whether it has a role for the results of calls.
    pub takes_results: bool,
    /// `None` if it does not write calls in `format`.
    pub calls: Option<CallHabits>,
    /// Whether reasoning must be a part of the content.
    pub reasons_in_parts: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallHabits {
    pub needs_null_content: bool,
    pub needs_text_arguments: bool,
    pub needs_short_ids: bool,
    pub writes_several: bool,
    /// Whether the text of a message with calls would land after their results.
    pub misplaces_text: bool,
}

impl Habits {
    pub fn of(engine: &Engine) -> Result<Self> {
        let (source, starved) = (engine.source()?, OnceCell::new());
        let probe = Probe { engine, starved };
        let said = |role| json!({"role": role, "content": SAID});
        let takes = |role| {
            let shown = probe.render(vec![said(role), question()], false);
            shown.map(|text| text.contains(SAID))
        };
        let (format, calls) = probe.format(&source).unzip();
        let calls = calls.flatten();
        let name = format.unwrap_or(&GENERIC).name;
        log::debug!("the chat template's tool calls have the {name} format");
        let shows = |turns, text| {
            probe
                .render(turns, true)
                .is_some_and(|it| it.contains(text))
        };
        let thought = json!({"type": "thinking", "thinking": SAID});
        let thought = json!({"role": "assistant", "content": [thought]});
        let framing = Framing::of(&source);
        let reasoning = framing.and_then(|framing| framing.reasoning.as_ref());
        let habits = Self {
            framing,
            format,
            // A template that fails even without the role has another reason.
            takes_system: takes("system")
                .unwrap_or_else(|| probe.render(vec![question()], false).is_none()),
            takes_developer: source.contains("developer") && takes("developer") == Some(true),
            lists_tools: format.is_some() && shows(vec![question()], FIRST),
            takes_results: format.is_some()
                && (calls.is_some()
                    || shows(
                        vec![question(), said("assistant"), result(SHORT_ID)],
                        RESULT,
                    )),
            calls,
            reasons_in_parts: reasoning.is_some_and(|reasoning| {
                let shown = probe.render(vec![question(), thought, question()], false);
                shown.is_some_and(|text| text.contains(&format!("{}{SAID}", reasoning.opener)))
            }),
        };
        probe.starved.into_inner().map_or(Ok(habits), Err)
    }

    pub fn call_format(&self) -> &'static CallFormat {
        self.format.unwrap_or(&GENERIC)
    }
}

impl CallHabits {
    /// The call as this template wants it.
    pub fn call(&self, id: &str, name: &str, arguments: Value) -> Result<Value> {
        let arguments = match self.needs_text_arguments {
            true => try_format!("{arguments}")?.into(),
            false => arguments,
        };
        let function = json::object([("name", json::string(name)?), ("arguments", arguments)]);
        Ok(json::object([
            ("id", json::string(id)?),
            ("type", "function".into()),
            ("function", function),
        ]))
    }

    fn exchange(&self, names: &[&str], id: &str, content: &str) -> Result<Vec<Value>> {
        let calls = names.iter().map(|name| self.call(id, name, arguments()));
        let content = (!self.needs_null_content).then_some(content);
        let calls: Value = calls.collect::<Result<_>>()?;
        let turn = json!({"role": "assistant", "content": content, "tool_calls": calls});
        let results = names.iter().map(|_| result(id));
        Ok([question(), turn].into_iter().chain(results).collect())
    }
}

struct Probe<'a> {
    engine: &'a Engine,
    /// A failure that says nothing of the template, and so spoils what was found.
    starved: OnceCell<Error>,
}

impl Probe<'_> {
    fn render(&self, turns: Vec<Value>, with_tools: bool) -> Option<String> {
        let mut variables = Map::new();
        variables.insert("messages".into(), turns.into());
        if with_tools {
            variables.insert("tools".into(), tools().iter().map(Tool::to_json).collect());
        }
        for name in ["bos_token", "eos_token"] {
            variables.insert(name.into(), "".into());
        }
        self.unless_failed(self.engine.render(&variables))
    }

    fn render_calls(&self, turns: Result<Vec<Value>>) -> Option<String> {
        self.render(self.unless_failed(turns)?, true)
    }

    fn unless_failed<T>(&self, outcome: Result<T>) -> Option<T> {
        ok_unless_starved(outcome).unwrap_or_else(|error| {
            self.starved.get_or_init(|| error);
            None
        })
    }

    /// The format whose parser reads what the template writes. If it writes no calls at all, the
    /// source's word is taken.
    fn format(&self, source: &str) -> Option<(&'static CallFormat, Option<CallHabits>)> {
        let likeliest = CallFormat::suggested_by(source).next()?;
        let mut writes_calls = false;
        for (null, text) in [(false, false), (true, false), (false, true), (true, true)] {
            let habits = CallHabits {
                needs_null_content: null,
                needs_text_arguments: text,
                ..CallHabits::default()
            };
            let Some(text) = self.render_calls(habits.exchange(&[FIRST], SHORT_ID, "")) else {
                continue;
            };
            let reply = text.split_once(QUESTION).map_or("", |(_, reply)| reply);
            writes_calls |= reply.contains(SECOND);
            let mut formats = CallFormat::suggested_by(source);
            if let Some(format) = formats.find(|format| reads_back(format, reply)) {
                return Some((format, Some(self.other_habits(habits))));
            }
        }
        (!writes_calls).then_some((likeliest, None))
    }

    fn other_habits(&self, habits: CallHabits) -> CallHabits {
        let render = |names, id, content| self.render_calls(habits.exchange(names, id, content));
        let has_both = |text: String| {
            let reply = text.split_once(QUESTION);
            reply.is_some_and(|(_, reply)| reply.matches(SECOND).count() > 2)
        };
        let text_is_late = |text: String| text.find(SAID) > text.find(RESULT);
        CallHabits {
            needs_short_ids: render(&[FIRST], "a_longer_id_than_nine", "").is_none(),
            writes_several: render(&[FIRST, SECOND], SHORT_ID, "").is_some_and(has_both),
            misplaces_text: render(&[FIRST], SHORT_ID, SAID).is_none_or(text_is_late),
            ..habits
        }
    }
}

fn reads_back(format: &'static CallFormat, reply: &str) -> bool {
    let Some(start) = format.all_openers().filter_map(|it| reply.find(it)).min() else {
        return false;
    };
    let format = ReplyFormat {
        framing: &framing::PLAIN,
        calls: format,
        opening: Opening::Nothing,
    };
    let expected = ToolCall::new("", FIRST, arguments().to_string());
    let mut found = false;
    Parser::new(format, Some(tools())).push(&reply[start..], &mut |part| {
        found |= matches!(part, Part::Call(call) if call == expected);
    });
    found
}

const QUESTION: &str = "probe question";

fn question() -> Value {
    json!({"role": "user", "content": QUESTION})
}

fn result(id: &str) -> Value {
    json!({"role": "tool", "content": RESULT, "tool_call_id": id, "name": FIRST})
}

fn arguments() -> Value {
    json!({"key": SECOND})
}

fn tools() -> Vec<Tool> {
    let properties = json!({"key": {"type": "string", "description": "A key."}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["key"]});
    let tool = |name| Tool::new(name, "A tool.", parameters.clone());
    vec![tool(FIRST), tool(SECOND)]
}
