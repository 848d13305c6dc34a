//! The flags of `sdt-trace bench`.

use std::path::PathBuf;
use std::time::Duration;

use super::words;
use crate::analysis::bench::{MAX_ROUNDS, METRICS};
use crate::analysis::delay::{Layout, Listing, Options};
use crate::analysis::gate::Rule;
use crate::analysis::grouping::BY_STACK;
use crate::analysis::latency::Thresholds;
use crate::capture::Backend;
use crate::cli::chain::{ChainFlags, at_least_one};
use crate::cli::output::OutputFlag;
use crate::cli::values;
use crate::error::{Error, Result};
use crate::render::bench::MAX_COMMANDS;
use crate::text::count;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    /// For a comment on a pull request
    Markdown,
    /// One HTML page, which plots each run as a point
    Html,
    /// Go's benchmark format, with a line for each run
    Benchstat,
}

/// A command, both as typed and split into words. There is at least one word.
#[derive(Clone, Debug)]
pub(super) struct CommandLine {
    pub(super) text: String,
    pub(super) words: Vec<String>,
}

/// Compare the time between events in several commands, over rounds of runs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace bench -e app:begin -e app:done --fail-if 'p50 > +5%' 'old/app --load 3' 'new/app --load 3'
  sdt-trace bench -e 'db:begin(op)' -e db:done --by op --format markdown -o comment.md old/db new/db
  sdt-trace bench -e app:begin -e app:done --runs 50 --prepare 'rm -rf cache' ./app

Exit status: 0 passed; 1 undecided; 2 a command did not start, or failed; 3 a rule failed.")]
pub(in crate::cli) struct Args {
    /// Split into words as a shell would, and run without one; the first is the baseline
    #[arg(value_name = "CMD", value_parser = command_line, required = true)]
    pub(super) commands: Vec<CommandLine>,
    #[command(flatten)]
    chain: ChainFlags,
    /// Leave out each span that lies inside another with its key
    #[arg(long)]
    outermost: bool,
    /// A row for each value of these: arguments of any step, @cpu, @comm or @stack
    #[arg(long, value_name = "ARG", value_delimiter = ',')]
    by: Vec<String>,
    /// Put ? for the numbers and quoted literals in the text values of --by
    #[arg(long, requires = "by")]
    normalize: bool,
    /// The most values in one run that get rows of their own; the rest share one
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = 1000)]
    max_rows: usize,
    /// Exit with 3 if this holds in any row and is not noise, such as 'p50 > +5%' or 'p99 > 5ms'
    #[arg(long, value_name = "RULE")]
    pub(super) fail_if: Vec<Rule>,

    /// Take exactly this many rounds, instead of 20 and more while a rule could go either way
    #[arg(long, value_name = "N", value_parser = rounds, help_heading = "Rounds")]
    pub(super) runs: Option<usize>,
    /// Rounds that come first, and are not counted
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Rounds")]
    pub(super) warmup: usize,
    /// Start no round past the 20th after this long
    #[arg(long, value_name = "TIME", value_parser = values::duration, default_value = "5m", conflicts_with = "runs", help_heading = "Rounds")]
    pub(super) max_time: Duration,
    /// Run this, untraced, before each run; give it once, or once for each command
    #[arg(long, value_name = "CMD", value_parser = command_line, help_heading = "Rounds")]
    pub(super) prepare: Vec<CommandLine>,

    /// What to call each command, in their order
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Output")]
    name: Vec<String>,
    /// Pass what the commands print on to standard error
    #[arg(long, help_heading = "Output")]
    pub(super) show_output: bool,
    /// The form of the report
    #[arg(long, value_enum, default_value_t, help_heading = "Output")]
    pub(super) format: Format,
    #[command(flatten, next_help_heading = "Output")]
    pub(super) output: OutputFlag,

    /// Look for markers in this file too, such as the server that a script starts
    #[arg(short = 'x', long = "file", value_name = "FILE", help_heading = "Capture")]
    pub(super) files: Vec<PathBuf>,
    /// How to capture; here auto tries jump first, whose hits cost least
    #[arg(long, value_enum, default_value_t, help_heading = "Capture")]
    pub(super) backend: Backend,
    /// Buffer for each thread (jump) or CPU (perf): pages, or a size with B, K, M or G
    #[arg(short = 'm', long, value_name = "SIZE", value_parser = values::buffer_size, help_heading = "Capture")]
    pub(super) buffer: Option<u64>,
}

fn command_line(text: &str) -> Result<CommandLine> {
    Ok(CommandLine { text: text.to_owned(), words: words::split(text)? })
}

fn rounds(text: &str) -> Result<usize> {
    match text.parse() {
        Ok(rounds @ 1..=MAX_ROUNDS) => Ok(rounds),
        _ => Err(Error::new(format!("it must be a whole number from 1 to {MAX_ROUNDS}"))),
    }
}

impl Args {
    pub(super) fn options(&self) -> Result<Options> {
        self.check_commands()?;
        self.check_rules()?;
        let by = values::by_names(&self.by, false);
        values::check_rows(by.len(), None)?;
        Ok(Options {
            steps: self.chain.steps()?,
            outermost: self.outermost,
            context: Vec::new(),
            stacks: by.iter().any(|name| name == BY_STACK),
            layout: Layout {
                per_key: false,
                by,
                normalize: self.normalize,
                max_rows: self.max_rows,
                thresholds: Thresholds::default(),
                histograms: false,
                states: false,
            },
            sort: None,
            interval: None,
            listing: Listing::None,
            window: None,
            breakdown: false,
            heatmap: false,
            srcline: false,
        })
    }

    pub(super) fn name(&self, command: usize) -> &str {
        self.name.get(command).unwrap_or(&self.commands[command].text)
    }

    fn check_commands(&self) -> Result<()> {
        let commands = self.commands.len();
        if commands > MAX_COMMANDS {
            return Err(Error::new(format!("at most {MAX_COMMANDS} commands can be compared"))
                .with_remedy("put each command in quotes, with its arguments"));
        }
        let mismatch = |flag: &str, given: usize| {
            let commands = count(commands as u64, "command");
            Error::new(format!("{flag} was given {given} times, for {commands}"))
        };
        if self.name.len() > commands {
            return Err(mismatch("--name", self.name.len()));
        }
        if ![0, 1, commands].contains(&self.prepare.len()) {
            return Err(mismatch("--prepare", self.prepare.len())
                .with_remedy("give it once, or once for each command"));
        }
        Ok(())
    }

    fn check_rules(&self) -> Result<()> {
        for rule in &self.fail_if {
            if !METRICS.contains(&rule.metric) {
                return Err(Error::new(format!("`bench` has no column `{}`", rule.metric.name()))
                    .with_remedy(format!("it has {}", METRICS.map(|it| it.name()).join(", "))));
            }
            if rule.is_relative() && self.commands.len() == 1 {
                return Err(Error::new(format!("the rule `{rule}` needs two commands"))
                    .with_remedy("give the baseline first, and put each command in quotes"));
            }
        }
        Ok(())
    }
}
