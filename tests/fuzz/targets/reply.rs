//! A model's reply in each family's markup. Where the stream is cut must change nothing.
//!
//! The input is three bytes that choose the style, one for the cuts, and then the reply.

use std::sync::LazyLock;

use fastrand::Rng;
use quipu::Tool;
use quipu::tools::ReplyStyle;
use serde_json::{Map, Value, json};

use super::Target;

pub const TARGET: Target = Target {
    name: "reply",
    seeds,
    run,
};

static TOOLS: LazyLock<[Tool; 1]> = LazyLock::new(|| {
    let parameters = json!({"type": "object", "properties": {
        "text": {"type": "string"},
        "n": {"type": ["integer", "null"]},
        "list": {"anyOf": [{"type": "array"}, {"$ref": "#/properties/text"}]},
    }});
    [Tool::new("add-note", "", parameters)]
});

fn seeds() -> Vec<Vec<u8>> {
    let arguments =
        json!({"text": "say \"é\"\n{a} }", "n": -12, "list": [true, null, {"x": 1.5e3}]});
    let seed = |number: u8| {
        let style = ReplyStyle::numbered([number, number / 3, 0].map(usize::from));
        let reply = style.example("add-note", arguments.as_object().unwrap());
        [&[number, number / 3, 0, number], reply.as_bytes()].concat()
    };
    (0..48).map(seed).collect()
}

fn run(input: &[u8]) -> bool {
    let Some((&[calls, framing, opening, cuts], reply)) = input.split_first_chunk() else {
        return false;
    };
    let style = ReplyStyle::numbered([calls, framing, opening].map(usize::from));
    let (reply, mut rng) = (String::from_utf8_lossy(reply), Rng::with_seed(cuts.into()));
    let pieces = Vec::from_iter(reply.split_inclusive(|_| rng.u8(..=cuts % 8) == 0));
    let whole = style.parse(&*TOOLS, &[&reply], cuts >= 128);
    assert_eq!(
        style.parse(&*TOOLS, &pieces, cuts >= 128),
        whole,
        "{style:?} {pieces:?}"
    );
    for call in &whole.0.tool_calls {
        let arguments = serde_json::from_str::<Map<String, Value>>(&call.arguments);
        assert!(arguments.is_ok(), "{call:?}: {arguments:?}");
    }
    !whole.1
}
