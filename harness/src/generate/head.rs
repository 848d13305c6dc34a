//! The parts of a generated contract that come straight from the command line of `sdt-check init`.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use sdt_tracer::internal::{During, is_same_file};
use sdt_tracer::{Error, Launch, Result};

use super::Options;
use super::toml::{list, relative, string};
use crate::contract::variables::{BINARY, CONTRACT_DIR, escape};
use crate::contract::{Contract, Settings, Source, VERSION};
use crate::files::{self, Files};

pub(super) struct Head<'a> {
    pub(super) options: &'a Options,
    pub(super) directory: PathBuf,
    binary: PathBuf,
    pub(super) libraries: Vec<PathBuf>,
}

impl<'a> Head<'a> {
    pub(super) fn new(options: &'a Options, directory: &Path) -> Result<Self> {
        let directory = fs::canonicalize(Path::new(".").join(directory))
            .during(|| format!("cannot write in {}", directory.display()))?;
        let binary = files::locate(&options.binary, Path::new(""))?;
        Ok(Self { options, directory, binary, libraries: options.libraries.clone() })
    }

    pub(super) fn open_files(&self) -> Result<Files> {
        Files::open(&[std::slice::from_ref(&self.binary), &self.libraries].concat())
    }

    /// Makes `path` relative to the current directory, to match a binary that the user named by a
    /// relative path. Otherwise, or if `path` is not below that directory, returns it unchanged.
    pub(super) fn as_named(&self, path: &Path) -> PathBuf {
        let from_here = || {
            let here = fs::canonicalize(".").ok()?;
            Some(fs::canonicalize(path).ok()?.strip_prefix(here).ok()?.to_owned())
        };
        if self.binary.is_relative()
            && let Some(relative) = from_here()
        {
            return relative;
        }
        path.to_owned()
    }

    pub(super) fn top(&self) -> Result<String> {
        let binary = if self.binary == self.options.binary {
            relative(&self.binary, &self.directory)?
        } else {
            escape(&self.options.binary.display().to_string())
        };
        let mut text = format!("version = {VERSION}\nbinary = {}\n", string(&binary));
        for (key, paths) in [("libraries", &self.libraries), ("provider", &self.options.providers)]
        {
            let paths = paths.iter().map(|path| relative(path, &self.directory));
            match &paths.collect::<Result<Vec<_>>>()?[..] {
                [] => {}
                [only] if key == "provider" => text += &format!("{key} = {}\n", string(only)),
                paths => text += &format!("{key} = {}\n", list(paths)),
            }
        }
        Ok(text)
    }

    /// If `word` is a relative path, rewrites it relative to the contract's directory, because the
    /// scenario runs in a scratch directory.
    fn anchored(&self, word: &str) -> Result<String> {
        let path = Path::new(word);
        if path.is_relative() && word.contains(['/', '.']) && path.exists() {
            return Ok(format!("${{{CONTRACT_DIR}}}/{}", relative(path, &self.directory)?));
        }
        // Let variables such as `${SDT_BINARY}` expand when the contract runs, but escape others.
        Ok(escape(word).replace("$${SDT_", "${SDT_"))
    }

    /// The TOML line `args = …` or `command = …` for `command`, with `prefix` before the key.
    fn invocation(&self, prefix: &str, command: &[String]) -> Result<String> {
        let words = self.all_anchored(command)?;
        let program = Launch::new(&command[0]).program();
        let is_binary = program.is_ok_and(|program| is_same_file(&program, &self.binary));
        Ok(if is_binary {
            format!("{prefix}args = {}\n", list(&words[1..]))
        } else {
            format!("{prefix}command = {}\n", list(&words))
        })
    }

    fn all_anchored(&self, words: &[String]) -> Result<Vec<String>> {
        words.iter().map(|word| self.anchored(word)).collect()
    }

    fn server(&self, (kind, value): &(String, String)) -> Result<String> {
        let mut text = self.invocation("server.", &self.options.command)?;
        let value = match value.parse::<u16>() {
            Ok(port) if kind == "port" => port.to_string(),
            _ => string(&escape(value)),
        };
        let _ = writeln!(text, "server.ready = {{ {kind} = {value} }}");
        if let Some(signal) = &self.options.stop {
            let _ = writeln!(text, "server.stop = {}", string(signal));
        }
        if let Some(client) = &self.options.client {
            text += &self.invocation("", &split(client)?)?;
        }
        Ok(text)
    }

    pub(super) fn scenario(&self) -> Result<String> {
        let Options { command, setup, user, env, timeout, exit, .. } = self.options;
        let mut text = String::from("\n[[scenario]]\nname = \"first run\"\n");
        if let Some(user) = user {
            let _ = writeln!(text, "user = {}", string(user));
        }
        if let Some(setup) = setup {
            let _ = writeln!(text, "setup = {}", list(self.all_anchored(&split(setup)?)?));
        }
        text += &match &self.options.ready {
            Some(sign) => self.server(sign)?,
            None => self.invocation("", command)?,
        };
        for (name, value) in env {
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let key = if is_bare { name.clone() } else { string(name) };
            let _ = writeln!(text, "env.{key} = {}", string(&self.anchored(value)?));
        }
        if let Some(timeout) = timeout {
            let _ = writeln!(text, "timeout = {}", string(timeout));
        }
        if let Some(exit) = exit {
            let _ = writeln!(
                text,
                "exit = {}",
                exit.parse::<u8>().map_or(string(exit), |it| it.to_string())
            );
        }
        Ok(text)
    }

    pub(super) fn settings(&self, files: &Files) -> Settings {
        let mut settings = Settings::default();
        settings.variables.set(CONTRACT_DIR, &self.directory);
        settings.variables.set(BINARY, files.binary().path());
        settings
    }

    /// Parses `text` as `sdt-check run` would once the contract is saved.
    pub(super) fn parse(&self, text: String, files: &Files) -> Result<Contract> {
        let source = Source::new(self.directory.join("(the new contract)"), text);
        let mut contract = Contract::parse(&source, &self.settings(files), None)?;
        contract.markers.adopt_spellings(files.names());
        Ok(contract)
    }
}

fn split(line: &str) -> Result<Vec<String>> {
    if line.contains(|c| "|&;<>()$`*?~\n".contains(c)) {
        return Ok(["sh", "-ec", line].map(str::to_owned).into());
    }
    shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(|| {
        Error::new(format!("the command line `{line}` is empty, or has an open quote"))
    })
}
