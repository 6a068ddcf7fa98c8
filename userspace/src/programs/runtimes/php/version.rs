//! The versions of PHP that can be read, and how a binary says which it is.
//!
//! PHP refuses an extension unless their build ids agree, as in `API20220829,NTS`. That id therefore fixes the layout of
//! the engine's structures, which is the same in every patch release and on both processors.

use memchr::memmem;

use crate::programs::runtimes::seam::Unsupported;

/// The offsets that differ between versions, as `offsetof` gives them for the version's headers.
#[derive(Debug, PartialEq, Eq)]
pub struct Version {
    /// `ZEND_MODULE_API_NO`.
    api: &'static str,
    /// `zend_executor_globals.current_execute_data`.
    pub innermost_frame: u16,
    /// `zend_op_array.filename`. The function's first and last line follow it.
    pub file: u16,
}

/// PHP 8.0 to 8.5, in order.
pub static VERSIONS: [Version; 6] = [
    Version { api: "20200930", innermost_frame: 488, file: 144 },
    Version { api: "20210902", innermost_frame: 488, file: 144 },
    Version { api: "20220829", innermost_frame: 488, file: 152 },
    Version { api: "20230831", innermost_frame: 488, file: 144 },
    Version { api: "20240924", innermost_frame: 488, file: 168 },
    Version { api: "20250925", innermost_frame: 512, file: 168 },
];

/// No constant that is looked for here is longer.
const CONSTANT_BYTES_LIMIT: usize = 64;

impl Version {
    /// Finds the version whose build id is among a binary's constants.
    pub fn named_in(constants: &[u8]) -> Result<&'static Self, Unsupported> {
        let refuse = |reason: &str| {
            let is_release = |text: &&str| text.starts_with(|it: char| it.is_ascii_digit());
            let release = endings(constants, "X-Powered-By: PHP/").find(is_release);
            let subject = release.map_or("This PHP".into(), |release| format!("PHP {release}"));
            Err(Unsupported(format!("{subject} {reason}")))
        };
        let is_api = |api: &str| api.len() == 8 && api.bytes().all(|it| it.is_ascii_digit());
        let mut ids = endings(constants, "API").filter_map(|id| id.split_once(','));
        let Some((api, options)) = ids.find(|(api, _)| is_api(api)) else {
            return refuse("does not say how it was built");
        };
        match (VERSIONS.iter().find(|version| version.api == api), options) {
            (None, _) => refuse("is not among the known versions, 8.0 to 8.5"),
            (Some(version), "NTS") => Ok(version),
            _ if options.starts_with("TS") => refuse("is a thread-safe (ZTS) build"),
            _ if options.contains("debug") => refuse("is a debug build"),
            _ => refuse(&format!("is built in an unknown way ({options})")),
        }
    }
}

/// Returns what follows `start` in each short and printable C string that has it.
fn endings<'a>(constants: &'a [u8], start: &'a str) -> impl Iterator<Item = &'a str> {
    memmem::find_iter(constants, start).filter_map(|at| {
        let rest = &constants[at + start.len()..];
        let end = rest.iter().take(CONSTANT_BYTES_LIMIT).position(|it| !it.is_ascii_graphic())?;
        str::from_utf8(&rest[..end]).ok().filter(|_| rest[end] == 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_id_of_modules_gives_the_version() {
        let constants = b"Server API\0API420220829,NTS\0API%d,%s\0API20220829,NTS\0";
        assert_eq!(Version::named_in(constants), Ok(&VERSIONS[2]));
    }

    #[test]
    fn every_other_build_is_refused_with_its_reason() {
        for (id, reason) in [
            ("API20220829,TS\0", "is a thread-safe (ZTS) build"),
            ("API20220829,TS,debug\0", "is a thread-safe (ZTS) build"),
            ("API20220829,NTS,debug\0", "is a debug build"),
            ("API20220829,NTS,patched\0", "is built in an unknown way (NTS,patched)"),
            ("API20260101,NTS\0", "is not among the known versions, 8.0 to 8.5"),
            ("API20220829,NTS", "does not say how it was built"),
        ] {
            for (header, subject) in [("X-Powered-By: PHP/8.2.7\0", "PHP 8.2.7"), ("", "This PHP")]
            {
                let refusal = Version::named_in(format!("{header}{id}").as_bytes());
                assert_eq!(refusal, Err(Unsupported(format!("{subject} {reason}"))));
            }
        }
    }
}
