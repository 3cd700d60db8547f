//! Bounds the copies that llguidance makes where several subschemas describe one value.
//!
//! It multiplies their options out and copies in what they refer to, so a short schema could
//! otherwise fill the memory.

use serde_json::{Map, Value};

use super::{Definition, references};
use crate::error::{Result, ensure};

/// In nodes of about this many bytes.
const MAX_COPIED: f64 = 250_000.0;
const NODE_BYTES: f64 = 256.0;

#[derive(Clone, Copy)]
struct Cost {
    /// With every reference replaced by its target, but for those that recurse.
    nodes: f64,
    /// The most options that any value within has.
    options: f64,
}

impl Cost {
    const LEAF: Self = Self {
        nodes: 1.0,
        options: 1.0,
    };

    fn holding(self, inner: Self) -> Self {
        Self {
            nodes: self.nodes + inner.nodes,
            options: self.options.max(inner.options),
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            nodes: self.nodes + other.nodes,
            options: self.options + other.options,
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            nodes: self.nodes * other.options + other.nodes * self.options,
            options: self.options * other.options,
        }
    }

    fn of_text(text: &str) -> Self {
        Self {
            nodes: 1.0 + text.len() as f64 / NODE_BYTES,
            ..Self::LEAF
        }
    }

    fn of_constant(value: &Value) -> Self {
        match value {
            Value::String(string) => Self::of_text(string),
            Value::Array(items) => items
                .iter()
                .map(Self::of_constant)
                .fold(Self::LEAF, Self::holding),
            Value::Object(members) => (members.iter())
                .map(|(name, member)| Self::of_text(name).holding(Self::of_constant(member)))
                .fold(Self::LEAF, Self::holding),
            _ => Self::LEAF,
        }
    }
}

struct Estimate<'a> {
    definitions: &'a [Definition],
    known: Vec<Option<Cost>>,
    counts_properties: bool,
    copied: f64,
}

pub(super) fn check(definitions: &[Definition], counts_properties: bool) -> Result<()> {
    let mut estimate = Estimate {
        definitions,
        known: vec![None; definitions.len()],
        counts_properties,
        copied: 0.0,
    };
    estimate.definition(0);
    ensure!(
        estimate.copied <= MAX_COPIED,
        Unsupported,
        "it is too complex: keywords such as allOf, anyOf and $ref multiply out to more than {MAX_COPIED} nodes"
    );
    Ok(())
}

impl Estimate<'_> {
    fn definition(&mut self, index: usize) -> Cost {
        if let Some(cost) = self.known[index] {
            return cost;
        }
        self.known[index] = Some(Cost::LEAF);
        let cost = self.schema(&self.definitions[index].schema);
        *self.known[index].insert(cost)
    }

    fn schema(&mut self, schema: &Value) -> Cost {
        let mut parts = Vec::from_iter(references::target(schema).map(|i| self.definition(i)));
        let mut own = None;
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let listed = value.as_array().into_iter().flatten();
            let named = value.as_object().into_iter().flatten();
            let mut add = |cost| own = Some(own.unwrap_or(Cost::LEAF).holding(cost));
            match keyword.as_str() {
                "$ref" => {}
                "allOf" => parts.extend(listed.map(|part| self.schema(part))),
                "anyOf" | "oneOf" => {
                    parts.extend(listed.map(|option| self.schema(option)).reduce(Cost::or))
                }
                "prefixItems" => listed.for_each(|item| add(self.schema(item))),
                "items" | "additionalProperties" => add(self.schema(value)),
                "properties" | "patternProperties" => named.for_each(|(name, property)| {
                    add(Cost::of_text(name).holding(self.schema(property)));
                }),
                _ => add(Cost::of_constant(value)),
            }
        }
        // Each listed property gets a copy of the pattern's subschema that its name matches.
        if let (Some(own), Some(listed)) = (own, schema["properties"].as_object())
            && schema["patternProperties"].is_object()
        {
            parts.push(Cost {
                options: listed.len() as f64,
                ..own
            });
        }
        // A count of properties, here or in another part, lists them all once for each.
        if self.counts_properties {
            let listed = schema["properties"].as_object().map_or(0, Map::len);
            self.copied += (listed * listed) as f64;
        }
        parts.extend(own);
        let cost = parts
            .iter()
            .copied()
            .reduce(Cost::and)
            .unwrap_or(Cost::LEAF);
        if parts.len() > 1 {
            self.copied += cost.nodes;
        }
        cost
    }
}
