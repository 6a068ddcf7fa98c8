//! Relates the filters of `watch` and `top` to the tasks and cgroups that this machine has now.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::capture::target::Target;
use crate::analysis::Filter;
use crate::events::name_pattern::CommPattern;
use crate::events::perf_data::record::TaskId;
use crate::host::cgroup::pids_within;
use crate::host::cgroup_target::{self, folders_matching};
use crate::host::process::Proc;
use crate::programs::uprobes::Scope;
use crate::text::{Printable, did_you_mean, say};

/// Fails if the filter names a task or a cgroup that this machine does not have. `cgroup_names` are the filter's
/// patterns as they were typed. A thread name that no thread has causes only a warning, since such a thread may yet
/// start.
pub fn check(filter: &Filter, cgroup_names: &[PathBuf]) -> Result<()> {
    Target::processes(filter.pids.iter().copied().collect())?;
    Target::threads(filter.tids.clone())?;
    for (name, pattern) in cgroup_names.iter().zip(&filter.cgroups) {
        ensure!(
                pattern.has_wildcard() || !folders_matching(pattern).is_empty(),
                "the cpu controller has no cgroup {}; {}",
                Printable::path(name),
                cgroup_target::question(name).unwrap_or(
                    "give -G a path that /proc/PID/cgroup shows, or the name of a pod, container or unit, ending in * if that is yet to start".to_owned()
                )
            );
    }
    warn_of_absent_names(&filter.comms);
    Ok(())
}

fn warn_of_absent_names(wanted: &[CommPattern]) {
    let Some(CommPattern { typed, .. }) = wanted.first() else { return };
    let proc = Proc::mounted();
    let of_process = |pid| proc.tids(pid).into_iter().map(move |tid| TaskId { pid, tid });
    let comms = proc.pids().into_iter().flat_map(of_process).filter_map(|task| proc.comm(task));
    let comms = Vec::from_iter(comms);
    if !comms.iter().any(|comm| wanted.iter().any(|pattern| pattern.matches(comm))) {
        let names = comms.iter().map(|comm| comm.bytes().to_vec());
        let question = did_you_mean::question(typed, names).map(|question| format!("; {question}"));
        say!(
            "perfweave: no thread is named {} yet{}",
            Printable(typed),
            question.unwrap_or_default()
        );
    }
}

/// Returns the processes whose binaries `--request` looks at.
pub fn scope_of(filter: &Filter) -> Scope {
    let folders = filter.cgroups.iter().flat_map(folders_matching);
    let family = Target::Processes(filter.pids.iter().copied().collect()).running_pids();
    let named = family.into_iter().chain(filter.tids.iter().copied());
    match named.chain(folders.flat_map(|folder| pids_within(&folder))).collect::<Vec<_>>() {
        pids if pids.is_empty() => Target::Everything.scope(),
        pids => Scope { pids, is_chosen: true },
    }
}
