//! The example that `make run` shows.

use std::fs;

use skep_tests::*;

/// Minutes, kilometres, and whether a member rode.
type Trip = (f64, f64, bool);

fn trips(dock: &str) -> Vec<Trip> {
    let path = repository().join(format!("examples/bike-hire/workspace/trips/{dock}.csv"));
    let trip = |row: &str| {
        let cells: Vec<&str> = row.split(',').collect();
        let number = |index: usize| cells[index].parse().expect("a number");
        (number(1), number(2), cells[3] == "member")
    };
    fs::read_to_string(path).expect("the data").lines().skip(1).map(trip).collect()
}

/// The report's row for these trips, without its spaces.
fn row(name: &str, trips: &[Trip]) -> String {
    let (count, mut minutes) = (trips.len(), Vec::from_iter(trips.iter().map(|trip| trip.0)));
    minutes.sort_by(f64::total_cmp);
    let km: f64 = trips.iter().map(|trip| trip.1).sum();
    let mean = minutes.iter().sum::<f64>() / count as f64;
    let median = match name {
        "all" => "-".to_owned(),
        _ => format!("{:.1}", (minutes[count / 2] + minutes[(count - 1) / 2]) / 2.0),
    };
    let members = 100.0 * trips.iter().filter(|trip| trip.2).count() as f64 / count as f64;
    format!("|{name}|{count}|{km:.1}|{mean:.1}|{median}|{members:.1}%|")
}

#[test]
fn the_example_says_what_is_scripted_and_computes_the_right_figures() {
    let skep = Skep::bare().env("SKEP_BIN", binary());
    let run = skep.program(repository().join("examples/run")).args(["out"]).finish().exited(0);
    for words in ["decisions are scripted", "results are real", "synthetic", "worker-3"] {
        assert_has(&run.stderr, words);
    }

    let report = skep.read("out/report.md");
    assert_has(&run.stdout, report.trim());
    let docks = ["campus", "harbour", "station"];
    let mut rows = Vec::from(docks.map(|dock| row(dock, &trips(dock))));
    rows.push(row("all", &docks.map(trips).concat()));
    assert_eq!(Vec::from_iter(report.replace(' ', "").lines().skip(2)), rows);
    skep.assert_nothing_left();
}
