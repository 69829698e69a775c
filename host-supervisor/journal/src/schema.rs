//! The file's format, and opening it.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, TransactionBehavior, config::DbConfig};

use crate::Error;

/// The format that this version writes: the number of [`MIGRATIONS`].
pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// Entry `n` takes a journal from format `n` to `n + 1`. Released entries never change.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE tasks (
        number     INTEGER PRIMARY KEY AUTOINCREMENT,
        id         TEXT NOT NULL UNIQUE,
        team       TEXT NOT NULL,
        request_id TEXT,
        created    TEXT NOT NULL,
        spec       TEXT NOT NULL,
        progress   TEXT NOT NULL,
        UNIQUE (team, request_id)
    ) STRICT;
    CREATE TABLE events (
        task TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
        seq  INTEGER NOT NULL,
        json TEXT NOT NULL,
        PRIMARY KEY (task, seq)
    ) STRICT;
    CREATE TRIGGER events_are_append_only BEFORE UPDATE ON events
        BEGIN SELECT RAISE(ABORT, 'events are append-only'); END;
    CREATE TABLE inbox (
        id   INTEGER PRIMARY KEY AUTOINCREMENT,
        task TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
        json TEXT NOT NULL
    ) STRICT;
    CREATE INDEX inbox_by_task ON inbox (task);
"];

/// How long a write waits for another process's.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// A connection to a journal of the current format.
pub(crate) fn connect(path: &Path) -> Result<Connection, Error> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_PATIENCE)?;
    // Read before anything is written, so that a newer journal is left untouched.
    if version(&connection)? < VERSION {
        migrate(&mut connection)?;
    }
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;")?;
    // The log and its index stay, since a full disk would have no room to make them again.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

fn version(connection: &Connection) -> Result<u32, Error> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        newer if newer > VERSION => Err(Error::Newer(newer)),
        version => Ok(version),
    }
}

fn migrate(connection: &mut Connection) -> Result<(), Error> {
    // SQLite's busy timeout does not cover a change of journal mode, which two processes that make
    // the file at once both try.
    let started = std::time::Instant::now();
    let modes = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;";
    while let Err(error) = connection.execute_batch(modes).map_err(Error::from) {
        if !matches!(error, Error::Locked) || started.elapsed() > LOCK_PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in &MIGRATIONS[version(&transaction)? as usize..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", VERSION)?;
    Ok(transaction.commit()?)
}
