//! The programs that the benchmarks run, and a place to run them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xtask::debian::{launcher, unpacked};
use xtask::guest::{Guest, Machine};
use xtask::rust::{Profile, build_perfweave};
use xtask::shell::{Run, cargo, target_folder, workspace};
use xtask::tools::{self, Architecture};

/// Builds and fetches them all. Returns the folder that has them, and `others`.
pub fn prepare(others: Vec<PathBuf>) -> Result<PathBuf> {
    cargo().args(["build", "--locked", "--quiet", "--release", "--bin", "ring-candidate"]).run()?;
    let mut programs = vec![
        build_perfweave(Architecture::HOST, Profile::Release)?,
        target_folder().join("release/ring-candidate"),
        crate::ebpf::build("ring-candidates")?,
        tools::perf("latest")?,
        tools::busybox(Architecture::HOST)?,
        tools::packaged("libbpf-tools", "runqlat-libbpf")?.0,
        tools::packaged("tmux", "tmux")?.0,
    ];
    let perfetto = unpacked("perfetto", &["sid"], Architecture::HOST.debian_name(), |apt| {
        apt.download_with_dependencies("perfetto")
    })?;
    for name in ["perfetto", "traced", "traced_probes"] {
        programs.push(launcher(&perfetto, name, "")?);
    }
    programs.extend(xtask::stock::programs()?);
    programs.extend(others);

    let folder = target_folder().join("bench");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    for program in programs {
        symlink(&program, folder.join(program.file_name().context("a program has no name")?))?;
    }
    for (program, arguments) in [
        ("work", "-O -DSPIN=spin work.c spin.c"),
        ("turns", "-O2 turns.c"),
        ("bpf_stats", "bpf_stats.c"),
        ("requests", "-O2 -fstack-protector-explicit requests.c"),
    ] {
        Command::new("cc")
            .args(["-pthread", "-w", "delays.c", "-o"])
            .arg(folder.join(program))
            .args(arguments.split(' '))
            .current_dir(workspace().join("tests/workloads"))
            .run()?;
    }
    Ok(folder)
}

pub struct Stage {
    pub programs: PathBuf,
    pub scratch: TempDir,
    pub rounds: usize,
}

impl Stage {
    pub fn new(programs: PathBuf, rounds: usize) -> Result<Self> {
        Ok(Self { programs, scratch: tempfile::tempdir()?, rounds })
    }

    /// A script that has the programs on its path and in `$BIN`, and tracefs to itself.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("unshare");
        let path =
            format!("{}:{}", self.programs.display(), std::env::var("PATH").unwrap_or_default());
        shell
            .args([
                "-m",
                "sh",
                "-ec",
                &format!("mount -t tracefs none /sys/kernel/tracing 2>/dev/null || true\n{script}"),
            ])
            .current_dir(self.scratch.path())
            .env("HOME", self.scratch.path())
            .env("BIN", &self.programs)
            .env("PATH", path)
            .stdin(Stdio::null());
        shell
    }

    /// All that the script printed.
    pub fn run(&self, script: &str) -> Result<String> {
        let output = self.shell(script).output()?;
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "`{script}` failed:\n{printed}");
        Ok(printed)
    }

    /// The same in a guest with two CPUs, which has only `perfweave`, `work` and busybox.
    pub fn run_in_guest(&self, script: &str) -> Result<String> {
        let (folder, empty) = (tempfile::tempdir()?, tempfile::tempdir()?);
        for program in ["perfweave", "work"] {
            fs::copy(self.programs.join(program), folder.path().join(program))?;
        }
        // What it prints also shows the host that the guest is alive.
        let outer = "(HOME=$PWD PATH=$PWD:$PATH sh -e inner; echo $? >status) 2>&1 | tee printed";
        fs::write(folder.path().join("inner"), script)?;
        fs::write(folder.path().join("script"), outer)?;
        let machine = Machine {
            kernel: "latest".to_owned(),
            architecture: Architecture::HOST,
            cpus: 2,
            arguments: "",
        };
        Guest::boot_on_host_clock(&machine, empty.path())?.run(folder.path())?;
        let [printed, status] =
            ["printed", "status"].map(|name| fs::read_to_string(folder.path().join(name)));
        let printed = printed?;
        ensure!(status?.trim() == "0", "`{script}` failed:\n{printed}");
        Ok(printed)
    }

    /// Each tool's measurements, in the order of the rounds.
    pub fn interleave<C, M>(
        &self,
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<M>,
    ) -> Result<Vec<Vec<M>>> {
        let mut all: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..self.rounds {
            for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
                all[index].push(measure(&contenders[index])?);
            }
        }
        Ok(all)
    }
}

/// The number that comes just before `unit`, the last time that it does.
pub fn number_before(text: &str, unit: &str) -> Option<f64> {
    text.rmatch_indices(unit).find_map(|(at, _)| {
        text[..at].split_whitespace().next_back()?.replace(',', "").parse().ok()
    })
}
