//! Everything that is printed goes through here, so that no path or log line can steer the terminal, and no
//! address shows its password.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use cudamend_core::without_secrets;
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

/// The version of every JSON document. Keys may be added to it; none is removed or changed.
pub const SCHEMA: u32 = 1;

fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters and those that reverse the direction of text.
pub fn escaped(text: impl Display) -> String {
    let spell = |character: char| {
        if steers(character) { character.escape_default().to_string() } else { character.to_string() }
    };
    without_secrets(&text.to_string()).chars().map(spell).collect()
}

/// Text for a person. Its colours are shown on a terminal only.
#[derive(Default)]
pub struct Page(String);

impl Page {
    /// Adds to the current line.
    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        let _ = write!(self.0, "{style}{}{style:#}", crate::kernel::with_magics(&escaped(text)));
        self
    }

    /// Adds to the current line, and ends it.
    pub fn line(&mut self, text: impl Display) -> &mut Self {
        self.put(PLAIN, text).0.push('\n');
        self
    }

    /// A line of a two-column list.
    pub fn field(&mut self, label: &str, text: impl Display) -> &mut Self {
        self.put(DIM, format_args!("{label:<10} ")).line(text)
    }

    /// Starts a paragraph.
    pub fn gap(&mut self) -> &mut Self {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn print(&self) -> io::Result<()> {
        write_all(anstream::stdout(), &self.0)
    }

    /// Prints to stderr, which is for the person when stdout is for a program.
    pub fn print_aside(&self) {
        let _ = write_all(anstream::stderr(), &self.0);
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
fn write_all(mut stream: impl Write, text: &str) -> io::Result<()> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Prints text that is meant for a program and is already quoted for it.
pub fn print_verbatim(text: &str) -> io::Result<()> {
    write_all(io::stdout(), text)
}

pub fn print_json(document: &impl Serialize) -> io::Result<()> {
    // JSON must escape only the first 32 control characters.
    let spell = |character: char| match character {
        '\u{7f}'.. if steers(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    print_verbatim(
        &(without_secrets(&serde_json::to_string_pretty(document)?).chars().map(spell).collect::<String>() + "\n"),
    )
}

/// Prints a command's result as JSON, or else as the page that `write` makes of it.
pub fn print<T: Serialize>(json: bool, document: &T, write: impl FnOnce(&mut Page, &T)) -> io::Result<()> {
    if json {
        return print_json(document);
    }
    let mut page = Page::default();
    write(&mut page, document);
    page.print()
}

pub fn print_error(error: &anyhow::Error) {
    // Many errors already quote their source.
    let add_cause =
        |message: String, cause: String| if message.contains(&cause) { message } else { format!("{message}: {cause}") };
    let message = error.chain().map(ToString::to_string).reduce(add_cause).unwrap_or_default();
    let mut page = Page::default();
    page.put(BAD, "cudamend: ");
    for line in message.lines() {
        page.line(line);
    }
    page.print_aside();
}
