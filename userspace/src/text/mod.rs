//! Formats bytes, paths and quantities as text for people to read.

pub mod did_you_mean;
pub mod progress;
pub mod terminal;

use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use console::measure_text_width;

/// Arbitrary bytes, displayed as text that cannot move a terminal's cursor or reorder its line. Control characters and
/// bytes that are not UTF-8 appear as `\xNN`.
#[derive(Clone, Copy)]
pub struct Printable<'a>(pub &'a [u8]);

impl<'a> Printable<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_bytes())
    }
}

impl Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let steers_text = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        // XML has no way to write these two code points.
        let is_no_character = |c| matches!(c, '\u{fffe}' | '\u{ffff}');
        out.pad(&escape(self.0, |c| c.is_control() || steers_text(c) || is_no_character(c)))
    }
}

/// Returns the bytes as [`Printable`] text, cut to a length that suits a web page.
pub fn shortened(bytes: &[u8]) -> String {
    console::truncate_str(&Printable(bytes).to_string(), 160, "…").into_owned()
}

/// Shortens `text` to fit in `columns`. The front is cut off, because the end of a name or a path says most.
pub fn keep_end(text: &str, columns: usize) -> String {
    let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
    if measure_text_width(text) <= columns {
        text.to_owned()
    } else {
        format!("…{}", ends.find(|end| measure_text_width(end) < columns).unwrap_or_default())
    }
}

/// Converts arbitrary bytes to the value of a JSON string. Only bytes that are not UTF-8 are escaped, as `\xNN`.
pub fn for_json(bytes: &[u8]) -> String {
    escape(bytes, |_| false)
}

fn escape(bytes: &[u8], must_escape: impl Fn(char) -> bool) -> String {
    let mut text = String::new();
    let hex = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if must_escape(c) {
                hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        hex(&mut text, chunk.invalid());
    }
    text
}

/// Returns the part of a recorded path after its last slash.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Quotes arbitrary bytes as one word that a shell reads back unchanged.
pub fn shell_word(bytes: &[u8]) -> String {
    let text = Printable(bytes).to_string();
    if text.as_bytes() != bytes {
        let escape = |&byte: &u8| match byte {
            b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        return format!("$'{}'", bytes.iter().map(escape).collect::<String>());
    }
    // zsh expands a word that begins with `=`.
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+=:,@".contains(c))
        && !text.starts_with('=');
    if is_plain && !text.is_empty() { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Quotes a path for a shell. A path that begins with `-` gets `./` in front, so that no command takes it for an
/// option.
pub fn path_word(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    shell_word(&[if bytes.starts_with(b"-") { &b"./"[..] } else { b"" }, bytes].concat())
}

/// Returns the prefix for a command that we suggest to the user: `sudo ` if perfweave is running under sudo, and
/// otherwise nothing.
pub fn sudo() -> &'static str {
    if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" }
}

/// Returns ` -i PATH` for appending to a suggested command, or nothing if the recording is the default `perf.data`.
pub fn input_option(input: &Path) -> String {
    if input == "perf.data" { String::new() } else { format!(" -i {}", path_word(input)) }
}

/// Formats a number with a noun in the singular or the plural, as in `1 sample` and `12,345 samples`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", indicatif::HumanCount(number))
}

/// Formats a duration to about three significant figures, in the unit that suits its size.
pub fn duration(ns: u64) -> String {
    let (value, unit) = match ns {
        0 => return "0".to_owned(),
        1..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => (ns as f64 / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// Writes a line to stderr. Unlike `eprintln!`, this macro does not panic if stderr is closed.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($argument)*);
    }};
}

pub(crate) use say;

/// Returns a sentence such as `99.7% of 12,345 stacks are whole`, or `None` if there are none. The share is rounded down, so
/// that 100% means all.
pub fn share_whole(whole: u64, all: u64, noun: &str) -> Option<String> {
    let thousandths = (1000 * u128::from(whole)).checked_div(all.into())?;
    Some(format!("{}.{}% of {} are whole", thousandths / 10, thousandths % 10, count(all, noun)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        let name = "a\x1b[2J\nü\u{202e}".bytes().chain([0xff]).collect::<Vec<_>>();
        assert_eq!(Printable(&name).to_string(), r"a\x1b[2J\x0aü\xe2\x80\xae\xff");
    }

    #[test]
    fn a_shell_reads_every_word_back() {
        for word in [
            &b"a b"[..],
            b"",
            b"it's",
            b"$(id)`id`!",
            b"\xff1\n'\\",
            "ü\u{202e}".as_bytes(),
            b"-x",
            b"*",
        ] {
            let script = format!("printf %s {}", shell_word(word));
            assert_eq!(
                std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout,
                word,
                "{script}"
            );
        }
    }

    #[test]
    fn durations_round_into_the_next_unit() {
        let shown = [999, 1_000, 99_960, 999_600, 20_140_000, 1_260_000_000].map(duration);
        assert_eq!(shown, ["999 ns", "1.00 µs", "100 µs", "1.00 ms", "20.1 ms", "1.26 s"]);
    }
}
