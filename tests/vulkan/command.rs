//! `-ngl`, `-dev` and `quipu devices`, through the system's own loader.

use std::process::Command;

use crate::common::TinyModel;
use crate::driver::Watch;

/// Standard output and standard error, of a command that must succeed.
fn quipu(line: &str, has_driver: bool) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.gguf"), TinyModel::default().bytes()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_quipu"));
    command.current_dir(&folder).args(line.split(' '));
    command.env("QUIPU_CACHE", folder.path());
    if !has_driver {
        command
            .env("VK_ICD_FILENAMES", "absent.json")
            .env_remove("VK_DRIVER_FILES");
    }
    let output = command.output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{line}: {errors}");
    (out, errors)
}

const RUN: &str = "run -m m.gguf -p hello --raw -n 8 --temp 0";

#[test]
fn layers_go_to_the_device_that_is_named() {
    let Some(watch) = Watch::start() else { return };
    let name = format!("Vulkan{}", watch.device);
    let (devices, _) = quipu("devices", true);
    let (_, own) = devices.split_once(&format!("\n{name}: ")).unwrap();
    let uuid = own.split_once("UUID: ").unwrap().1[..36].to_uppercase();

    let (text, log) = quipu(
        &format!("{RUN} -v -ngl 2 -dev {uuid} --gpu-submit-ms 5"),
        true,
    );
    assert!(
        log.contains(&name) && log.contains("has 2 layers") && !log.contains("on the CPU"),
        "{log}"
    );
    assert_eq!(text, quipu(RUN, false).0);

    let bench = format!(
        "bench -m m.gguf -p 0 -n 2 -r 1 -o jsonl --profile -ngl all -dev {}",
        watch.device
    );
    let row: serde_json::Value = serde_json::from_str(&quipu(&bench, true).0).unwrap();
    assert_eq!(
        (&row["backends"], &row["n_gpu_layers"]),
        (&"Vulkan".into(), &3.into())
    );
    assert!(row["profile_ns"]["gpu logits"].is_u64(), "{row}");
}

#[test]
fn without_a_driver_the_command_warns_and_goes_on() {
    assert!(quipu("devices", false).0.contains("GPU: none ("));
    assert!(!quipu(RUN, false).1.contains("CPU"));
    let (text, log) = quipu(&format!("{RUN} -ngl 99"), false);
    assert!(
        log.contains("every layer runs on the CPU: there is no"),
        "{log}"
    );
    assert_eq!(text, quipu(RUN, false).0);
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_loader_the_command_says_so_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    TinyModel::default().write(folder.path().join("m.gguf"));
    // The system takes the first file of that name, and this one cannot be loaded.
    std::fs::write(folder.path().join("libvulkan.so.1"), "").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_quipu"));
    command
        .current_dir(&folder)
        .args(RUN.split(' '))
        .args(["-ngl", "99"]);
    command
        .env("QUIPU_CACHE", folder.path())
        .env("LD_LIBRARY_PATH", folder.path());
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        log.contains("on the CPU: there is no Vulkan loader"),
        "{log}"
    );
    assert_eq!(String::from_utf8_lossy(&output.stdout), quipu(RUN, false).0);
}
