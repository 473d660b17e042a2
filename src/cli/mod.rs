//! The command line. Each command has a file or a folder of its name.

mod check;
mod convert;
mod decode;
mod demo;
mod estimate;
mod explain;
mod fleet;
mod hash_password;
mod manual;
mod run;
mod scan;
mod simulate;
mod status;
mod sub;
mod topics;
mod unpack;

// What the commands share.
mod flags;
mod log_input;
mod output;
mod process;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use self::flags::misplaced_url;
use self::process::logging;

/// Reads a vehicle's CAN bus, and publishes its values to stock AMQP and MQTT clients.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log on standard error: off, error, warn, info or debug
    #[arg(long, global = true, env = "CANWARREN_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Run(run::Args),
    Sub(sub::Args),
    Check(check::Args),
    Status(status::Args),
    Explain(explain::Args),
    Scan(scan::Args),
    Decode(decode::Args),
    Convert(convert::Args),
    Topics(topics::Args),
    Simulate(simulate::Args),
    Estimate(estimate::Args),
    Unpack(unpack::Args),
    Fleet(fleet::Args),
    HashPassword(hash_password::Args),
    #[command(hide = true)]
    Manual(manual::Args),
}

pub fn main() -> ExitCode {
    let matches = misplaced_url::parse(Cli::command(), &Vec::from_iter(std::env::args_os()));
    let cli = matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| error.exit());
    let _log_thread = if matches!(cli.command, Command::Run(_)) {
        #[cfg(target_env = "gnu")]
        process::allocator::limit_idle_memory();
        Some(logging::start_on_own_thread(cli.log_level))
    } else {
        logging::start(cli.log_level);
        None
    };
    let outcome = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(args),
        Command::Sub(args) => sub::run(args),
        Command::Check(args) => check::run(args),
        Command::HashPassword(args) => hash_password::run(args),
        Command::Status(args) => status::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Estimate(args) => estimate::run(args),
        Command::Unpack(args) => unpack::run(args),
        Command::Fleet(args) => fleet::run(args),
        Command::Manual(args) => manual::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Topics(args) => topics::run(args),
        Command::Simulate(args) => simulate::run(args),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A closed pipe is not a failure: the reader, such as `head`, has all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
