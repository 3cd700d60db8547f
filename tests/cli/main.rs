//! The `quipu` command, run as a user runs it.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/models.rs"]
mod models;
#[path = "../common/scripted.rs"]
mod scripted;

mod adapters;
mod bench;
mod cache;
mod calibrate;
mod compare;
mod divergence;
mod embed;
mod flags;
mod hub;
mod measure;
mod merge;
mod mock_hub;
mod oracle;
mod plan;
mod quantize;
mod real;
mod repack;
mod run;
mod sandbox;
mod serve;
mod store;
mod stored_data;
mod template;
#[cfg(unix)]
mod terminal;
mod text;
mod tools;
