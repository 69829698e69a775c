//! An agent's own limits of steps and tokens in one turn.

use skep_shared::{
    control::Memory,
    outcome::{Limit, LimitHit, Usage},
    spec::AgentLimits,
};

pub struct Allowance {
    limits: AgentLimits,
    steps: u32,
    tokens: u64,
}

impl Allowance {
    /// Carries over what was used before an interruption.
    pub fn new(limits: AgentLimits, memory: &Memory) -> Self {
        Self { limits, steps: memory.steps_used, tokens: memory.tokens_used }
    }

    pub fn spend(&mut self, steps: u32, usage: Usage) {
        self.steps += steps;
        self.tokens = self.tokens.saturating_add(usage.tokens());
    }

    /// Whether another step may begin.
    pub fn check(&self) -> Result<(), LimitHit> {
        let reached = |limit, cap: Option<u64>, used, unit| match cap {
            Some(cap) if used >= cap => {
                let message = format!("the agent reached its limit of {cap} {unit}");
                Err(LimitHit { limit, message })
            }
            _ => Ok(()),
        };
        reached(Limit::Steps, self.limits.steps.map(u64::from), self.steps.into(), "steps")?;
        reached(Limit::Tokens, self.limits.tokens, self.tokens, "tokens")
    }
}
