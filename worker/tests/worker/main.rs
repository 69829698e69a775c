//! The loop as a plain library, and the whole program between a stand-in host and init.
#![cfg(test)]

mod answers;
mod length;
mod links;
mod prompt;
mod rig;
mod steps;

use skep_shared::{
    control::Memory,
    event::Author,
    id::AgentId,
    spec::{AgentLimits, Api, ModelSpec, Role},
};
use skep_worker::launch::Launch;

fn model(api: Api) -> ModelSpec {
    ModelSpec {
        name: "name".into(),
        id: "model".into(),
        api,
        context_window: 8000,
        max_output_tokens: None,
        temperature: None,
        vision: false,
        extra: Default::default(),
    }
}

fn launch(api: Api) -> Launch {
    let role = Role {
        description: String::new(),
        instructions: None,
        model: model(api),
        tools: None,
        read_only: false,
        allow: None,
        limits: AgentLimits::default(),
    };
    Launch {
        stance: Default::default(),
        agent: AgentId::Coordinator,
        role,
        briefing: String::new(),
        delegated: Vec::new(),
        memory: Memory::default(),
        prompt: Some((Author::User, "the task".into())),
        resumed: false,
        env: Default::default(),
        output_schema: None,
    }
}
