//! The TRACING_DATA section: the texts that describe each tracepoint's payload.

use std::collections::BTreeMap;

use super::features::Body;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// The layout of an ftrace page. Nothing in a perf.data uses it, but readers parse it.
const HEADER_PAGE: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
    \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
    \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";
const HEADER_EVENT: &str = "# compressed entry header\n";
const PAGE_BYTES: u32 = 4096;

/// What tracefs shows as `events/<system>/<name>/format`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormatText {
    pub system: String,
    pub text: String,
}

impl FormatText {
    fn line(&self, label: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
    }

    /// The number that is an attr's config and the first field of each payload.
    pub fn id(&self) -> Option<u64> {
        self.line("ID:")?.parse().ok()
    }

    /// As in `sched:sched_switch`.
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.system, self.line("name:").unwrap_or_default())
    }
}

pub fn encode(formats: &[FormatText]) -> Vec<u8> {
    let sized = |body: Body, text: &str| body.put(&(text.len() as u64)).put(text);
    let mut systems: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for format in formats {
        let texts = systems.entry(&format.system).or_default();
        if !texts.contains(&format.text.as_str()) {
            texts.push(&format.text);
        }
    }

    let (is_big_endian, long_bytes, ftrace_formats) = (0_u8, 8_u8, 0_u32);
    let mut body =
        Body::default().put(MAGIC).put("0.6\0").put(&[is_big_endian, long_bytes]).put(&PAGE_BYTES);
    body = sized(body.put("header_page\0"), HEADER_PAGE);
    body = sized(body.put("header_event\0"), HEADER_EVENT);
    body = body.put(&[ftrace_formats, systems.len() as u32]);
    for (system, texts) in systems {
        body = body.put(system).put(&0_u8).put(&(texts.len() as u32));
        body = texts.into_iter().fold(body, sized);
    }
    // No kallsyms, printk formats or saved command lines.
    body.put(&[0_u32; 2]).put(&0_u64).0
}
