//! `quipu create`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use quipu::{Adapter, ChatTemplate, Metadata, Model, Source};

use super::editor::Origin;
use super::modelfile::{self, Instruction};
use super::preset::Example;
use super::pull::pull;
use super::{Manifest, Name, Preset, Store, Stored};
use crate::console;
use crate::hub::HubArgs;
use crate::input::{self, LineEnds};

#[derive(clap::Args)]
pub struct Args {
    /// What to store it as [default: the name of the Modelfile's folder]
    #[arg(value_name = "NAME[:TAG]")]
    name: Option<Name>,
    /// The Modelfile, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "Modelfile")]
    file: PathBuf,
    #[command(flatten)]
    hub: HubArgs,
}

enum Base {
    File(PathBuf),
    Stored(Box<Stored>),
}

pub fn execute(args: &Args) -> Result<()> {
    let text = input::read_file(&args.file, LineEnds::Unix)?;
    let file = std::path::absolute(&args.file)?;
    let folder = file.parent().unwrap_or(&file);
    let name = match &args.name {
        Some(name) => name.clone(),
        None => {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let name = name.split_whitespace().collect::<Vec<_>>().join("-");
            (name.parse()).context("name the model, since its folder's name will not do")?
        }
    };
    create(&name, &text, folder, &args.hub).context(input::file_name(&args.file))?;
    console::print(&format!("{name}\n"))
}

fn create(name: &Name, text: &str, folder: &Path, hub: &HubArgs) -> Result<()> {
    let instructions = modelfile::parse(text)?;
    let all = |keyword| instructions.iter().filter(move |it| it.keyword == keyword);
    // Whatever can be wrong with the text is found before a download starts.
    with_settings(Preset::default(), &instructions)?;
    let from = all("FROM").next().context("it has no FROM line")?;
    if let Some(second) = all("FROM").nth(1) {
        bail!(
            "{}: a model has one FROM, so remove this one",
            place(second)
        );
    }

    let store = Store::open()?;
    let base = find_base(&store, &from.value, folder, hub).with_context(|| place(from))?;
    let weights = match &base {
        Base::File(path) => path.clone(),
        Base::Stored(stored) => stored.weights(),
    };
    let model = Model::load_header(Source::Path(weights)).with_context(|| place(from))?;
    let check = |it| check_adapter(&model, it, folder).with_context(|| place(it));
    let adapters = all("ADAPTER").map(check).collect::<Result<Vec<_>>>()?;

    let editor = store.edit()?;
    let mut manifest = match base {
        Base::File(path) => Manifest::new(editor.add(&path, Origin::User)?),
        Base::Stored(old) => {
            // It may have been removed while this waited for its turn.
            ensure!(old.weights().exists(), "the files of {} are gone", old.name);
            Manifest {
                adapters: old.manifest.adapters,
                licences: old.manifest.licences,
                preset: old.manifest.preset,
                ..Manifest::new(old.manifest.weights)
            }
        }
    };
    for path in adapters {
        manifest.adapters.push(editor.add(&path, Origin::User)?);
    }
    (manifest.licences).extend(all("LICENSE").map(|it| it.value.clone()));
    manifest.preset = with_settings(manifest.preset, &instructions)?;
    editor.save(name, &manifest)
}

fn place(it: &Instruction) -> String {
    let words = format!("line {}: {} {:.40}", it.line, it.keyword, it.subject);
    words.trim_end().to_owned()
}

fn path_of(value: &str, folder: &Path) -> PathBuf {
    match (Path::new(value).strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(value),
    }
}

fn find_base(store: &Store, value: &str, folder: &Path, hub: &HubArgs) -> Result<Base> {
    let path = path_of(value, folder);
    if path.is_file() {
        return Ok(Base::File(path));
    }
    if let Ok(name) = value.parse()
        && let Some(stored) = store.find(&name)?
    {
        return Ok(Base::Stored(stored.into()));
    }
    check_not_a_folder(&path)?;
    let is_path = value.starts_with(['.', '/', '~']) || value.to_lowercase().ends_with(".gguf");
    ensure!(!is_path, "there is no file {}", path.display());
    let stored = store.find(&pull(store, value, hub)?)?;
    Ok(Base::Stored(stored.context("it was removed")?.into()))
}

fn check_not_a_folder(path: &Path) -> Result<()> {
    let shown = path.display();
    ensure!(
        !path.is_dir(),
        "{shown} is a folder: make a GGUF file of it with quipu convert, and name that"
    );
    Ok(())
}

fn check_adapter(model: &Model, instruction: &Instruction, folder: &Path) -> Result<PathBuf> {
    let path = path_of(&instruction.value, folder);
    check_not_a_folder(&path)?;
    Adapter::load(model, Source::Path(path.clone()))?;
    Ok(path)
}

/// As in Ollama, new stop strings and messages replace all of the base's.
fn with_settings(mut preset: Preset, instructions: &[Instruction]) -> Result<Preset> {
    if instructions.iter().any(|it| it.subject == "stop") {
        preset.stop.clear();
    }
    if instructions.iter().any(|it| it.keyword == "MESSAGE") {
        preset.messages.clear();
    }
    for instruction in instructions {
        apply(&mut preset, instruction).with_context(|| place(instruction))?;
    }
    Ok(preset)
}

fn apply(preset: &mut Preset, instruction: &Instruction) -> Result<()> {
    let Instruction { subject, value, .. } = instruction;
    match (instruction.keyword.as_str(), subject.as_str()) {
        ("SYSTEM", _) | ("MESSAGE", "system") => {
            preset.system = Some(value.trim().to_owned()).filter(|text| !text.is_empty());
        }
        ("MESSAGE", "user" | "assistant") => preset.messages.push(Example {
            role: subject.clone(),
            content: value.clone(),
        }),
        ("MESSAGE", _) => bail!("the role must be system, user or assistant"),
        ("PARAMETER", _) => preset
            .set(subject, value)
            .with_context(|| format!("{:?}", format!("{value:.40}")))?,
        ("TEMPLATE", _) if value.trim().is_empty() => preset.template = None,
        ("TEMPLATE", _) => {
            ensure!(
                value.contains("{%") || !value.contains("{{"),
                "a Go template cannot be used: remove it, so that the model's own is, \
                 or give Jinja or the name of a built-in one"
            );
            ChatTemplate::choose(&Metadata::new(), Some(value))?;
            preset.template = Some(value.clone());
        }
        _ => {}
    }
    Ok(())
}
