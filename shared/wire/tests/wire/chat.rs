use serde_json::{Value, json};
use skep_shared::{conversation::Reply, spec::Api::Chat};
use skep_wire::{Decoder, FailureKind};

use crate::{calls, decode, follow_up, sse};

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"finish_reason": reason}]})
}

fn reply_of(deltas: Value, reason: &str) -> Reply {
    let deltas = deltas.as_array().unwrap().iter().cloned().map(delta);
    decode(Chat, &sse(&deltas.chain([finish(reason)]).collect::<Vec<_>>())).unwrap().reply
}

fn reply_of_calls(pieces: Value) -> Reply {
    let pieces = pieces.as_array().unwrap().iter();
    reply_of(pieces.map(|piece| json!({"tool_calls": [piece]})).collect(), "stop")
}

#[test]
fn usage_follows_the_finish_and_chunks_without_choices_or_deltas_pass() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 4}});
    let stream = sse(&[
        json!({"id": "", "model": "", "choices": []}),
        json!({"id": "r", "model": "m", "choices": [{"delta": {"content": "hé"}}]}),
        json!({"choices": [{"content_filter_results": {}}]}),
        finish("stop"),
        json!({"choices": [], "usage": usage}),
    ]) + "data: [DONE]\n\n";
    for stream in [stream.replace('\n', "\r\n"), format!("\u{feff}{stream}"), stream] {
        let decoded = decode(Chat, &stream).unwrap();
        let usage = decoded.usage.unwrap();
        assert_eq!(decoded.reply.text, "hé");
        assert_eq!((usage.input_tokens, usage.output_tokens, usage.cache_read_tokens), (9, 2, 4));
        assert_eq!(decoded.info.response_id.as_deref(), Some("r"));
    }
}

#[test]
fn deltas_without_an_index_and_a_late_name_are_assembled() {
    let reply = reply_of_calls(json!([
        {"id": "a", "function": {"arguments": "{\"pa"}},
        {"function": {"name": "ls", "arguments": "th\":"}},
        {"function": {"name": "ls", "arguments": "1}"}},
        {"id": "b"},
        {"function": {"name": "glob"}},
    ]));
    assert_eq!(calls(&reply), [("ls", "{\"path\":1}"), ("glob", "{}")]);
}

#[test]
fn interleaved_calls_are_told_apart_by_index() {
    let reply = reply_of_calls(json!([
        {"index": 0, "id": "a", "function": {"name": "x", "arguments": "{\"a\""}},
        {"index": 1, "id": "b", "function": {"name": "y", "arguments": "{"}},
        {"index": 0, "function": {"arguments": ":1}"}},
        {"index": 1, "function": {"arguments": "}"}},
    ]));
    assert_eq!(calls(&reply), [("x", "{\"a\":1}"), ("y", "{}")]);
}

#[test]
fn calls_that_share_an_index_or_an_id_or_have_neither_stay_apart_with_ids_of_their_own() {
    let function = json!({"name": "ls", "arguments": {}});
    for marks in [
        json!([{"index": 0, "id": "a"}, {"index": 0, "id": "b"}]),
        json!([{"index": 0, "id": "a"}, {"index": 1, "id": "a"}]),
        json!([{"index": 0}, {"index": 0}]),
        json!([{"id": ""}, {"id": ""}]),
    ] {
        let mut pieces = marks.clone();
        pieces.as_array_mut().unwrap().iter_mut().for_each(|it| it["function"] = function.clone());
        let reply = reply_of_calls(pieces);
        assert_eq!(calls(&reply), [("ls", "{}"); 2], "{marks}");
        assert!(!reply.calls[0].id.is_empty() && reply.calls[0].id != reply.calls[1].id);
    }
}

#[test]
fn absent_usage_is_estimated_and_marked() {
    let mut last = finish("stop");
    last["usage"] = json!({});
    let decoded = decode(Chat, &sse(&[delta(json!({"content": "x"})), last])).unwrap();
    let usage = decoded.usage_or_estimate(50);
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.estimated), (50, 1, true));
}

#[test]
fn arguments_cut_off_by_the_limit_are_marked_and_never_sent_back() {
    let call = json!({"id": "a", "function": {"name": "ls", "arguments": "{\"pa"}});
    let reply = reply_of(json!([{"tool_calls": [call]}]), "length");
    assert!(reply.truncated);
    let sent = follow_up(Chat, &reply);
    assert_eq!(sent["messages"][2]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn comments_do_not_count_as_life_and_a_close_without_a_final_event_is_a_failure() {
    let mut decoder = Decoder::new(Chat);
    let progress = decoder.push(sse(&[delta(json!({"content": "half"}))]).as_bytes()).unwrap();
    assert_eq!((&*progress.text, progress.alive), ("half", true));
    assert!(!decoder.push(b": PROCESSING\n\n: PROCESSING\n\n").unwrap().alive);
    assert_eq!(decoder.usage_so_far(7).tokens(), 8);
    assert_eq!(decoder.finish().unwrap_err().kind, FailureKind::Retryable);
}

#[test]
fn reasoning_is_echoed_in_the_field_that_it_came_in_even_when_empty() {
    for (field, reasoning) in [("reasoning_content", ""), ("reasoning", "hm")] {
        let reply = reply_of(json!([{field: reasoning}, {"content": "x"}]), "stop");
        assert_eq!(follow_up(Chat, &reply)["messages"][2][field], reasoning);
    }
}

#[test]
fn thought_signatures_are_echoed_on_their_calls() {
    let extra = json!({"google": {"thought_signature": "sig"}});
    let reply = reply_of_calls(json!([
        {"function": {"name": "a", "arguments": "{}"}, "extra_content": extra},
        {"function": {"name": "b", "arguments": "{}"}},
    ]));
    let sent = &follow_up(Chat, &reply)["messages"][2]["tool_calls"];
    assert_eq!((&sent[0]["extra_content"], sent[1].get("extra_content")), (&extra, None));
}

#[test]
fn reasoning_details_are_joined_and_echoed_in_order() {
    let details = [
        json!({"type": "reasoning.text", "index": 0, "text": "a"}),
        json!({"type": "reasoning.text", "index": 0, "text": "b"}),
        json!({"type": "reasoning.text", "index": 0, "signature": "s"}),
        json!({"type": "reasoning.encrypted", "data": "x"}),
    ];
    let reply =
        reply_of(details.iter().map(|it| json!({"reasoning_details": [it]})).collect(), "stop");
    assert_eq!(
        follow_up(Chat, &reply)["messages"][2]["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}, details[3]])
    );
}

#[test]
fn a_body_that_is_not_streamed_is_read_too() {
    let call = json!({"id": "a", "function": {"name": "ls", "arguments": "{}"}});
    let body = json!({"choices": [{"message": {"content": "x", "tool_calls": [call]}}]});
    let reply = decode(Chat, &format!("\n{body:#}")).unwrap().reply;
    assert_eq!((&*reply.text, calls(&reply)), ("x", vec![("ls", "{}")]));
}

#[test]
fn an_endless_event_is_refused_at_the_cap() {
    let (mut decoder, piece) = (Decoder::new(Chat), vec![b'x'; 1 << 20]);
    let failure = (0..20).find_map(|_| decoder.push(&piece).err()).unwrap();
    assert_eq!(decoder.finish().unwrap_err(), failure);
}
