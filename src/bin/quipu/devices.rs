//! `quipu devices`

use anyhow::Result;
use quipu::Isa;

use crate::console;

pub fn execute() -> Result<()> {
    let available: Vec<_> = Isa::available().iter().map(Isa::to_string).collect();
    let lines = [
        format!("CPU: {}", cpu_name()),
        format!("  features: {}", quipu::cpu_features().join(" ")),
        format!("  kernels in use: {}", Isa::select()?),
        format!("  kernels available: {}", available.join(" ")),
        format!("  default threads: {}", quipu::default_threads()),
        "GPU: none (this build has no GPU backend)\n".to_owned(),
    ];
    console::print(&lines.join("\n"))
}

/// The processor's name where the system gives one, or else its architecture.
pub fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    let name = fields.find(|(key, _)| key.trim() == "model name");
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim())
        .to_owned()
}
