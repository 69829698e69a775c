//! The trust boundary, as Cargo sees it.

use std::{collections::BTreeSet, path::Path, process::Command};

use serde_json::Value;

#[test]
fn host_and_guest_have_only_shared_in_common() {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let root = metadata["workspace_root"].as_str().unwrap();
    let folder = |path: &Value| {
        let top = Path::new(path.as_str()?).strip_prefix(root).unwrap().iter().next()?;
        Some(top.to_str()?.to_owned())
    };

    let mut arrows = BTreeSet::new();
    for package in metadata["packages"].as_array().unwrap() {
        let from = folder(&package["manifest_path"]).unwrap();
        let dependencies = package["dependencies"].as_array().unwrap();
        let targets = dependencies.iter().filter_map(|dependency| folder(&dependency["path"]));
        arrows.extend(
            targets.filter(|to| *to != from && from != "tests").map(|to| format!("{from} -> {to}")),
        );
    }
    assert_eq!(
        Vec::from_iter(arrows),
        [
            "coordinator -> shared",
            "coordinator -> worker",
            "host-supervisor -> shared",
            "worker -> shared"
        ]
    );
}
