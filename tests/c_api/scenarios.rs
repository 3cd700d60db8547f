//! Runs each scenario of the C program in `client/`, against the shared and the static library.

use std::fs;
use std::sync::LazyLock;

use crate::fixtures;
use crate::toolchain::{Program, in_repository};

static CLIENT: LazyLock<Program> = LazyLock::new(|| {
    let files = fs::read_dir(in_repository("tests/c_api/client")).unwrap();
    let sources: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
        .collect();
    let version = concat!("-DPACKAGE_VERSION=\"", env!("CARGO_PKG_VERSION"), "\"");
    Program::build(
        "client",
        &sources,
        &["-std=c11", "-D_DEFAULT_SOURCE", "-g", version],
    )
});

fn check(scenario: &str) {
    check_in(fixtures::folder, scenario);
}

fn check_in(make_folder: fn() -> tempfile::TempDir, scenario: &str) {
    for (linkage, mut client) in CLIENT.commands() {
        let folder = make_folder();
        let output = client.arg(scenario).current_dir(&folder).output().unwrap();
        // A scenario that passes prints nothing, so any output would be the library's.
        let printed = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success() && printed.is_empty(),
            "{linkage:?} library, {}:\n{}",
            output.status,
            String::from_utf8_lossy(&printed)
        );
    }
}

macro_rules! scenarios {
    ($($name:ident),+ $(,)?) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )+};
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn failing_allocations() {
    check_in(fixtures::with_large_files, "failing_allocations");
}

#[test]
fn every_kernel() {
    check_in(fixtures::formats, "every_kernel");
}

#[cfg(feature = "vulkan")]
scenarios! { on_a_gpu, failing_drivers }

#[cfg(all(target_os = "linux", target_env = "gnu"))]
scenarios! {
    failing_threads, failing_reads, failing_writes, failing_answer_cache,
    failing_prompts, failing_requests, failing_conversations, failing_templates_and_grammars,
    dying_in_a_write, a_thousand_visits, good_guest,
}

scenarios! {
    sequences, saved_state,
    long_prompts, parallel_requests, request_options, drafts, request_misuse,
    memory_budget, going_to_the_background, too_many_threads, cancelling, rate_cap, two_contexts,
    endings, exit_mid_reply,
    turns, full_conversations, rewritten_turns, saved_conversations, interrupted_turns,
    whole_characters, markers, rendering, choices, reasoning_and_tools, cached_answers, chat_misuse,
    version, model_info, metadata,
    load_options, memory, descriptors, split_files, damaged_files,
    tokenizing, messages, detokenizing, pre_tokenizer, panicking_template,
    context_options, decoding, sampling, suppressed_tokens, float_modes,
    penalties, recommended_sampling, log_probabilities, constraints,
    embedding, long_texts, embedding_misuse, splitting, adapters, adapter_sources, adapter_misuse,
    memory_plans, teams, identity_and_warm_up, without_a_gpu, quantizing,
    older_structs, newer_structs,
    null_arguments, bad_values, free_order, small_stack, random_calls,
    busy, shared_model, logging, replacing_the_log_callback,
}
