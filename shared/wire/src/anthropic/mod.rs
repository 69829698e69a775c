//! Anthropic's Messages.

pub mod reply;
pub mod request;
