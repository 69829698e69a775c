//! Drives the console in a headless Chromium, with the scripts of `console/browser`.

use std::process::Command;

use crate::{Invocation, Server, Skep, TOKEN, on_host, repository};

/// One of those scripts, given the server's address and [`TOKEN`]. Installs what it imports.
pub fn browse(skep: &Skep, server: &Server, script: &str) -> Invocation {
    let console = repository().join("console");
    on_host(&mut Command::new(console.join("install")));
    let node = skep.program("node").args([console.join("browser").join(script)]);
    node.args([&server.address, TOKEN])
}
