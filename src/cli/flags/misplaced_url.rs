//! Keeps a URL that was typed in the wrong place, and so its password, out of all output.
//!
//! Errors repeat the argument that they are about, and commands pass arguments on as topics and file names. So a URL
//! is refused before any command runs, unless it is the value of an argument whose value name ends in `URL`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command};

/// Parses a command line. The error shows no more of a URL than its scheme.
pub fn parse(mut command: Command, words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    match command.try_get_matches_from_mut(words) {
        Ok(matches) => refuse_urls(&mut command, &matches).map(|()| matches),
        Err(error) => {
            // The same mistake is made again with the URLs cut short, so that clap's message cannot hold one.
            let redacted = words.iter().map(|word| redact(word).map_or(word.clone(), OsString::from));
            Err(command.try_get_matches_from_mut(redacted).err().unwrap_or_else(|| clap::Error::new(error.kind())))
        }
    }
}

fn refuse_urls(command: &mut Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let takes_url =
        |arg: &&clap::Arg| arg.get_value_names().is_some_and(|names| names.iter().any(|name| name.ends_with("URL")));
    let misplaced = command.get_arguments().filter(|arg| !takes_url(arg)).find_map(|arg| {
        let values = matches.try_get_raw(arg.get_id().as_str()).ok()??;
        // A file may have such a name, as in `drive-12:30@track.log`.
        let shown = values.filter(|value| !Path::new(value).exists()).find_map(redact)?;
        Some(format!("'{shown}' looks like a URL, which '{arg}' does not take"))
    });
    if let Some(mistake) = misplaced {
        let advice = command.get_arguments().find(takes_url).map(|arg| format!("; give it as '{arg}'"));
        return Err(command.error(ErrorKind::InvalidValue, mistake + &advice.unwrap_or_default()));
    }
    match matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand_mut(name)?, matches))) {
        Some((subcommand, matches)) => refuse_urls(subcommand, matches),
        None => Ok(()),
    }
}

/// Cuts a word short if it is a URL, or the `user:password@host` of one. A secret may also stand in the place of the
/// user or in the query, so nothing after the scheme is kept.
fn redact(word: &OsStr) -> Option<String> {
    let word = word.to_string_lossy();
    let (start, rest) = word.split_once(':')?;
    match rest.starts_with("//") {
        true => Some(format!("{start}://…")),
        false => (rest.contains('@') || rest.contains("://")).then(|| format!("{start}:…")),
    }
}
