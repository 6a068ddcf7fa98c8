//! One shop, written for Flask and for Symfony, and a running copy of it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xtask::shell::workspace;
use xtask::tools::packaged;
use xtask::{conda, pip, stock, viewers};

use crate::bench::background::Background;
use crate::bench::cpu_meter::CpuMeter;
use crate::bench::stage::{Stage, number_before};

/// The server has the first CPU to itself. Its proxy, its load and its tracer have the second.
pub const OFF_SERVERS_CPU: &str = "taskset -pc 1 $$ >/dev/null";
const PAGE: &str = "http://127.0.0.1/shelves/books?limit=16";

pub struct Application {
    pub name: &'static str,
    /// Starts one worker with `$as_server`, on port 80, and lists the processes to end in `$started`.
    script: &'static str,
    /// The file under which a recording lists the program's functions.
    pub code_path: &'static str,
    /// The interpreter's native function that runs them.
    pub main_loop: &'static str,
    /// The function, and the name of the source file, in which the program begins.
    pub entry: (&'static str, &'static str),
}

pub const FLASK: Application = Application {
    name: "Flask under gunicorn",
    script: include_str!("flask.sh"),
    code_path: "[python]",
    main_loop: "_PyEval_EvalFrameDefault",
    entry: ("_run_module_as_main", "<frozen runpy>"),
};

pub const SYMFONY: Application = Application {
    name: "Symfony under php-fpm, behind nginx",
    script: include_str!("symfony.sh"),
    code_path: "[php]",
    main_loop: "execute_ex",
    entry: ("{main}", "index.php"),
};

/// Fetches the programs and the folders that the scripts find in `$BIN`.
pub fn programs() -> Result<Vec<PathBuf>> {
    // py-spy cannot read a Python that a launcher runs, as Debian's would be.
    let python = conda::package("python=3.12")?.join("bin/python3.12");
    let package = |requirement| pip::package(&python, requirement, &[]);
    let php = stock::php()?;
    let mut programs = vec![
        package("flask==3.1.3")?,
        package("gunicorn==27.0.1")?,
        package("py-spy==0.4.4")?.join("bin/py-spy"),
        packaged("nginx", "nginx")?.0,
        packaged("wrk", "wrk")?.0,
        viewers::pprof()?,
        php.extensions,
        php.libraries,
    ];
    programs.extend(php.programs.into_iter().chain([python]));
    Ok(programs)
}

fn shop() -> String {
    workspace().join("tests/workloads/shop").display().to_string()
}

/// A server that has a network of its own.
pub struct Server<'a> {
    stage: &'a Stage,
    script: Background,
    /// Counts the server alone, without its proxy and its load.
    pub meter: CpuMeter,
}

impl<'a> Server<'a> {
    pub fn start(stage: &'a Stage, application: &Application, name: &str) -> Result<Self> {
        let (meter, folder) = (CpuMeter::new(name)?, stage.scratch.path().join(name));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("as_server"), meter.metered(r#"exec taskset -c 0 "$@""#))?;
        let script = format!(
            r#"shop='{}' as_server='sh as_server'; trap 'kill $started; wait' EXIT
            busybox ip link set lo up
            {}
            for try in $(seq 600); do busybox wget -q -Y off -O page '{PAGE}' && break; sleep 0.05; done
            grep -q '</main>' page; "$@""#,
            shop(),
            application.script,
        );
        fs::write(folder.join("script"), script)?;
        let script = format!(r#"{OFF_SERVERS_CPU}; cd {name}; exec unshare -n sh -e script "$@""#);
        Ok(Self { stage, script: Background::start(stage, name, &script)?, meter })
    }

    /// Returns the pids of the server's master and of its worker.
    pub fn pids(&self) -> Result<[u32; 2]> {
        let listed = fs::read_to_string(self.meter.cgroup.join("cgroup.procs"))?;
        let child_of = |pid: &str| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let pair = |pid: &str| Some([pid.parse().ok()?, child_of(pid).ok()?.trim().parse().ok()?]);
        listed.lines().find_map(pair).context("the server has no worker")
    }

    /// Keeps the server busy for so many requests, and returns how many it answered in a second.
    pub fn load(&self, requests: u32) -> Result<f64> {
        let (network, shop) = (self.script.pid(), shop());
        let printed = self.stage.run(&format!(
            "{OFF_SERVERS_CPU}
            nsenter -t {network} -n wrk -t 1 -c 4 -d 60s -s '{shop}/load.lua' '{PAGE}' -- {requests}"
        ))?;
        number_before(&printed, " per second").with_context(|| format!("no figure in:\n{printed}"))
    }
}
