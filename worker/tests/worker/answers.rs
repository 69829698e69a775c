use serde_json::json;
use skep_shared::{
    conversation::Reply,
    outcome::{Outcome, Status},
};
use skep_wire::AnswerSchema;

use crate::rig::{Rig, say};

async fn with_schema(rig: &Rig) -> Outcome {
    let schema = AnswerSchema::new(&json!({"type": "object", "required": ["n"]})).unwrap();
    rig.run(|setup| setup.schema = Some(schema)).await
}

#[tokio::test]
async fn an_answer_off_the_schema_is_corrected() {
    let rig = Rig::replying([say("{}"), say("```json\n{\"n\":1}\n```")]);
    assert_eq!(with_schema(&rig).await, Outcome::completed("{\"n\":1}"));
    assert!(rig.notices()[0].contains("missing properties 'n'"), "{:?}", rig.notices());
}

#[tokio::test]
async fn corrections_are_bounded_and_the_error_names_the_fault() {
    let cut = Reply { truncated: true, ..say("{\"n\":1}") };
    for (reply, fault) in [(say("{}"), "schema"), (say(" "), "empty"), (cut, "cut off")] {
        let rig = Rig::replying([reply]);
        let outcome = with_schema(&rig).await;
        assert_eq!((outcome.status, rig.memory.borrow().step), (Status::Failed, 4));
        assert!(outcome.error.unwrap().contains(fault));
    }
}

#[tokio::test]
async fn an_objection_or_late_steering_gets_another_step() {
    for (objection, heard) in [("settle it", "[Skep] settle it"), ("steer", "also this")] {
        let rig = Rig::replying([say("first"), say("second")]);
        rig.objections.borrow_mut().push(objection.into());
        assert_eq!(rig.turn("go").await, Outcome::completed("second"));
        assert!(rig.asked.borrow()[1].body.contains(heard));
    }
}
