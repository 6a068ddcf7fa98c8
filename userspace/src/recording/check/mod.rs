//! `perfweave check`: what is wrong with a recording, and whether `repair` can fix it.

mod faults;
mod samples;

use std::collections::BTreeMap;

use anyhow::Result;
pub use faults::{Fault, of_structure};
use serde::Serialize;

use super::read::file::SavedFile;
use super::read::omissions::Omissions;
use crate::events::perf_data::build_id::BuildIdEntry;
use crate::events::perf_data::features::id;

#[derive(Serialize)]
pub struct Report {
    pub incomplete: Omissions,
    pub samples: u64,
    pub lost: u64,
    pub unnamed_samples: u64,
    pub unmapped_samples: u64,
    pub findings: Vec<Fault>,
    /// The counts of the things in the file that perf 6.1 does not know, and that `repair` would leave out. They are
    /// not faults of the file.
    pub skipped: BTreeMap<String, u64>,
}

pub fn check(file: &SavedFile) -> Result<Report> {
    let mut examination = samples::examine(file)?;
    let listed = file.index.contents.features.get(&id::BUILD_ID).map_or(&[][..], Vec::as_slice);
    for entry in BuildIdEntry::parse_all(listed) {
        examination.audit.hit_without_inline_id.remove(&entry.path[..]);
    }
    let mut findings = of_structure(&file.index);
    findings.extend(faults::of_records(&file.index, &examination));
    Ok(Report {
        incomplete: file.index.omissions.clone(),
        samples: file.index.samples + file.index.damage.skipped_samples,
        lost: file.index.lost,
        unnamed_samples: examination.as_stored.unnamed_samples,
        unmapped_samples: examination.as_stored.unmapped_samples,
        findings,
        skipped: file.index.damage.foreign(),
    })
}
