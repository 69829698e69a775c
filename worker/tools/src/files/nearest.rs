//! Says why an edit matched nothing, and finds the lines that it probably meant.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use crate::escape;

/// Bounds on the work: how much of the file and of `old_string` is compared.
const FILE_LINES: usize = 100_000;
const OLD_LINES: usize = 20;
const LINE_BYTES: usize = 200;

/// Lines that are less alike than this, from 0 to 1, are unrelated.
const ALIKE: f64 = 0.4;

pub fn explain(text: &[u8], old: &[u8], new: &[u8]) -> String {
    let squeezed = |bytes: &[u8]| -> Vec<u8> {
        bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect()
    };
    let cause = if old.lines().all(has_line_number) {
        " Leave out the line numbers that read_file adds."
    } else if !old.trim().is_empty() && squeezed(text).contains_str(squeezed(old)) {
        " It differs from the file only in white space."
    } else if !new.trim().is_empty() && text.contains_str(new) {
        " `new_string` is there, so the edit may have been made already."
    } else {
        ""
    };
    let wanted: Vec<_> = old.lines().take(OLD_LINES).map(<[u8]>::trim).collect();
    let nearest = match best_start(text, &wanted) {
        Some(start) => {
            let lines = text.lines().zip(1..).skip(start.saturating_sub(1)).take(wanted.len() + 2);
            let shown = lines
                .map(|(line, number)| format!("\n{number}\t{}", escape::excerpt(line, LINE_BYTES)));
            format!("The nearest lines are:{}", shown.collect::<String>())
        }
        None => "Nothing like it is there; read the file again.".to_owned(),
    };
    format!("`old_string` was not found.{cause} {nearest}")
}

fn has_line_number(line: &[u8]) -> bool {
    let is_number = |it: &[u8]| !it.is_empty() && it.iter().all(u8::is_ascii_digit);
    line.split_once_str("\t").is_some_and(|(number, _)| is_number(number.trim()))
}

/// Each line of the file votes for the start that would align it with a wanted line: with any that
/// it equals, and with the longest by how alike they are.
fn best_start(text: &[u8], wanted: &[&[u8]]) -> Option<usize> {
    let brief = |line: &[u8]| escape::excerpt(line, LINE_BYTES);
    let (longest, anchor) = wanted.iter().enumerate().max_by_key(|(_, line)| line.len())?;
    let anchor = brief(anchor);
    let mut votes = BTreeMap::<usize, f64>::new();
    for (index, line) in text.lines().map(<[u8]>::trim).take(FILE_LINES).enumerate() {
        let equal = (0..wanted.len()).filter(|&at| !line.is_empty() && wanted[at] == line);
        let alike = (longest, strsim::sorensen_dice(&brief(line), &anchor));
        for (at, weight) in equal.map(|at| (at, 1.0)).chain([alike]) {
            if weight >= ALIKE {
                *votes.entry(index.saturating_sub(at)).or_default() += weight;
            }
        }
    }
    votes.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(start, _)| start)
}
