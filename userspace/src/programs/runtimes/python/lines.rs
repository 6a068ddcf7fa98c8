//! Reads a code object's table of lines, whose format changed in 3.10 and again in 3.11.

/// The lines of one function.
pub struct Lines {
    /// The offset in bytes at which each run of instructions ends, and the run's line or zero.
    runs: Vec<(u32, u32)>,
}

impl Lines {
    /// Reads as much of `table` as is sound. `minor` is the release, as in 12 for 3.12.
    pub fn read(minor: u8, table: &[u8], first_line: u32) -> Self {
        let (mut lines, mut line) = (Self { runs: Vec::new() }, first_line);
        let pairs = table.as_chunks().0.iter().map(|&[bytes, step]| (bytes.into(), step as i8));
        match minor {
            ..=9 => {
                for (bytes, step) in pairs {
                    lines.add(bytes, line);
                    line = line.wrapping_add_signed(step.into());
                }
                // The last line has no length, so it is known to last only if the table was not cut.
                if table.len() < perfweave_abi::runtime::TABLE_BYTES / 2 {
                    lines.add(u32::MAX, line);
                }
            }
            10 => pairs.for_each(|(bytes, step)| match step {
                i8::MIN => lines.add(bytes, 0),
                _ => {
                    line = line.wrapping_add_signed(step.into());
                    lines.add(bytes, line);
                }
            }),
            // An entry begins with the only byte that has its top bit set.
            _ => {
                _ = table.chunk_by(|_, next| next & 0x80 == 0).try_for_each(|entry| {
                    let (form, bytes) = (entry[0] >> 3 & 15, 2 * (u32::from(entry[0] & 7) + 1));
                    line = line.wrapping_add_signed(match form {
                        10..=12 => i32::from(form) - 10,
                        13 | 14 => signed_number(&entry[1..])?,
                        _ => 0,
                    });
                    lines.add(bytes, if form == 15 { 0 } else { line });
                    Some(())
                })
            }
        }
        lines.runs.shrink_to_fit();
        lines
    }

    fn add(&mut self, bytes: u32, line: u32) {
        let start = self.runs.last().map_or(0, |&(end, _)| end);
        self.runs.pop_if(|(_, last)| *last == line);
        self.runs.push((start.saturating_add(bytes), line));
    }

    /// Returns the line of the instruction that lies `offset` bytes into the code.
    pub fn at(&self, offset: u32) -> Option<u32> {
        let (_, line) = self.runs.get(self.runs.partition_point(|&(end, _)| end <= offset))?;
        Some(*line).filter(|&line| line != 0)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }
}

/// Reads a number that has six bits in each byte, the lowest first, and its sign in the lowest bit of all.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let number =
        bytes[..=last].iter().rfold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
    Some(if number & 1 == 1 { -(number >> 1) } else { number >> 1 })
}
