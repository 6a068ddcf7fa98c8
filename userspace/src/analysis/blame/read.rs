//! The report on a saved file.

use anyhow::Result;

use super::bottlenecks::{Bottleneck, Bottlenecks};
use super::edges::{Blame, Counted, Victim};
use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::analysis::latency::Extent;
use crate::recording::read::samples::SampleVisitor;
use crate::recording::read::{BlindSpot, Coverage, Omissions, Opened};
use crate::timeline::replay::play_once;
use crate::timeline::{Interval, Observer, SwitchIn};

pub struct BlameReport {
    pub grouping: Grouping,
    pub counted: Counted,
    /// The one that was held up longest first.
    pub victims: Vec<Victim>,
    /// The blocked time that no edge has, where blocks count.
    pub idle_ns: u64,
    /// The costliest first. Empty unless blocks count.
    pub bottlenecks: Vec<Bottleneck>,
    /// Whether the filter selects any time at all.
    pub has_match: bool,
    pub extent: Extent,
    pub coverage: Coverage,
    pub omissions: Omissions,
}

struct Views<'a> {
    filter: &'a Filter,
    blame: Blame,
    bottlenecks: Option<Bottlenecks<'a>>,
    has_match: bool,
    extent: Extent,
}

impl BlameReport {
    pub fn read(
        file: &Opened,
        grouping: Grouping,
        filter: &Filter,
        counted: Counted,
    ) -> Result<Self> {
        let new_views = || Views {
            filter,
            blame: Blame::new(grouping, filter.clone(), counted),
            bottlenecks: (counted != Counted::Waits).then(|| Bottlenecks::new(filter)),
            has_match: false,
            extent: Extent::default(),
        };
        let (Views { blame, bottlenecks, has_match, extent, .. }, coverage, omissions) =
            play_once(file, new_views)?;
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

impl SampleVisitor for Views<'_> {}

impl Observer for Views<'_> {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.extent.add(interval, self.filter);
        self.has_match = self.has_match || self.filter.select(interval).is_some();
        self.blame.interval(interval);
        if let Some(bottlenecks) = &mut self.bottlenecks {
            bottlenecks.add(interval);
        }
    }

    #[inline(always)]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.extent.note_cpu(switch_in.cpu);
    }
}
