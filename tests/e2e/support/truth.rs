//! Holds what perf says of each spin against where the workload says it was.

use super::Run;
use super::perf::{Frame, Sample, VERSIONS};

/// The workload reads the clock a little outside its loop.
const MARGIN_NS: u64 = 3_000_000;
/// A stall can stretch the way into the loop, or out of it, past any margin.
const ON_THE_WAY: [&str; 5] = ["spin", "outer_caller", "inner_caller", "end_spin", "now_ns"];

#[derive(Debug)]
pub struct Spin {
    pub tid: u64,
    start_ns: u64,
    end_ns: u64,
    pub symbol: String,
    pub comm: String,
}

impl Spin {
    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    /// Those taken in the loop. There must be some.
    pub fn samples<'a>(&self, all: &'a [Sample]) -> Vec<&'a Sample> {
        let during = self.start_ns + MARGIN_NS..self.end_ns - MARGIN_NS;
        let is_on_the_way =
            |frame: &Frame| ON_THE_WAY.contains(&&*frame.symbol) || frame.file.contains("/libc.so");
        let samples: Vec<_> = all
            .iter()
            .filter(|sample| sample.tid == self.tid && during.contains(&sample.time_ns))
            .filter(|sample| sample.is_user() && !is_on_the_way(&sample.frames[0]))
            .collect();
        assert!(samples.len() >= 10, "{} samples of {self:?}", samples.len());
        samples
    }

    /// Of all the thread's samples in user space, for a file on another clock than the workload's.
    pub fn share_resolved(&self, all: &[Sample]) -> f64 {
        let samples: Vec<_> =
            all.iter().filter(|sample| sample.tid == self.tid && sample.is_user()).collect();
        assert!(samples.len() >= 10, "{self:?}");
        samples.iter().filter(|sample| self.is_right(sample)).count() as f64 / samples.len() as f64
    }

    fn is_right(&self, sample: &Sample) -> bool {
        sample.comm == self.comm && sample.frames[0].symbol == self.symbol
    }

    /// At least 99% have the right name and symbol, and none has another file's symbol.
    #[track_caller]
    pub fn assert_resolved(&self, all: &[Sample], reader: &str) {
        let samples = self.samples(all);
        let (right, astray): (Vec<&Sample>, Vec<_>) =
            samples.iter().partition(|sample| self.is_right(sample));
        println!(
            "{reader}: {} of {} for {:?} in {}",
            right.len(),
            samples.len(),
            self.comm,
            self.symbol
        );
        assert!(
            right.len() >= 10 && astray.len() * 100 <= samples.len(),
            "{reader} has {} right for {self:?}, and {:?}",
            right.len(),
            astray.first()
        );
        let is_wrong = |sample: &&&Sample| sample.frames[0].symbol.starts_with("spin_");
        assert_eq!(
            astray.iter().find(is_wrong).map(|sample| &sample.frames[0].symbol),
            None,
            "{reader}, {self:?}"
        );
    }
}

impl Run {
    /// In the order that they ended.
    pub fn spins(&self) -> Vec<Spin> {
        let parse = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            let number = |index: usize| words[index].parse().unwrap();
            let comm = (0..words[4].len())
                .step_by(2)
                .map(|at| u8::from_str_radix(&words[4][at..at + 2], 16).unwrap());
            let comm = String::from_utf8_lossy(&comm.collect::<Vec<_>>()).into_owned();
            Spin {
                tid: number(0),
                start_ns: number(1),
                end_ns: number(2),
                symbol: words[3].to_owned(),
                comm,
            }
        };
        self.text("truth").lines().map(parse).collect()
    }

    /// There were `count` spins, and every perf resolves them all.
    #[track_caller]
    pub fn assert_spins_resolved(&self, count: usize) {
        self.assert_spins_resolved_in("perf.data", count);
    }

    #[track_caller]
    pub fn assert_spins_resolved_in(&self, file: &str, count: usize) {
        let spins = self.spins();
        assert_eq!(spins.len(), count);
        for version in VERSIONS {
            let samples = self.samples_in(version, file);
            spins
                .iter()
                .for_each(|spin| spin.assert_resolved(&samples, &format!("perf {version}")));
        }
    }
}
