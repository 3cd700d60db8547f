//! What each keyword of JSON Schema means to us, and what is changed within one subschema.

use serde_json::{Value, json};

use super::{Object, PURPOSE};
use crate::error::{Result, TryClone, ensure, error, try_collect, try_push, try_string};

/// llguidance takes numbers as doubles, which hold every integer up to this.
const MAX_EXACT: i64 = 1 << 53;

/// Keywords that say nothing about which values are valid: JSON Schema's, then common additions.
const ANNOTATIONS: &str = "$anchor $comment $defs $id $schema $vocabulary contentEncoding \
    contentMediaType contentSchema default definitions deprecated description examples id readOnly \
    title writeOnly discriminator enumDescriptions enumNames example externalDocs \
    markdownDescription nullable optional propertyOrdering strict xml";

const PLAIN: &str = "const enum exclusiveMaximum exclusiveMinimum format maxItems maxLength \
    maxProperties maximum minItems minLength minProperties minimum multipleOf pattern required type";

/// What a keyword's value is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Annotation,
    Plain,
    Schema,
    Schemas,
    NamedSchemas,
    Reference,
}

pub(super) fn role(keyword: &str, value: &Value) -> Result<Role> {
    let is_in = |list: &str| list.split(' ').any(|known| known == keyword);
    Ok(match keyword {
        "$ref" => Role::Reference,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Role::Schemas,
        "items" if value.is_array() => Role::Schemas,
        "items" | "additionalItems" | "additionalProperties" => Role::Schema,
        "properties" | "patternProperties" => Role::NamedSchemas,
        // Generators write these, and they hold for every value.
        "uniqueItems" if value == false => Role::Annotation,
        "propertyNames" if *value == json!({"type": "string"}) => Role::Annotation,
        _ if is_in(PLAIN) => Role::Plain,
        _ if is_in(ANNOTATIONS) || keyword.starts_with("x-") => Role::Annotation,
        _ => {
            return Err(error!(
                Unsupported,
                "the keyword {keyword} is not supported"
            ));
        }
    })
}

/// Whether `schema` describes one value in several parts, all of which must hold.
pub(super) fn combines(schema: &Object) -> bool {
    let (mut parts, mut has_own) = (0, false);
    for (keyword, value) in schema {
        match keyword.as_str() {
            "allOf" => parts += value.as_array().map_or(0, Vec::len),
            "anyOf" | "oneOf" | "$ref" | "const" | "enum" | "patternProperties" => parts += 1,
            "type" => {}
            _ => has_own |= role(keyword, value).is_ok_and(|role| role != Role::Annotation),
        }
    }
    parts + usize::from(has_own) > 1
}

/// The value of a [`Role::Plain`] keyword, with a bound moved in to where doubles are exact.
pub(super) fn checked(keyword: &str, value: &Value) -> Result<Value> {
    let is_negative = value.as_f64().is_some_and(|number| number < 0.0);
    let (is_valid, expected) = match keyword {
        "minimum" | "exclusiveMinimum" if is_negative && !is_exact(value) => {
            return Ok((-MAX_EXACT).into());
        }
        "maximum" | "exclusiveMaximum" if !is_negative && value.is_number() && !is_exact(value) => {
            return Ok(MAX_EXACT.into());
        }
        "minimum" | "maximum" => (value.is_number(), "a number"),
        // The fourth draft has flags.
        "exclusiveMinimum" | "exclusiveMaximum" => {
            (value.is_number() || value.is_boolean(), "a number")
        }
        "multipleOf" => (
            value.as_f64().is_some_and(|number| number > 0.0),
            "a number above 0",
        ),
        "enum" | "required" => (value.is_array(), "an array"),
        "pattern" | "format" => (value.is_string(), "a string"),
        "const" => (true, ""),
        "type" => (
            types(value).all(is_type),
            "one of JSON's types, or an array of them",
        ),
        _ => {
            let fits = value.as_u64().is_some_and(|count| count <= i32::MAX as u64);
            (fits, "a whole number from 0 to 2147483647")
        }
    };
    ensure!(is_valid, InvalidArgument, "expected {expected}");
    ensure!(
        is_exact(value),
        Unsupported,
        "numbers beyond 2^53 are not supported"
    );
    value.try_clone()
}

pub(super) fn types(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
}

fn is_type(name: &Value) -> bool {
    let names = [
        "array", "boolean", "integer", "null", "number", "object", "string",
    ];
    names.iter().any(|known| name == known)
}

fn is_exact(value: &Value) -> bool {
    match value {
        Value::Number(number) => match number.as_i64() {
            Some(whole) => (-MAX_EXACT..=MAX_EXACT).contains(&whole),
            None => number
                .as_f64()
                .is_some_and(|number| number.abs() < MAX_EXACT as f64),
        },
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(members) => members.values().all(is_exact),
        _ => true,
    }
}

pub(super) fn required(schema: &Object) -> impl Iterator<Item = &str> {
    let names = schema.get("required").and_then(Value::as_array);
    names.into_iter().flatten().filter_map(Value::as_str)
}

/// Replaces or refuses what llguidance would enforce too loosely.
pub(super) fn tighten(schema: &mut Object) -> Result<()> {
    let least = schema.get("minProperties").and_then(Value::as_u64);
    ensure!(
        least.unwrap_or(0) <= required(schema).count() as u64 + 1,
        Unsupported,
        "the keyword minProperties may ask for only one more than the required properties"
    );
    let may_be_text = (schema.get("type")).is_none_or(|ty| types(ty).any(|ty| ty == "string"));
    if may_be_text
        && let Some(Value::String(format)) = schema.get("format")
        && let Some(pattern) = format_pattern(format)?
    {
        schema.shift_remove("format");
        let Some(own) = schema.insert("pattern".into(), format!("^({pattern})$").into()) else {
            return Ok(());
        };
        if let Value::Array(parts) = schema.entry("allOf").or_insert(json!([])) {
            try_push(parts, json!({"pattern": own}), PURPOSE)?;
        }
    }
    Ok(())
}

/// Our pattern for a format, unless llguidance's will do. Its own let in 29 February of any year,
/// a 61st second in any minute, and host names of any length.
fn format_pattern(format: &str) -> Result<Option<String>> {
    const FOURS: &str = "(0[48]|[2468][048]|[13579][26])";
    const YEAR: &str = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
    const DAY: &str =
        "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
    const CLOCK: &str = "([01][0-9]|2[0-3]):[0-5][0-9]";
    const LABEL_END: &str = "([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
    let date = || format!("({YEAR}-{DAY}|([0-9]{{2}}{FOURS}|{FOURS}00)-02-29)");
    let time = || format!(r"{CLOCK}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{CLOCK})");
    Ok(Some(match format {
        "date" => date(),
        "time" => time(),
        "date-time" => format!("{}T{}", date(), time()),
        "hostname" => format!(r"([a-zA-Z0-9]{LABEL_END}\.){{0,5}}[a-zA-Z]{LABEL_END}"),
        "duration" | "email" | "ipv4" | "ipv6" | "uri" | "uuid" => return Ok(None),
        _ => return Err(error!(Unsupported, "the format {format} is not supported")),
    }))
}

/// Takes a subschema as its writer nearly always means it: one with `properties` is an object that
/// has no others, and one with `items` is an array. A model that may add properties rambles.
pub(super) fn close(schema: &mut Object) -> Result<()> {
    let has = |keyword| schema.contains_key(keyword);
    let (is_object, is_array) = (has("properties"), has("items") || has("prefixItems"));
    let may_close = !has("additionalProperties") && !has("minProperties");
    if is_object != is_array {
        let ty = if is_object { "object" } else { "array" };
        schema.entry("type").or_insert(ty.into());
    }
    let names = try_collect(required(schema).map(try_string), PURPOSE)?;
    if may_close && let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for name in names {
            properties.entry(name).or_insert(true.into());
        }
        schema.insert("additionalProperties".into(), false.into());
    }
    Ok(())
}
