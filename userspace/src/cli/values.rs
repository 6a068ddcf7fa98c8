//! Parses the values of options, such as times, sizes and addresses, as people type them.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::analysis::groups::Grouping;
use crate::host::sysctl;
use crate::live::capture::sampling::{CallGraph, HIGHEST_RATE, STACK_BYTES_LIMIT};
use crate::live::record::Limit;

const RING_BYTES_LIMIT: u64 = 1 << 30;

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = duration_or_zero(text)?;
    if duration.is_zero() { Err("it must be longer than zero".to_owned()) } else { Ok(duration) }
}

pub fn duration_or_zero(text: &str) -> Result<Duration, String> {
    let text = &with_whole_part(text);
    match text.parse::<f64>() {
        Ok(0.0) => Ok(Duration::ZERO),
        Ok(number) if number > 0.0 => Err(format!("it has no unit; write {text}s or {text}ms")),
        _ if text.ends_with('M') => {
            Err("M could be minutes or months; write m for minutes".to_owned())
        }
        _ => humantime::parse_duration(text)
            .map_err(|_| "write a time such as 500ms, 1.5s or 2m".to_owned()),
    }
}

/// Drops a leading `+`, and puts a zero before a leading point. The crates that parse times and sizes take no sign, and
/// need a digit before the point.
fn with_whole_part(text: &str) -> String {
    let text = text.trim().trim_start_matches('+');
    format!("{}{text}", if text.starts_with('.') { "0" } else { "" })
}

pub fn bytes(text: &str) -> Result<u64, String> {
    match size(text) {
        Some(bytes @ 1..) => Ok(bytes),
        None if text.trim().parse::<f64>().is_ok_and(|number| number > 0.0) => {
            Err(format!("it has no unit; write {0}M, {0}G or {0}B", text.trim()))
        }
        _ => Err("write a size above zero, such as 64M or 1.5GiB".to_owned()),
    }
}

/// Parses the value of `--switch-output`. As in perf, `m` is minutes and `M` is mebibytes.
pub fn switch_limit(text: &str) -> Result<Limit, String> {
    const LEAST_TIME: Duration = Duration::from_millis(50);
    /// The smallest size limit. Finishing a file causes events, which must not be enough to fill the next file.
    const LEAST_BYTES: u64 = 16 << 10;
    match (text.trim(), duration(text), size(text)) {
        ("signal", ..) => Ok(Limit::None),
        (_, Ok(time), _) if time < LEAST_TIME => Err("a file lasts at least 50ms".to_owned()),
        (_, Ok(time), _) => Ok(Limit::Time(time)),
        (_, _, Some(bytes @ LEAST_BYTES..)) => Ok(Limit::Bytes(bytes)),
        (_, _, Some(_)) => Err("a file takes at least 16K".to_owned()),
        _ => Err("write signal, a size such as 100M, or a time such as 30s or 5m".to_owned()),
    }
}

/// Parses an address to listen on. A bare port, also written as `:PORT`, is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let local = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse();
    local.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()).map_err(
        |_| "write a port such as 9464, or an address such as 0.0.0.0:9464 or [::]:9464".to_owned(),
    )
}

/// Parses a size with a unit. K, M and G are powers of 1024, as in perf.
fn size(text: &str) -> Option<u64> {
    let text = &with_whole_part(text);
    // The `parse_size` crate would take a bare number as bytes, so the filter insists on a unit.
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()
        .filter(|_| text.ends_with(char::is_alphabetic))
}

/// Parses a number of pages or a size with a unit, and returns the bytes, rounded up to a power of two.
pub fn ring_bytes(text: &str) -> Result<usize, String> {
    let page_bytes = rustix::param::page_size() as u64;
    let bytes = text
        .trim()
        .parse::<u64>()
        .ok()
        .map(|pages| pages.saturating_mul(page_bytes))
        .or_else(|| size(text));
    match bytes {
        Some(bytes @ 1..=RING_BYTES_LIMIT) => {
            Ok(bytes.max(page_bytes).next_power_of_two() as usize)
        }
        Some(_) => Err("a ring takes from one page to 1 GiB".to_owned()),
        None => Err("write a number of pages, or a size such as 16M".to_owned()),
    }
}

pub fn hertz(text: &str) -> Result<u64, String> {
    match text.trim() {
        "max" => sysctl(HIGHEST_RATE).ok_or(format!("cannot read {HIGHEST_RATE}; write a number")),
        _ => positive(text).map_err(|problem| problem + ", or max"),
    }
}

/// Parses the threshold of `--off-cpu` as perf does: a number is in milliseconds unless it has a unit.
pub fn milliseconds(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<u64>() {
        Ok(ms) => Ok(Duration::from_millis(ms).max(Duration::from_nanos(1))),
        Err(_) => duration(text),
    }
}

/// Parses the value of `--call-graph`. Returns the method and how many frames to keep, which is zero for as many as the
/// kernel allows.
pub fn call_graph(text: &str) -> Result<(CallGraph, u16), String> {
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    match words[..] {
        ["fp", frames] | ["fp", frames, "defer"] | ["fp", "defer", frames] if frames != "defer" => {
            let method =
                if words.len() == 2 { CallGraph::FramePointers } else { CallGraph::Deferred };
            Ok((method, positive(frames).map_err(|_| "write fp,defer or fp,FRAMES".to_owned())?))
        }
        _ => Ok((call_graph_method(&words)?, 0)),
    }
}

fn call_graph_method(words: &[&str]) -> Result<CallGraph, String> {
    const DWARF_STACK_BYTES: u32 = 8192;
    let stack_bytes = |text: &str| match text.parse::<u32>() {
        Ok(bytes @ 1..=STACK_BYTES_LIMIT) => Ok(bytes.next_multiple_of(8)),
        _ => Err("the stack's size is in bytes, from 8 to 65528".to_owned()),
    };
    match words {
        ["fp"] => Ok(CallGraph::FramePointers),
        ["fp", "defer"] => Ok(CallGraph::Deferred),
        ["dwarf"] => Ok(CallGraph::Dwarf { stack_bytes: DWARF_STACK_BYTES }),
        ["dwarf", bytes] => Ok(CallGraph::Dwarf { stack_bytes: stack_bytes(bytes)? }),
        ["unwind"] => Ok(CallGraph::UNWIND),
        ["unwind", bytes] => Ok(CallGraph::Unwind { stack_bytes: stack_bytes(bytes)? }),
        _ => Err("choose fp, fp,defer, unwind, unwind,BYTES, dwarf or dwarf,BYTES".to_owned()),
    }
}

/// Parses `--call-graph` for `watch`, which keeps its samples in memory and so takes only the methods whose samples are
/// small.
pub fn call_graph_to_watch(text: &str) -> Result<CallGraph, String> {
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    match words[..] {
        ["fp"] | ["unwind"] | ["unwind", _] => call_graph_method(&words),
        _ => Err("choose fp, unwind or unwind,BYTES".to_owned()),
    }
}

/// Parses `START,STOP` in seconds, as perf prints times, into nanoseconds.
pub fn time_span(text: &str) -> Result<Range<u64>, String> {
    let nanoseconds = |seconds: &str, if_empty| {
        let (whole, fraction) = seconds.trim().split_once('.').unwrap_or((seconds.trim(), ""));
        if seconds.trim().is_empty() {
            Some(if_empty)
        } else {
            format!("{whole}{fraction:0<9.9}").parse().ok()
        }
    };
    match text
        .split_once(',')
        .and_then(|(start, stop)| Some(nanoseconds(start, 0)?..nanoseconds(stop, u64::MAX)?))
    {
        Some(span) if span.is_empty() => Err("it stops before it starts".to_owned()),
        Some(span) => Ok(span),
        None => {
            Err("write two times in seconds, as in 1236.1,1236.25; either may be left out"
                .to_owned())
        }
    }
}

/// Returns a parser of `--by` for a command that takes only the groupings in `names`.
pub fn grouping(names: &[&'static str]) -> impl TypedValueParser<Value = Grouping> {
    PossibleValuesParser::new(names).try_map(|name| Grouping::from_str(&name, false))
}

pub const BY_NAME: &str = "to choose processes by name, write -p \"$(pgrep -d, NAME)\"";

/// Parses the id of a process or a thread.
pub fn id(text: &str) -> Result<u32, String> {
    positive(text).map_err(|problem| format!("{problem}; {BY_NAME}"))
}

/// Parses a whole number above zero, such as a rate, a period or a count.
pub fn positive<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let number = text.trim().parse::<i64>().ok().filter(|&number| number > 0);
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| "write a whole number above zero".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(
            ["10ms", "10 ms", "1.5s", ".2s", "+.5m"]
                .map(|text| duration(text).unwrap().as_millis()),
            [10, 10, 1500, 200, 30_000]
        );
        assert!(duration("3").unwrap_err().contains("3s"));
        assert!(duration("0s").is_err() && duration("-1s").is_err());
    }

    #[test]
    fn time_spans_keep_every_nanosecond() {
        assert_eq!(
            time_span("123456789.000000001, 123456789.5"),
            Ok(123_456_789_000_000_001..123_456_789_500_000_000)
        );
        assert_eq!(time_span("2,"), Ok(2_000_000_000..u64::MAX));
        assert!(["2", "3,2", "1s,2s"].iter().all(|text| time_span(text).is_err()));
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_the_reason() {
        assert!(duration("5M").unwrap_err().contains("minutes or months"));
        assert!(bytes("64").unwrap_err().contains("no unit"));
        assert_eq!(
            ["64M", "64MiB", "64 mb", "+64M", ".0625G"].map(|text| bytes(text).unwrap()),
            [64 << 20; 5]
        );
        let limits = ["5m", "5M"].map(|text| switch_limit(text).unwrap());
        assert_eq!(limits, [Limit::Time(Duration::from_secs(300)), Limit::Bytes(5 << 20)]);
        assert!(["5", "1ms", "1K"].iter().all(|text| switch_limit(text).is_err()));
    }

    #[test]
    fn a_bare_port_is_on_loopback() {
        assert!(
            ["9464", ":9464", "localhost:9464"]
                .iter()
                .all(|text| address(text).unwrap().ip().is_loopback())
        );
        assert!(address("[::]:9464").unwrap().ip().is_unspecified() && address("99999").is_err());
    }

    #[test]
    fn ring_sizes_round_up() {
        let page_bytes = rustix::param::page_size();
        assert_eq!(
            ["3", "64M", "1.5 MiB"].map(|text| ring_bytes(text).unwrap()),
            [4 * page_bytes, 64 << 20, 2 << 20]
        );
        assert!(["0", "2G", "-1M", "M", "1X"].iter().all(|text| ring_bytes(text).is_err()));
    }
}
