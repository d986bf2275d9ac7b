//! The command line. Results go to standard output, and everything else to standard error.

mod ask;
mod doctor;
mod explain;
mod judge_options;
mod progress;
mod pull;
mod score;
mod table;

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};

/// Open vision-language models as judges of generated and edited images.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 all scored, 1 could not run, 2 wrong usage, 3 some items unscored.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge images, then print each generator's mean scores. Run it again to resume
    Score(score::Arguments),
    /// Put raw questions to a judge, and print the answers as JSON Lines
    Ask(ask::Arguments),
    /// Write the judge's reasons for a run's lowest scores into the run
    Explain(explain::Arguments),
    /// Copy a judge into a self-contained folder with checksums, for a machine without a network
    Pull(pull::Arguments),
    /// Show the devices and kernels in use, and check that a judge fits and works
    Doctor(doctor::Arguments),
}

/// How a command ended, if it ran to its end.
enum Outcome {
    Complete,
    /// Some items have no result.
    Partial,
}

impl Outcome {
    fn with_failures(count: usize) -> Self {
        if count == 0 { Self::Complete } else { Self::Partial }
    }
}

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    progress::start_logging();
    let outcome = match command {
        Command::Score(arguments) => score::run(arguments),
        Command::Ask(arguments) => ask::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Pull(arguments) => pull::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
    };
    match outcome {
        Ok(Outcome::Complete) => ExitCode::SUCCESS,
        Ok(Outcome::Partial) => ExitCode::from(3),
        Err(error) => {
            // A reader that has had enough, such as `head`, needs no message.
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
            {
                log::error!("{error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

/// Parses an enum by its variants' names, and lists them in the help.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames + std::str::FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}
