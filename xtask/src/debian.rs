//! Unpacks Debian packages into the cache. Nothing is installed: each tool runs on its own
//! release's libraries, so several versions of one can be kept at once.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cache, files_under, is_installed};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A private apt, with only some suites and an empty list of installed packages.
pub struct Apt {
    archives: PathBuf,
    options: Vec<String>,
}

/// The folder named `name`, which `fetch` fills with packages unless it already has. The first of
/// `suites` is preferred.
pub fn unpacked(
    name: &str,
    suites: &[&str],
    architecture: &str,
    fetch: impl FnOnce(&Apt) -> Result<()>,
) -> Result<PathBuf> {
    let root = cache()?.join(format!("{name}-{architecture}"));
    if root.exists() {
        return Ok(root);
    }
    eprintln!("fetching {name} from Debian");
    let state = tempfile::tempdir_in(cache()?)?;
    let apt = Apt::new(&state.path().join("archives"), suites, architecture)?;
    fetch(&apt)?;
    let staged = state.path().join("root");
    for package in
        files_under(&apt.archives)?.iter().filter(|file| file.extension() == Some("deb".as_ref()))
    {
        Command::new("dpkg-deb").arg("--extract").arg(package).arg(&staged).run()?;
    }
    // Another process may have been quicker.
    fs::rename(staged, &root).or_else(|error| if root.exists() { Ok(()) } else { Err(error) })?;
    Ok(root)
}

impl Apt {
    fn new(archives: &Path, suites: &[&str], architecture: &str) -> Result<Self> {
        ensure!(
            is_installed("apt-get") && Path::new(KEYRING).exists(),
            "the test tools come from Debian's packages; install apt and debian-archive-keyring"
        );
        let mirror = mirror()?;
        let sources: Vec<_> = suites
            .iter()
            .map(|suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))
            .collect();
        // The lists take longer to fetch and index than most packages, so fetches share them.
        let state = cache()?.join(format!("apt-{}-{architecture}", suites.join("+")));
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir_all(archives.join("partial"))?;
        fs::write(state.join("sources.list"), sources.concat())?;
        let here = state.display();
        let options = [
            format!("Dir::Etc::SourceList={here}/sources.list"),
            format!("Dir::State::Lists={here}/lists"),
            format!("Dir::Cache={here}"),
            format!("Dir::Cache::pkgcache={here}/packages.bin"),
            format!("Dir::Cache::archives={}", archives.display()),
            format!("APT::Default-Release={}", suites[0]),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "Dir::Etc::SourceParts=/dev/null".into(),
            "Dir::State::Status=/dev/null".into(),
            "Debug::NoLocking=true".into(),
            "APT::Sandbox::User=root".into(),
            "Acquire::Retries=3".into(),
        ];
        let apt = Self {
            archives: archives.into(),
            options: options.map(|option| format!("-o{option}")).into(),
        };
        apt.command("apt-get").args(["-qq", "update"]).read()?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(&self.options).current_dir(&self.archives);
        command
    }

    pub fn download(&self, package: &str) -> Result<()> {
        self.command("apt-get").args(["-qq", "download", package]).read().map(drop)
    }

    pub fn download_with_dependencies(&self, package: &str) -> Result<()> {
        let arguments =
            ["-qq", "--yes", "--download-only", "--no-install-recommends", "install", package];
        self.command("apt-get").args(arguments).read().map(drop)
    }

    /// Any whose name begins and ends so.
    pub fn package_named(&self, start: &str, end: &str) -> Result<Option<String>> {
        let names = self.command("apt-cache").args(["pkgnames", start]).read()?;
        Ok(names.lines().filter(|name| name.ends_with(end)).max().map(str::to_owned))
    }

    /// The first thing that `package` depends on whose name begins with `prefix`.
    pub fn dependency(&self, package: &str, prefix: &str) -> Result<Option<String>> {
        let listing = self.command("apt-cache").args(["depends", package]).read()?;
        let mut names = listing.lines().filter_map(|line| line.split_once("Depends: "));
        Ok(names.find(|(_, name)| name.starts_with(prefix)).map(|(_, name)| name.to_owned()))
    }
}

/// The Debian archive that this machine's own apt uses.
fn mirror() -> Result<String> {
    if let Ok(mirror) = std::env::var("PERFWEAVE_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let files = files_under("/etc/apt".as_ref())?;
    let sources: Vec<_> = files.iter().filter_map(|file| fs::read_to_string(file).ok()).collect();
    let lines = sources.iter().flat_map(|text| text.lines()).filter(|line| !line.starts_with('#'));
    let is_archive =
        |word: &&str| word.starts_with("http") && word.trim_end_matches('/').ends_with("/debian");
    let found = lines.flat_map(str::split_whitespace).find(is_archive);
    found.map(str::to_owned).context(
        "apt here knows no Debian archive; set PERFWEAVE_DEBIAN_MIRROR to the address of one",
    )
}

/// A script that runs `usr/bin/PROGRAM` under `root` with the libraries that lie there.
pub fn launcher(root: &Path, program: &str, leading_arguments: &str) -> Result<PathBuf> {
    let found = ["usr/sbin", "usr/bin"].map(|folder| root.join(folder).join(program));
    launcher_at(root, &found[usize::from(!found[0].exists())], leading_arguments)
}

/// The same for a program that lies elsewhere.
pub fn launcher_at(root: &Path, path: &Path, leading_arguments: &str) -> Result<PathBuf> {
    let program = path.file_name().unwrap_or_default().display().to_string();
    let script = root.join(&program);
    if script.exists() {
        return Ok(script);
    }
    let files = files_under(root)?;
    let name = |file: &PathBuf| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let loader = files
        .iter()
        .find(|file| name(file).starts_with("ld-linux"))
        .context("no dynamic loader was unpacked")?;
    let libraries =
        files.iter().filter(|file| name(file).starts_with("lib") && name(file).contains(".so"));
    let mut folders: Vec<_> = libraries.filter_map(|file| file.parent()?.to_str()).collect();
    folders.sort_unstable();
    folders.dedup();
    let text = format!(
        "#!/bin/sh\nexec '{}' --library-path '{}' '{}' {leading_arguments} \"$@\"\n",
        loader.display(),
        folders.join(":"),
        path.display()
    );
    let staged = root.join(format!("{program}.{}", std::process::id()));
    fs::write(&staged, text)?;
    fs::set_permissions(&staged, fs::Permissions::from_mode(0o755))?;
    fs::rename(staged, &script)?;
    Ok(script)
}
