//! The cap on the values in a guest's JSON. Parsed, each `0,` takes some forty times its size, so a
//! cap on bytes alone would let one frame cost the host a gigabyte.

use skep_shared::outcome::{Limit, LimitHit};

use super::Breach;

/// A conversation of a million tokens has less than half as many.
const MAX_VALUES: usize = 500_000;

/// Refuses `json` if parsing it would make too many values.
pub(super) fn check(json: &[u8]) -> Result<(), Breach> {
    // Shorter text cannot hold so many, and nearly every frame is shorter.
    if json.len() <= MAX_VALUES || values(json) <= MAX_VALUES {
        return Ok(());
    }
    let message = format!("the guest sent a frame of more than {MAX_VALUES} JSON values");
    Err(Breach::Limit(LimitHit { limit: Limit::Output, message }))
}

/// Counts the marks that a value inside another can follow.
fn values(json: &[u8]) -> usize {
    let (mut count, mut quoted, mut escaped) = (0, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_counts_as_one_value_whatever_it_holds() {
        assert_eq!(values(br#"[1,{"a":"\",[{\\"},2]"#), 4);
        let zeros = "0,".repeat(MAX_VALUES);
        assert!(check(format!("[\"{zeros}\"]").as_bytes()).is_ok());
        assert!(check(format!("[{zeros}0]").as_bytes()).is_err());
    }
}
