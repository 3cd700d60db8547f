//! Rewrites a conversation into what its template can show. Whatever the template has no place for
//! goes into ordinary messages.
//!
//! The input's markers are masked by now, so those that are added here stay markers.

use std::collections::VecDeque;

use serde_json::{Map, Value};

use super::habits::{CallHabits, Habits};
use super::input::{Call, Turn};
use crate::error::{
    Result, TryClone, granted, try_append, try_collect, try_format, try_push, try_with_capacity,
};
use crate::text::json;
use crate::text::reply::formats::{CallFormat, Notation};
use crate::text::reply::writing;

const PURPOSE: &str = "the messages";

/// The `tools` variable.
pub(super) fn tools(mut functions: Vec<Value>) -> Value {
    for function in &mut functions {
        *function = json::object([("type", "function".into()), ("function", function.take())]);
    }
    Value::Array(functions)
}

/// Tells the model of its tools and how to call them.
pub(super) fn describe_tools(format: &CallFormat, functions: Vec<Value>) -> Result<String> {
    let tools = writing::value(Notation::Json, &tools(functions))?;
    let arguments = [("argument1", "value1"), ("argument2", "value2")];
    let example = writing::Call {
        id: "a1b2c3d4e",
        name: "tool_name",
        arguments: &Map::from_iter(arguments.map(|(key, value)| (key.into(), value.into()))),
    };
    let example = writing::calls(format, [example])?;
    try_format!(
        "You have access to the following tools:\n<tools>{tools}</tools>\n\n\
         When a tool can help with the user's request, call it. \
         A call MUST have this format, with no other text:\n{example}\n\
         Once you have the tool's response, use it to answer the user in plain words."
    )
}

/// The `messages` variable.
pub(super) fn messages(habits: &Habits, mut turns: Vec<Turn>) -> Result<Value> {
    let calls = habits.calls.unwrap_or_default();
    pair_results(&mut turns, calls.needs_short_ids)?;
    if habits.calls.is_some() && !calls.writes_several {
        turns = one_call_at_a_time(turns)?;
    }
    let mut adapted: Vec<Turn> = Vec::new();
    let mut last_was_rewritten = false;
    for mut turn in turns {
        let is_rewritten = rewrite(habits, &mut turn)?;
        match adapted.last_mut() {
            // Many templates demand that the roles alternate.
            Some(last)
                if (is_rewritten || last_was_rewritten)
                    && (last.role == "user" && turn.role == "user") =>
            {
                append(&mut last.content, &turn.content)?;
            }
            _ => try_push(&mut adapted, turn, PURPOSE)?,
        }
        last_was_rewritten = is_rewritten;
    }
    let mut latest_calls: &[Call] = &[];
    let messages = adapted.iter().map(|turn| {
        if !turn.calls.is_empty() {
            latest_calls = &turn.calls;
        }
        let mut message = message(habits, calls, turn)?;
        if turn.role == "tool" {
            message["tool_call_id"] = json::string(&turn.call_id)?;
            if let Some(call) = latest_calls.iter().find(|call| call.id == turn.call_id) {
                message["name"] = json::string(&call.name)?;
            }
        }
        Ok(message)
    });
    try_collect(messages, PURPOSE).map(Value::Array)
}

/// Adds a paragraph.
pub(super) fn append(text: &mut String, more: &str) -> Result<()> {
    let is_joined = !text.is_empty() && !more.is_empty();
    try_append(text, &[if is_joined { "\n\n" } else { "" }, more])
}

/// Gives every call an id, and every result that of its call.
fn pair_results(turns: &mut [Turn], needs_short_ids: bool) -> Result<()> {
    let suits = |id: &str| match needs_short_ids {
        true => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        false => !id.is_empty(),
    };
    let mut waiting = VecDeque::new();
    let mut count = 0;
    for turn in turns {
        if !turn.calls.is_empty() {
            waiting.clear();
            granted(waiting.try_reserve(turn.calls.len()), PURPOSE)?;
        }
        for call in &mut turn.calls {
            count += 1;
            let given = call.id.try_clone()?;
            if !suits(&given) {
                call.id = format!("call{:05}", count % 100_000);
            }
            waiting.push_back((given, call.id.try_clone()?));
        }
        if turn.role == "tool" {
            let answers = |(given, _): &(String, _)| ["", given].contains(&turn.call_id.as_str());
            let index = waiting.iter().position(answers);
            if let Some((_, id)) = index.and_then(|index| waiting.remove(index)) {
                turn.call_id = id;
            }
        }
    }
    Ok(())
}

/// Turns a message with several calls into one for each, followed by its result.
fn one_call_at_a_time(turns: Vec<Turn>) -> Result<Vec<Turn>> {
    let count = turns.iter().map(|turn| turn.calls.len().max(1)).sum();
    let mut apart = try_with_capacity(count, PURPOSE)?;
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        if turn.calls.len() < 2 {
            apart.push(turn);
            continue;
        }
        let next_result = || turns.next_if(|next| next.role == "tool");
        let results = try_collect(std::iter::from_fn(next_result).map(Ok), PURPOSE)?;
        let mut results = VecDeque::from(results);
        for call in std::mem::take(&mut turn.calls) {
            let index = results.iter().position(|result| result.call_id == call.id);
            apart.push(Turn {
                calls: vec![call],
                ..std::mem::replace(&mut turn, Turn::new("assistant", ""))
            });
            apart.extend(index.and_then(|index| results.remove(index)));
        }
        apart.extend(results);
    }
    Ok(apart)
}

/// Tells whether the turn has become the user's.
fn rewrite(habits: &Habits, turn: &mut Turn) -> Result<bool> {
    if turn.role == "developer" && !habits.takes_developer {
        turn.role = "system".into();
    }
    if habits.calls.is_none() && !turn.calls.is_empty() {
        let calls = std::mem::take(&mut turn.calls);
        let calls = calls.iter().map(|call| writing::Call {
            id: &call.id,
            name: &call.name,
            arguments: &call.arguments,
        });
        let calls = writing::calls(habits.call_format(), calls)?;
        append(&mut turn.content, &calls)?;
    }
    match turn.role.as_str() {
        "tool" if !habits.takes_results => {
            turn.content = try_format!("<tool_response>\n{}\n</tool_response>", turn.content)?;
        }
        "system" if !habits.takes_system => {}
        _ => return Ok(false),
    }
    turn.role = "user".into();
    Ok(true)
}

fn message(habits: &Habits, calls: CallHabits, turn: &Turn) -> Result<Value> {
    let (role, content) = (json::string(&turn.role)?, json::string(&turn.content)?);
    let mut message = json::object([("role", role), ("content", content)]);
    let has_calls = !turn.calls.is_empty();
    if has_calls {
        let call =
            |call: &Call| calls.call(&call.id, &call.name, call.arguments.try_clone()?.into());
        message["tool_calls"] = Value::Array(try_collect(turn.calls.iter().map(call), PURPOSE)?);
        if calls.needs_null_content {
            message["content"] = Value::Null;
        } else if calls.misplaces_text {
            message["content"] = "".into();
        }
    }
    if turn.reasoning.is_empty() {
        return Ok(message);
    }
    if habits.reasons_in_parts {
        let part = |kind: &str, text| {
            json::string(text).map(|text| json::object([("type", kind.into()), (kind, text)]))
        };
        let parts = vec![
            part("thinking", &turn.reasoning)?,
            part("text", &turn.content)?,
        ];
        message["content"] = Value::Array(parts);
        return Ok(message);
    }
    message["reasoning_content"] = json::string(&turn.reasoning)?;
    // gpt-oss's template refuses both beside a call.
    if !has_calls || turn.content.is_empty() {
        message["thinking"] = json::string(&turn.reasoning)?;
    }
    Ok(message)
}
