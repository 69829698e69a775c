//! OpenAI's Responses, used statelessly: each reply's output items are sent back as input.

pub mod reply;
pub mod request;
