use serde_json::json;
use skep_wire::AnswerSchema;

#[test]
fn an_answer_is_unfenced_and_its_faults_are_named() {
    let schema = json!({"properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"],
        "$defs": {"n": {"type": "integer"}}});
    let schema = AnswerSchema::new(&schema).unwrap();
    assert_eq!(schema.check("```json\n{\"n\": 1}\n```\n"), Ok("{\"n\": 1}"));
    for (answer, fault) in [("{}", "missing"), (r#"{"n": "1"}"#, "integer"), ("one", "not JSON")] {
        let found = schema.check(answer).unwrap_err();
        assert!(found.contains(fault), "{found}");
    }
}

#[test]
fn a_schema_that_is_malformed_or_refers_to_a_file_is_refused() {
    let file = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/tests/wire/any.json");
    for schema in [json!({"type": "nonsense"}), json!(5), json!({"$ref": file})] {
        assert!(AnswerSchema::new(&schema).is_err(), "{schema}");
    }
}
