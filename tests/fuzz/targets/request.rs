//! A request's JSON, with its tools and schemas, through to the first events of its replies.

use std::sync::LazyLock;

use quipu::{Chat, ChatOptions, Event, Model, Result};

use super::{Target, TinyModel, context_for, is_accepted, load};

pub const TARGET: Target = Target {
    name: "request",
    seeds,
    run: |input| is_accepted(run(&String::from_utf8_lossy(input))),
};

static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let tiny = TinyModel {
        layers: 1,
        embedding: 32,
        feed_forward: 32,
        heads: 1,
        kv_heads: 1,
        context: 1024,
        ..TinyModel::default()
    };
    load(tiny.bytes()).unwrap()
});

fn seeds() -> Vec<Vec<u8>> {
    let requests: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("requests.json")).unwrap();
    requests
        .iter()
        .map(|request| request.to_string().into())
        .collect()
}

fn run(request: &str) -> Result<()> {
    // The model's own template has calls in JSON. These signs choose the other notations.
    let signs = [
        "<|tool_call>call:",
        "<|tool_call_start|>",
        "<tool_call><function=<parameter=",
    ];
    let mut options = ChatOptions::default();
    options.template = (signs.get(request.len() % 5)).map(|sign| {
        format!(
            "{{# {sign} #}}{{{{ messages[-1].role }}}}{{{{ tools and tools[0].function.name }}}}"
        )
    });
    let chat = Chat::new(&context_for(&MODEL)?.engine(), &options)?;
    let replies = chat.complete_all(request)?;
    // A reply that nobody pulls from goes on for a while, and holds up the others.
    replies.iter().skip(2).for_each(|reply| reply.cancel());
    for event in replies.into_iter().take(2).flat_map(|reply| reply.take(8)) {
        if let Event::Done(done) = event {
            done.error.map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
