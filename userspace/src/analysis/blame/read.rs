//! Reads a saved file into the report that `perfweave blame` prints.

use anyhow::Result;

use super::bottlenecks::{Bottleneck, Bottlenecks};
use super::edges::{Blame, Counted, Victim};
use crate::analysis::Filter;
use crate::analysis::extent::{Extent, ExtentFinder};
use crate::analysis::groups::Grouping;
use crate::recording::read::{BlindSpot, Coverage, Omissions, Opened};
use crate::timeline::replay::play_once;

pub struct BlameReport {
    pub grouping: Grouping,
    pub counted: Counted,
    /// The victims, starting with the one that was held up longest.
    pub victims: Vec<Victim>,
    /// The blocked time that no edge accounts for. It is zero unless blocks are counted.
    pub idle_ns: u64,
    /// The bottlenecks, with the costliest first. The list is empty unless blocks are counted.
    pub bottlenecks: Vec<Bottleneck>,
    /// Whether the filter selects any time at all.
    pub has_match: bool,
    pub extent: Extent,
    pub coverage: Coverage,
    pub omissions: Omissions,
}

impl BlameReport {
    pub fn read(
        file: &Opened,
        grouping: Grouping,
        filter: &Filter,
        counted: Counted,
    ) -> Result<Self> {
        let new_analyses = || {
            let bottlenecks = (counted != Counted::Waits).then(|| Bottlenecks::new(filter));
            (Blame::new(grouping, filter.clone(), counted), bottlenecks, ExtentFinder::new(filter))
        };
        let ((blame, bottlenecks, ExtentFinder { extent, has_match, .. }), coverage, omissions) =
            play_once(file, new_analyses)?;
        filter.check_against(coverage)?;
        grouping.check_against(coverage)?;
        Ok(Self {
            grouping,
            counted,
            idle_ns: blame.idle_ns(),
            victims: blame.into_victims(),
            bottlenecks: bottlenecks.map_or(Vec::new(), Bottlenecks::into_costliest_first),
            has_match,
            extent,
            coverage,
            omissions,
        })
    }

    pub fn blind_spots(&self, coverage: Coverage) -> Vec<BlindSpot> {
        let mut spots = coverage.blind_spots_for(self.counted != Counted::Waits);
        spots.extend(coverage.blind_spot_of_weights());
        spots
    }
}
