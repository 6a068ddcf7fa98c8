//! Makes file names the way perf does: `NAME.YYYYMMDDhhmmsscc`, in local time.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::tz::TimeZone;

const HUNDREDTH_NS: u64 = 10_000_000;
const DIGITS: usize = 16;

pub struct Timestamps {
    stem: PathBuf,
    last_hundredths: u64,
}

impl Timestamps {
    pub fn after(stem: &Path) -> Self {
        Self { stem: stem.to_owned(), last_hundredths: 0 }
    }

    /// Returns a name for the time `wall_ns` that no file has, and that has not been returned before.
    pub fn next(&mut self, wall_ns: u64) -> PathBuf {
        self.last_hundredths = self.last_hundredths.max((wall_ns / HUNDREDTH_NS).saturating_sub(1));
        loop {
            self.last_hundredths += 1;
            let second = Timestamp::from_second((self.last_hundredths / 100) as i64);
            let local = second.unwrap_or_default().to_zoned_datetime(TimeZone::system());
            let suffix =
                format!("{}{:02}", local.strftime("%Y%m%d%H%M%S"), self.last_hundredths % 100);
            let name = self.stem.with_added_extension(suffix);
            if name.symlink_metadata().is_err() {
                return name;
            }
        }
    }

    /// Returns whether the path has the form of the names that [`Self::next`] returns.
    pub fn could_give(&self, path: &Path) -> bool {
        let suffix = path.extension().unwrap_or_default().as_encoded_bytes();
        path.with_extension("") == self.stem
            && suffix.len() == DIGITS
            && suffix.iter().all(u8::is_ascii_digit)
    }
}

/// Returns the latest of the incidents or rotated files in the folder.
pub fn newest_in(folder: &Path) -> Option<PathBuf> {
    let names = Timestamps::after(&folder.join("perf.data"));
    crate::host::entries_of(folder)
        .map(|entry| entry.path())
        .filter(|path| names.could_give(path))
        .max()
}
