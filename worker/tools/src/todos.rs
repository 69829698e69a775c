//! `write_todos`. The list lives in the conversation, so it is checkpointed with it.

use serde::Deserialize;
use skep_shared::conversation::ToolResult;

#[derive(Deserialize)]
pub struct Arguments {
    todos: Vec<Todo>,
}

#[derive(Deserialize)]
struct Todo {
    content: String,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Completed,
}

pub fn write(arguments: &Arguments) -> ToolResult {
    let lines = arguments.todos.iter().map(|todo| {
        let mark = match todo.status {
            Status::Pending => ' ',
            Status::InProgress => '>',
            Status::Completed => 'x',
        };
        format!("\n[{mark}] {}", todo.content)
    });
    ToolResult::ok(format!("Updated the to-do list.{}", lines.collect::<String>()))
}
