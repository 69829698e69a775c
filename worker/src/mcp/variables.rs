//! `$VAR` and `${VAR}` in a server's settings, by which it gets a secret's placeholder.

use std::collections::BTreeMap;

use super::Error;

type Table = BTreeMap<String, String>;

/// `table` with the variables of `env` put into its values.
pub fn fill(table: &Table, env: &Table) -> Result<Table, Error> {
    table.iter().map(|(name, value)| Ok((name.clone(), expand(value, env)?))).collect()
}

fn expand(mut text: &str, env: &Table) -> Result<String, Error> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        let end = after.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(|| after.split_at(end.unwrap_or(after.len())));
        let unset =
            || Error::Other(format!("${name} is neither a secret nor a variable of the task"));
        let (value, rest) = match name {
            "" => ("$", after.strip_prefix('$').unwrap_or(after)),
            _ => (env.get(name).ok_or_else(unset)?.as_str(), rest),
        };
        expanded.extend([before, value]);
        text = rest;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_put_in_once_and_an_unset_one_is_named() {
        let env = Table::from([("A".into(), "$B".into())]);
        assert_eq!(expand("$A-${A}x $$A $ ${} $", &env).unwrap(), "$B-$Bx $A $ ${} $");
        assert!(expand("$AB", &env).unwrap_err().to_string().starts_with("$AB is neither"));
    }
}
