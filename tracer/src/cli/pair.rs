//! `sdt-trace pair`.

use std::io::Write;

use super::chain::ChainFlags;
use super::exit::Outcome;
use super::output::{self, OutputFlag, TableFormat};
use super::source::Source;
use super::values;
use crate::analysis::pair::Orphans;
use crate::cli::destination::Output;
use crate::error::Result;
use crate::event::{Context, Event, Sink};
use crate::pairing::Counts;
use crate::pairing::chain::ChainPairer;
use crate::render::pair;
use crate::render::report::Listed;
use crate::units::Nanos;

/// Count matched pairs, and show each start or end that has no partner
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  sdt-trace pair -e 'postgresql:query__start(query: str)' -e postgresql:query__done -p 4242
  sdt-trace pair -e 'app:open(fd)' -e 'app:close(fd)' -k @pid,fd -- ./server")]
pub(super) struct Args {
    #[command(flatten)]
    chain: ChainFlags,
    /// The form of the report; CSV has only the counts
    #[arg(long, value_enum, default_value_t)]
    format: TableFormat,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    source: Source,
}

struct Printer {
    chain: ChainPairer<Orphans>,
    format: TableFormat,
    out: Output,
    listed: Listed,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut printer = Printer {
        chain: ChainPairer::new(args.chain.steps()?, &[], Orphans::default()),
        format: args.format,
        out: args.output.open_for(&args.source)?,
        listed: Listed::default(),
    };
    let mut cx = args.source.run(
        &values::all_specs(&args.chain.events),
        Default::default(),
        &mut printer,
    )?;
    printer.chain.finish(&mut cx)?;
    cx.quality.drop_stack_notes();
    printer.drain(&cx)?;
    let Printer { chain, mut out, listed, .. } = printer;
    let counts: Vec<Counts> = chain.counts().collect();
    let table = pair::table(chain.steps(), &counts);
    match args.format {
        TableFormat::Text => {
            if counts.iter().any(|link| link.unpaired_starts + link.unpaired_ends > 0) {
                writeln!(out)?;
            }
            let width = args.source.width(&out);
            table.write_fitted(&mut out, width)?;
        }
        TableFormat::Csv => table.write_csv(&mut out, true)?,
        TableFormat::Json => {
            pair::write_json(&mut out, &mut cx.quality, &table, &counts, listed)?;
        }
    }
    output::finish_untimed(out, args.format == TableFormat::Text, cx.quality())
}

impl Printer {
    fn drain(&mut self, cx: &Context) -> Result<()> {
        while let Some(orphan) = self.chain.observer.found.pop_front() {
            match self.format {
                TableFormat::Text => pair::write_orphan(&mut self.out, cx, &orphan)?,
                TableFormat::Json => self.listed.push(1, || pair::orphan_json(cx, &orphan)),
                TableFormat::Csv => {}
            }
            self.out.end_line()?;
        }
        Ok(())
    }
}

impl Sink for Printer {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.chain.event(cx, event)?;
        self.drain(cx)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.chain.bind(cx)
    }

    fn advance(&mut self, _cx: &Context, _time: Nanos) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
