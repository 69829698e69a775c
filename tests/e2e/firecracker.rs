//! Installing and choosing Firecracker. It is a stand-in here: `tests/kvm` runs the real one.

use std::{fs, process::Command};

use skep_tests::*;

const RELEASE: &str = "release-v1.16.1-x86_64";

fn installation() -> Skep {
    let skep = Skep::bare().own_cache().env("SKEP_SNAPSHOTS", "off");
    fs::remove_dir_all(skep.path("cache/firecracker")).ok();
    skep
}

fn stand_in(version: &str) -> String {
    format!("#!/bin/sh\n: > \"$HOME/ran\"; echo Firecracker v{version}\n")
}

fn reported(skep: &Skep) -> String {
    let doctor = skep.command(["doctor", "--json"]).env("SKEP_VMM", "qemu");
    let report: Value = doctor.finish().ok().parse().expect("JSON");
    let mut checks = report["checks"].as_array().expect("checks").iter();
    text(&checks.find(|check| check["name"] == "firecracker").expect("its check")["detail"])
        .to_owned()
}

#[test]
fn a_download_is_installed_only_if_it_has_the_digest() {
    let skep = installation();
    skep.write_program(&format!("{RELEASE}/firecracker-v1.16.1-x86_64"), &stand_in("1.16.1"));
    skep.write_program(&format!("{RELEASE}/jailer-v1.16.1-x86_64"), "the jailer");
    on_host(Command::new("tar").args(["czf", "release.tgz", RELEASE]).current_dir(skep.path("")));
    let listing = on_host(Command::new("sha256sum").arg(skep.path("release.tgz")));
    let digest = listing.split(' ').next().unwrap();
    let archive = fs::read(skep.path("release.tgz")).unwrap();
    let origin = Origin::http(move |_| archive.clone());
    let download = |digest| {
        let setup = skep.command(["setup", "--firecracker-mirror", &origin.url()]);
        setup.args(["--firecracker-sha256", digest]).finish()
    };

    assert_has(download("abc").exited(1).stderr, "not a SHA-256");
    assert_eq!(origin.connections(), 0);
    let other = "0".repeat(64);
    assert_has(download(&other).exited(1).stderr, digest);
    assert!(!skep.root().join("home/ran").exists());
    assert_eq!(reported(&skep), "not installed");

    download(digest).ok();
    assert_eq!(origin.requests()[1].path, "/v1.16.1/firecracker-v1.16.1-x86_64.tgz");
    assert_eq!(reported(&skep), "1.16.1, not in use");
    assert_eq!(skep.read("cache/firecracker/jailer"), "the jailer");
    assert_eq!(fs::read_dir(skep.path("cache/scratch")).unwrap().count(), 0);
}

#[test]
fn an_unsuitable_binary_or_choice_is_refused_and_changes_nothing() {
    let skep = installation();
    let demand = skep.command(["run", "--model", "script:s.toml", "Hello"]);
    skep.write("s.toml", "[[step]]\ntext = \"Hello\"\n");
    assert_has(demand.env("SKEP_VMM", "firecracker").finish().exited(2).stderr, "Firecracker");
    assert_has(skep.command(["doctor"]).env("SKEP_VMM", "xen").finish().exited(2).stderr, "qemu");

    skep.write_program("new", &stand_in("1.17.0"));
    skep.write_program("old", &stand_in("1.9.1"));
    let install = |path| skep.command(["setup", "--firecracker", path]).finish();
    install("new").ok();
    assert_has(install("old").exited(1).stderr, "1.16.1 or newer");
    assert_has(install("absent").exited(1).stderr, "absent");
    assert_eq!(reported(&skep), "1.17.0, not in use");
}
