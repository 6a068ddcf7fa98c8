//! The verifier sees only the branches of a probe that the settings leave, so each setting is loaded.

use crate::support::{Place, Run};

/// The target, then `--only-target`, `--irq`, `--off-cpu`, `-v`, and a pid namespace.
type Settings = (Target, [bool; 5]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Everything,
    Command,
    Cgroup,
}

const TARGETS: [Target; 3] = [Target::Everything, Target::Command, Target::Cgroup];

/// A recorder takes seconds to start in a guest. Any two settings meet in each way in one of these.
pub const PAIRWISE: [Settings; 7] = [
    (Target::Everything, [false, false, true, true, false]),
    (Target::Everything, [false, true, false, false, true]),
    (Target::Command, [false, false, true, false, false]),
    (Target::Command, [true, false, false, true, true]),
    (Target::Command, [true, true, false, false, false]),
    (Target::Cgroup, [false, false, false, false, false]),
    (Target::Cgroup, [true, true, true, true, true]),
];

fn every_combination() -> Vec<Settings> {
    let switches = |bits: u8| [0, 1, 2, 3, 4].map(|place| bits >> place & 1 == 1);
    let all =
        TARGETS.into_iter().flat_map(|target| (0..32).map(move |bits| (target, switches(bits))));
    all.filter(|&(target, [only_target, ..])| target != Target::Everything || !only_target)
        .collect()
}

/// Each recording has the workload's switches, and what its options add and no more.
pub fn assert_each_records(place: Place, settings: &[Settings]) {
    let recordings = settings.iter().enumerate().map(|(index, (target, switches))| {
        let words = ["--only-target", "--irq", "--off-cpu", "-v", "unshare -pf --mount-proc"];
        let [only_target, irq, off_cpu, verbose, namespace] =
            std::array::from_fn(|place| if switches[place] { words[place] } else { "" });
        let target = ["-a", "", "-G $cgroup"][*target as usize];
        format!(
            "{namespace} perfweave record -N -o {index}.data {target} {only_target} {irq} {off_cpu} {verbose} -- \
                work_a join:$cgroup fork name:subject spin:30 tick:10 schedstat:{index}.stat 2>>log\n"
        )
    });
    let run =
        Run::new().then(place, &format!("make_cgroup target\n{}", recordings.collect::<String>()));
    for (index, setting @ &(_, [_, irq, off_cpu, ..])) in settings.iter().enumerate() {
        println!("{setting:?}");
        let (samples, counted) = (
            run.samples_in("6.1", &format!("{index}.data")),
            run.schedstat(&format!("{index}.stat")),
        );
        counted.assert_switches(&samples, 1);
        let has = |event: &str| {
            samples.iter().any(|sample| sample.event == event && sample.tid == counted.tid)
        };
        assert!(has("cycles") || has("cpu-clock"));
        let has_interrupts = samples.iter().any(|sample| sample.event == "perfweave:interrupt");
        assert_eq!((has_interrupts, has("offcpu-time")), (irq, off_cpu));
    }
}

#[test]
fn the_pairwise_settings_leave_out_no_pair() {
    let values = |&(target, switches): &Settings| {
        [vec![target as u8], switches.map(u8::from).into()].concat()
    };
    let pairs = |settings: &[Settings]| -> std::collections::BTreeSet<_> {
        let of_one = |values: Vec<u8>| {
            (0..6)
                .flat_map(|one| (0..one).map(move |other| (one, other)))
                .map(move |(one, other)| (one, values[one], other, values[other]))
        };
        settings.iter().map(values).flat_map(of_one).collect()
    };
    assert_eq!(pairs(&PAIRWISE), pairs(&every_combination()));
}

#[test]
fn each_pair_of_probe_settings_loads_and_records() {
    assert_each_records(Place::Anywhere, &PAIRWISE);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn every_combination_of_probe_settings_loads_and_records() {
    assert_each_records(Place::Anywhere, &every_combination());
}

/// A verifier gives up after a million instructions, and that of Linux 6.1 needs the most.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_costliest_settings_leave_the_verifier_room() {
    let run = Run::new().then(
        Place::OwnGuest { kernel: "6.1", arguments: "" },
        "make_cgroup target
        unshare -pf --mount-proc perfweave record -N -G $cgroup --only-target --full --request $BIN/requests:handle -- \
            sh -c 'grep -h verified_insns /proc/$PPID/fdinfo/* | cut -f2 >verified' 2>log",
    );
    let most = run.numbers("verified").into_iter().max().unwrap();
    assert!(most < 250_000, "{most}");
}
