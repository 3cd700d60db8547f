//! A conversation, one line of standard input to a turn.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context as _, Result, ensure};
use quipu::{ChatTemplate, Message, Tokenizer};

use super::generate::{Form, Generator};
use crate::console;
use crate::input::{self, MAX_TEXT_BYTES};

pub struct Chat<'a> {
    generator: Generator<'a>,
    tokenizer: &'a Tokenizer,
    template: ChatTemplate,
    messages: Vec<Message>,
}

impl<'a> Chat<'a> {
    pub fn new(
        generator: Generator<'a>,
        tokenizer: &'a Tokenizer,
        template: ChatTemplate,
        system: Option<String>,
    ) -> Self {
        let messages = Vec::from_iter(system.map(|text| Message::new("system", text)));
        Self {
            generator,
            tokenizer,
            template,
            messages,
        }
    }

    /// Prints the reply to `text`. A failure leaves the conversation as it was.
    pub fn answer(&mut self, text: String) -> Result<()> {
        self.messages.push(Message::new("user", text));
        let prompt = self.template.prompt(self.tokenizer, &self.messages);
        let reply = prompt
            .map_err(anyhow::Error::from)
            .and_then(|prompt| self.generator.reply(&prompt, Form::Message));
        match reply {
            Ok(reply) => self.messages.push(Message::new("assistant", reply)),
            Err(error) => {
                self.messages.pop();
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn converse(&mut self, single_turn: bool) -> Result<()> {
        let is_terminal = io::stdin().is_terminal();
        if is_terminal {
            console::note("/clear starts over and /exit ends. A backslash continues a line.");
        }
        while let Some(text) = read_turn(is_terminal).context("standard input")? {
            match text.trim() {
                "" => {}
                "/exit" | "/quit" | "/bye" => break,
                "/clear" => self.messages.retain(|message| message.role == "system"),
                _ => match self.answer(text) {
                    Ok(()) if single_turn => break,
                    // A person can shorten the message or start over. A script has to know.
                    Err(error) if is_terminal && !error.is::<io::Error>() => {
                        console::report(&error);
                    }
                    outcome => outcome?,
                },
            }
        }
        Ok(())
    }
}

/// The next message, or `None` at the end of the input.
fn read_turn(is_terminal: bool) -> Result<Option<String>> {
    let mut input = io::stdin().lock().take(MAX_TEXT_BYTES);
    let mut text = String::new();
    loop {
        if is_terminal {
            let marker = if text.is_empty() { "\n> " } else { "  " };
            let _ = write!(io::stderr(), "{marker}");
        }
        let mut bytes = Vec::new();
        if input.read_until(b'\n', &mut bytes)? == 0 {
            return Ok(Some(text).filter(|text| !text.is_empty()));
        }
        let limit = MAX_TEXT_BYTES >> 20;
        ensure!(input.limit() > 0, "a message may be {limit} MiB at most");
        let line = input::utf8(bytes, 0)?;
        let line = line.trim_start_matches('\u{feff}');
        let line = line.trim_end_matches(['\r', '\n']);
        match line.strip_suffix('\\') {
            Some(start) => text.extend([start, "\n"]),
            None => return Ok(Some(text + line)),
        }
    }
}
