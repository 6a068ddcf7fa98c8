//! Stock perf, reading what a script recorded.

use std::process::{Command, Output};

use super::Run;

pub const VERSIONS: [&str; 3] = xtask::tools::PERF_VERSIONS;

/// A sample as `perf script` prints it.
#[derive(Debug, Default)]
pub struct Sample {
    pub comm: String,
    pub tid: u64,
    pub cpu: u64,
    pub time_ns: u64,
    pub event: String,
    /// A tracepoint's fields.
    pub payload: String,
    /// Innermost first, and one even without call chains.
    pub frames: Vec<Frame>,
}

#[derive(Debug)]
pub struct Frame {
    pub address: u64,
    pub symbol: String,
    pub file: String,
}

impl Sample {
    pub fn is_user(&self) -> bool {
        self.frames.first().is_some_and(|frame| frame.address >> 63 == 0)
    }

    /// Whether it is of a hardware or software event, and no tracepoint's.
    pub fn is_cpu_sample(&self) -> bool {
        !self.event.contains(':')
    }

    /// Whether it is one of those that the recorder's summary counts as scheduler events.
    pub fn is_scheduler_event(&self) -> bool {
        let name = self.event.strip_prefix("sched:sched_");
        matches!(name, Some("switch" | "waking" | "wakeup_new" | "migrate_task"))
    }

    pub fn has_frame(&self, symbol: &str) -> bool {
        self.frames.iter().any(|frame| frame.symbol == symbol)
    }

    /// The value after `name=`.
    pub fn field(&self, name: &str) -> &str {
        self.payload
            .split(' ')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
            .unwrap_or_default()
    }

    pub fn is(&self, event: &str, field: &str, value: u64) -> bool {
        self.event == event && self.field(field) == value.to_string()
    }
}

impl Run {
    pub fn try_perf(&self, version: &str, arguments: &str) -> Output {
        let mut perf = Command::new(xtask::tools::perf(version).unwrap());
        perf.args(arguments.split(' '))
            .current_dir(self.folder())
            .env("HOME", self.folder())
            .env("DEBUGINFOD_URLS", "");
        // perf would take a pipe here for its input.
        perf.stdin(std::fs::File::open("/dev/null").unwrap()).output().unwrap()
    }

    /// What perf prints. It may complain of nothing but a declared loss, or what was not recorded.
    pub fn perf(&self, version: &str, arguments: &str) -> String {
        let output = self.try_perf(version, arguments);
        let [printed, complaints] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let is_harmless = |line: &str| {
            let harmless = [
                "Warning:",
                "Processed ",
                "Check IO/CPU overload!",
                "No kallsyms or vmlinux",
                "unwind: target platform",
                "Samples of sched_switch event do not have",
                "Samples do not have callchains.",
            ];
            line.is_empty() || harmless.iter().any(|start| line.starts_with(start))
        };
        assert!(
            output.status.success() && complaints.lines().all(is_harmless),
            "perf {version} {arguments}: {}\n{complaints:.4000}",
            output.status
        );
        printed
    }

    pub fn samples(&self, version: &str) -> Vec<Sample> {
        self.samples_in(version, "perf.data")
    }

    /// There must be some.
    pub fn samples_in(&self, version: &str, file: &str) -> Vec<Sample> {
        let fields = "comm,tid,cpu,time,event,ip,sym,dso";
        // perf 7.3 takes this machine's kernel symbols for any kernel's, unless it is told otherwise.
        let cached =
            std::fs::read_dir(self.path(".debug/[kernel.kallsyms]")).into_iter().flatten().next();
        let cached = cached.filter(|_| version == "latest");
        let symbols = cached.map_or(String::new(), |entry| {
            format!(" --kallsyms {}/kallsyms", entry.unwrap().path().display())
        });
        let samples = parse(&self.perf(version, &format!("script --ns --no-inline -F hw:{fields} -F sw:{fields} -F trace:{fields},trace -i {file}{symbols}")));
        assert!(!samples.is_empty(), "perf {version} finds no sample in {file}");
        samples
    }

    /// The sum of the file's LOST records.
    pub fn lost(&self) -> u64 {
        let listing = self.perf("latest", "script --show-lost-events --comms - -F tid");
        listing
            .lines()
            .filter_map(|line| {
                line.split_once("PERF_RECORD_LOST lost ")?.1.trim().parse::<u64>().ok()
            })
            .sum()
    }
}

/// Lines that are neither a sample nor a frame come from a newline in a name.
fn parse(listing: &str) -> Vec<Sample> {
    let mut samples: Vec<Sample> = Vec::new();
    let mut name_so_far = String::new();
    for line in listing.lines() {
        if let (Some(frame), Some(sample)) =
            (line.strip_prefix('\t').and_then(parse_frame), samples.last_mut())
        {
            sample.frames.push(frame.1);
        } else if let Some(mut sample) = parse_sample(line) {
            sample.comm.insert_str(0, &std::mem::take(&mut name_so_far));
            samples.push(sample);
        } else if !line.is_empty() && line.trim().len() < 15 {
            name_so_far = format!("{}\n", line.trim());
        }
    }
    samples
}

fn parse_sample(line: &str) -> Option<Sample> {
    let (task, rest) = line.split_once(" [")?;
    let (comm, tid) = task.rsplit_once(' ')?;
    let (cpu, rest) = rest.split_once("] ")?;
    let (time, rest) = rest.split_once(": ")?;
    let (event, rest) = rest
        .trim_start()
        .split_once(": ")
        .or_else(|| Some((rest.trim().strip_suffix(':')?, "")))?;
    let (payload, frames) =
        parse_frame(rest).map_or((rest, Vec::new()), |(payload, frame)| (payload, vec![frame]));
    Some(Sample {
        comm: comm.trim().to_owned(),
        tid: tid.parse::<i64>().ok()? as u64,
        cpu: cpu.parse().ok()?,
        time_ns: time.trim().replace('.', "").parse().ok()?,
        event: event.to_owned(),
        payload: payload.trim().to_owned(),
        frames,
    })
}

/// `ADDRESS SYMBOL (FILE)` at the end of the text, and what precedes it.
fn parse_frame(text: &str) -> Option<(&str, Frame)> {
    let text = text.strip_suffix(')')?;
    let (rest, file) = text.strip_suffix(" (deleted)").unwrap_or(text).rsplit_once(" (")?;
    let (rest, symbol) = rest.rsplit_once(' ')?;
    let (before, address) = rest.rsplit_once(' ').unwrap_or(("", rest));
    Some((
        before,
        Frame {
            address: u64::from_str_radix(address, 16).ok()?,
            symbol: symbol.to_owned(),
            file: file.to_owned(),
        },
    ))
}
