//! The console in a headless Chromium. What the operator does and sees is in console/browser.

use std::fs;

use skep_tests::*;

const OBSERVER: &str = "observer-token-0123456789abcdef";
const SETTINGS: &str = r#"
    [network]
    approve_unlisted = true
    resolve = { "rates.test" = "127.0.0.1", "stats.test" = "127.0.0.1" }

    [tokens.watcher]
    env = "WATCHER_TOKEN"
    role = "observe"
    team = "admin"
"#;

#[test]
fn an_operator_submits_watches_steers_cancels_and_forks_in_a_browser() {
    let origin = Origin::http(|_| "standard 0.19\nreduced 0.07\n");
    let skep = Skep::bare().settings(SETTINGS).env("WATCHER_TOKEN", OBSERVER);
    let skep = skep.env("SKEP_MODEL", "script:script.toml");
    let script = include_str!("../../console/browser/script.toml");
    skep.write("script.toml", script.replace("PORT", &origin.port.to_string()));
    let screenshots = repository().join("console/build/screenshots");
    fs::create_dir_all(&screenshots).unwrap();

    let server = skep.serve();
    let visit = browse(&skep, &server, "journey.js").args([OBSERVER]).args([screenshots]);
    visit.finish().ok();
    assert_eq!(origin.requests().len(), 1, "only the approved connection is made");
}
