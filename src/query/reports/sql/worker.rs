//! The process that runs one statement.

use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{ADVICE, Job, Table};
use crate::escape::Escaped;
use crate::query::reports::changes;
use crate::query::reports::export::TABLES;
use crate::{Error, ErrorKind, Result};

/// The name by which a process knows that it is a worker.
pub const NAME: &str = "workfs-sql";

const ANSWER_LIMIT: usize = 64 << 20;
const VALUE_LIMIT: i32 = 16 << 20;
const MEMORY_LIMIT: usize = 256 << 20;

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

/// A program that runs SQL calls this first in `main`. Each statement starts the program again, and
/// in that process this runs the statement and exits.
pub fn serve_statement_if_asked() {
    IS_AVAILABLE.store(true, Ordering::Relaxed);
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(serve().map_or(2, |()| 0));
    }
}

pub fn check_available() -> Result<()> {
    if !IS_AVAILABLE.load(Ordering::Relaxed) {
        return Err(Error::other(
            "this program does not call `serve_statement_if_asked`",
        ));
    }
    Ok(())
}

fn serve() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut job = Vec::new();
    io::stdin().read_to_end(&mut job)?;
    let job: Job = postcard::from_bytes(&job).map_err(Error::other)?;
    let table = open(&job).and_then(|db| execute(&db, &job.statement));
    Table::encode(table, &mut io::stdout().lock())
}

fn open(job: &Job) -> Result<Connection> {
    let mut db = job.catalog.open()?;
    // Sorting in memory puts it under the same limit, where temporary files would have none.
    db.execute_batch(&format!(
        "PRAGMA temp_store = MEMORY; PRAGMA hard_heap_limit = {MEMORY_LIMIT}"
    ))?;
    changes::attach(&db, job.journal.as_deref().map(Path::new))?;
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, VALUE_LIMIT)?;
    // Otherwise a misspelt "column" is silently a string.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    db.authorizer(Some(authorize))?;
    Ok(db)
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

fn execute(db: &Connection, sql: &str) -> Result<Table> {
    let mut statement = db.prepare(sql).map_err(explain)?;
    if !statement.readonly() || statement.column_count() == 0 {
        return Err(read_only());
    }
    let columns = statement.column_count();
    let mut table = Table::new(statement.column_names().map(Into::into).collect());
    let mut rows = statement.query([]).map_err(explain)?;
    while let Some(row) = rows.next().map_err(explain)? {
        for column in 0..columns {
            if table.push(row.get_ref(column)?.into())? > ANSWER_LIMIT {
                let limit = ANSWER_LIMIT >> 20;
                let advice = "add a LIMIT, or run it on a copy of indexes/catalog.sqlite";
                return Err(too_large(format!(
                    "the answer is over {limit} MiB; {advice}"
                )));
            }
        }
    }
    Ok(table)
}

fn too_large(message: String) -> Error {
    Error::new(ErrorKind::TooLarge, message)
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
            return too_large(format!("a value is over {} MiB", VALUE_LIMIT >> 20));
        }
        (_, Some(ErrorCode::OutOfMemory)) => {
            let limit = MEMORY_LIMIT >> 20;
            return too_large(format!(
                "the statement needs over {limit} MiB of memory; {ADVICE}"
            ));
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
