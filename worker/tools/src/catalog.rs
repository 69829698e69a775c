//! The tools by name, and what the model is told of each.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skep_shared::{conversation::ToolDefinition, spec::BASIC_TOOLS, text::shorten};

use crate::{arguments, error::Error};

/// In the order of [`BASIC_TOOLS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Ls,
    Glob,
    Grep,
    ReadFile,
    WriteFile,
    EditFile,
    Execute,
    WriteTodos,
}

impl Tool {
    pub const ALL: [Self; BASIC_TOOLS.len()] = [
        Self::Ls,
        Self::Glob,
        Self::Grep,
        Self::ReadFile,
        Self::WriteFile,
        Self::EditFile,
        Self::Execute,
        Self::WriteTodos,
    ];

    pub fn name(self) -> &'static str {
        BASIC_TOOLS[self as usize]
    }

    pub fn find(name: &str, offered: &[Self]) -> Result<Self, Error> {
        offered.iter().copied().find(|tool| tool.name() == name).ok_or_else(|| {
            let names: Vec<_> = offered.iter().map(|tool| tool.name()).collect();
            Error::Call(format!(
                "unknown tool {:?}. Your file and shell tools are: {}.",
                shorten(name, 60),
                if names.is_empty() { "none".to_owned() } else { names.join(", ") },
            ))
        })
    }

    pub fn parse<T: DeserializeOwned>(self, text: &str) -> Result<T, Error> {
        let schema = self.schema();
        arguments::parse(text, &schema).map_err(|problem| {
            let usage = arguments::signature(&schema);
            Error::Call(format!("{}. Usage: {}({usage})", shorten(&problem, 300), self.name()))
        })
    }

    pub fn definition(self, vision: bool) -> ToolDefinition {
        let text = match self {
            Self::Ls => include_str!("../descriptions/ls.md"),
            Self::Glob => include_str!("../descriptions/glob.md"),
            Self::Grep => include_str!("../descriptions/grep.md"),
            Self::ReadFile => include_str!("../descriptions/read_file.md"),
            Self::WriteFile => include_str!("../descriptions/write_file.md"),
            Self::EditFile => include_str!("../descriptions/edit_file.md"),
            Self::Execute => include_str!("../descriptions/execute.md"),
            Self::WriteTodos => include_str!("../descriptions/write_todos.md"),
        };
        let mut description = text.trim_end().to_owned();
        if vision && self == Self::ReadFile {
            description.push_str(" Also shows images.");
        }
        ToolDefinition { name: self.name().to_owned(), description, parameters: self.schema() }
    }

    fn schema(self) -> Value {
        let [string, integer, boolean] =
            ["string", "integer", "boolean"].map(|kind| json!({ "type": kind }));
        let one_of = |names: [&str; 3]| json!({ "type": "string", "enum": names });
        let object = |required: &[&str], properties: Value| json!({ "type": "object", "properties": properties, "required": required });
        match self {
            Self::Ls => object(&["path"], json!({ "path": string })),
            Self::Glob => object(&["pattern"], json!({ "pattern": string, "path": string })),
            Self::Grep => {
                let mode = one_of(["files_with_matches", "content", "count"]);
                object(
                    &["pattern"],
                    json!({ "pattern": string, "path": string, "glob": string, "output_mode": mode }),
                )
            }
            Self::ReadFile => object(
                &["file_path"],
                json!({ "file_path": string, "offset": integer, "limit": integer }),
            ),
            Self::WriteFile => {
                object(&["file_path", "content"], json!({ "file_path": string, "content": string }))
            }
            Self::EditFile => object(
                &["file_path", "old_string", "new_string"],
                json!({
                    "file_path": string,
                    "old_string": string,
                    "new_string": string,
                    "replace_all": boolean,
                }),
            ),
            Self::Execute => object(&["command"], json!({ "command": string, "timeout": integer })),
            Self::WriteTodos => {
                let status = one_of(["pending", "in_progress", "completed"]);
                let todo =
                    object(&["content", "status"], json!({ "content": string, "status": status }));
                object(&["todos"], json!({ "todos": { "type": "array", "items": todo } }))
            }
        }
    }
}
