//! A summary, of bounded size, of the chain of threads that leads to one thread's present.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::events::perf_data::side_band::Comm;
use crate::timeline::{Activity, Thread};

/// A path keeps this many programs apart. A further program displaces the one with the least time.
const STEP_LIMIT: usize = 32;
/// Time is serial if the command had no work for at least one in this many of its CPUs.
const SERIAL_DIVISOR: u64 = 4;
/// An example may have one part of parallel time for this many parts of serial time.
const EXAMPLE_PURITY: u64 = 8;

/// One execution of a program, which takes in the threads and processes that it forks. A process that renames itself
/// counts as having begun another program.
#[derive(Clone, Copy)]
pub struct Execution {
    pub program: Comm,
    /// A later execution has a higher number. The first has number one.
    pub number: u64,
}

/// A span of one thread's time with one activity.
pub struct Piece<'a> {
    pub execution: Execution,
    pub thread: &'a Arc<Thread>,
    pub span: Range<u64>,
    pub activity: Activity,
    pub cpus: u32,
    pub spare_cpu_ns: u64,
    pub idle_cpu_ns: u64,
}

/// One program's part of the path, summed over all of the program's executions.
#[derive(Clone, Debug)]
pub struct Step {
    pub program: Comm,
    /// How many executions of the program the path passes through.
    pub executions: u64,
    pub on_path_ns: u64,
    /// The part of `on_path_ns` in which the command had no work for a quarter of its CPUs or more. The figures below
    /// are of this part alone.
    pub serial_ns: u64,
    /// How much sooner the command would have ended with work for every CPU. Waits for a CPU do not count, since they
    /// have another cause.
    pub lost_ns: u64,
    /// How many CPUs the program's affinity and quota allowed it.
    pub cpus: u32,
    /// The costliest stretch in which the path stays on one thread.
    pub example: Stretch,
    by_activity_ns: [u64; Activity::ALL.len()],
    spare_cpu_ns: u64,
    idle_cpu_ns: u64,
    latest: Stretch,
    latest_execution: u64,
}

#[derive(Clone, Debug)]
pub struct Stretch {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    serial_ns: u64,
    lost_ns: u64,
}

impl Stretch {
    fn before(piece: &Piece) -> Self {
        let span = piece.span.start..piece.span.start;
        Self { thread: piece.thread.clone(), span, serial_ns: 0, lost_ns: 0 }
    }

    #[inline]
    fn leads_to(&self, piece: &Piece) -> bool {
        self.thread.serial == piece.thread.serial && self.span.end == piece.span.start
    }
}

impl Step {
    fn before(piece: &Piece) -> Self {
        Self {
            program: piece.execution.program,
            executions: 0,
            on_path_ns: 0,
            serial_ns: 0,
            lost_ns: 0,
            cpus: piece.cpus,
            example: Stretch::before(piece),
            by_activity_ns: Default::default(),
            spare_cpu_ns: 0,
            idle_cpu_ns: 0,
            latest: Stretch::before(piece),
            latest_execution: 0,
        }
    }

    #[inline]
    fn add(&mut self, piece: &Piece) {
        let (ns, cpus) = (piece.span.end - piece.span.start, u64::from(piece.cpus));
        self.on_path_ns += ns;
        self.executions += u64::from(piece.execution.number > self.latest_execution);
        self.latest_execution = self.latest_execution.max(piece.execution.number);
        let latest = &mut self.latest;
        if piece.spare_cpu_ns < ns.saturating_mul(cpus).div_ceil(SERIAL_DIVISOR) {
            if latest.leads_to(piece)
                && piece.span.end - latest.span.start - latest.serial_ns
                    <= latest.serial_ns / EXAMPLE_PURITY
            {
                latest.span.end = piece.span.end;
            }
            return;
        }
        let lost_ns =
            if piece.activity == Activity::Waiting { 0 } else { piece.spare_cpu_ns / cpus };
        (self.serial_ns, self.lost_ns) = (self.serial_ns + ns, self.lost_ns + lost_ns);
        self.by_activity_ns[piece.activity as usize] += ns;
        self.spare_cpu_ns = self.spare_cpu_ns.saturating_add(piece.spare_cpu_ns);
        self.idle_cpu_ns = self.idle_cpu_ns.saturating_add(piece.idle_cpu_ns);

        if !latest.leads_to(piece) {
            *latest = Stretch::before(piece);
        } else if !Arc::ptr_eq(&latest.thread, piece.thread) {
            latest.thread = piece.thread.clone();
        }
        latest.span.end = piece.span.end;
        (latest.serial_ns, latest.lost_ns) = (latest.serial_ns + ns, latest.lost_ns + lost_ns);
        if latest.lost_ns > self.example.lost_ns {
            (self.example, self.cpus) = (latest.clone(), piece.cpus);
        }
    }

    /// Returns the part of the serial time that had this activity.
    pub fn activity_ns(&self, activity: Activity) -> u64 {
        self.by_activity_ns[activity as usize]
    }

    /// Returns the activity that took most of the serial time, apart from waits for a CPU.
    pub fn main_activity(&self) -> Activity {
        let costly = Activity::ALL.into_iter().filter(|&activity| activity != Activity::Waiting);
        costly.max_by_key(|&activity| self.activity_ns(activity)).unwrap_or(Activity::Unknown)
    }

    /// Returns the mean number of CPUs for which the command had no work.
    pub fn spare_cpus(&self) -> f64 {
        self.spare_cpu_ns as f64 / self.serial_ns.max(1) as f64
    }

    /// Returns the mean number of spare CPUs that the recording shows to be idle. Other programs may have had the rest.
    pub fn idle_cpus(&self) -> f64 {
        self.idle_cpu_ns as f64 / self.serial_ns.max(1) as f64
    }
}

#[derive(Clone, Default)]
pub struct Path {
    /// Paths that have a common past share the steps that neither has added to. The latest step is the last.
    steps: Vec<Rc<Step>>,
    pub length_ns: u64,
    /// The time in which the path only waited for the command to be given work or to be stopped.
    pub standby_ns: u64,
}

impl Path {
    #[inline]
    pub fn add(&mut self, piece: &Piece) {
        self.length_ns += piece.span.end - piece.span.start;
        if self.steps.last().is_none_or(|last| last.program != piece.execution.program) {
            self.turn_to(piece);
        }
        if let Some(last) = self.steps.last_mut() {
            Rc::make_mut(last).add(piece);
        }
    }

    /// Makes the step of the piece's program the last.
    fn turn_to(&mut self, piece: &Piece) {
        let steps = &mut self.steps;
        let step = match steps.iter().rposition(|step| step.program == piece.execution.program) {
            Some(place) => steps.remove(place),
            None => Rc::new(Step::before(piece)),
        };
        if steps.len() == STEP_LIMIT
            && let Some(least) = (0..STEP_LIMIT).min_by_key(|&place| steps[place].on_path_ns)
        {
            steps.remove(least);
        }
        steps.push(step);
    }

    /// Replaces this path with a copy of `other`, and allocates nothing.
    #[inline]
    pub fn take_over(&mut self, other: &Self) {
        self.steps.clone_from(&other.steps);
        (self.length_ns, self.standby_ns) = (other.length_ns, other.standby_ns);
    }

    pub fn into_steps(self) -> Vec<Step> {
        self.steps.into_iter().map(Rc::unwrap_or_clone).collect()
    }
}
