//! Bounds a template's source, and rewrites the tags that minijinja cannot take as they are.

use super::checks;
use crate::error::{Result, ensure, error, try_append};

/// The name under which [`super::values::snapshot`] is registered.
pub(super) const SNAPSHOT_FILTER: &str = "__snapshot";

/// The longest published templates stay under a tenth of this.
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// Brackets and filters. Each can nest a value one level deeper.
const MAX_NESTING_SIGNS: usize = 8192;
/// Operators in one tag. Each can make the syntax tree one level deeper.
pub(super) const MAX_TAG_SIGNS: usize = 2048;

/// The source to compile, with its lines numbered as before.
pub(super) fn prepare(source: &str) -> Result<String> {
    let len = source.len();
    ensure!(
        len <= MAX_SOURCE_BYTES,
        Unsupported,
        "the chat template has {len} bytes, and the limit is {MAX_SOURCE_BYTES}"
    );
    ensure!(
        !source.contains(checks::CHECK),
        Unsupported,
        "a chat template cannot use the name {}",
        checks::CHECK
    );
    // Jinja reads every kind of line ending as "\n".
    let source = source
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut prepared = String::with_capacity(len);
    let mut rest = source.as_str();
    let mut nesting_signs = 0;
    while let Some(brace) = rest.find('{') {
        let (text, tag) = rest.split_at(brace);
        try_append(&mut prepared, &[text])?;
        let verbatim = match tag.as_bytes().get(1) {
            Some(b'#') => tag[2..].find("#}").map_or(tag.len(), |end| end + 4),
            Some(&kind @ (b'{' | b'%')) => {
                // minijinja reports a tag that never closes.
                let Some(found) = Tag::scan(tag, kind == b'%')? else {
                    try_append(&mut prepared, &[tag])?;
                    return Ok(prepared);
                };
                nesting_signs += found.nesting_signs;
                ensure!(
                    nesting_signs <= MAX_NESTING_SIGNS,
                    Unsupported,
                    "the chat template has more than {MAX_NESTING_SIGNS} brackets and filters"
                );
                if found.keyword() != "raw" {
                    found.rewrite(&mut prepared)?;
                    rest = &tag[found.text.len()..];
                    continue;
                }
                raw_block_len(tag)
            }
            _ => 1,
        };
        try_append(&mut prepared, &[&tag[..verbatim]])?;
        rest = &tag[verbatim..];
    }
    try_append(&mut prepared, &[rest])?;
    Ok(prepared)
}

/// The bytes before the `{% endraw %}` that closes the block at the start of `text`.
fn raw_block_len(text: &str) -> usize {
    let mut tags = text.match_indices("{%").map(|(start, _)| start);
    let end = tags.find(|start| {
        let inside = trim_sign(&text[start + 2..]).trim_start();
        let after = inside.strip_prefix("endraw");
        after.is_some_and(|after| trim_sign(after.trim_start()).starts_with("%}"))
    });
    end.unwrap_or(text.len())
}

/// Skips a sign that controls white space.
fn trim_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

/// A `{{ … }}` or `{% … %}`.
struct Tag<'a> {
    text: &'a str,
    is_statement: bool,
    nesting_signs: usize,
    /// The first `=` outside brackets.
    assignment: Option<usize>,
    has_recursive: bool,
}

impl<'a> Tag<'a> {
    /// The tag at the start of `text`, if it closes.
    fn scan(text: &'a str, is_statement: bool) -> Result<Option<Self>> {
        let closer: &[u8] = if is_statement { b"%}" } else { b"}}" };
        let mut tag = Self {
            text,
            is_statement,
            nesting_signs: 0,
            assignment: None,
            has_recursive: false,
        };
        let bytes = text.as_bytes();
        let (mut at, mut depth, mut signs, mut quote) = (2, 0isize, 0, None);
        while let Some(&byte) = bytes.get(at) {
            match (quote, byte) {
                (Some(_), b'\\') => at += 1,
                (Some(open), _) => quote = quote.filter(|_| byte != open),
                (None, b'\'' | b'"') => quote = Some(byte),
                (None, _) if depth == 0 && bytes[at..].starts_with(closer) => {
                    return Ok(Some(Self {
                        text: &text[..at + 2],
                        ..tag
                    }));
                }
                (None, _) => {
                    depth +=
                        isize::from(b"([{".contains(&byte)) - isize::from(b")]}".contains(&byte));
                    tag.nesting_signs += usize::from(b"([{|".contains(&byte));
                    let starts_word = byte.is_ascii_alphabetic() && !is_in_word(bytes[at - 1]);
                    signs +=
                        usize::from(starts_word || (byte.is_ascii_punctuation() && byte != b'_'));
                    if depth == 0 && byte == b'=' {
                        tag.assignment.get_or_insert(at);
                    }
                    let in_name = matches!(bytes[at - 1], b'.' | b'_' | b'a'..=b'z');
                    if depth == 0 && !in_name && bytes[at..].starts_with(b"recursive") {
                        let after = bytes.get(at + "recursive".len());
                        tag.has_recursive |= !after.is_some_and(|&byte| is_in_word(byte));
                    }
                }
            }
            ensure!(
                signs <= MAX_TAG_SIGNS,
                Unsupported,
                "a tag in the chat template has more than {MAX_TAG_SIGNS} names and operators"
            );
            at += 1;
        }
        Ok(None)
    }

    /// Where the contents lie, without delimiters, their signs or surrounding white space.
    fn contents(&self) -> std::ops::Range<usize> {
        let inside = &self.text[2..self.text.len() - 2];
        let contents = trim_sign(inside).trim_start();
        let start = 2 + inside.len() - contents.len();
        let contents = contents.strip_suffix(['-', '+']).unwrap_or(contents);
        start..start + contents.trim_end().len()
    }

    fn keyword(&self) -> &'a str {
        let contents = if self.is_statement {
            &self.text[self.contents()]
        } else {
            ""
        };
        &contents[..contents
            .bytes()
            .take_while(|&byte| is_in_word(byte))
            .count()]
    }

    fn rewrite(&self, out: &mut String) -> Result<()> {
        let (text, contents) = (self.text, self.contents());
        let (head, tail) = (&text[..contents.start], &text[contents.end..]);
        let checked = checks::insert(self.keyword(), &text[contents.clone()])?;
        let target = &text[contents.start..self.assignment.unwrap_or(contents.end)];
        match (self.keyword(), self.assignment) {
            // These mark the assistant's words for training, and change no output.
            ("generation", _) => try_append(out, &[head, "if true", tail])?,
            ("endgeneration", _) => try_append(out, &[head, "endif", tail])?,
            ("set", Some(_)) if target.contains('.') => {
                let (target, value) = checked.split_once('=').unwrap_or((&checked, ""));
                let replaced = match &target["set".len()..] {
                    several if several.contains(',') => String::new(),
                    one => format!("({})", one.replace('\n', " ")),
                };
                try_append(
                    out,
                    &[
                        head,
                        target,
                        "= (",
                        value,
                        ")|",
                        SNAPSHOT_FILTER,
                        &replaced,
                        " ",
                        tail,
                    ],
                )?;
            }
            ("set", None) if target.contains('.') => {
                try_append(out, &[head, &checked, "|", SNAPSHOT_FILTER, " ", tail])?;
            }
            // There is no other template to name, so these could only serve to recurse.
            (keyword @ ("block" | "extends" | "from" | "import" | "include"), _) => {
                return Err(error!(
                    Unsupported,
                    "a chat template cannot use the {keyword:?} tag"
                ));
            }
            (keyword, _) => {
                // Each level could nest a value further, and costs a sixth of a macro's.
                ensure!(
                    !(keyword == "for" && self.has_recursive),
                    Unsupported,
                    "the chat template has a recursive loop, which is not supported: use a macro"
                );
                try_append(out, &[head, &checked, tail])?;
            }
        }
        Ok(())
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
