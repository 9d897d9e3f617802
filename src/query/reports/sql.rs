//! Runs a user's statement, which can read the catalog and do nothing else.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode};

use super::changes;
use super::export::TABLES;
use super::table::Table;
use crate::escape::Escaped;
use crate::query::{Context, Format, Output, gaps};
use crate::{Cancel, Error, Result};

const DEADLINE: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: usize = 64 << 20;
const VALUE_LIMIT: i32 = 16 << 20;

/// How soon a cancelled statement is given up.
const CANCEL_CHECK: Duration = Duration::from_millis(25);

/// How many of SQLite's instructions run between looks at whether to stop.
const STEPS_PER_CHECK: i32 = 1000;

pub(super) fn run(statement: &str, context: &Context<'_>, out: &mut Output<'_>) -> Result<()> {
    let mut db = context.snapshot.open_catalog()?;
    // A journal that cannot be read must not fail statements that have no use for it.
    if statement.to_ascii_lowercase().contains("changes") {
        changes::attach(&db, context)?;
    }
    let stop = Cancel::default();
    confine(&mut db, stop.clone())?;

    // SQLite cannot be stopped inside a function call, so the deadline is kept from outside.
    let (send, answer) = crossbeam_channel::bounded(1);
    let (statement, format) = (statement.to_owned(), out.format());
    thread::Builder::new()
        .name("sql".into())
        .spawn(move || send.send(execute(&db, &statement, format)))?;
    let answer = wait(&answer, context.cancel);
    stop.cancel();
    out.note_gaps(gaps::in_text(context.snapshot));
    // Only a whole answer is written, so that a breach of a limit never looks like a short one.
    Ok(out.write_all(&answer?)?)
}

fn wait(answer: &crossbeam_channel::Receiver<Result<Vec<u8>>>, cancel: &Cancel) -> Result<Vec<u8>> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        match answer.recv_timeout(CANCEL_CHECK) {
            Ok(answer) => return answer,
            Err(RecvTimeoutError::Timeout) => cancel.check()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::other("the statement crashed"));
            }
        }
    }
    let seconds = DEADLINE.as_secs();
    let advice = "narrow it, or run it on a copy of indexes/catalog.sqlite";
    Err(Error::new(
        libc::ETIMEDOUT,
        format!("the statement ran past its deadline of {seconds} s; {advice}"),
    ))
}

fn confine(db: &mut Connection, stop: Cancel) -> Result<()> {
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_LIMIT)?;
    // Otherwise a misspelt "column" is silently a string.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    db.progress_handler(STEPS_PER_CHECK, Some(move || stop.is_cancelled()))?;
    Ok(db.authorizer(Some(authorize))?)
}

/// A read-only connection is not enough: `VACUUM INTO` and temporary tables would still write.
fn authorize(request: AuthContext<'_>) -> Authorization {
    let allowed = match request.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Recursive => true,
        AuthAction::Function { function_name } => {
            !matches!(function_name, "load_extension" | "fts3_tokenizer")
        }
        AuthAction::Pragma { pragma_name, .. } => ["table_info", "table_list"]
            .iter()
            .any(|known| pragma_name.eq_ignore_ascii_case(known)),
        _ => false,
    };
    if allowed {
        Authorization::Allow
    } else {
        Authorization::Deny
    }
}

fn execute(db: &Connection, sql: &str, format: Format) -> Result<Vec<u8>> {
    let mut statement = db.prepare(sql).map_err(explain)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(read_only());
    }
    let mut table = Table::new(&Vec::from_iter(statement.column_names()), format)?;
    let mut rows = statement.query([]).map_err(explain)?;
    while let Some(row) = rows.next().map_err(explain)? {
        table.push(row)?;
        if table.bytes() > ANSWER_LIMIT {
            let limit = ANSWER_LIMIT >> 20;
            let advice = "add a LIMIT, or run it on a copy of indexes/catalog.sqlite";
            return Err(Error::new(
                libc::EFBIG,
                format!("the answer is over {limit} MiB; {advice}"),
            ));
        }
    }
    table.finish()
}

fn read_only() -> Error {
    Error::invalid("the catalog is read-only, and nothing can be attached or loaded; use SELECT")
}

/// Tells the user's mistakes from the catalog's failures.
fn explain(error: rusqlite::Error) -> Error {
    let message = match (&error, error.sqlite_error_code()) {
        (_, Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly)) => {
            return read_only();
        }
        (_, Some(ErrorCode::TooBig)) => {
            return Error::new(
                libc::EFBIG,
                format!("a value is over {} MiB", VALUE_LIMIT >> 20),
            );
        }
        (rusqlite::Error::MultipleStatement, _) => "give one statement at a time".into(),
        (rusqlite::Error::SqlInputError { msg, .. }, _) => msg.clone(),
        (_, None | Some(ErrorCode::Unknown | ErrorCode::TypeMismatch)) => error.to_string(),
        _ => return error.into(),
    };
    if message.starts_with("cannot modify") || message.starts_with("not authorized") {
        return read_only();
    }
    let message = Escaped(message.as_bytes()).to_string();
    // `.tables` and `show tables` are commands of other programs.
    let wants_tables = ["no such table", "near \".\"", "near \"show\""]
        .iter()
        .any(|start| message.to_lowercase().starts_with(start));
    Error::invalid(match wants_tables {
        true => format!("invalid SQL: {message}; there are {}", TABLES.join(", ")),
        false => format!("invalid SQL: {message}"),
    })
}
