//! `ls`: one folder.

use std::{fs, io};

use serde::Deserialize;
use skep_shared::conversation::ToolResult;

use super::Listing;
use crate::{
    Context,
    error::{At, Error},
    escape,
    files::open,
};

#[derive(Deserialize)]
pub struct Arguments {
    #[serde(default)]
    path: String,
}

pub fn ls(context: &Context, arguments: Arguments) -> Result<ToolResult, Error> {
    let folder = context.locate(&arguments.path);
    match open::folder(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory && folder.exists() => {
            return Ok(ToolResult::ok(escape::path(&folder)));
        }
        opened => opened.at(&folder)?,
    };
    let mut listing = Listing::new(context);
    for entry in walkdir::WalkDir::new(&folder).min_depth(1).max_depth(1).sort_by_file_name() {
        context.proceed()?;
        // An entry can vanish while it is listed.
        let Ok(entry) = entry else { continue };
        let suffix = match entry.file_type() {
            kind if kind.is_dir() => "/".to_owned(),
            kind if kind.is_symlink() => {
                format!(" -> {}", escape::path(&fs::read_link(entry.path()).unwrap_or_default()))
            }
            _ => String::new(),
        };
        listing.add(&(escape::path(entry.path()) + &suffix));
        if listing.is_full() {
            break;
        }
    }
    Ok(listing.finish("The folder is empty", None))
}
