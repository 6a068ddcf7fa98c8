//! Prepares the page's picture of who held up whom.

use serde::Serialize;

use crate::analysis::Filter;
use crate::analysis::blame::{BlameByGroupings, Bottlenecks, Counted, Victim};
use crate::analysis::groups::Grouping;
use crate::recording::read::Coverage;
use crate::text::{duration, shortened};
use crate::timeline::{Observer, ObserverSet, describe};
use crate::views::text::blame::Reason;
use crate::views::text::{blame as text, rows};

const VICTIMS_SHOWN: usize = 8;
const REASONS_SHOWN: usize = 4;
/// A victim whose time is less than the first victim's divided by this number would be too thin to see.
const LEAST_SHARE_DIVISOR: u64 = 100;
const GROUPINGS: [(Grouping, &str); 3] =
    [(Grouping::Cgroup, "By cgroup"), (Grouping::Comm, "By name"), (Grouping::Thread, "By thread")];

#[derive(Serialize)]
pub struct BlameData {
    /// There is a picture for each grouping that applies. The page opens with the first.
    pictures: Vec<Picture>,
    bottleneck: Option<String>,
}

#[derive(Serialize)]
struct Picture {
    id: String,
    title: &'static str,
    victims: Vec<VictimData>,
}

#[derive(Serialize)]
struct VictimData {
    name: String,
    reasons: Vec<Reason>,
}

pub struct BlameViews<'a> {
    blames: BlameByGroupings,
    bottlenecks: Option<Bottlenecks<'a>>,
}

impl<'a> BlameViews<'a> {
    pub fn new(filter: &'a Filter, counts_stalls: bool) -> Self {
        let counted = if counts_stalls { Counted::WaitsAndStalls } else { Counted::Waits };
        let blames =
            BlameByGroupings::new(&GROUPINGS.map(|(grouping, _)| grouping), filter, counted);
        Self { blames, bottlenecks: counts_stalls.then(|| Bottlenecks::new(filter)) }
    }

    pub fn finish(self, coverage: Coverage) -> BlameData {
        let picture = |(victims, (grouping, title)): (Vec<Victim>, (Grouping, _))| {
            let least_ns = victims.first()?.ns / LEAST_SHARE_DIVISOR;
            let shown = victims.iter().take(VICTIMS_SHOWN).filter(|victim| victim.ns >= least_ns);
            let victims: Vec<_> = shown.map(|victim| victim_data(victim, grouping)).collect();
            grouping.check_against(coverage).ok().map(|()| Picture {
                id: grouping.title().to_lowercase(),
                title,
                victims,
            })
        };
        let mut pictures: Vec<_> =
            self.blames.into_victims().zip(GROUPINGS).filter_map(picture).collect();
        // If every victim is in the root cgroup, names say more, so the picture by cgroup goes last.
        pictures.sort_by_key(|picture| {
            picture.victims.len() == 1 && picture.victims[0].name == describe::ROOT_CGROUP
        });
        let worst = self.bottlenecks.and_then(|all| all.into_costliest_first().into_iter().next());
        let sentence = |worst| {
            format!(
                "Most chains of waits end at {}, {} in all.",
                text::bottleneck(worst),
                duration(worst.ns)
            )
        };
        BlameData {
            pictures,
            bottleneck: worst.as_ref().map(sentence).map(|text| shortened(text.as_bytes())),
        }
    }
}

fn victim_data(victim: &Victim, grouping: Grouping) -> VictimData {
    let short = |text: String| shortened(text.as_bytes());
    let reasons = text::reasons(victim, grouping, REASONS_SHOWN).into_iter();
    VictimData {
        name: short(rows::group_in_full(grouping, &victim.thread, 0)),
        reasons: reasons
            .map(|of| Reason { name: short(of.name), detail: short(of.detail), ..of })
            .collect(),
    }
}

impl ObserverSet for BlameViews<'_> {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(&mut self.blames);
        visit(&mut self.bottlenecks);
    }
}
