//! Prints a summary of what `repair` did.

use std::path::Path;

use indicatif::HumanBytes;

use super::check::listed;
use crate::events::perf_data::attr::Attr;
use crate::recording::check::of_structure;
use crate::recording::read::SavedFile;
use crate::recording::repair::Repaired;
use crate::text::{Printable, count, say};

/// Writes the summary to standard error, because the repaired file may go to standard output.
pub fn say_summary(
    output: &Path,
    was_unwound: bool,
    file: &SavedFile,
    &Repaired { bytes, repairs, merges, ref formats, stacks }: &Repaired,
) {
    say!(
        "Wrote {} to {} ({})",
        count(file.index.samples, "sample"),
        Printable::path(output),
        HumanBytes(bytes)
    );
    for finding in
        of_structure(&file.index).iter().filter(|finding| finding.kind != "missing_formats")
    {
        let verb = if matches!(finding.kind, "damaged_bytes" | "stray_bytes" | "damaged_records") {
            "Dropped"
        } else {
            "Mended"
        };
        say!("  {verb}: {}", finding.message);
    }
    let both = |names, mappings| {
        (names + mappings > 0)
            .then(|| format!("{} and {}", count(names, "name"), count(mappings, "mapping")))
    };
    let some = |number, noun, rest| (number > 0).then(|| format!("{}{rest}", count(number, noun)));
    let lines = [
        ("Restored", some(formats.from_donors, "tracepoint format", " from a donor")),
        ("Restored", some(formats.from_kernel, "tracepoint format", " from the running kernel")),
        (
            "Observed",
            both(
                repairs.names - repairs.inferred_names,
                repairs.mappings - repairs.inferred_mappings,
            ),
        ),
        ("Inferred", both(repairs.inferred_names, repairs.inferred_mappings)),
        ("Merged", some(merges.merged, "deferred call chain", "")),
        ("Kept", some(merges.unmatched_samples, "sample", " without user frames")),
        (
            "Left out for perf 6.1",
            Some(listed(&file.index.damage.foreign())).filter(|list| !list.is_empty()),
        ),
        (
            "Still unknown",
            some(
                formats.unknown,
                "tracepoint format",
                "; run as root on the machine that recorded, or use --from",
            ),
        ),
        ("Still unknown", some(repairs.unnamed_samples, "sample", " without a name")),
        ("Still unknown", some(repairs.unmapped_samples, "sample", " without a mapping")),
    ];
    for (label, text) in lines.into_iter().filter_map(|(label, text)| Some((label, text?))) {
        say!("  {label}: {text}");
    }
    stacks.lines("").iter().for_each(|line| say!("{line}"));
    for path in file.finder.unfound_binaries() {
        say!(
            "  Not found, so its frames end the chains: {}; keep the input, and give --buildid-dir",
            Printable(&path)
        );
    }
    if !was_unwound && file.index.attrs().iter().any(Attr::carries_user_stack) {
        say!("  Kept: the samples' copies of stacks; --unwind turns them into call chains");
    }
}
