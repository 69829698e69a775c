//! Clears secrets from events before they become spans, and so before any text is cut short.

use std::sync::{LazyLock, PoisonError, RwLock};

use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};
use skep_egress::Mask;
use skep_journal::{Error, Journal};
use skep_shared::{
    event::{Event, Kind},
    id::TaskId,
};

/// A shorter value is a word that stands in for a key, and would blot out ordinary text.
const SHORTEST: usize = 8;

/// Fields whose values Skep chooses, and that must still parse afterwards.
const FIXED: [&str; 6] = ["type", "status", "purpose", "parent", "worker", "traceparent"];

/// Credentials that their form gives away. The one group of each is what goes.
const FORMS: [&str; 4] = [
    // Also after an escaped line break, since a tool's arguments are JSON in a string.
    r"(?x) (?:\b|\\n) (
        sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{16,} | (?:lsv2|github_pat|gh[pousr])_\w{30,}
        | (?:glpat|xox[abprs])-[\w-]{20,} | hf_[[:alnum:]]{30,} | AIza[\w-]{35}
        | A[KS]IA[A-Z0-9]{16}\b | eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}
    )",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?s:.*?))(?:-----END|\z)",
    r#"://[^/\s:@"]*:([^/\s@"]+)@"#,
    r"(?i)authorization\W{1,6}(?:bearer|basic|token) +([\w.~+/=-]{8,})",
];

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    FORMS.iter().flat_map(|form| RegexBuilder::new(form).unicode(false).build()).collect()
});

/// Gives the secrets that the host holds for a task with this stored spec, which is null for a task
/// that is gone.
type Secrets = dyn Fn(&Value) -> Vec<String> + Send + Sync;

/// The secrets that the host knows.
pub struct Redactor {
    mask: RwLock<Mask>,
    secrets: Box<Secrets>,
}

impl Redactor {
    pub fn new(secrets: Box<Secrets>) -> Self {
        Self { mask: RwLock::default(), secrets }
    }

    /// Asked anew for each trace: a file's value can change, and another process may have run it.
    pub async fn learn(&self, journal: &Journal, task: TaskId) -> Result<(), Error> {
        let spec = match journal.task(task).await {
            Err(Error::NoTask(_)) => Value::Null,
            row => row?.spec,
        };
        (self.secrets)(&spec).iter().for_each(|secret| self.hide(secret));
        Ok(())
    }

    pub fn hide(&self, secret: &str) {
        if secret.trim().len() >= SHORTEST {
            self.mask.write().unwrap_or_else(PoisonError::into_inner).add(secret.trim());
        }
    }

    /// `event` with each byte of a secret as `*`.
    pub fn event(&self, mut event: Event) -> Event {
        let mask = self.mask.read().unwrap_or_else(PoisonError::into_inner);
        let (mut kind, mut changed) = (json!(event.kind), false);
        for (name, value) in kind.as_object_mut().into_iter().flatten() {
            changed |= !FIXED.contains(&name.as_str()) && clear(value, &mask);
        }
        if changed {
            event.kind = serde_json::from_value(kind).unwrap_or(Kind::Unknown);
        }
        event
    }
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// Says whether it found any.
fn clear(value: &mut Value, mask: &Mask) -> bool {
    let each = |found, value: &mut Value| clear(value, mask) | found;
    match value {
        Value::Array(items) => items.iter_mut().fold(false, each),
        Value::Object(fields) => fields.values_mut().fold(false, each),
        Value::String(text) => {
            let mut shown = mask.whole(text.as_bytes());
            let found = PATTERNS.iter().flat_map(|form| form.captures_iter(text.as_bytes()));
            found.filter_map(|it| it.get(1)).for_each(|it| shown[it.range()].fill(b'*'));
            let changed = shown != text.as_bytes();
            if changed {
                *text = String::from_utf8_lossy(&shown).into_owned();
            }
            changed
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleared(text: &str) -> Value {
        let mut value = json!(text);
        clear(&mut value, &Mask::default());
        value
    }

    #[test]
    fn credentials_are_known_by_their_form() {
        let tail = "Zq7".repeat(12);
        for text in [
            format!("key=sk-proj-{tail}"),
            format!(r"one\nghp_{tail}"),
            format!("eyJ{tail}.{tail}.{tail}"),
            format!("postgres://app:{tail}@db/main"),
            format!("curl -H 'Authorization: Bearer {tail}'"),
            format!("-----BEGIN EC PRIVATE KEY-----\n{tail}\n-----END EC PRIVATE KEY-----"),
            format!("-----BEGIN PRIVATE KEY-----\n{tail} and then the output was cut"),
        ] {
            assert!(!cleared(&text).to_string().contains("Zq7"), "{text}");
        }
    }

    #[test]
    fn ordinary_text_stays() {
        for text in ["a-task-with-a-rather-long-name-indeed", "http://a:80/b@c", "the bearer of 🐝"]
        {
            assert_eq!(cleared(text), text);
        }
    }
}
