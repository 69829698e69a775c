//! Repeated measurements, and how a table shows them.

use std::{fmt, time::SystemTime};

/// Milliseconds from one moment to another.
pub fn between(earlier: SystemTime, later: SystemTime) -> f64 {
    later.duration_since(earlier).unwrap_or_default().as_secs_f64() * 1e3
}

/// Times in milliseconds. They show as the median, with the least and the most.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(times: I) -> Self {
        let mut times = Vec::from_iter(times);
        assert!(!times.is_empty(), "nothing was measured");
        times.sort_by(f64::total_cmp);
        Self(times)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        let digits = usize::from(median < 100.0) + usize::from(median < 1.0);
        write!(f, "{median:.digits$} ms ({least:.digits$} to {most:.digits$})")
    }
}

/// Prints the head of the table of targets.
pub fn head() {
    println!("| Measure | Skep | Against | Ratio | Target | |\n|---|---|---|---|---|---|");
}

/// Prints a row whose target is that `ours` is at most `most` times the `reference`.
pub fn ratio(measure: &str, ours: &Samples, against: &str, reference: &Samples, most: f64) {
    let ratio = ours.median() / reference.median();
    let digits = if most < 0.1 { 3 } else { 2 };
    let cells = format!("{ours} | {against}: {reference} | {ratio:.digits$} | {most:.digits$}");
    row(measure, &cells, ratio <= most);
}

/// Prints a row whose target is a figure of its own.
pub fn bound(measure: &str, ours: impl fmt::Display, target: impl fmt::Display, met: bool) {
    row(measure, &format!("{ours} | | | {target}"), met);
}

fn row(measure: &str, cells: &str, met: bool) {
    println!("| {measure} | {cells} | {} |", if met { "met" } else { "**missed**" });
}
