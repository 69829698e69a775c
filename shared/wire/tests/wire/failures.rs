use skep_shared::spec::Api;
use skep_wire::{
    Failure,
    FailureKind::{Fatal, Overflow, RefusedKey, Retryable},
};

use crate::decode;

#[test]
fn http_errors_are_classified_by_status_and_wording() {
    for (status, body, kind) in [
        (400, r#"{"error":{"code":"context_length_exceeded"}}"#, Overflow),
        (400, r#"{"message":"This model's maximum context length is 8"}"#, Overflow),
        (400, r#"{"error":{"message":"prompt is too long: 9 > 8"}}"#, Overflow),
        (400, r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, Overflow),
        (413, "", Overflow),
        (400, r#"{"error":"no"}"#, Fatal),
        (404, "not found", Fatal),
        (402, "{}", Fatal),
        (429, r#"{"error":{"code":"insufficient_quota"}}"#, Fatal),
        (429, r#"{"error":{"code":429}}"#, Retryable),
        (502, "<html>Bad Gateway</html>", Retryable),
        (529, r#"{"error":{"type":"overloaded_error"}}"#, Retryable),
        (401, "", RefusedKey),
        (400, r#"[{"error":{"code":400,"message":"API key not valid."}}]"#, RefusedKey),
    ] {
        assert_eq!(Failure::from_http(status, body.as_bytes()).kind, kind, "{status} {body}");
    }
}

#[test]
fn a_message_gives_the_status_the_providers_words_and_the_remedy() {
    assert_eq!(
        Failure::from_http(401, br#"[{"error":{"message":"Wrong key"}}]"#).message,
        "the model's server answered HTTP 401: Wrong key \
         (the key was refused: check the API key on the host)"
    );
}

#[test]
fn errors_inside_a_successful_response_are_classified_too() {
    for (body, kind) in [
        (r#"data: {"error":{"code":502,"message":"upstream"},"choices":[]}"#, Retryable),
        (r#"data: {"error":{"code":"402"}}"#, Fatal),
        (r#"data: {"error":{"code":"server_error"}}"#, Retryable),
        (r#"data: {"type":"error","error":{"type":"invalid_request_error"}}"#, Fatal),
        (r#"data: {"choices":[{"finish_reason":"insufficient_system_resource"}]}"#, Retryable),
        (r#"data: {"choices":[{"finish_reason":"content_filter"}]}"#, Fatal),
        (r#"error: {"code":400,"message":"exceeds the available context size"}"#, Overflow),
        (r#"{"error":{"code":401}}"#, RefusedKey),
        ("data: {\"choi", Retryable),
        ("data: [DONE]", Retryable),
        ("", Retryable),
        ("<!doctype html>", Fatal),
    ] {
        assert_eq!(decode(Api::Chat, &format!("{body}\n\n")).unwrap_err().kind, kind, "{body}");
    }
}
