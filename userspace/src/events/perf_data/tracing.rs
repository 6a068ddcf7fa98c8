//! Encodes and parses the TRACING_DATA section, which holds the texts that describe each tracepoint's payload.

use std::collections::BTreeMap;

use super::cursor::{Cursor, until_nul};
use super::features::Body;
use super::side_band::Comm;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The layout of an ftrace page. Nothing in a perf.data uses it, but readers parse it.
const HEADER_PAGE: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
    \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
    \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";
const HEADER_EVENT: &str = "# compressed entry header\n";
const PAGE_BYTES: usize = 4096;

/// What tracefs shows as `events/<system>/<name>/format`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormatText {
    pub system: String,
    pub text: String,
    /// The byte order of the payloads.
    pub is_big_endian: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    offset: u16,
    size: u16,
    /// Whether this is a `__data_loc` field, which holds the offset and length of its value.
    is_indirect: bool,
    is_big_endian: bool,
}

impl Field {
    #[inline(always)]
    fn bytes(self, payload: &[u8]) -> Option<&[u8]> {
        payload.get(self.offset.into()..)?.get(..self.size.into())
    }

    /// Returns the field's value, sign-extended if the field has two bytes or more.
    #[inline(always)]
    pub fn integer(self, payload: &[u8]) -> Option<i64> {
        let bytes = self.bytes(payload)?;
        let value = match *bytes {
            [a] => a.into(),
            [a, b] => i16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
            _ => i64::from_le_bytes(bytes.try_into().ok()?),
        };
        Some(if self.is_big_endian { value.swap_bytes() >> (64 - 8 * bytes.len()) } else { value })
    }

    #[inline(always)]
    pub fn comm(self, payload: &[u8]) -> Option<Comm> {
        match self.bytes(payload)?.try_into() {
            Ok(field) if !self.is_indirect => Some(Comm::from_field(field)),
            _ => self.text(payload).map(Comm::new),
        }
    }

    pub fn text(self, payload: &[u8]) -> Option<&[u8]> {
        let place = if self.is_indirect { self.integer(payload)? } else { 0 };
        let field = if self.is_indirect {
            Self { offset: place as u16, size: (place >> 16) as u16, ..self }
        } else {
            self
        };
        field.bytes(payload).map(until_nul)
    }
}

impl FormatText {
    fn line(&self, label: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
    }

    /// Returns the tracepoint's id, which is also its attr's config and the first field of each payload.
    pub fn id(&self) -> Option<u64> {
        self.line("ID:")?.parse().ok()
    }

    /// Returns the location in a payload of the field called `name`.
    pub fn field(&self, name: &str) -> Option<Field> {
        self.text.lines().find_map(|line| {
            let mut parts = line.trim_start().strip_prefix("field:")?.split(';');
            let declaration = parts.next()?;
            declaration
                .rsplit([' ', '*'])
                .next()?
                .split('[')
                .next()
                .filter(|&found| found == name)?;
            let mut number = |label| parts.next()?.trim().strip_prefix(label)?.parse().ok();
            let (offset, size) = (number("offset:")?, number("size:")?);
            Some(Field {
                offset,
                size,
                is_indirect: declaration.starts_with("__data_loc"),
                is_big_endian: self.is_big_endian,
            })
        })
    }

    /// Returns the tracepoint's system and name, as in `sched:sched_switch`.
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.system, self.line("name:").unwrap_or_default())
    }
}

/// Encodes a TRACING_DATA section. `is_big_endian` must be the byte order of the payloads.
pub fn encode(formats: &[FormatText], is_big_endian: bool) -> Vec<u8> {
    let count = |count: usize| if is_big_endian { (count as u32).to_be() } else { count as u32 };
    let length = |length: usize| if is_big_endian { length.to_be() } else { length };
    let sized = |body: Body, text: &str| body.put(&length(text.len())).put(text);
    let mut systems: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for format in formats {
        let texts = systems.entry(&format.system).or_default();
        if !texts.contains(&format.text.as_str()) {
            texts.push(&format.text);
        }
    }

    let (long_bytes, ftrace_formats) = (8, 0);
    let mut body = Body::default()
        .put(MAGIC)
        .put("0.6\0")
        .put(&[u8::from(is_big_endian), long_bytes])
        .put(&count(PAGE_BYTES));
    body = sized(body.put("header_page\0"), HEADER_PAGE);
    body = sized(body.put("header_event\0"), HEADER_EVENT);
    body = body.put(&[ftrace_formats, count(systems.len())]);
    for (system, texts) in systems {
        body = body.put(system).put(&0_u8).put(&count(texts.len()));
        body = texts.into_iter().fold(body, sized);
    }
    // The section ends with empty lists of kallsyms, printk formats and saved command lines.
    body.put(&[0_u32; 2]).put(&0_u64).0
}

/// Parses the formats in a TRACING_DATA section, and stops at the first that is damaged.
pub fn parse(section: &[u8]) -> Vec<FormatText> {
    let mut formats = Vec::new();
    parse_into(Cursor::new(section), &mut formats);
    formats
}

fn parse_into(mut data: Cursor, formats: &mut Vec<FormatText>) -> Option<()> {
    fn name<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
        data.take(until_nul(data.rest()).len() + 1).map(until_nul)
    }
    data.take(MAGIC.len()).filter(|&magic| magic == MAGIC)?;
    let _version = name(&mut data)?;
    let is_big_endian = data.take(6)?[0] != 0;
    let count = |data: &mut Cursor| {
        data.u32().map(|count| if is_big_endian { count.swap_bytes() } else { count })
    };
    let text = |data: &mut Cursor| {
        let length =
            data.u64().map(|length| if is_big_endian { length.swap_bytes() } else { length })?;
        Some(String::from_utf8_lossy(data.take(length as usize)?).into_owned())
    };
    let mut system = |data: &mut Cursor, system: &[u8]| {
        (0..count(data)?).try_for_each(|_| {
            formats.push(FormatText {
                system: String::from_utf8_lossy(&system[..system.len().min(255)]).into_owned(),
                text: text(data)?,
                is_big_endian,
            });
            Some(())
        })
    };
    for _header in 0..2 {
        name(&mut data)?;
        text(&mut data)?;
    }
    system(&mut data, b"ftrace")?;
    (0..count(&mut data)?)
        .try_for_each(|_| name(&mut data).and_then(|name| system(&mut data, name)))
}
