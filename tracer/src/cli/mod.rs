//! The `sdt-trace` command. Each subcommand only parses, calls an analysis, and renders.

mod alloc;
mod bench;
mod calls;
mod chain;
mod choices;
mod command_files;
mod control;
mod count;
mod delay;
pub(crate) mod destination;
mod doctor;
pub(crate) mod exit;
mod list;
mod locks;
pub(crate) mod manual;
mod output;
mod pair;
mod pipe;
mod ready;
mod record;
mod saving;
mod script;
mod source;
mod stack;
mod syscalls;
mod time_range;
mod trace;
pub(crate) mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::Result;
use exit::Outcome;
use manual::{Completions, Manual};

/// Trace SDT (USDT) markers, and pair them into exact latency percentiles
#[derive(Debug, Parser)]
#[command(name = "sdt-trace", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  sdt-trace list /usr/bin/python3.11
  sdt-trace delay -e python:gc__start -e python:gc__done -- python3.11 script.py
  sdt-trace record -e 'libev:*' -- ./server && sdt-trace script -i sdt.trace

Exit status: 0 done; 1 reported but incomplete; 2 could not do the job; 3 --fail-if tripped.
The traced command's own status is reported, and never becomes ours.";

#[derive(Debug, Subcommand)]
enum Command {
    List(list::Args),
    Record(record::Args),
    Script(script::Args),
    Count(count::Args),
    Delay(Box<delay::Args>),
    Bench(Box<bench::Args>),
    Calls(Box<calls::Args>),
    Pair(pair::Args),
    Alloc(alloc::Args),
    Trace(trace::Args),
    Syscalls(syscalls::Args),
    Locks(locks::Args),
    Control(control::Args),
    Doctor(doctor::Args),
    #[command(after_help = "Examples:\n  source <(sdt-trace completions bash)")]
    Completions(Completions),
    #[command(after_help = "Examples:\n  sdt-trace man ~/.local/share/man/man1")]
    Man(Manual),
}

fn run(command: Command, fire: fn(u64)) -> Result<Outcome> {
    match command {
        Command::List(args) => list::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Script(args) => script::run(&args),
        Command::Count(args) => count::run(&args),
        Command::Delay(args) => delay::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Calls(args) => calls::run(&args),
        Command::Pair(args) => pair::run(&args),
        Command::Alloc(args) => alloc::run(&args),
        Command::Trace(args) => trace::run(&args),
        Command::Syscalls(args) => syscalls::run(&args),
        Command::Locks(args) => locks::run(&args),
        Command::Control(args) => control::run(&args),
        Command::Doctor(args) => doctor::run(&args, fire),
        Command::Completions(args) => args.run(Cli::command()).map(|()| Outcome::Complete),
        Command::Man(args) => args.run(Cli::command()).map(|()| Outcome::Complete),
    }
}

/// Runs the `sdt-trace` command. `fire` must fire the marker that `doctor` traces as its test.
pub fn main(fire: fn(u64)) -> ExitCode {
    let command = Cli::parse().command;
    crate::sys::inherited::reset_sigchld();
    match crate::sys::log::start_log(None).and_then(|()| run(command, fire)) {
        Ok(Outcome::Complete) => ExitCode::SUCCESS,
        Ok(Outcome::Incomplete) => ExitCode::from(1),
        Ok(Outcome::Tripped) => ExitCode::from(3),
        Err(error) => exit::fail("sdt-trace", &error),
    }
}
