//! The `sdt-check` command. A subcommand parses its arguments, calls the library and prints.

mod destination;
mod docs;
mod events;
mod init;
mod lint;
mod run;
mod settings;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use sdt_tracer::internal::{Completions, Manual, fail};

use self::docs::Docs;
use self::events::Events;
use self::lint::{Diff, Lint};
use self::run::Run;
use crate::generate;

/// Check SDT (USDT) markers against a contract
#[derive(Debug, Parser)]
#[command(
    name = "sdt-check",
    version,
    after_help = "\
Examples:
  sdt-check init build/server -o markers.toml -- build/server --self-test
  sdt-check run markers.toml
  sdt-check lint build/server

Exit status: 0 holds; 1 broken; 2 could not check."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Run(Run),
    Init(generate::Options),
    Lint(Lint),
    Diff(Diff),
    Docs(Docs),
    Events(Events),
    Completions(Completions),
    Man(Manual),
}

/// Runs the `sdt-check` command.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    if let Err(error) = sdt_tracer::internal::start_log(None) {
        return fail("sdt-check", &error);
    }
    let status = match command {
        Command::Run(args) => args.run(),
        Command::Init(options) => init::run(&options),
        Command::Lint(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Docs(args) => args.run(),
        Command::Events(args) => args.run(),
        Command::Completions(args) => args.run(Cli::command()).map(|()| 0),
        Command::Man(args) => args.run(Cli::command()).map(|()| 0),
    };
    status.map_or_else(|error| fail("sdt-check", &error), ExitCode::from)
}
