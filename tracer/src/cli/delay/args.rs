//! The flags of `sdt-trace delay`.

use std::path::PathBuf;

use crate::analysis::delay::{Layout, Listing, Options, Same, Window, specs_beside};
use crate::analysis::gate::Rule;
use crate::analysis::grouping::BY_STACK;
use crate::analysis::latency::Thresholds;
use crate::analysis::metric::Metric;
use crate::cli::chain::{ChainFlags, at_least_one};
use crate::cli::choices;
use crate::cli::output::OutputFlag;
use crate::cli::source::Source;
use crate::cli::stack::UnwindFlags;
use crate::cli::values::{self, Alternatives};
use crate::error::{Error, Result};
use crate::spec::Spec;
use crate::units::Nanos;

/// How many of the slowest spans the HTML report lists if `--worst` is not given.
const WORST_ON_PAGE: usize = 10;
pub(super) const DEFAULT_MAX_ROWS: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    Csv,
    /// One page, with histograms, a heatmap, the worst spans and any stacks
    Html,
    /// A timeline for Perfetto, with a bar for each span
    Chrome,
    /// Total span time in nanoseconds for each stack, for flame-graph tools
    Folded,
}

/// Measure the time between events, with exact percentiles
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace delay -e libev:epoll_wait_enter -e libev:epoll_wait_return --hist -- ./server
  sdt-trace delay -e 'python:gc__start(gen)' -e python:gc__done --by gen -- python3.11 script.py
  sdt-trace delay -e 'app:begin(id)' -e 'app:done(id),app:failed(id)' -k id --interval 1s -p 4242
  sdt-trace delay -e app:begin -e app:done --than 10ms --detail --context 'app:*' -i sdt.trace
  sdt-trace delay -e app:begin -e app:done --than 10ms --breakdown --worst 3 -p 4242
  sdt-trace delay -e app:begin -e app:done --baseline old.trace --fail-if 'calls > +10%' -- ./job
  sdt-trace delay -e app:begin -e app:done --states --stack --format html -o report.html -- ./server")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    chain: ChainFlags,
    /// Leave out each span that lies inside another with its key
    #[arg(long)]
    outermost: bool,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    pub(super) format: Format,
    #[command(flatten)]
    pub(super) output: OutputFlag,

    /// A row for each key; if the key has @tid or @pid, with the command name too
    #[arg(long, help_heading = "Rows")]
    perins: bool,
    /// A row for each value of these: arguments of any step, @pid, @tid, @cpu, @comm or @stack
    #[arg(long, value_name = "ARG", value_delimiter = ',', help_heading = "Rows")]
    by: Vec<String>,
    /// Put ? for the numbers and quoted literals in the text values of --by
    #[arg(long, requires = "by", help_heading = "Rows")]
    normalize: bool,
    /// Sort the rows by this column, largest first
    #[arg(long, value_enum, value_name = "COLUMN", help_heading = "Rows")]
    pub(super) sort: Option<Metric>,
    /// Show only the first N rows
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = "Rows")]
    pub(super) top: Option<usize>,
    /// The most values that get rows of their own; the rest share one
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = DEFAULT_MAX_ROWS, help_heading = "Rows")]
    max_rows: usize,
    /// Print a table for each period of this length too
    #[arg(long, value_name = "TIME", value_parser = values::nanos, help_heading = "Rows")]
    pub(super) interval: Option<Nanos>,

    /// Print and count each span longer than this
    #[arg(long, value_name = "TIME", value_parser = values::nanos, help_heading = "Outliers")]
    than: Option<Nanos>,
    /// Print a table only if it has an outlier; with a time, it stands for --than too
    #[arg(long, value_name = "TIME", value_parser = values::nanos, help_heading = "Outliers")]
    pub(super) only_than: Option<Option<Nanos>>,
    /// Print and count each span shorter than this
    #[arg(long, value_name = "TIME", value_parser = values::nanos, help_heading = "Outliers")]
    lower: Option<Nanos>,
    /// Print only the N slowest spans, after the run
    #[arg(long, value_name = "N", value_parser = at_least_one, conflicts_with = "lower", help_heading = "Outliers")]
    worst: Option<usize>,
    #[command(flatten)]
    detail: DetailFlags,

    /// Split each row and outlier into running, runnable and blocked time
    #[arg(long, help_heading = "Causes")]
    pub(super) states: bool,
    /// Give the share of each nested marker pair, system call and state in the slow spans
    #[arg(long, help_heading = "Causes")]
    pub(super) breakdown: bool,
    /// Show the stack of each outlier's start, and the time by stack
    #[arg(long, help_heading = "Causes")]
    stack: bool,
    /// As --stack, with source lines and inlined functions
    #[arg(long, help_heading = "Causes")]
    srcline: bool,
    #[command(flatten, next_help_heading = "Causes")]
    pub(super) unwind: UnwindFlags,

    /// Compare with an earlier run: its events, or its JSON report, which -i takes too
    #[arg(long, value_name = "FILE", help_heading = "Comparing")]
    pub(super) baseline: Option<PathBuf>,
    /// Exit with 3 if this holds in any row, such as 'p99 > 5ms' or, with a baseline, 'calls > +10%'
    #[arg(long, value_name = "RULE", help_heading = "Comparing")]
    pub(super) fail_if: Vec<Rule>,

    /// Draw a histogram of each row
    #[arg(long, help_heading = "Pictures")]
    hist: bool,
    /// Draw latency over time in this SVG file
    #[arg(long, value_name = "FILE", help_heading = "Pictures")]
    pub(super) heatmap: Option<PathBuf>,

    #[command(flatten)]
    pub(super) source: Source,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Outliers")]
struct DetailFlags {
    /// Show the events inside each outlier, with their offsets
    #[arg(long)]
    detail: bool,
    /// More events for --detail and --breakdown; they are not steps
    #[arg(long, value_name = "EVENT", value_parser = values::events)]
    context: Vec<Alternatives>,
    /// Show the system calls of the outlier's threads too
    #[arg(long)]
    syscalls: bool,
    /// Show the events of this long before the start too
    #[arg(long, value_name = "TIME", value_parser = values::nanos, requires = "detail")]
    before: Option<Nanos>,
    /// Show the events of this long after the end too
    #[arg(long, value_name = "TIME", value_parser = values::nanos, requires = "detail")]
    after: Option<Nanos>,
    /// Show only events that share one of these with the start or the end
    #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',', requires = "detail")]
    same: Vec<Same>,
    /// Fold events that are less than this apart into "N hidden"
    #[arg(long, value_name = "TIME", value_parser = values::nanos, requires = "detail")]
    hide: Option<Nanos>,
    /// How many recent events are kept to be shown
    #[arg(long, value_name = "N", value_parser = at_least_one, default_value_t = 100_000, requires = "detail")]
    history: usize,
}

impl Args {
    pub(super) fn options(&self) -> Result<Options> {
        let steps = self.chain.steps()?;
        let thresholds =
            Thresholds { than: self.than.or(self.only_than.flatten()), lower: self.lower };
        let by = values::by_names(&self.by, self.format == Format::Folded);
        self.check(thresholds, by.len() + usize::from(self.perins) * steps.key.len())?;
        self.check_format()?;
        self.check_rules(thresholds)?;
        self.unwind.check(self.takes_stacks())?;
        let is_page = self.format == Format::Html;
        let detail = &self.detail;
        let window = detail.detail.then(|| Window {
            before: detail.before.unwrap_or_default(),
            after: detail.after.unwrap_or_default(),
            same: detail.same.clone(),
            hide: detail.hide.unwrap_or_default(),
            history: detail.history,
            syscalls: detail.syscalls,
        });
        let layout = Layout {
            per_key: self.perins,
            by,
            normalize: self.normalize,
            max_rows: self.max_rows,
            thresholds,
            histograms: self.hist || is_page,
            states: self.states,
        };
        Ok(Options {
            context: self.context(&steps.steps.concat())?,
            steps,
            outermost: self.outermost,
            layout,
            sort: self.sort,
            interval: self.interval,
            listing: self.listing(thresholds),
            window,
            breakdown: self.breakdown,
            heatmap: self.heatmap.is_some() || is_page,
            // The HTML report shows any stacks in an input file, even without `--stack`.
            stacks: self.takes_stacks() || (is_page && !self.source.is_live()),
            srcline: self.srcline,
        })
    }

    pub(super) fn takes_stacks(&self) -> bool {
        let is_by_stack = self.by.iter().any(|name| name.trim() == BY_STACK);
        self.stack || self.srcline || is_by_stack || self.format == Format::Folded
    }

    /// The columns named by `--fail-if` and `--sort`, which even a narrow terminal must show.
    pub(super) fn named_columns(&self) -> Vec<String> {
        let metrics = self.fail_if.iter().map(|rule| rule.metric).chain(self.sort);
        metrics.map(|metric| metric.name().to_owned()).collect()
    }

    /// The `--context` events. `--breakdown` by default uses those that may start or end a span.
    fn context(&self, steps: &[Spec]) -> Result<Vec<Spec>> {
        let given = values::all_specs(&self.detail.context);
        if !self.breakdown || !given.is_empty() {
            return Ok(given);
        }
        if self.source.is_live() {
            return specs_beside(steps);
        }
        let everything = ["fn:*".parse()?, "ret:*".parse()?, Spec::every_marker()];
        Ok(everything.map(Spec::optional).into())
    }

    fn listing(&self, thresholds: Thresholds) -> Listing {
        match (self.format, self.worst) {
            (Format::Csv | Format::Folded, _) => Listing::None,
            (_, Some(limit)) => Listing::Worst(limit),
            (Format::Html, None) => Listing::Worst(WORST_ON_PAGE),
            (Format::Chrome, None) => Listing::Each,
            // `--breakdown` already summarizes the outliers, so do not list them one by one too.
            (Format::Text, None) if self.breakdown && !self.detail.detail => Listing::None,
            _ if thresholds.any() => Listing::Each,
            _ => Listing::None,
        }
    }

    fn check_format(&self) -> Result<()> {
        use Format::{Chrome, Csv, Folded, Html};
        let flags: [(&str, bool, &[Format]); 8] = [
            ("--detail", self.detail.detail, &[Csv, Chrome, Folded]),
            ("--hist", self.hist, &[Csv, Chrome, Folded]),
            ("--breakdown", self.breakdown, &[Csv, Chrome, Folded]),
            ("--worst", self.worst.is_some(), &[Csv, Folded]),
            ("--interval", self.interval.is_some(), &[Html, Chrome, Folded]),
            ("--states", self.states, &[Folded]),
            ("--than", self.than.is_some() && self.fail_if.is_empty(), &[Folded]),
            ("--baseline", self.baseline.is_some() && self.fail_if.is_empty(), &[Chrome, Folded]),
        ];
        for (flag, is_given, unfit) in flags {
            if is_given && unfit.contains(&self.format) {
                let cause =
                    format!("--format {} has no place for {flag}", choices::name(self.format));
                return Err(Error::new(cause).with_remedy("use text or JSON"));
            }
        }
        Ok(())
    }

    fn check_rules(&self, thresholds: Thresholds) -> Result<()> {
        for rule in &self.fail_if {
            let missing = match rule.metric {
                _ if rule.is_relative() && self.baseline.is_none() => "--baseline FILE",
                Metric::Than | Metric::ThanPercent if thresholds.than.is_none() => "--than TIME",
                Metric::Lower | Metric::LowerPercent if thresholds.lower.is_none() => {
                    "--lower TIME"
                }
                Metric::Running | Metric::Runnable | Metric::Blocked if !self.states => "--states",
                _ => continue,
            };
            return Err(Error::new(format!("the rule `{rule}` needs {missing}")));
        }
        Ok(())
    }

    fn check(&self, thresholds: Thresholds, row_values: usize) -> Result<()> {
        let refuse = |cause: &str, remedy: &str| Err(Error::new(cause).with_remedy(remedy));
        if self.than.zip(self.only_than.flatten()).is_some_and(|(than, only)| than != only) {
            return refuse("--than and --only-than give different times", "give one time");
        }
        let has_events = !self.detail.context.is_empty() || self.detail.syscalls;
        if has_events && !self.detail.detail && !self.breakdown {
            let cause = "--context and --syscalls add events that nothing would show";
            return refuse(cause, "add --detail or --breakdown");
        }
        let lacks_spans = self.detail.detail && self.listing(thresholds) == Listing::None;
        if !thresholds.any() && (lacks_spans || self.only_than.is_some()) {
            let flag = if lacks_spans { "--detail" } else { "--only-than" };
            let cause = format!("{flag} is about outliers, and nothing says which those are");
            return refuse(&cause, "add --than TIME; `--than 0` takes every span");
        }
        if self.sort == Some(Metric::Than) && thresholds.than.is_none() {
            return refuse("there is no `than` column to sort by", "add --than TIME");
        }
        values::check_rows(row_values, self.interval)
    }
}
