//! `grep`: files by content.

use std::path::Path;

use regex::bytes::Regex;
use serde::Deserialize;
use skep_shared::conversation::ToolResult;

use super::{
    Listing,
    glob::{compile, relative},
    walk::Walk,
};
use crate::{
    Context,
    error::Error,
    escape,
    files::{Rows, open},
};

/// Longer lines are searched in pieces of this size.
const LINE_BYTES: usize = 16 << 20;

/// How much of a matching line is shown.
const EXCERPT_BYTES: usize = 400;

#[derive(Deserialize)]
pub struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    glob: String,
    #[serde(default)]
    output_mode: Mode,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

pub fn grep(context: &Context, arguments: Arguments) -> Result<ToolResult, Error> {
    let root = context.locate(&arguments.path);
    let names = match arguments.glob.trim_start_matches("./") {
        "" => compile("**"),
        glob if glob.contains('/') => compile(glob),
        name => compile(&format!("**/{name}")),
    }?;
    let regex = literal_or_regex(&arguments.pattern)?;

    let mut listing = Listing::new(context);
    let mut walk = Walk::new(context, &root, usize::MAX)?;
    while !listing.is_full()
        && let Some(file) = walk.next_file()?
    {
        let path = file.path();
        let wanted = || names.is_match(relative(path, &root)) || names.is_match(path);
        if file.depth() == 0 || (file.file_type().is_file() && wanted()) {
            search(context, path, &regex, arguments.output_mode, &mut listing)?;
        }
    }
    Ok(listing.finish("No matches", walk.notice()))
}

/// Deep Agents' `grep` takes plain text, and most others take a regex. Models write both.
fn literal_or_regex(pattern: &str) -> Result<Regex, Error> {
    let literal = regex::escape(pattern);
    let is_regex = literal != pattern && Regex::new(pattern).is_ok();
    let either = if is_regex { format!("{literal}|{pattern}") } else { literal };
    Regex::new(&either).map_err(|error| Error::Call(format!("`pattern` is unusable: {error}")))
}

/// Passes over a file that is binary or cannot be read.
fn search(
    context: &Context,
    path: &Path,
    regex: &Regex,
    mode: Mode,
    listing: &mut Listing,
) -> Result<(), Error> {
    let Ok(Some(mut rows)) = open::file(path).and_then(|file| Rows::new(file, LINE_BYTES)) else {
        return Ok(());
    };
    let mut count = 0_u64;
    while !listing.is_full()
        && let Ok(Some(row)) = rows.read()
    {
        context.proceed()?;
        let Some(found) = regex.find(row.bytes) else { continue };
        count += 1;
        match mode {
            Mode::FilesWithMatches => break,
            Mode::Content => {
                let text = around(row.bytes, found.start());
                listing.add(&format!("{}:{}:{text}", escape::path(path), row.line));
            }
            Mode::Count => {}
        }
    }
    match mode {
        Mode::FilesWithMatches if count > 0 => listing.add(&escape::path(path)),
        Mode::Count if count > 0 => listing.add(&format!("{}:{count}", escape::path(path))),
        _ => {}
    }
    Ok(())
}

/// The line, or the part of a long line that is near its match.
fn around(line: &[u8], found: usize) -> String {
    let lead = if line.len() <= EXCERPT_BYTES { EXCERPT_BYTES } else { EXCERPT_BYTES / 4 };
    let start = found - escape::fitting_end(&line[..found], lead).len();
    format!(
        "{}{}",
        if start > 0 { "…" } else { "" },
        escape::excerpt(&line[start..], EXCERPT_BYTES)
    )
}
