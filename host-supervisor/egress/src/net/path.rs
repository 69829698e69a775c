//! The one reading of a URL's path that rules are matched against.

use percent_encoding::percent_decode_str;

/// `path` with its escapes decoded, except those of a slash. `None` if servers might disagree about
/// where it leads: dot segments in any disguise, control characters or a second layer of escapes.
pub fn normalise(path: &str) -> Option<String> {
    let mut normal = String::with_capacity(path.len());
    for segment in path.strip_prefix('/')?.split('/') {
        let segment = percent_decode_str(segment).decode_utf8().ok()?;
        let escaped_twice = percent_decode_str(&segment).ne(segment.bytes());
        if escaped_twice
            || segment.contains(char::is_control)
            || segment.split(['/', '\\']).any(is_dots)
        {
            return None;
        }
        normal.push('/');
        normal.push_str(&segment.replace('/', "%2F"));
    }
    Some(normal)
}

/// Some servers drop a segment's `;parameters` or its spaces before they resolve it.
fn is_dots(segment: &str) -> bool {
    matches!(segment.split([';', '?', '#']).next().map(str::trim), Some("." | ".."))
}

/// Whether a normal path is `pattern`, or begins as a `pattern` that ends in `*` does.
pub fn matches(pattern: &str, path: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_decoded_but_make_no_new_segment() {
        assert_eq!(normalise("/%64ocs/a%20b/").unwrap(), "/docs/a b/");
        assert_eq!(normalise("/@scope%2fname").unwrap(), "/@scope%2Fname");
    }

    #[test]
    fn a_path_that_could_climb_is_refused() {
        let climbing = "/a/../b /a/%2e%2E/b /a/..%2fb /a/..\\b /a/..;x/b /a/%252e%252e/b /a/..%20/b \
            /a/./b /a%00 /a/%c0%ae%c0%ae/b *";
        for path in climbing.split_whitespace() {
            assert_eq!(normalise(path), None, "{path}");
        }
    }
}
