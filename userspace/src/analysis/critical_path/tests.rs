use perfweave_abi::block::{kind, purpose};

use super::CriticalPathFinder;
use super::result::{CriticalPath, Shape};
use crate::analysis::Filter;
use crate::events::perf_data::record::TaskId;
use crate::events::{Context, TaskState};
use crate::script::{Actor, By, Script, TIMER, US};
use crate::timeline::Activity;

const MS: u64 = 1000;
const ROOT: Actor = Actor::new(10, 0);
const SLEEP: u8 = kind::TIMER | purpose::IDLE;

/// Starts the command at 1,000 ms, on a machine with four CPUs.
fn command() -> Script {
    let mut script = Script::new(4);
    script.resume(990 * MS, ROOT, TIMER);
    script.exec(1000 * MS, ROOT, "make");
    script
}

impl Script {
    /// The root, which must be running, starts a program on each of the first CPUs and waits for all of them.
    fn run_jobs(&mut self, start_ms: u64, jobs: &[(&str, u64)]) -> Vec<Actor> {
        let actors = Vec::from_iter(
            (0..jobs.len() as u32).map(|cpu| Actor::new(start_ms as u32 + cpu, cpu)),
        );
        actors.iter().for_each(|&job| self.fork(start_ms * MS, ROOT, job));
        self.block(start_ms * MS, ROOT, kind::CHILD);
        for (place, (&job, &(name, ms))) in actors.iter().zip(jobs).enumerate().rev() {
            self.switch_in(start_ms * MS, job);
            self.exec(start_ms * MS, job, name);
            if place == 0 {
                self.wake((start_ms + ms) * MS, ROOT, By::Thread(job));
            }
            self.exit((start_ms + ms) * MS, job);
        }
        self.switch_in((start_ms + jobs[0].1) * MS, ROOT);
        actors
    }

    fn path_under(&self, filter: &Filter) -> Option<CriticalPath> {
        let mut finder = CriticalPathFinder::new(filter);
        finder.follow(Some(ROOT.task.pid));
        self.play(finder).finish()
    }

    fn path_until(&mut self, end_ms: u64) -> CriticalPath {
        self.exit(end_ms * MS, ROOT);
        self.path_under(&Filter::default()).unwrap()
    }
}

/// Describes each serial step by its program, executions, main activity, serial time and lost time.
fn outline(path: &CriticalPath) -> Vec<String> {
    let steps = path.serial_steps().map(|step| {
        let [serial_ms, lost_ms] = [step.serial_ns, step.lost_ns].map(|ns| ns / US / MS);
        let name = str::from_utf8(step.program.bytes()).unwrap();
        format!("{name} x{} {:?} {serial_ms} {lost_ms}", step.executions, step.main_activity())
    });
    steps.collect()
}

fn a_script_and_then_four_compilers() -> Script {
    let mut script = command();
    script.run_jobs(1000, &[("script", 800)]);
    script.run_jobs(1800, &[("cc", 400); 4]);
    script
}

#[test]
fn the_serial_step_of_a_build_has_exact_figures() {
    let path = a_script_and_then_four_compilers().path_until(2210);
    assert_eq!((path.length_ns, path.shape), (1210 * MS * US, Shape::Job));
    assert_eq!(path.steps.iter().map(|step| step.on_path_ns).sum::<u64>(), path.length_ns);
    assert_eq!(outline(&path), ["script x1 Running 800 600"]);
    let step = &path.steps[0];
    assert_eq!((step.cpus, step.spare_cpus(), step.idle_cpus()), (4, 3.0, 3.0));
    assert_eq!(
        (step.example.thread.tid, &step.example.span),
        (1000, &(1000 * MS * US..1800 * MS * US))
    );
}

#[test]
fn only_the_job_that_ends_last_is_on_the_path() {
    let mut script = command();
    script.run_jobs(1000, &[("slow", 1000), ("quick", 500)]);
    let path = script.path_until(2000);
    assert_eq!(outline(&path), ["slow x1 Running 1000 625"]);
    assert_eq!(path.steps.len(), 1);
}

#[test]
fn a_program_that_runs_again_and_again_is_one_step_among_any_number_of_others() {
    let mut script = command();
    for round in 0..100 {
        script.run_jobs(1000 + 11 * round, &[("cc", 10)]);
        script.run_jobs(1010 + 11 * round, &[(&format!("tool{round}"), 1)]);
    }
    let path = script.path_until(2100);
    assert_eq!(outline(&path), ["cc x100 Running 1000 750"]);
    assert_eq!((path.length_ns, path.steps.len()), (1100 * MS * US, 32));
}

#[test]
fn cpus_that_others_use_are_spare_and_those_outside_the_affinity_are_not() {
    let mut script = a_script_and_then_four_compilers();
    let stranger = Actor::new(5, 1);
    script.resume(1000 * MS, stranger, TIMER);
    script.block(1400 * MS, stranger, SLEEP);
    let step = &script.path_until(2200).steps[0];
    assert_eq!((step.spare_cpus(), step.idle_cpus()), (3.0, 2.5));

    script.pin(1000 * MS, Actor::new(1000, 0), "0-1");
    let step = &script.path_under(&Filter::default()).unwrap().steps[0];
    assert_eq!((step.cpus, step.spare_cpus()), (2, 1.0));
    script.pin(1000 * MS, Actor::new(1000, 0), "0");
    assert!(outline(&script.path_under(&Filter::default()).unwrap()).is_empty());
}

#[test]
fn a_threaded_programs_example_is_its_serial_phase() {
    let mut script = command();
    for cpu in 1..4 {
        let worker = Actor { task: TaskId { tid: 10 + cpu, ..ROOT.task }, cpu, ..ROOT };
        script.fork(1600 * MS, ROOT, worker);
        script.switch_in(1600 * MS, worker);
        script.exit(3000 * MS, worker);
    }
    let path = script.path_until(3000);
    assert_eq!(outline(&path), ["make x1 Running 600 450"]);
    assert_eq!(path.steps[0].example.span, 1000 * MS * US..1600 * MS * US);
}

#[test]
fn a_block_that_nothing_in_the_command_ends_is_a_step_of_its_own() {
    let device = By::Interrupt(Context::HardIrq);
    for (class, by, activity) in [
        (SLEEP, TIMER, Activity::Asleep),
        (kind::DISK | purpose::RESOURCE, device, Activity::OnDisk),
        (kind::PIPE | purpose::RESOURCE, By::Thread(Actor::new(5, 3)), Activity::OnTasks),
        (kind::SOCKET, device, Activity::OtherwiseBlocked),
    ] {
        let mut script = command();
        script.run_jobs(1000, &[("cc", 600); 4]);
        script.block(1600 * MS, ROOT, class);
        script.resume(2100 * MS, ROOT, by);
        assert_eq!(outline(&script.path_until(2100)), [format!("make x1 {activity:?} 500 500")]);
    }
}

#[test]
fn a_parent_that_polls_for_its_child_has_waited_for_it() {
    let (mut script, child) = (command(), Actor::new(11, 1));
    script.run_jobs(1000, &[("cc", 100); 4]);
    script.fork(1100 * MS, ROOT, child);
    script.switch_in(1100 * MS, child);
    script.exec(1100 * MS, child, "test");
    script.exit(1880 * MS, child);
    for start_ms in (1100..1900).step_by(50) {
        script.block(start_ms * MS, ROOT, SLEEP);
        script.resume((start_ms + 50) * MS, ROOT, TIMER);
    }
    assert_eq!(outline(&script.path_until(1900)), ["test x1 Running 780 585"]);
}

#[test]
fn a_brief_wait_for_a_lock_does_not_lead_into_the_holders_past() {
    let (mut script, logger) = (command(), Actor::new(11, 1));
    script.fork(1000 * MS, ROOT, logger);
    script.switch_in(1000 * MS, logger);
    script.exec(1000 * MS, logger, "logger");
    script.block(1000 * MS, logger, SLEEP);
    script.resume(1900 * MS, logger, TIMER);
    script.block(1900 * MS, ROOT, kind::FUTEX | purpose::RESOURCE);
    script.resume(1900 * MS + 50, ROOT, By::Thread(logger));
    script.exit(1950 * MS, logger);
    assert_eq!(outline(&script.path_until(2000)), ["make x1 Running 1000 737"]);
}

#[test]
fn waiting_for_a_cpu_is_on_the_path_and_is_not_lost_to_it() {
    let mut script = a_script_and_then_four_compilers();
    let (job, hog) = (Actor::new(1000, 0), Actor::new(5, 0));
    script.switch_out(1200 * MS, job, |switch| {
        (switch.prev_state, switch.next_tid) = (TaskState::RUNNABLE, 5)
    });
    script.switch_out(1600 * MS, hog, |switch| switch.next_tid = 1000);
    let path = script.path_until(2200);
    assert_eq!(outline(&path), ["script x1 Running 800 300"]);
    assert_eq!(path.steps[0].activity_ns(Activity::Waiting), 400 * MS * US);
}

#[test]
fn a_parallel_build_a_single_task_and_a_server_have_no_serial_step() {
    let judge = |mut script: Script| {
        let path = script.path_until(2000);
        assert!(outline(&path).is_empty());
        path.shape
    };
    let (mut parallel, mut wrapped) = (command(), command());
    parallel.run_jobs(1000, &[("cc", 1000); 4]);
    assert!(parallel.clone().path_until(2000).fills_machine);
    assert!(!a_script_and_then_four_compilers().path_until(2200).fills_machine);
    wrapped.run_jobs(1002, &[("gzip", 998)]);
    assert_eq!(
        [parallel, wrapped, command()].map(judge),
        [Shape::Job, Shape::OneTask, Shape::OneTask]
    );

    for (class, by) in [(SLEEP, TIMER), (kind::POLL, By::Thread(Actor::new(5, 3)))] {
        let (mut script, server) = (command(), Actor::new(11, 1));
        script.run_jobs(1000, &[("setup", 200)]);
        script.fork(1200 * MS, ROOT, server);
        script.switch_in(1200 * MS, server);
        script.block(1200 * MS, ROOT, class);
        script.resume(2000 * MS, ROOT, by);
        assert_eq!(judge(script), Shape::Service);
    }
}

#[test]
fn a_second_thread_that_execs_goes_on_as_the_main_thread() {
    let (mut script, second) =
        (command(), Actor { task: TaskId { tid: 11, ..ROOT.task }, cpu: 1, ..ROOT });
    script.fork(1100 * MS, ROOT, second);
    script.switch_in(1100 * MS, second);
    script.exit(1100 * MS, ROOT);
    script.exec(1100 * MS, Actor { cpu: 1, ..ROOT }, "next");
    script.exit(2000 * MS, Actor { cpu: 1, ..ROOT });
    let path = script.path_under(&Filter::default()).unwrap();
    assert_eq!(path.steps[0].program.bytes(), b"next");
}

#[test]
fn a_loop_that_keeps_a_pace_is_no_job() {
    let mut script = command();
    script.run_jobs(1000, &[("setup", 100)]);
    for start_ms in (1100..2100).step_by(10) {
        script.block((start_ms + 2) * MS, ROOT, SLEEP);
        script.resume((start_ms + 10) * MS, ROOT, TIMER);
    }
    assert_eq!(script.path_until(2100).shape, Shape::Service);
}

#[test]
fn a_command_that_has_not_ended_has_no_path_and_a_window_clips_one_that_has() {
    let mut script = a_script_and_then_four_compilers();
    assert!(script.path_under(&Filter::default()).is_none());
    script.exit(2200 * MS, ROOT);
    let path = script
        .path_under(&Filter { window: 1400 * MS * US..u64::MAX, ..Filter::default() })
        .unwrap();
    assert_eq!(
        (path.length_ns, outline(&path)),
        (800 * MS * US, vec!["script x1 Running 400 300".into()])
    );
}
