//! The `quipu` command, run as a user runs it.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/models.rs"]
mod models;

mod bench;
mod flags;
mod hub;
mod measure;
mod mock_hub;
mod oracle;
mod real;
mod run;
mod sandbox;
mod text;
mod tools;
