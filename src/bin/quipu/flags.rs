//! Reads llama.cpp's command lines with clap.
//!
//! llama.cpp has long flags with one dash, takes the word after a flag as its value whatever it
//! looks like, and reads `_` in a flag as `-`. Each flag is rewritten as `--name=value` before clap
//! sees it. An `alias` on an argument is a single-dash spelling; a `visible_alias` has two dashes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, Parser};

use crate::store::{self, Stored};

pub enum Parsed<T> {
    Command(T),
    Help(String),
    Version,
}

pub fn parse<T: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<Parsed<T>> {
    let mut root = T::command().mut_subcommands(|command| command.mut_args(show_single_dash));
    root.build();
    let words = rewrite(&root, words.into_iter())?;
    let matches = root.try_get_matches_from_mut(words);
    match matches.and_then(|matches| T::from_arg_matches(&matches)) {
        Ok(parsed) => Ok(Parsed::Command(parsed)),
        Err(error) => match error.kind() {
            ErrorKind::DisplayHelp => Ok(Parsed::Help(error.to_string())),
            ErrorKind::DisplayVersion => Ok(Parsed::Version),
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand | ErrorKind::MissingSubcommand => {
                let names: Vec<_> = root.get_subcommands().map(Command::get_name).collect();
                bail!("name a command: {}", names.join(", "))
            }
            _ => Err(anyhow!(without_usage(&error.to_string()))),
        },
    }
}

fn show_single_dash(arg: Arg) -> Arg {
    let names = arg.get_aliases().unwrap_or_default();
    let (Some(help), false) = (arg.get_help(), names.is_empty()) else {
        return arg;
    };
    let help = format!("(-{}) {help}", names.join(", -"));
    arg.help(help)
}

fn rewrite(root: &Command, words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let (mut words, mut model) = (words.peekable(), None);
    let mut rewritten: Vec<OsString> = words.next().into_iter().collect();
    let (mut command, mut bare_word) = (root, None);
    while let Some(word) = words.next() {
        if word == "--" {
            break;
        }
        let Some(flag) = word.to_str().filter(|w| w.starts_with('-') && *w != "-") else {
            if command.get_name() == "run" {
                bare_word.get_or_insert(rewritten.len());
            }
            command = command.find_subcommand(&word).unwrap_or(command);
            rewritten.push(word);
            continue;
        };
        let (flag, attached) = match flag.split_once('=') {
            Some((flag, value)) => (flag, Some(OsString::from(value))),
            None => (flag, None),
        };
        let Some((arg, name)) = find(command, flag) else {
            let usage = command.get_bin_name().unwrap_or(command.get_name());
            bail!("unknown flag '{flag}'; '{usage} --help' lists the flags");
        };
        let needs_value = arg.get_num_args().is_some_and(|n| n.min_values() > 0);
        let mut word = OsString::from(format!("--{name}"));
        match attached.or_else(|| needs_value.then(|| words.next()).flatten()) {
            Some(value) => {
                model = (name == "model").then(|| value.clone()).or(model);
                word.extend(["=".into(), value]);
            }
            None if needs_value => bail!("'{flag}' needs a value"),
            None => {}
        }
        // The older spelling of `FILE:SCALE` is two words.
        let is_number = |word: &OsString| word.to_str().is_some_and(|w| w.parse::<f32>().is_ok());
        if let Some(scale) = words.next_if(|word| name == "lora-scaled" && is_number(word)) {
            word.extend([":".into(), scale]);
        }
        rewritten.push(word);
    }
    // Ollama's way to name the model.
    if let Some(at) = bare_word.filter(|_| model.is_none()) {
        model = Some(rewritten[at].clone());
        rewritten.insert(at, "--model".into());
    }
    if let Some(model) = model {
        rewritten.extend(stored_adapters(command, model.as_ref())?);
    }
    if words.peek().is_some() {
        rewritten.push("--".into());
        rewritten.extend(words);
    }
    Ok(rewritten)
}

/// A stored model's adapters, as flags, so that every command that takes adapters applies them.
fn stored_adapters(command: &Command, model: &Path) -> Result<Vec<OsString>> {
    let takes_one_model = |(arg, _): (&Arg, _)| matches!(arg.get_action(), ArgAction::Set);
    let applies =
        find(command, "--lora").is_some() && find(command, "--model").is_some_and(takes_one_model);
    let stored = store::in_place_of(model)?.filter(|_| applies);
    let flag = |path: PathBuf| OsString::from_iter(["--lora=".as_ref(), path.as_os_str()]);
    Ok(Vec::from_iter(
        stored.iter().flat_map(Stored::adapters).map(flag),
    ))
}

/// The argument that `flag` spells, and its long name.
fn find<'a>(command: &'a Command, flag: &str) -> Option<(&'a Arg, &'a str)> {
    let name = flag.strip_prefix("--").unwrap_or(&flag[1..]);
    let name = name.replace('_', "-");
    let arg = command.get_arguments().find(|arg| {
        let aliases = arg.get_all_aliases().unwrap_or_default();
        arg.get_short().is_some_and(|s| flag == format!("-{s}"))
            || arg.get_long() == Some(&name)
            || aliases.contains(&name.as_str())
    })?;
    Some((arg, arg.get_long()?))
}

/// The cause and any tip from one of clap's messages.
fn without_usage(message: &str) -> String {
    let is_footer = |line: &str| line.starts_with("Usage:") || line.starts_with("For more info");
    let lines = message.trim_start_matches("error: ").lines();
    let lines = lines.take_while(|line| !is_footer(line)).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    lines.join(" ").replace(" tip: ", "; ")
}
