//! Connections that wait for a person.

use skep_shared::id::AgentId::Coordinator;

use crate::rig::*;

async fn asking(more: &str) -> (Task, Way) {
    let (task, origin) = (Task::new().await, Origin::new(|_| Vec::new()).await);
    let way = task.way(origin.port, &format!("approve_unlisted = true\n{more}"), "", &[]).await;
    (task, way)
}

#[tokio::test]
async fn one_decision_settles_every_connection_to_its_destination() {
    let (task, way) = asking("").await;
    assert_eq!(way.gateway.lookup(Coordinator, "api.test").await, Ok(()));
    for (host, allowed) in [("api.test", true), ("other.test", false)] {
        let after = task.all_events().await.len() as u64;
        let person = async {
            let approval =
                task.next("approval.requested", after).await["approval"].as_u64().unwrap();
            way.gateway.decide(approval, allowed, "ada").await.unwrap();
            assert!(way.gateway.decide(approval, !allowed, "ada").await.is_err());
        };
        let (first, second, ()) = tokio::join!(way.connect(host), way.connect(host), person);
        let later = way.connect(host).await;
        assert_eq!([first, second, later].map(|it| it.is_ok()), [allowed; 3]);
    }
    assert_eq!(task.events("approval.decided").await.len(), 2);
    assert_eq!(task.events("egress.allowed").await[0]["reason"], "approved by ada");
}

#[tokio::test]
async fn silence_is_a_refusal() {
    let (_task, way) = asking("approval_timeout = '20ms'").await;
    assert_says(way.connect("api.test").await.unwrap_err(), &["time-out"]);
}

#[tokio::test]
async fn the_end_of_the_turn_decides_what_still_waits() {
    let (task, way) = asking("").await;
    let end = async {
        task.next("approval.requested", 0).await;
        way.gateway.close().await;
        task.events("approval.decided").await
    };
    let (connection, decided) = tokio::join!(way.connect("api.test"), end);
    assert!(connection.is_err() && decided[0]["allowed"] == false);
}
