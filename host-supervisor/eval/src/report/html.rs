//! Writes HTML in which only this program's own literals can be markup.

use std::fmt::Display;

#[derive(Default)]
pub struct Html(String);

impl Html {
    pub fn markup(&mut self, markup: &'static str) -> &mut Self {
        self.0.push_str(markup);
        self
    }

    pub fn text(&mut self, text: impl Display) -> &mut Self {
        for character in skep_shared::text::printable(&text.to_string()).chars() {
            match character {
                '&' => self.0.push_str("&amp;"),
                '<' => self.0.push_str("&lt;"),
                '>' => self.0.push_str("&gt;"),
                '"' => self.0.push_str("&quot;"),
                '\'' => self.0.push_str("&#39;"),
                plain => self.0.push(plain),
            }
        }
        self
    }

    /// An element of `class`, around what `fill` writes.
    pub fn nest(
        &mut self,
        tag: &'static str,
        class: &'static str,
        fill: impl FnOnce(&mut Self),
    ) -> &mut Self {
        self.markup("<").markup(tag);
        if !class.is_empty() {
            self.markup(" class=\"").markup(class).markup("\"");
        }
        fill(self.markup(">"));
        self.markup("</").markup(tag).markup(">")
    }

    /// An element of `class` that holds only text.
    pub fn leaf(
        &mut self,
        tag: &'static str,
        class: &'static str,
        text: impl Display,
    ) -> &mut Self {
        self.nest(tag, class, |html| _ = html.text(text))
    }

    pub fn finish(self) -> String {
        self.0
    }
}
