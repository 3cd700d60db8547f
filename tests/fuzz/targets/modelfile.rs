//! Modelfiles and their parameters. The command is no library, so its source is compiled in here.

#[allow(dead_code)]
#[path = "../../../src/bin/quipu/store/preset.rs"]
mod preset;
// Without a harness, its own tests are left out and their imports are not.
#[allow(unused_imports)]
#[path = "../../../src/bin/quipu/store/modelfile.rs"]
mod syntax;

use quipu::{Sampler, SamplerOptions};

use self::preset::Preset;
use super::{Target, texts};

pub const TARGET: Target = Target {
    name: "modelfile",
    seeds: || texts(&SEEDS),
    run: |input| run(&String::from_utf8_lossy(input)).is_ok(),
};

const SEEDS: [&str; 3] = [
    "# A bot\nfrom ./a b.gguf\nADAPTER \"é.gguf\"\nSYSTEM \"\"\"\nBe \"brief\".\n\"\"\"\nLICENSE Mine",
    "PARAMETER temperature 0.6\nPARAMETER stop \"<x>\" # note\nPARAMETER num_ctx 64\nPARAMETER seed -1\n\
     PARAMETER mirostat 2\nPARAMETER repeat_last_n -1\nPARAMETER top_k 4\nPARAMETER min_p 1e-2\n",
    "MESSAGE user Who?\nMESSAGE assistant \"A\npirate\"\nTEMPLATE chatml\n",
];

fn run(text: &str) -> anyhow::Result<()> {
    let (lines, mut preset) = (Vec::from_iter(text.split('\n')), Preset::default());
    for instruction in syntax::parse(text)? {
        let line = lines[instruction.line - 1].trim_start().to_uppercase();
        assert!(line.starts_with(&instruction.keyword) && text.contains(&instruction.value));
        if instruction.keyword == "PARAMETER" {
            preset.set(&instruction.subject, &instruction.value)?;
        }
    }
    // What was accepted must be stored and used without an error.
    let stored: Preset = serde_json::from_str(&serde_json::to_string(&preset).unwrap()).unwrap();
    assert_eq!(stored, preset);
    Sampler::new(&stored.sampler(SamplerOptions::default()).unwrap()).unwrap();
    Ok(())
}
