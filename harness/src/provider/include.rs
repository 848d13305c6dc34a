//! Loads a provider file, and the files that it includes.
//!
//! We do not know the build's include path, so we look only in the including file's directory. A C
//! header that declares no probe is skipped, since our parser may not understand it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sdt_tracer::internal::{During, without_byte_order_mark};
use sdt_tracer::{Error, Result};

use super::lexer::{self, Token};

const MAX_SIZE: usize = 4 << 20;

pub(super) struct SourceFile {
    pub(super) path: PathBuf,
    pub(super) name: String,
    pub(super) text: String,
    /// The target of each `#include`, keyed by the directive's line number.
    pub(super) includes: HashMap<usize, Include>,
    /// Whether this file may declare probes or includes one that may. If not, it is skipped.
    pub(super) matters: bool,
}

pub(super) enum Include {
    Found(usize),
    /// The name of an included file that may declare probes but was not found.
    NotFound(String),
}

impl SourceFile {
    pub(super) fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        let name = path.display().to_string();
        if bytes.len() > MAX_SIZE {
            let limit = MAX_SIZE >> 20;
            return Err(Error::new(format!("{name} is larger than the limit of {limit} MiB")));
        }
        if bytes.contains(&0) {
            return Err(Error::new(format!("{name} is binary, or UTF-16"))
                .with_remedy("name the .d file that `dtrace -h` reads, saved as UTF-8"));
        }
        // Decode lossily: comments may be in another encoding, which `dtrace` accepts too.
        let text = String::from_utf8_lossy(without_byte_order_mark(bytes))
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        Ok(Self { path: path.to_owned(), name, text, includes: HashMap::new(), matters: true })
    }

    fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
            .during(|| format!("cannot read {}", path.display()))?;
        Self::new(path, &bytes)
    }

    /// The file's tokens. On a lexer error the list is empty; `expand` reports the error later.
    fn tokens(&self) -> Vec<Token<'_>> {
        lexer::tokens(&self.name, &self.text).unwrap_or_default()
    }

    fn included_names(&self) -> Vec<(usize, String)> {
        let mut names = Vec::new();
        for line in lexer::lines(&self.tokens()) {
            if let [hash, keyword, rest @ ..] = line
                && [hash.text, keyword.text] == ["#", "include"]
            {
                let name: String = rest.iter().map(|token| token.text).collect();
                names.push((hash.line, name.trim_matches(['"', '<', '>']).to_owned()));
            }
        }
        names
    }

    fn declares_probes(&self) -> bool {
        let is_probe = |it: &[Token<'_>]| it[0].text == "probe" && it[1].is_word();
        self.tokens().windows(2).any(is_probe)
    }
}

fn is_header(path: impl AsRef<Path>) -> bool {
    path.as_ref().extension().is_some_and(|extension| extension == "h")
}

/// Loads the file at `path`, then every file that it includes, directly or not, once each.
pub(super) fn load(path: &Path) -> Result<Vec<SourceFile>> {
    let mut files = vec![SourceFile::read(path)?];
    let mut positions: HashMap<PathBuf, usize> = HashMap::new();
    // Record the root, in case another file includes it. This fails harmlessly for a pipe.
    if let Ok(root) = fs::canonicalize(path) {
        positions.insert(root, 0);
    }
    let mut includers: Vec<Vec<usize>> = vec![Vec::new()];
    let mut size = files[0].text.len();
    let mut at: usize = 0;
    while at < files.len() {
        for (line, name) in files[at].included_names() {
            let beside = files[at].path.with_file_name(&name);
            let Some(whole) = fs::canonicalize(&beside).ok().filter(|it| it.is_file()) else {
                if files[at].matters && !is_header(&name) {
                    files[at].includes.insert(line, Include::NotFound(name));
                }
                continue;
            };
            let position = *positions.entry(whole).or_insert(files.len());
            if position == files.len() {
                let mut file = SourceFile::read(&beside)?;
                file.matters = !is_header(&name) || file.declares_probes();
                size += file.text.len();
                if size > MAX_SIZE {
                    return Err(Error::new(format!(
                        "{} and what it includes are larger than the limit of {} MiB",
                        files[0].name,
                        MAX_SIZE >> 20
                    )));
                }
                files.push(file);
                includers.push(Vec::new());
            }
            files[at].includes.insert(line, Include::Found(position));
            includers[position].push(at);
        }
        at += 1;
    }
    let mut pending: Vec<usize> = (0..files.len()).filter(|&at| files[at].matters).collect();
    while let Some(at) = pending.pop() {
        for &includer in &includers[at] {
            if !std::mem::replace(&mut files[includer].matters, true) {
                pending.push(includer);
            }
        }
    }
    Ok(files)
}
