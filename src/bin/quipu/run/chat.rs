//! A conversation, one line of standard input to a turn.

use std::io;

use anyhow::{Context as _, Result, ensure};
use quipu::Conversation;

use super::lines::Lines;
use super::printer::{self, Printer};
use crate::console;

const HELP: [&str; 7] = [
    "/regen       answer the last message again",
    "/edit TEXT   replace the last message",
    "/clear       start over",
    "/save FILE   save the conversation",
    "/load FILE   restore a saved one",
    "/exit        end the chat, as Ctrl-D does",
    "A backslash continues a line, and Ctrl-C stops a reply.",
];

enum Outcome {
    Replied,
    Handled,
    Exit,
}

pub fn converse(
    conversation: &Conversation,
    printer: &Printer,
    first: Option<String>,
    single_turn: bool,
) -> Result<()> {
    let mut lines = Lines::new()?;
    if lines.is_typed() {
        printer::catch_interrupts()?;
        console::note("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D ends the chat.");
    }
    if let Some(text) = first {
        printer.print(conversation.send(&text))?;
    }
    // The system prompt is computed while the user types. If it cannot be, the first turn says why.
    let _ahead = (lines.is_typed() && conversation.len() == 1).then(|| conversation.prepare());
    while let Some(text) = lines.next_message().context("standard input")? {
        printer::clear_interrupt();
        match obey(conversation, printer, &text) {
            Ok(Outcome::Exit) => break,
            Ok(Outcome::Replied) if single_turn => break,
            Ok(_) => {}
            // A person can shorten the message or start over. A script has to know.
            Err(error) if lines.is_typed() && !error.is::<io::Error>() => console::report(&error),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn obey(conversation: &Conversation, printer: &Printer, text: &str) -> Result<Outcome> {
    let line = text.trim();
    let (command, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = rest.trim_start();
    let needs_more = matches!(command, "/edit" | "/save" | "/load");
    ensure!(
        !needs_more || !rest.is_empty(),
        "{command} needs a text or a file's name after it"
    );
    let replied = |reply| printer.print(reply).map(|()| Outcome::Replied);
    match (command, rest) {
        ("", _) => {}
        ("/exit" | "/quit" | "/bye", "") => return Ok(Outcome::Exit),
        ("/help" | "/?", "") => HELP.iter().for_each(console::note),
        ("/clear", "") => conversation.clear()?,
        ("/regen" | "/regenerate", "") => return replied(conversation.regenerate(None)),
        ("/edit", text) => {
            let last = conversation
                .history()?
                .iter()
                .rposition(|message| message.role == "user");
            return replied(conversation.edit(last.context("there is no message to edit")?, text));
        }
        ("/save", path) => conversation.save(path.as_ref())?,
        ("/load", path) => {
            let restored = conversation.restore(path.as_ref())?;
            console::note(format_args!("restored {} messages", restored.messages));
            if let Some(reason) = restored.recompute_reason {
                console::note(format_args!("they will be computed again: {reason}"));
            }
        }
        _ => return replied(conversation.send(text)),
    }
    Ok(Outcome::Handled)
}
