//! What a team's administrator does, with a role that owns the schema.

use std::io;

use postgres_protocol::{
    escape::{escape_identifier, escape_literal},
    password::scram_sha_256,
};
use serde::Serialize;
use tokio_postgres::Transaction;

use crate::{address::TeamSettings, database::Database, error::TeamError, schema};

#[derive(Serialize)]
pub struct Initialized {
    /// Before this, 0 if there was none.
    pub earlier_version: i32,
    pub schema_version: i32,
    /// Each machine's role is a member of this one.
    pub group: String,
    pub machines: Vec<Login>,
}

/// The database keeps only a hash of the password in it.
#[derive(Serialize)]
pub struct Login {
    pub name: String,
    pub database_url: String,
}

/// Makes the schema or brings it up to date, and gives each of `machines` a role with a new password. It does all
/// of that, or nothing.
pub async fn init(settings: &TeamSettings, machines: &[String]) -> Result<Initialized, TeamError> {
    let database = Database::new(settings)?;
    let failed = |error| database.error(&error);
    let mut connection = database.connection().await?;
    let transaction = connection.transaction().await.map_err(failed)?;
    check_server(&transaction).await.map_err(failed)??;
    let earlier_version = migrate(&transaction).await.map_err(failed)?;
    if earlier_version > schema::VERSION {
        return Err(TeamError::Newer);
    }
    let group = make_group(&transaction).await.map_err(failed)?;
    let mut logins = Vec::new();
    for name in machines {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let password = hex::encode(secret);
        make_login(&transaction, name, &password, &group).await.map_err(failed)??;
        logins.push(Login { name: name.clone(), database_url: settings.url_for(name, &password)? });
    }
    transaction.commit().await.map_err(failed)?;
    Ok(Initialized { earlier_version, schema_version: schema::VERSION, group, machines: logins })
}

/// Gives its revision. The caller has checked it.
pub async fn set_policy(database: &Database, text: &str) -> Result<i32, TeamError> {
    let sql = "INSERT INTO turnhouse.policies (revision, text)
        SELECT coalesce(max(revision), 0) + 1, $1 FROM turnhouse.policies RETURNING revision::text";
    database.fetch_one(sql, &[&text]).await
}

/// The text of the policy in force, which is empty if none has been set.
pub async fn policy(database: &Database) -> Result<String, TeamError> {
    let sql = "SELECT to_json(text)::text FROM turnhouse.policies ORDER BY revision DESC LIMIT 1";
    Ok(database.fetch(sql, &[]).await?.pop().unwrap_or_default())
}

/// The machine can write no more, and is no longer expected to. Its records stay. Gives its role.
pub async fn retire(database: &Database, name: &str) -> Result<String, TeamError> {
    let sql = "UPDATE turnhouse.machines SET is_retired = true WHERE name = $1 RETURNING to_json(role)::text";
    let unknown = || {
        TeamError::Refused(format!(
            "no machine named {name} has joined; if there is such a role, drop it in the database"
        ))
    };
    database.fetch(sql, &[&name]).await?.pop().ok_or_else(unknown)
}

type Sql<T> = Result<T, tokio_postgres::Error>;

async fn check_server(transaction: &Transaction<'_>) -> Sql<Result<(), TeamError>> {
    let sql = "SELECT current_setting('server_version_num')::integer >= 140000 AND getdatabaseencoding() = 'UTF8'";
    let will_do: bool = transaction.query_one(sql, &[]).await?.try_get(0)?;
    let needs =
        "a team needs PostgreSQL 14 or later, and a database that was created with ENCODING 'UTF8'";
    Ok(will_do.then_some(()).ok_or_else(|| TeamError::Refused(needs.into())))
}

/// Gives the version that the schema had.
async fn migrate(transaction: &Transaction<'_>) -> Sql<i32> {
    transaction.batch_execute(schema::BASE).await?;
    let earlier: i32 = transaction.query_one(schema::VERSION_IN_USE, &[]).await?.try_get(0)?;
    for (version, migration) in
        (1..).zip(schema::MIGRATIONS).filter(|(version, _)| *version > earlier)
    {
        transaction.batch_execute(migration).await?;
        transaction.execute("INSERT INTO migrations (version) VALUES ($1)", &[&version]).await?;
    }
    Ok(earlier)
}

/// Roles belong to the whole server, so the group is named after its database.
async fn make_group(transaction: &Transaction<'_>) -> Sql<String> {
    let sql = "SELECT name::text, EXISTS (SELECT FROM pg_roles WHERE rolname = name)
        FROM (SELECT ('machines_of_' || current_database())::name AS name) AS wanted";
    let row = transaction.query_one(sql, &[]).await?;
    let (name, exists): (String, bool) = (row.try_get(0)?, row.try_get(1)?);
    let group = escape_identifier(&name);
    if !exists {
        transaction.batch_execute(&format!("CREATE ROLE {group} NOLOGIN")).await?;
    }
    let grants = format!(
        "REVOKE ALL ON ALL FUNCTIONS IN SCHEMA turnhouse FROM PUBLIC;
        GRANT USAGE ON SCHEMA turnhouse TO {group};
        GRANT SELECT ON ALL TABLES IN SCHEMA turnhouse TO {group};
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA turnhouse TO {group}"
    );
    transaction.batch_execute(&grants).await?;
    Ok(name)
}

async fn make_login(
    transaction: &Transaction<'_>,
    name: &str,
    password: &str,
    group: &str,
) -> Sql<Result<(), TeamError>> {
    let sql = "SELECT rolname <> current_user AND NOT rolsuper AND pg_has_role(oid, $2::text::name, 'MEMBER')
        FROM pg_roles WHERE rolname = $1::text";
    let is_a_machines = transaction
        .query_opt(sql, &[&name, &group])
        .await?
        .map(|row| row.try_get(0))
        .transpose()?;
    let (role, group) = (escape_identifier(name), escape_identifier(group));
    // Hashed here, so that the server's log cannot have it.
    let hash = escape_literal(&scram_sha_256(password.as_bytes()));
    let sql = match is_a_machines {
        None => format!("CREATE ROLE {role} LOGIN PASSWORD {hash} IN ROLE {group}"),
        Some(true) => format!("ALTER ROLE {role} PASSWORD {hash}"),
        Some(false) => {
            let why = format!(
                "the server has a role named {name} that is not a machine's of this team; choose another name"
            );
            return Ok(Err(TeamError::Refused(why)));
        }
    };
    transaction.batch_execute(&sql).await.map(Ok)
}
