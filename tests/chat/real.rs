//! Trained models.

use quipu::{ChatOptions, Finish, SamplerOptions, Source};
use serde_json::{Value, json};

use crate::host::*;
use crate::models::real_model;

fn likeliest() -> ChatOptions {
    let mut options = ChatOptions::default();
    options.reply.sampler = Some(SamplerOptions::greedy());
    options.reply.max_tokens = Some(100);
    options
}

#[test]
fn the_small_model_follows_a_conversation_and_a_schema() {
    let engine = context_for(&load(Source::Path(real_model())), 1024).engine();
    let conversation = start(&engine, &likeliest());
    let first = hear(conversation.send("What is the capital of France?"));
    assert!(first.text.contains("Paris"), "{first:?}");
    assert_eq!(first.done.finish, Finish::EndToken);

    let second = hear(conversation.send("And of Italy?"));
    assert!(second.text.contains("Rome"), "{second:?}");
    let earlier = first.done.prompt_tokens + first.done.generated_tokens;
    assert!(second.done.reused_tokens >= earlier - 1, "{second:?}");

    let city = json!({"enum": ["Lima", "Tokyo", "Oslo"]});
    let schema = json!({"properties": {"capital": city}, "required": ["capital"], "type": "object", "additionalProperties": false});
    let third =
        hear(conversation.send_json(&asking("And of Japan?", json!({"json_schema": schema}))));
    assert_eq!(
        serde_json::from_str::<Value>(&third.text).unwrap(),
        json!({"capital": "Tokyo"})
    );
}

#[test]
#[ignore = "needs QUIPU_TEST_TOOL_MODEL to name a GGUF of SmolLM2-1.7B-Instruct"]
fn a_larger_model_makes_a_tool_round_trip() {
    let path = std::env::var_os("QUIPU_TEST_TOOL_MODEL").expect("QUIPU_TEST_TOOL_MODEL is not set");
    let model = load(Source::Path(path.into()));
    let engine = quipu::Context::new(&model, &Default::default())
        .unwrap()
        .engine();
    let tool = |name: &str, description: &str| {
        let city = json!({"type": "string", "description": "The name of the city"});
        let parameters =
            json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
        json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
    };
    let tools = [
        tool(
            "get_population",
            "Get the number of people who live in a city",
        ),
        tool("get_weather", "Get the current weather in a city"),
    ];
    let mut options = likeliest();
    options.request = Some(json!({"tools": tools}).to_string());
    let conversation = start(&engine, &options);

    let asked = hear(conversation.send("What is the weather in Lisbon right now?"));
    let [call] = &asked.calls[..] else {
        panic!("{asked:?}")
    };
    assert_eq!(
        (&*call.name, asked.done.finish),
        ("get_weather", Finish::ToolCalls)
    );
    assert_eq!(
        serde_json::from_str::<Value>(&call.arguments).unwrap(),
        json!({"city": "Lisbon"})
    );
    conversation
        .add_tool_result(&call.id, r#"{"celsius": 23, "sky": "sunny"}"#)
        .unwrap();
    let answer = hear(conversation.respond());
    println!(
        "{}\n{:?}",
        conversation.history_json().unwrap(),
        answer.done
    );
    assert!(
        answer.calls.is_empty() && answer.text.contains("23"),
        "{answer:?}"
    );
}
