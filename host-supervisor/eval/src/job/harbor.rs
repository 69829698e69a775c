//! A job's records in the shapes of Harbor's models. Those ignore unknown keys, so what Skep reads
//! back stands beside them, under `skep`.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skep_shared::outcome::Usage;

use super::{Config, Summary};
use crate::{Trial, Verdict};

pub fn job_config(config: &Config, folder: &Path) -> Value {
    json!({
        "job_name": folder.file_name().unwrap_or_default().to_string_lossy(),
        "jobs_dir": folder.parent().map(Path::to_string_lossy),
        "n_attempts": config.attempts,
        "timeout_multiplier": config.setup.timeout_multiplier,
        "agents": [{"name": config.setup.agent.name(), "model_name": config.setup.options.model}],
        "datasets": [{"path": config.path}],
        "skep": config,
    })
}

pub fn job_result(config: &Config, summary: &Summary, trials: &[Trial]) -> Value {
    let mut rewards = BTreeMap::<&str, BTreeMap<String, Vec<String>>>::new();
    let mut exceptions = BTreeMap::<&str, Vec<String>>::new();
    for trial in trials {
        for (name, value) in &trial.rewards {
            let with_value = rewards.entry(name).or_default().entry(format!("{value:?}"));
            with_value.or_default().push(trial.name());
        }
        if let Some(exception) = &trial.exception {
            exceptions.entry(&exception.kind).or_default().push(trial.name());
        }
    }
    let errors = exceptions.values().map(Vec::len).sum::<usize>();
    let key = [Some(&summary.agent), summary.model.as_ref(), Some(&summary.dataset)];
    let key = key.into_iter().flatten().cloned().collect::<Vec<_>>().join("__");
    let mut stats = tokens(summary.usage);
    stats["n_completed_trials"] = trials.len().into();
    stats["n_errored_trials"] = errors.into();
    stats["n_pending_trials"] = summary.pending.into();
    stats["evals"] = json!({key: {
        "n_trials": summary.passed + summary.failed,
        "n_errors": errors,
        "metrics": Vec::from_iter(summary.mean_reward.map(|mean| json!({"mean": mean}))),
        "pass_at_k": summary.pass_at_k,
        "reward_stats": rewards,
        "exception_stats": exceptions,
    }});
    let last = trials.iter().map(|trial| trial.times.whole.finished_at).max();
    json!({
        "id": id(config, ""),
        "started_at": config.started_at,
        "updated_at": Timestamp::now(),
        "finished_at": last.filter(|_| summary.pending == 0),
        "n_total_trials": trials.len() + summary.pending,
        "stats": stats,
    })
}

pub fn trial_config(config: &Config, trial: &Trial, job: &Path) -> Value {
    json!({
        "task": {"path": trial.path, "source": config.dataset},
        "trial_name": trial.name(),
        "trials_dir": job.to_string_lossy(),
        "timeout_multiplier": config.setup.timeout_multiplier,
        "agent": {"name": config.setup.agent.name(), "model_name": trial.model},
        "job_id": id(config, ""),
    })
}

pub fn trial_result(config: &Config, trial: &Trial, job: &Path) -> Value {
    let (name, times) = (trial.name(), trial.times);
    let exception = trial.exception.as_ref().map(|exception| {
        json!({
            "exception_type": exception.kind,
            "exception_message": exception.message,
            "exception_traceback": "",
            "occurred_at": times.whole.finished_at,
        })
    });
    let graded = matches!(trial.verdict, Verdict::Passed | Verdict::Failed);
    json!({
        "id": id(config, &name),
        "task_name": trial.task,
        "trial_name": name,
        "trial_uri": format!("file://{}", job.join(&name).display()),
        "task_id": {"path": trial.path},
        "source": config.dataset,
        "task_checksum": trial.checksum,
        "config": trial_config(config, trial, job),
        "agent_info": {
            "name": config.setup.agent.name(),
            "version": env!("CARGO_PKG_VERSION"),
            "model_info": trial.model.as_ref().map(|name| json!({"name": name})),
        },
        "agent_result": tokens(trial.usage),
        "verifier_result": graded.then(|| json!({"rewards": trial.rewards})),
        "exception_info": exception,
        "started_at": times.whole.started_at,
        "finished_at": times.whole.finished_at,
        "environment_setup": times.setup,
        "agent_execution": times.agent,
        "verifier": times.verifier,
        "skep": trial,
    })
}

fn tokens(usage: Usage) -> Value {
    json!({
        "n_input_tokens": usage.input_tokens,
        "n_cache_tokens": usage.cache_read_tokens,
        "n_output_tokens": usage.output_tokens,
        "cost_usd": usage.cost,
    })
}

/// A UUID for the job or one of its trials, which a resumed job gives again.
fn id(config: &Config, trial: &str) -> String {
    let mut bytes = Sha256::digest(format!("{} {} {trial}", config.started_at, config.path));
    (bytes[6], bytes[8]) = (0x80 | (bytes[6] & 0x0f), 0x80 | (bytes[8] & 0x3f));
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}
