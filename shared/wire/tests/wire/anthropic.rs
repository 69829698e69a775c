use serde_json::{Value, json};
use skep_shared::spec::Api::Anthropic;
use skep_wire::{Decoder, FailureKind};

use crate::{calls, decode, follow_up, sse};

fn events(stop_reason: &str) -> Vec<Value> {
    let start = |index: u8, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 300, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {"id": "msg", "content": [], "usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"thinking": "hm"})),
        delta(0, json!({"signature": "sig"})),
        start(1, json!({"type": "redacted_thinking", "data": "opaque"})),
        start(2, json!({"type": "text", "text": ""})),
        delta(2, json!({"text": "x"})),
        start(3, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})),
        delta(3, json!({"partial_json": "{\"path\":"})),
        delta(3, json!({"partial_json": "1}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ]
}

#[test]
fn thinking_is_echoed_with_its_signature_and_cached_input_is_counted() {
    let decoded = decode(Anthropic, &sse(&events("tool_use"))).unwrap();
    let usage = decoded.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.cache_read_tokens, usage.output_tokens), (321, 20, 5));
    assert_eq!(calls(&decoded.reply), [("ls", "{\"path\":1}")]);
    let sent = follow_up(Anthropic, &decoded.reply);
    let blocks = json!([
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "x"},
        {"type": "tool_use", "id": "a", "name": "ls", "input": {"path": 1}},
    ]);
    assert_eq!(sent["messages"][1]["content"], blocks);
    assert_eq!(skep_wire::messages(Anthropic, &sent)[2], (&decoded.reply).into());
    let whole = decode(Anthropic, &json!({"content": blocks}).to_string()).unwrap();
    assert_eq!(whole.reply, decoded.reply);
}

#[test]
fn max_tokens_marks_the_reply_as_cut_off() {
    assert!(decode(Anthropic, &sse(&events("max_tokens"))).unwrap().reply.truncated);
}

#[test]
fn pings_do_not_count_as_life_and_a_stream_needs_its_stop() {
    let mut decoder = Decoder::new(Anthropic);
    decoder.push(sse(events("tool_use").split_last().unwrap().1).as_bytes()).unwrap();
    assert!(!decoder.push(b"event: ping\ndata: {\"type\": \"ping\"}\n\n").unwrap().alive);
    assert_eq!(decoder.finish().unwrap_err().kind, FailureKind::Retryable);
}
