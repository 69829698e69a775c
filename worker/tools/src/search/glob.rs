//! `glob`: files by name.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use skep_shared::conversation::ToolResult;

use super::{Listing, walk::Walk};
use crate::{
    Context,
    error::{At, Error},
    escape,
};

#[derive(Deserialize)]
pub struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
}

pub fn glob(context: &Context, arguments: Arguments) -> Result<ToolResult, Error> {
    let base = context.locate(&arguments.path);
    base.metadata().at(&base)?;
    let (fixed, pattern) = split_fixed(&arguments.pattern);
    let matcher = compile(pattern)?;
    let root = context.locate(&escape::path(&base.join(escape::parse_path(fixed))));
    let recursive = pattern.contains("**");
    let depth = if recursive { usize::MAX } else { pattern.matches('/').count() + 1 };

    let mut listing = Listing::new(context);
    let none = if recursive { "No files match" } else { "No files match; `**/` searches deeper" };
    if !root.exists() {
        return Ok(listing.finish(none, None));
    }
    let mut walk = Walk::new(context, &root, depth)?;
    while !listing.is_full()
        && let Some(file) = walk.next_file()?
    {
        if matcher.is_match(relative(file.path(), &root)) {
            listing.add(&escape::path(file.path()));
        }
    }
    Ok(listing.finish(none, walk.notice().filter(|_| depth > 1)))
}

pub fn compile(pattern: &str) -> Result<GlobMatcher, Error> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    Ok(glob.map_err(|error| Error::Call(error.to_string()))?.compile_matcher())
}

pub fn relative<'a>(path: &'a Path, root: &Path) -> &'a Path {
    path.strip_prefix(root).unwrap_or(path)
}

/// Splits off the leading folders that have no wildcard, where the walk can start.
fn split_fixed(pattern: &str) -> (&str, &str) {
    let wild = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
    pattern.split_at(pattern.split_at(wild).0.rfind('/').map_or(0, |slash| slash + 1))
}
