//! Describes the recording's target at the start of each file, so that `report` knows whose time matters.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::options::Options;
use crate::events::perfweave_events::{self, Fact};
use crate::events::{Body, Event, TargetKind};
use crate::host::cgroup::pids_within;
use crate::host::process::Proc;
use crate::host::sys::descriptor_path;
use crate::live::capture::target::Target;
use crate::recording::pipeline::Sink;
use crate::recording::pipeline::task_table::TaskTable;
use crate::text::file_name;

pub struct TargetList {
    /// The targets that the user has named.
    named: Vec<perfweave_events::Target>,
    /// The folder of the target's cgroup. The cgroups of a file's tasks may be those of another hierarchy, so the
    /// cgroup's processes are listed too.
    cgroup_folder: Option<PathBuf>,
}

fn target(kind: TargetKind, id: u32, name: &[u8]) -> perfweave_events::Target {
    perfweave_events::Target { name: name.into(), path: Vec::new(), id, kind }
}

impl TargetList {
    pub fn new(options: &Options) -> Self {
        let task = |kind, tid| {
            let proc = Proc::mounted();
            let comm = proc.task(tid).and_then(|task| proc.comm(task));
            target(kind, tid, comm.as_ref().map_or(&[], |comm| comm.bytes()))
        };
        let named = match &options.capture.target {
            Target::Everything => Vec::new(),
            Target::Processes(pids) => {
                pids.iter().map(|&pid| task(TargetKind::Process, pid)).collect()
            }
            Target::Threads(tids) => {
                tids.iter().map(|&tid| task(TargetKind::Thread, tid)).collect()
            }
            Target::Command => {
                let program = options.command.first().map_or(&[][..], |word| word.as_bytes());
                vec![target(TargetKind::Command, std::process::id(), file_name(program))]
            }
            Target::Cgroup(cgroup) => {
                let folder = descriptor_path(&cgroup.folder);
                let path = folder.read_link().ok().and_then(|real| cgroup.hierarchy.path(&real));
                let named = target(TargetKind::Cgroup, 0, cgroup.name.as_os_str().as_bytes());
                let named =
                    vec![perfweave_events::Target { path: path.unwrap_or_default(), ..named }];
                return Self { named, cgroup_folder: Some(folder) };
            }
        };
        Self { named, cgroup_folder: None }
    }

    /// Gives a new file the named targets, and the processes that they have by now.
    pub fn write(&self, time_ns: u64, file: &mut impl Sink) {
        let is_ancestor = |kind| matches!(kind, TargetKind::Process | TargetKind::Command);
        let ancestors = self.named.iter().filter(|target| is_ancestor(target.kind));
        let ancestors = Vec::from_iter(ancestors.map(|target| target.id));
        let members = match &self.cgroup_folder {
            Some(folder) => pids_within(folder),
            None if ancestors.is_empty() => Vec::new(),
            None => Proc::mounted().with_descendants(&ancestors).split_off(ancestors.len()),
        };
        let unnamed = |pid| target(TargetKind::Process, pid, b"");
        for target in self.named.iter().cloned().chain(members.into_iter().map(unnamed)) {
            let body = Body::Fact(Fact::Target(Arc::new(target)));
            file.accept(Event { time_ns, cpu: 0, body }, &TaskTable::default());
        }
    }
}
