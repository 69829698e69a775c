//! The journal as its callers see it, on real files.
#![allow(clippy::unwrap_used, reason = "the helpers of tests")]

use std::path::PathBuf;

use serde_json::json;
use skep_journal::{Created, Error, Journal, NewTask, Page};
use skep_shared::{
    event::{Kind, Source, TurnStarted},
    id::TaskId,
};
use tempfile::TempDir;

struct Fixture {
    journal: Journal,
    path: PathBuf,
    task: TaskId,
    _folder: TempDir,
}

fn new_task(id: u64, team: &str, request_id: Option<&str>) -> NewTask {
    NewTask {
        id: TaskId::from_bits(id),
        team: team.to_owned(),
        request_id: request_id.map(str::to_owned),
        spec: json!({}),
        order: Some(json!("go")),
        history: None,
    }
}

fn turn(message: Option<u64>) -> Kind {
    let (prompt, model) = (String::new(), String::new());
    Kind::TurnStarted(TurnStarted {
        turn: 1,
        prompt,
        message,
        resumed: false,
        model,
        trace: Default::default(),
    })
}

async fn fixture() -> Fixture {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("journal.db");
    let journal = Journal::open(&path).unwrap();
    journal.create(new_task(1, "a", Some("r"))).await.unwrap();
    Fixture { journal, path, task: TaskId::from_bits(1), _folder: folder }
}

#[tokio::test]
async fn a_reader_of_another_handle_sees_each_event_once_and_in_order() {
    let it = fixture().await;
    let mut events = Journal::open(&it.path).unwrap().subscribe(it.task, 5);
    let writers = (0..4).map(|_| {
        let recorder = it.journal.recorder(it.task);
        tokio::spawn(async move {
            for _ in 0..150 {
                recorder.queue(None, Source::Host, turn(None)).await.unwrap();
            }
        })
    });
    let _writers: Vec<_> = writers.collect();
    for seq in 6..=600 {
        assert_eq!(events.next_event().await.unwrap().seq, seq);
    }
}

#[tokio::test]
async fn the_event_that_fulfils_an_order_removes_it() {
    let it = fixture().await;
    let second = it.journal.post(it.task, &"more").await.unwrap();
    it.journal.recorder(it.task).record(None, Source::Host, turn(Some(1))).await.unwrap();
    assert_eq!(it.journal.orders(it.task).await.unwrap(), [(second.id, "more".to_owned())]);
}

#[tokio::test]
async fn a_request_id_names_one_task_in_each_team() {
    let it = fixture().await;
    let again = it.journal.create(new_task(2, "a", Some("r"))).await.unwrap();
    assert!(matches!(again, Created::Already(row) if row.id == it.task));
    assert!(matches!(it.journal.create(new_task(3, "b", Some("r"))).await, Ok(Created::New(_))));
    let teams = it.journal.tasks(Page { team: Some("b".into()), ..Page::default() }).await.unwrap();
    assert_eq!(teams.iter().map(|row| row.id).collect::<Vec<_>>(), [TaskId::from_bits(3)]);
}

#[tokio::test]
async fn after_a_failed_event_none_later_is_recorded_and_readers_are_told() {
    let it = fixture().await;
    let (recorder, mut events) = (it.journal.recorder(it.task), it.journal.subscribe(it.task, 0));
    let other = rusqlite::Connection::open(&it.path).unwrap();
    let refuse = "CREATE TRIGGER t BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no'); END";
    other.execute_batch(refuse).unwrap();
    assert!(recorder.record(None, Source::Host, turn(None)).await.is_err());
    other.execute_batch("DROP TRIGGER t").unwrap();

    assert!(recorder.record(None, Source::Host, turn(None)).await.is_err());
    assert!(events.next().await.is_err());
    assert_eq!(it.journal.task(it.task).await.unwrap().progress.seq, 0);
}

#[tokio::test]
async fn removing_a_task_ends_its_subscriptions() {
    let it = fixture().await;
    let mut events = it.journal.subscribe(it.task, 0);
    it.journal.remove(it.task).await.unwrap();
    assert!(matches!(events.next().await, Err(Error::NoTask(_))));
}

#[test]
fn a_newer_or_foreign_file_is_refused_and_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    let (newer, foreign) = (folder.path().join("newer"), folder.path().join("foreign"));
    rusqlite::Connection::open(&newer).unwrap().pragma_update(None, "user_version", 99).unwrap();
    std::fs::write(&foreign, [7; 4096]).unwrap();
    let before = [&newer, &foreign].map(|path| std::fs::read(path).unwrap());

    assert!(matches!(Journal::open(&newer), Err(Error::Newer(99))));
    assert!(matches!(Journal::open(&foreign), Err(Error::Damaged(_))));
    assert_eq!([&newer, &foreign].map(|path| std::fs::read(path).unwrap()), before);
}
