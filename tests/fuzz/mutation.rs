//! Random changes to an input, which borrow parts of another.

use fastrand::Rng;
use serde_json::{Value, json};

/// Changes a JSON text and leaves it JSON, which changing its bytes seldom does.
pub fn change_json(input: &[u8], donor: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let [whole, donor] = [input, donor].map(|text| serde_json::from_slice::<Value>(text).ok());
    let (mut whole, mut donor) = (whole?, donor?);
    let (part, borrowed) = (any_part(&mut whole, rng), any_part(&mut donor, rng).take());
    match (part, borrowed, rng.u8(..6)) {
        (Value::Object(members), Value::Object(others), 0..4) => {
            let chosen = rng.usize(..=others.len());
            members.extend(others.into_iter().nth(chosen));
        }
        (Value::Object(members), _, 4) => members.retain(|_, _| rng.u8(..4) > 0),
        (Value::Array(items), borrowed, 0..3) => items.push(borrowed),
        (Value::String(text), _, 0..3) => {
            let changed = change_bytes(text.as_bytes(), input, rng);
            *text = String::from_utf8_lossy(&changed).into();
        }
        (part, borrowed, 3) => *part = borrowed,
        (part, ..) => {
            let extremes = json!([
                null,
                true,
                "",
                [],
                {},
                0,
                1,
                -1,
                0.1,
                129,
                65_536,
                1e-9,
                1e-300,
                1e19,
                -1e308,
                u32::MAX,
                i64::MIN,
                u64::MAX
            ]);
            *part = rng.choice(extremes.as_array()?)?.clone();
        }
    }
    Some(whole.to_string().into())
}

fn any_part<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let members = value.as_object().map(|members| members.len());
    let count = members.or(value.as_array().map(Vec::len)).unwrap_or(0);
    if count == 0 || rng.u8(..6) == 0 {
        return value;
    }
    let chosen = rng.usize(..count);
    match value {
        Value::Object(members) => any_part(members.values_mut().nth(chosen).unwrap(), rng),
        items => any_part(&mut items[chosen], rng),
    }
}

pub fn change_bytes(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let span = |bytes: &[u8], rng: &mut Rng| {
        let start = rng.usize(..=bytes.len());
        start..bytes.len().min(start + rng.usize(1..12))
    };
    let (mut bytes, place) = (input.to_vec(), span(input, rng));
    match rng.u8(..6) {
        0 => drop(bytes.drain(place)),
        1 => drop(bytes.splice(place, donor[span(donor, rng)].iter().copied())),
        2 => bytes[place].fill(rng.choice([0, 0xff, b'9', b' ']).unwrap()),
        _ => (bytes[place].iter_mut().take(1)).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
    bytes
}
