//! How a report ends if its recording lacks something: what that is, and the command that would record it.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};

use super::perf_options::parse_with_levels;
use super::{record, terminal, watch};
use crate::saved::{BlindSpot, Opened};
use crate::text::{shell_word, sudo};

/// For a file of perf's, or one that does not say how it was made.
const USUAL_ARGUMENTS: &str = "record --full --duration 10s";
/// A longer command line is of no use to paste.
const BYTES_LIMIT: usize = 4096;
/// `--full` includes these options, or undoes them.
const REPLACED: [&str; 9] = [
    "call_graph",
    "frame_pointers",
    "full",
    "irq",
    "no_samples",
    "no_sched",
    "off_cpu",
    "off_cpu_thresh",
    "switch_events",
];

/// The command is one line, so that it can be pasted.
pub fn lines(spots: &[BlindSpot], file: &Opened) -> Vec<String> {
    let Some(sentence) = BlindSpot::sentence(spots) else { return Vec::new() };
    let command = full_command(file).map(|command| format!("To record that too: {command}"));
    [terminal::wrapped(&sentence)].into_iter().chain(command).collect()
}

pub fn print(out: &mut impl Write, spots: &[BlindSpot], file: &Opened) -> io::Result<()> {
    lines(spots, file).iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// The command that made the file, with `--full`. `None` if it had that, and so the kernel lacks the rest.
pub fn full_command(file: &Opened) -> Option<String> {
    // Only root can record, and root's own files are read under sudo.
    let sudo = if rustix::process::geteuid().is_root() { sudo() } else { "sudo " };
    let again = Some(file.command_line()).filter(|_| file.is_by_perfweave()).and_then(with_full);
    let (arguments, was_full) = again.unwrap_or((USUAL_ARGUMENTS.to_owned(), false));
    (!was_full).then(|| format!("{sudo}perfweave {arguments}"))
}

/// The arguments, and whether they ask for no more than those of `command_line` did.
pub(super) fn with_full(command_line: Vec<OsString>) -> Option<(String, bool)> {
    let bytes: usize = command_line.iter().map(|word| word.len() + 1).sum();
    (bytes <= BYTES_LIMIT).then_some(())?;
    let recorders = Command::new("perfweave")
        .args_override_self(true)
        .arg(Arg::new("verbose").short('v').long("verbose").action(ArgAction::SetTrue).global(true))
        .subcommand(record::Arguments::augment_args(Command::new("record")))
        .subcommand(watch::Arguments::augment_args(Command::new("watch")));
    let parse = |words: &[OsString]| recorders.clone().try_get_matches_from(words);
    let matches = parse_with_levels(command_line, parse).ok()?;
    let (name, given) = matches.subcommand()?;
    let all = recorders.find_subcommand(name)?.get_arguments();
    let (replaced, mut kept): (Vec<_>, Vec<_>) = all
        .filter(|option| {
            given.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        })
        .partition(|option| REPLACED.contains(&option.get_id().as_str()));
    let was_full =
        given.get_flag("full") && replaced.iter().all(|option| option.get_id() != "no_samples");
    kept.sort_by_key(|argument| argument.is_positional());
    let words = kept.into_iter().flat_map(|argument| spelt_out(argument, given));
    Some((Vec::from_iter([format!("{name} --full")].into_iter().chain(words)).join(" "), was_full))
}

fn spelt_out(argument: &Arg, given: &ArgMatches) -> Vec<String> {
    let occurrences = given.get_raw_occurrences(argument.get_id().as_str()).into_iter().flatten();
    let quoted = occurrences.map(|values| Vec::from_iter(values.map(|of| shell_word(of.as_ref()))));
    let Some(long) = argument.get_long().map(|long| format!("--{long}")) else {
        return ["--".to_owned()].into_iter().chain(quoted.flatten()).collect();
    };
    let name = argument.get_short().map_or(long.clone(), |short| format!("-{short}"));
    if matches!(argument.get_action(), ArgAction::SetTrue) {
        return vec![name];
    }
    let spell = |value: String| match &*value {
        // The reader of the pipe is not known.
        "-" => None,
        _ if argument.is_require_equals_set() || value.starts_with('-') => {
            Some(format!("{long}={value}"))
        }
        _ => Some(format!("{name} {value}")),
    };
    quoted.filter_map(|values| spell(values.join(","))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorders_own_options_stay_and_those_that_full_replaces_go() {
        let again = |typed: &str| with_full(typed.split(' ').map(OsString::from).collect());
        for (typed, expected) in [
            ("pw record", "record --full"),
            ("pw -v record -agn --duration=3s -o -", "record --full --duration 3s -a"),
            ("pw record -p 1,2 --no-sched -z6", "record --full -z --compression-level=6 -p 1,2"),
            ("pw record --off-cpu=5ms -N make -j8 a;b", "record --full -N -- make -j8 'a;b'"),
            ("pw record --request redis --call-graph fp", "record --full --request redis"),
            ("pw watch --comm a --irq --dir d --comm b", "watch --full --dir d --comm a --comm b"),
        ] {
            assert_eq!(again(typed), Some((expected.to_owned(), false)));
        }
        assert!(again("pw record --full").unwrap().1 && !again("pw record --full -n").unwrap().1);
        assert_eq!([again("pw record --help"), again("pw latency"), again("")], [None, None, None]);
    }
}
