//! Parses and prints sets of CPUs in the notation of the kernel and perf, as in `0-3,8`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// No kernel supports more CPUs than this.
pub const CPU_LIMIT: u32 = 8192;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(pub BTreeSet<u32>);

impl CpuSet {
    /// Returns one more than the highest CPU number, or zero for an empty set.
    pub fn span(&self) -> u32 {
        self.0.last().map_or(0, |last| last + 1)
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cpus = BTreeSet::new();
        for part in text.split(',').map(str::trim) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first > last => {
                    return Err(format!("'{part}' runs backwards; write {last}-{first}"));
                }
                (Ok(first), Ok(last)) if last < CPU_LIMIT => cpus.extend(first..=last),
                _ => {
                    return Err(format!(
                        "'{}' is no CPU or range of CPUs; write a list such as 0-3,8",
                        part.escape_debug()
                    ));
                }
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (mut cpus, mut separator) = (self.0.iter().copied().peekable(), "");
        while let Some(first) = cpus.next() {
            write!(out, "{}{first}", std::mem::replace(&mut separator, ","))?;
            if let Some(last) = (first + 1..).map_while(|next| cpus.next_if_eq(&next)).last() {
                write!(out, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!("8, 0 - 2,3,1".parse::<CpuSet>().unwrap().to_string(), "0-3,8");
        for bad in ["", "1,", "3-1", "-1", "a", "0-99999999"] {
            assert!(bad.parse::<CpuSet>().is_err(), "{bad}");
        }
    }
}
