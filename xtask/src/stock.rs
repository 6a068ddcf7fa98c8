//! Debian's PostgreSQL, Redis, Python and PHP, with loads for them, for tests and benchmarks.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::debian::{launcher, launcher_at, unpacked};
use crate::shell::files_under;
use crate::tools::{Architecture, packaged};

/// A script that runs a server and its load for some seconds in the working folder, and prints how many
/// operations a second it did. It takes the folder of [`programs`] on its path.
pub struct Workload {
    pub name: &'static str,
    pub script: &'static str,
}

pub const WORKLOADS: [Workload; 3] = [
    Workload { name: "PostgreSQL", script: include_str!("stock/postgres.sh") },
    Workload { name: "Redis", script: include_str!("stock/redis.sh") },
    Workload {
        name: "Python",
        script: concat!("python3 - <<'END'\n", include_str!("stock/python.py"), "END\n"),
    },
];

/// A launcher for each program that the workloads run.
pub fn programs() -> Result<Vec<PathBuf>> {
    let mut programs = postgres()?;
    for (package, program) in [
        ("redis-server", "redis-server"),
        ("redis-server", "redis-benchmark"),
        ("redis-server", "redis-cli"),
        ("python3", "python3"),
    ] {
        programs.push(packaged(package, program)?.0);
    }
    Ok(programs)
}

/// A launcher for nginx, for its load, and for the tools that make its certificate and its network.
pub fn web_programs() -> Result<Vec<PathBuf>> {
    let programs = [("nginx", "nginx"), ("wrk", "wrk"), ("openssl", "openssl"), ("iproute2", "ip")];
    programs.into_iter().map(|(package, program)| Ok(packaged(package, program)?.0)).collect()
}

/// Debian's PHP, with Symfony's kernel and Twig.
pub struct Php {
    /// A launcher for each of `php8.4`, `php-fpm8.4` and the FastCGI client `cgi-fcgi`.
    pub programs: Vec<PathBuf>,
    /// The value for `extension_dir`.
    pub extensions: PathBuf,
    /// The value for `include_path`.
    pub libraries: PathBuf,
}

pub fn php() -> Result<Php> {
    let root = unpacked("php", &["trixie"], Architecture::HOST.debian_name(), |apt| {
        let symfony = ["php-symfony-http-kernel", "php-symfony-routing", "php-twig"];
        let mut packages = ["php8.4-fpm", "php8.4-mbstring", "libfcgi-bin"].iter().chain(&symfony);
        packages.try_for_each(|package| apt.download_with_dependencies(package))
    })?;
    let programs = ["php8.4", "php-fpm8.4", "cgi-fcgi"].iter();
    Ok(Php {
        programs: programs.map(|name| launcher(&root, name, "")).collect::<Result<_>>()?,
        extensions: root.join("usr/lib/php/20240924"),
        libraries: root.join("usr/share/php"),
    })
}

fn postgres() -> Result<Vec<PathBuf>> {
    let root = unpacked("postgresql", &["trixie"], Architecture::HOST.debian_name(), |apt| {
        apt.download_with_dependencies("postgresql")
    })?;
    let initdb = files_under(&root.join("usr/lib/postgresql"))?
        .into_iter()
        .find(|file| file.ends_with("bin/initdb"));
    let folder = initdb.context("no initdb was unpacked")?.with_file_name("");
    // initdb runs the `postgres` that lies beside it, so that has to be a launcher too.
    let server = folder.join("postgres-server");
    if !server.exists() {
        fs::rename(folder.join("postgres"), &server)?;
    }
    fs::copy(launcher_at(&root, &server, "")?, folder.join("postgres"))?;
    let names = ["postgres-server", "initdb", "pgbench", "pg_isready", "psql"];
    names.iter().map(|name| launcher_at(&root, &folder.join(name), "")).collect()
}

/// Records the script `workload` with perf, and lists each sample's chain as perf unwinds it and as
/// `repair --unwind` does.
pub const UNWIND_BOTH_WAYS: &str = "
    perf record -q -e cpu-clock -F 199 --call-graph dwarf,32768 -o dwarf.data -- env PATH=$PATH sh -e workload
    perfweave repair -i dwarf.data -o sorted.data; perfweave repair -i dwarf.data --unwind -o unwound.data
    list() { DEBUGINFOD_URLS= perf script --no-inline --max-stack 1000 --ns -F time,ip,dso -i $1; }
    list sorted.data >by_perf; list unwound.data >by_us; rm dwarf.data sorted.data unwound.data";

/// How many chains are the same in those two listings, and of how many that perf unwound to an entry
/// point. Those are the frames at which ours mostly end.
pub fn agreement(by_perf: &str, by_us: &str) -> (usize, usize) {
    type Chain<'a> = Vec<(u64, &'a str)>;
    fn chains(listing: &str) -> Vec<Chain<'_>> {
        fn frame(line: &str) -> Option<(u64, &str)> {
            let (address, file) = line.strip_prefix('\t')?.trim().split_once(' ')?;
            Some((u64::from_str_radix(address, 16).ok()?, file))
        }
        listing.split("\n\n").map(|sample| sample.lines().filter_map(frame).collect()).collect()
    }
    // perf shows a return address less one.
    let is_same = |a: &(u64, &str), b: &(u64, &str)| a.1 == b.1 && a.0.abs_diff(b.0) <= 1;
    let (by_perf, by_us) = (chains(by_perf), chains(by_us));
    let mut ends: Vec<_> = by_us.iter().filter_map(|chain| chain.last()).collect();
    ends.sort_unstable();
    let common = ends.chunk_by(|a, b| a == b).filter(|same| same.len() >= by_us.len() / 100);
    let entry_points: Vec<_> = common.map(|same| same[0]).collect();
    let is_whole = |chain: &Chain| {
        chain.last().is_some_and(|last| entry_points.iter().any(|entry| is_same(entry, last)))
    };
    let compared: Vec<_> =
        by_perf.iter().zip(&by_us).filter(|(theirs, _)| is_whole(theirs)).collect();
    let agrees = |(theirs, ours): &&(&Chain, &Chain)| {
        theirs.len() == ours.len() && theirs.iter().zip(*ours).all(|(a, b)| is_same(a, b))
    };
    (compared.iter().filter(agrees).count(), compared.len())
}
