//! Writes calls as a model does, for the templates that cannot.

use serde_json::{Map, Value};

use super::formats::{CallFormat, Element, GEMMA_QUOTE, Notation, is_part_of_call};
use crate::error::{Result, try_collect, try_format, try_join, try_string};
use crate::text::json::written;

pub(crate) struct Call<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a Map<String, Value>,
}

pub(crate) fn calls<'a>(
    format: &CallFormat,
    calls: impl IntoIterator<Item = Call<'a>>,
) -> Result<String> {
    let opener = format.all_openers().next();
    let opener = opener.filter(|opener| !is_part_of_call(opener));
    let (opener, CallFormat { first, last, .. }) = (opener.unwrap_or_default(), format);
    let separately = format!("{last}\n{opener}{first}");
    let calls = calls.into_iter().map(|one| call(format, &one));
    let calls = try_join(calls, format.between.unwrap_or(&separately))?;
    try_format!("{opener}{first}{calls}{last}")
}

fn call(format: &CallFormat, call: &Call) -> Result<String> {
    let arguments = || arguments(format.notation, call.arguments);
    let element = |element: &Element| match element {
        Element::Markup(choices) => try_string(choices[0]),
        Element::Name => try_string(call.name),
        Element::Id => try_string(call.id),
        Element::Arguments => arguments(),
        Element::Object { key, .. } => {
            let (name, arguments) = (written(call.name), arguments()?);
            try_format!("{{\"name\": {name}, \"{key}\": {arguments}}}")
        }
    };
    try_join(format.call.iter().map(element), "")
}

fn arguments(notation: Notation, arguments: &Map<String, Value>) -> Result<String> {
    let fields = arguments.iter();
    match notation {
        Notation::Json | Notation::Gemma => object(notation, arguments),
        Notation::Python => {
            let fields =
                fields.map(|(key, field)| try_format!("{key}={}", value(notation, field)?));
            try_format!("({})", try_join(fields, comma(notation))?)
        }
        Notation::Tags(tags) => {
            let tag = |(key, field): (&String, &Value)| {
                let (after_key, text) = match field {
                    Value::String(text) => (tags.before_string, text),
                    other => (tags.before_json, &value(notation, other)?),
                };
                let (before, padding, closer) = (tags.before_key, tags.padding, tags.closer);
                try_format!("{before}{key}{after_key}{padding}{text}{padding}{closer}\n")
            };
            try_join(fields.map(tag), "")
        }
    }
}

/// JSON is spaced as Python spaces it, since that is what models have seen.
pub(crate) fn value(notation: Notation, json: &Value) -> Result<String> {
    match (notation, json) {
        (Notation::Python, Value::Null) => Ok("None".into()),
        (Notation::Python, Value::Bool(true)) => Ok("True".into()),
        (Notation::Python, Value::Bool(false)) => Ok("False".into()),
        (Notation::Gemma, Value::String(text)) => try_format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
        (_, Value::Array(items)) => {
            let items = items.iter().map(|item| value(notation, item));
            try_format!("[{}]", try_join(items, comma(notation))?)
        }
        (_, Value::Object(fields)) => object(notation, fields),
        _ => try_format!("{json}"),
    }
}

/// Puts an object's keys, with what belongs to each, in the order in which the model writes them.
pub(crate) fn in_order<'a>(
    notation: Notation,
    fields: impl Iterator<Item = (&'a str, &'a Value)>,
) -> Result<Vec<(&'a str, &'a Value)>> {
    let mut placed = try_collect(fields.enumerate().map(Ok), "an object's keys")?;
    if notation == Notation::Gemma {
        // A stable sort would allocate.
        placed.sort_unstable_by(|(place, (key, _)), (other_place, (other, _))| {
            let [key, other] = [key, other].map(|it| it.chars().flat_map(char::to_lowercase));
            key.cmp(other).then(place.cmp(other_place))
        });
    }
    try_collect(
        placed.into_iter().map(|(_, field)| Ok(field)),
        "an object's keys",
    )
}

fn object(notation: Notation, fields: &Map<String, Value>) -> Result<String> {
    let fields = fields.iter().map(|(key, field)| (key.as_str(), field));
    let fields = in_order(notation, fields)?.into_iter();
    let fields = fields.map(|(key, field)| match notation {
        Notation::Gemma => try_format!("{key}:{}", value(notation, field)?),
        _ => try_format!("{}: {}", written(key), value(notation, field)?),
    });
    try_format!("{{{}}}", try_join(fields, comma(notation))?)
}

fn comma(notation: Notation) -> &'static str {
    match notation {
        Notation::Gemma => ",",
        _ => ", ",
    }
}
