//! A saved conversation: its messages, which any model can read, and then the engine's state.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use twox_hash::XxHash3_128;

use super::Conversation;
use super::conversation::to_json;
use super::request::MAX_JSON_BYTES;
use crate::error::{
    Error, Result, TryClone, ensure, error, ok_unless_starved, try_collect, try_filled,
};
use crate::os::{AtomicFile, lock};
use crate::text::{Message, check_json_size, json};

const MAGIC: [u8; 8] = *b"QUIPUMSG";
const FORMAT_VERSION: u32 = 1;

/// What [`Conversation::restore`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The number of messages.
    pub messages: usize,
    /// The tokens that the next turn need not compute.
    pub cached_tokens: usize,
    /// Why the saved state could not be used, if so. The next turn then computes the history again.
    pub recompute_reason: Option<String>,
}

impl Conversation {
    /// Writes the messages, and what has been computed of them. The options are not saved.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut file = AtomicFile::create(path)?;
        self.write(&mut file)
            .map_err(|error| error.about(path.display()))?;
        file.commit()
    }

    /// What [`Self::save`] writes.
    pub fn save_to_vec(&self) -> Result<Vec<u8>> {
        let mut buffer = Buffer(Vec::new());
        self.write(&mut buffer)?;
        Ok(buffer.0)
    }

    /// Replaces the history with a saved one, which another model may have written. A failure
    /// changes nothing.
    pub fn restore(&self, path: &Path) -> Result<Restored> {
        let restore = || {
            // Opening a pipe could wait for ever.
            let is_file = fs::metadata(path).map_err(read_failure)?.is_file();
            ensure!(is_file, Io, "it is not a regular file");
            self.read(BufReader::new(File::open(path).map_err(read_failure)?))
        };
        restore().map_err(|error| error.about(path.display()))
    }

    /// [`Self::restore`] from what [`Self::save_to_vec`] gave.
    pub fn restore_from_slice(&self, bytes: &[u8]) -> Result<Restored> {
        self.read(bytes)
    }

    fn write(&self, out: &mut impl Write) -> Result<()> {
        let state = self.snapshot();
        let json = to_json(&state.messages)?;
        check_len(json.len() as u64)?;
        check_json_size([json.as_bytes()], "the messages")?;
        let parts: [&[u8]; 5] = [
            &MAGIC,
            &FORMAT_VERSION.to_le_bytes(),
            &(json.len() as u64).to_le_bytes(),
            json.as_bytes(),
            &XxHash3_128::oneshot(json.as_bytes()).to_le_bytes(),
        ];
        let written = parts.iter().try_for_each(|part| out.write_all(part));
        written.map_err(|cause| Error::of_io(&cause).about("cannot save the conversation"))?;

        let (chat, mut settings) = (&state.chat, state.last_settings().try_clone()?);
        let checkpoints = state
            .last
            .as_ref()
            .map_or(&[][..], |last| &last.checkpoints);
        settings.prompt.continue_last = false;
        // Messages that make no prompt, or too long a one, are still worth saving.
        let tokens = ok_unless_starved(chat.layout(&settings)?.ahead(&state.messages))?;
        chat.engine
            .save_prefix(&tokens.unwrap_or_default(), checkpoints, out)?;
        Ok(())
    }

    fn read(&self, mut input: impl Read) -> Result<Restored> {
        let engine = {
            let state = lock(&self.state);
            state.ensure_idle()?;
            state.chat.engine.clone()
        };
        let messages = read_messages(&mut input)?;
        let has_turns = messages.iter().any(|message| message.role != "system");
        let (cached_tokens, recompute_reason) = match engine.read_prefix(&mut input) {
            Ok((_, Some(version))) => (
                0,
                Some(format!("it was saved by version {version} of the library")),
            ),
            Ok((0, _)) if has_turns => (
                0,
                Some("none of it was in the cache when it was saved".into()),
            ),
            Ok((len, _)) => (len, None),
            Err(error) => (0, Some(error.to_string())),
        };
        let restored = Restored {
            messages: messages.len(),
            cached_tokens,
            recompute_reason,
        };
        self.set_history(messages)?;
        if let Some(reason) = &restored.recompute_reason {
            log::info!("the restored conversation will be computed again: {reason}");
        }
        Ok(restored)
    }
}

fn read_messages(input: &mut impl Read) -> Result<Vec<Message>> {
    ensure!(
        read_array(input)? == MAGIC,
        Malformed,
        "this is not a saved conversation"
    );
    let version = u32::from_le_bytes(read_array(input)?);
    ensure!(
        version == FORMAT_VERSION,
        Unsupported,
        "the conversation has format {version}, and this version of Quipu knows only format {FORMAT_VERSION}"
    );
    let len = u64::from_le_bytes(read_array(input)?);
    check_len(len)?;
    let mut json = try_filled(0, len as usize, "the saved messages")?;
    input.read_exact(&mut json).map_err(read_failure)?;
    ensure!(
        u128::from_le_bytes(read_array(input)?) == XxHash3_128::oneshot(&json),
        Malformed,
        "the saved messages are damaged"
    );
    check_json_size([&json[..]], "the saved messages")?;
    let wrong = |cause| error!(Malformed, "the saved messages cannot be read: {cause}");
    let items = json::parse(&json, wrong)?;
    let items =
        (items.as_array()).ok_or_else(|| error!(Malformed, "the saved messages are not a list"))?;
    try_collect(items.iter().map(Message::from_json), "the saved messages")
}

fn check_len(len: u64) -> Result<()> {
    ensure!(
        len <= MAX_JSON_BYTES as u64,
        Malformed,
        "the messages have {len} bytes, and a saved conversation holds {MAX_JSON_BYTES} at most"
    );
    Ok(())
}

fn read_array<const N: usize>(input: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map_err(read_failure)?;
    Ok(bytes)
}

fn read_failure(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Truncated, "the saved conversation is cut off"),
        _ => error!(Io, "{cause}"),
    }
}

/// A state can be gigabytes, so its growth must be able to fail.
struct Buffer(Vec<u8>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
