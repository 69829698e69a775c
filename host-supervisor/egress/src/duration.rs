//! Durations as people write them in settings and scripts.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

/// Reads a duration such as `"90s"`.
pub fn optional<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let invalid = |error| D::Error::custom(format!("{error}: write a duration such as \"90s\""));
    let text = String::deserialize(from).map_err(|error| invalid(error.to_string()))?;
    humantime::parse_duration(&text).map(Some).map_err(|error| invalid(error.to_string()))
}
