//! Following `$ref`s, which never leave the document.

use std::collections::HashSet;
use std::fmt::{self, Display, Write};

use serde_json::Value;

use super::keywords::{required, types};
use super::{Definition, Object, PURPOSE};
use crate::error::{Result, ensure, error, granted, try_format, try_with_capacity};
use crate::text::json::check_pointer_len;

const PREFIX: &str = "#/$defs/";

/// A reference to a [`Definition`].
pub(super) fn to(index: usize) -> String {
    format!("{PREFIX}{index}")
}

/// The [`Definition`] that a rewritten subschema refers to.
pub(super) fn target(schema: &Value) -> Option<usize> {
    schema["$ref"].as_str()?.strip_prefix(PREFIX)?.parse().ok()
}

/// One step of a JSON Pointer.
pub(super) fn escape(name: &str) -> impl Display {
    fmt::from_fn(move |out| {
        name.chars().try_for_each(|letter| match letter {
            '~' => out.write_str("~0"),
            '/' => out.write_str("~1"),
            _ => out.write_char(letter),
        })
    })
}

/// The JSON Pointer for `reference`, which is written at the pointer `from`.
pub(super) fn resolve(reference: &str, from: &str, root: &Value) -> Result<String> {
    check_pointer_len(from)?;
    let mut outer = root;
    for step in from.split_inclusive('/').skip(1) {
        let step = try_format!("/{}", step.trim_end_matches('/'))?;
        outer = outer.pointer(&step).unwrap_or(&Value::Null);
        ensure!(
            outer["$id"].as_str().is_none_or(|id| id.starts_with('#')),
            Unsupported,
            "a $ref is not supported within a subschema that has the keyword $id"
        );
    }
    let pointer = pointer(reference, root)?.ok_or_else(|| {
        error!(
            Unsupported,
            "a $ref must point into the schema, as #/$defs/name does, but is {reference}"
        )
    })?;
    let exists = root.pointer(&pointer).is_some();
    ensure!(exists, InvalidArgument, "there is nothing at {reference}");
    Ok(pointer)
}

fn pointer(reference: &str, root: &Value) -> Result<Option<String>> {
    check_pointer_len(reference)?;
    let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
    let own_name = root["$id"].as_str().map(|id| id.trim_end_matches('#'));
    let is_local = document.is_empty() || Some(document) == own_name;
    let pointer = percent_decoded(fragment, try_with_capacity(fragment.len(), PURPOSE)?);
    Ok(pointer.filter(|it| is_local && (it.is_empty() || it.starts_with('/'))))
}

fn percent_decoded(text: &str, mut bytes: Vec<u8>) -> Option<String> {
    let mut pieces = text.split('%');
    bytes.extend(pieces.next()?.bytes());
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Whether the options of `oneOf` are objects that one required constant tells apart, which makes
/// it the same as `anyOf`. llguidance does not look through references to see that.
pub(super) fn has_tagged_options(schema: &Object, root: &Value) -> Result<bool> {
    fn tag<'a>(option: &'a Object, name: &str) -> Option<&'a str> {
        let property = option.get("properties")?.get(name)?;
        let only = property["enum"].as_array().filter(|all| all.len() == 1);
        let tag = only.map_or(&property["const"], |all| &all[0]).as_str();
        tag.filter(|_| required(option).any(|required| required == name))
    }
    let Some(Value::Array(options)) = schema
        .get("oneOf")
        .filter(|_| !schema.contains_key("anyOf"))
    else {
        return Ok(false);
    };
    let mut objects = try_with_capacity(options.len(), PURPOSE)?;
    for option in options {
        let option = match option["$ref"].as_str() {
            Some(reference) => pointer(reference, root)?.and_then(|it| root.pointer(&it)),
            None => Some(option),
        };
        match option.filter(|it| it["type"] == "object") {
            Some(Value::Object(object)) => objects.push(object),
            _ => return Ok(false),
        }
    }
    // A tag is among the first few names, and trying them all could take long.
    let mut names = objects
        .first()
        .into_iter()
        .flat_map(|first| required(first))
        .take(16);
    let mut seen = HashSet::new();
    granted(seen.try_reserve(objects.len()), PURPOSE)?;
    Ok(names.any(|name| {
        seen.clear();
        (objects.iter()).all(|option| tag(option, name).is_some_and(|tag| seen.insert(tag)))
    }))
}

/// Refuses a definition whose every value would have to contain another.
pub(super) fn check_endings(definitions: &[Definition]) -> Result<()> {
    let mut ends = vec![false; definitions.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (index, definition) in definitions.iter().enumerate().rev() {
            if !ends[index] && can_end(&definition.schema, &ends) {
                (ends[index], changed) = (true, true);
            }
        }
    }
    match ends.iter().rposition(|ends| !ends) {
        None => Ok(()),
        Some(index) => Err(error!(
            InvalidArgument,
            "at #{}: unsatisfiable, since its $refs never end", definitions[index].pointer
        )),
    }
}

fn can_end(schema: &Value, ends: &[bool]) -> bool {
    let Value::Object(members) = schema else {
        return true;
    };
    let inner = |schema: &Value| can_end(schema, ends);
    let list = |keyword: &str| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);
    let some_option = |keyword| list(keyword).is_empty() || list(keyword).iter().any(inner);
    let as_type = |ty: &Value| match ty.as_str() {
        Some("object") => required(members).all(|name| inner(&schema["properties"][name])),
        Some("array") => {
            let items = list("prefixItems").iter().chain([&schema["items"]]);
            items
                .take(schema["minItems"].as_u64().unwrap_or(0) as usize)
                .all(inner)
        }
        _ => true,
    };
    target(schema).is_none_or(|index| ends[index])
        && list("allOf").iter().all(inner)
        && some_option("anyOf")
        && some_option("oneOf")
        && (schema["type"].as_array().is_some_and(Vec::is_empty)
            || types(&schema["type"]).any(as_type))
}
