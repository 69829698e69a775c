//! `read_file`, `write_file` and `edit_file`, and the careful file access that all tools share.

mod edit;
mod encoding;
mod nearest;
pub mod open;
mod read;
mod rows;
mod save;

pub use self::{
    edit::edit,
    read::{picture, read},
    rows::Rows,
    save::{Draft, follow_links, write},
};
