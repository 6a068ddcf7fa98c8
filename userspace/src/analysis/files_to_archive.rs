//! Finds the binaries and debug files that an archive needs, by naming every frame of every sample.

use anyhow::Result;

use crate::events::Sampled;
use crate::programs::symbols::{Detail, Symbols};
use crate::recording::read::SavedFile;
use crate::timeline::Observer;
use crate::timeline::replay::Replay;

/// An observer that names every frame, so that each file that a report could need is looked for.
struct EveryFrame(Symbols);

impl Observer for EveryFrame {
    fn sample(&mut self, sampled: &Sampled) {
        self.0.stack(sampled);
    }
}

/// Makes the file's finder look for each binary and debug file that a report could need.
pub fn name_every_frame(file: &SavedFile) -> Result<Symbols> {
    let symbols = Symbols::new(&file.index.kernel, file.finder.clone(), Detail::Lines);
    Ok(Replay::new(file).play_every_sample("Searching", EveryFrame(symbols))?.0)
}
