//! PHP: how to recognise its engine, and read the frames that the engine keeps on its own stack.

mod engine;
#[cfg(test)]
mod tests;
mod version;

use super::executable::Executable;
use super::seam::{Build, Runtime, Unsupported};
use engine::Engine;
use version::Version;

/// The engine's main loop. The CLI, php-fpm and Apache's module all export it, for extensions.
const MAIN_LOOP: &str = "execute_ex";
/// A build that has the database of file types built in has about 12 MB of constants.
const CONSTANTS_BYTES_LIMIT: u64 = 64 << 20;

pub static PHP: Runtime = Runtime {
    title: "PHP",
    code_path: "[php]",
    has_file: |name| name.starts_with(b"php") || name.starts_with(b"libphp"),
    // A built-in function has no file. Composer installs libraries in `vendor`, and distributions in `share/php`.
    is_library: |_, file| {
        file.is_empty() || ["/vendor/", "/share/php/"].iter().any(|folder| file.contains(folder))
    },
    inspect: |executable| {
        let is_php =
            [MAIN_LOOP, "zend_execute_ex"].iter().all(|name| executable.exported(name).is_some());
        is_php.then(|| Ok(Build::Interpreter(Box::new(engine_of(executable)?))))
    },
    advice_on_generated_code: None,
    locks: None,
    native_code: None,
};

fn engine_of(executable: &Executable) -> Result<Engine, Unsupported> {
    let section = executable.layout.section(".rodata");
    let constants = section.and_then(|it| it.read(executable.file, CONSTANTS_BYTES_LIMIT));
    let version = Version::named_in(&constants.unwrap_or_default())?;
    let engine = || {
        let globals = executable.exported("executor_globals")?;
        Engine::new(version, globals, executable.function_parts(MAIN_LOOP)?)
    };
    engine().ok_or_else(|| Unsupported("This build of PHP does not export its state".into()))
}
