//! Builds the command that a report suggests running next. The command consists only of perfweave's own options and of
//! quoted names, and works as printed.

use std::io::{self, Write};
use std::path::Path;

use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::events::cgroup_pattern::{CgroupPattern, spelling};
use crate::events::cpus::CpuSet;
use crate::events::name_pattern::CommPattern;
use crate::text::{input_option, option, sudo};
use crate::timeline::Thread;

/// Returns whether another command could read the input. A pipe, standard input or a descriptor's path is gone once it
/// has been read.
pub fn can_be_read_again(input: &Path) -> bool {
    input != "-" && !input.starts_with("/dev") && (input.is_file() || input.is_dir())
        || input.starts_with("/dev/shm")
}

/// Returns a copy of `filter` that selects only the group of the thread `of`, or only `cpu` when grouping by CPU.
pub fn narrowed(filter: &Filter, grouping: Grouping, of: &Thread, cpu: u32) -> Filter {
    let mut filter = filter.clone();
    match (grouping, of.cgroup.as_deref()) {
        (Grouping::Thread, _) => filter.tids = vec![of.tid],
        (Grouping::Process, _) if let Some(pid) = of.pid => filter.pids = [pid].into(),
        (Grouping::Process, _) => filter.tids = vec![of.tid],
        (Grouping::Cpu, _) => filter.cpus = Some(CpuSet([cpu].into())),
        (Grouping::Comm, _) => filter.comms = vec![CommPattern::literal(of.comm.bytes())],
        (Grouping::Cgroup, Some(cgroup)) if cgroup.path != b"/" => {
            let names = [&cgroup.namespace[..], &cgroup.pod, &cgroup.container];
            // Only a system unit is selected by its name, because each user may have a unit of the same name.
            let unit = cgroup.unit().filter(|_| cgroup.path.starts_with(b"/system.slice/"));
            let unit_or_path = unit.map_or(&cgroup.path[..], |(_, from_unit)| from_unit);
            filter.cgroups = vec![CgroupPattern::new(&spelling(unit_or_path, names), Vec::new())];
        }
        (Grouping::Cgroup, _) => {}
    }
    filter
}

/// Prints the `Next:` line, unless the input cannot be read again.
pub fn print(out: &mut impl Write, command: &str, input: &Path, filter: &Filter) -> io::Result<()> {
    if can_be_read_again(input) {
        writeln!(
            out,
            "Next: {}perfweave {command}{}{}",
            sudo(),
            input_option(input),
            options(filter)
        )?;
    }
    Ok(())
}

/// Returns the command-line options that produce the filter, each preceded by a space.
fn options(Filter { pids, tids, comms, cgroups, cpus, window }: &Filter) -> String {
    let ids =
        |name, ids: Vec<String>| (!ids.is_empty()).then(|| format!(" {name} {}", ids.join(",")));
    let seconds = |ns: u64| match ns {
        0 | u64::MAX => String::new(),
        _ => format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
    };
    let time = (*window != Filter::default().window)
        .then(|| format!(" --time {},{}", seconds(window.start), seconds(window.end)));
    let mut words = Vec::from_iter(ids("-p", pids.iter().map(u32::to_string).collect()));
    words.extend(ids("-t", tids.iter().map(u32::to_string).collect()));
    words.extend(comms.iter().map(|comm| option("--comm", &comm.typed)));
    words.extend(cgroups.iter().map(|pattern| option("-G", &pattern.typed)));
    words.extend(cpus.as_ref().map(|cpus| format!(" -C {cpus}")).into_iter().chain(time));
    words.dedup();
    words.concat()
}
