//! Builds the command that a report suggests running next. The command consists only of perfweave's own options and of
//! quoted names, and works as printed.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::analysis::Filter;
use crate::analysis::explain::{ExplainedDelay, Subject};
use crate::analysis::groups::Grouping;
use crate::events::cgroup_pattern::{CgroupPattern, spelling};
use crate::events::cpus::CpuSet;
use crate::events::name_pattern::CommPattern;
use crate::text::{input_option, shell_word, sudo};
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
pub fn options(filter: &Filter) -> String {
    words(&arguments(filter))
}

/// Quotes arguments for a shell, each preceded by a space.
pub fn words(arguments: &[Vec<u8>]) -> String {
    arguments.iter().map(|argument| format!(" {}", shell_word(argument))).collect()
}

/// Returns an option and its value. They are one argument if the value could be taken for an option.
fn option(name: &str, value: impl AsRef<[u8]>) -> Vec<Vec<u8>> {
    match (name.as_bytes(), value.as_ref()) {
        (name, value @ [b'-', _, ..]) => vec![[name, b"=", value].concat()],
        (name, value) => vec![name.into(), value.into()],
    }
}

fn time_span(span: &Range<u64>) -> String {
    let seconds = |ns: u64| match ns {
        0 | u64::MAX => String::new(),
        _ => format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
    };
    format!("{},{}", seconds(span.start), seconds(span.end))
}

fn arguments(Filter { pids, tids, comms, cgroups, cpus, window }: &Filter) -> Vec<Vec<u8>> {
    let ids = |name, ids: Vec<String>| (!ids.is_empty()).then(|| option(name, ids.join(",")));
    let mut options = Vec::from_iter(ids("-p", pids.iter().map(u32::to_string).collect()));
    options.extend(ids("-t", tids.iter().map(u32::to_string).collect()));
    options.extend(comms.iter().map(|comm| option("--comm", &comm.typed)));
    options.extend(cgroups.iter().map(|pattern| option("-G", &pattern.typed)));
    options.extend(cpus.as_ref().map(|cpus| option("-C", cpus.to_string())));
    options
        .extend((*window != Filter::default().window).then(|| option("--time", time_span(window))));
    options.dedup();
    options.concat()
}

/// The recording that a suggested command is to read, and where its binaries were copied unless that is the usual place.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub input: &'a Path,
    pub buildid_dir: Option<&'a Path>,
}

/// Returns the arguments of the command that explains a finding's example in full.
pub fn for_example(example: &ExplainedDelay, source: Source) -> Vec<Vec<u8>> {
    // Round times are easier to read. This unit is a tenth to a hundredth of the example's length.
    let unit_ns = 10_u64.pow(example.duration_ns().max(10).ilog10() - 1);
    let Range { start, end } = example.span;
    let middle_ns = start.midpoint(end) / unit_ns * unit_ns;
    let moment = option("--time", time_span(&(middle_ns..middle_ns.saturating_add(unit_ns))));
    let (command, when): (&[&str], _) = match example.subject {
        Subject::Span => (
            &["explain"],
            option(
                "--span",
                time_span(&(start / 1000 * 1000..end.div_ceil(1000).saturating_mul(1000))),
            ),
        ),
        Subject::Request => (&["requests"], [moment, option("--worst", "2")].concat()),
        Subject::Wait => (&["explain"], moment),
        Subject::Stall | Subject::Idle | Subject::Undecided => (&["explain", "--blocked"], moment),
    };
    let path = |name, path: &Path| option(name, path.as_os_str().as_bytes());
    let mut all = Vec::from_iter(command.iter().map(|word| word.as_bytes().to_vec()));
    all.extend(option("-t", example.thread.tid.to_string()).into_iter().chain(when));
    all.extend(
        Some(source.input)
            .filter(|&input| input != "perf.data")
            .into_iter()
            .flat_map(|input| path("-i", input)),
    );
    all.extend(source.buildid_dir.into_iter().flat_map(|folder| path("--buildid-dir", folder)));
    all
}
