//! Against a real PostgreSQL.

#![cfg(unix)]

use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::Path,
};

use mcplane::{
    client::{Client, Command},
    serde_json::{Value, json},
};
use mcplane_tests::{http::Process, wire::bounded};

/// One of PostgreSQL's programs, which refuse to run as root.
fn program(name: &str, folder: &Path) -> std::process::Command {
    let newest = std::fs::read_dir("/usr/lib/postgresql")
        .expect("Debian's postgresql is installed")
        .map(|it| it.unwrap().path())
        .max()
        .unwrap();
    let mut command = std::process::Command::new(newest.join("bin").join(name));
    let owner = folder.metadata().unwrap();
    command.current_dir(folder).uid(owner.uid()).gid(owner.gid());
    command
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_reads_within_limits_and_the_database_refuses_every_write() {
    const NOBODY: Option<u32> = Some(65534);
    let folder = tempfile::tempdir().unwrap();
    let _only_root_can = std::os::unix::fs::chown(&folder, NOBODY, NOBODY);
    assert!(
        program("initdb", folder.path())
            .args([
                "-D",
                "data",
                "-U",
                "admin",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-sync",
                "--no-locale"
            ])
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut postgres = Process::listening(|port| {
        let mut command = program("postgres", folder.path());
        command
            .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()])
            .stderr(std::process::Stdio::null());
        command.into()
    })
    .await;
    let url =
        |role: &str, database: &str| format!("postgres://{role}@{}/{database}", postgres.address);
    let psql = |url: String, sql: &str| {
        program("psql", folder.path()).args([&url, "-c", sql]).output().unwrap().status.success()
    };
    bounded(async {
        while !psql(url("admin", "postgres"), "CREATE ROLE app LOGIN CREATEDB") {
            tokio::task::yield_now().await
        }
    })
    .await;
    // The role owns the table, so only the transaction stands in a write's way.
    assert!(psql(url("app", "postgres"), r#"CREATE DATABASE "production-db""#));
    assert!(psql(
        url("app", "production-db"),
        "CREATE TABLE orders (id serial PRIMARY KEY, reason text); INSERT INTO orders (reason) VALUES ('고객 요청'), (NULL)"
    ));

    let spawn = |role| {
        Client::builder("test", "1").spawn(
            Command::new(env!("CARGO_BIN_EXE_postgres"))
                .env("DATABASE_URL", url(role, "production-db")),
        )
    };
    assert!(spawn("admin").await.unwrap_err().to_string().contains("superuser"));
    let client = spawn("app").await.unwrap();
    let uri = client.list_resources().await.unwrap()[0].uri.clone();
    assert_eq!(uri, "postgres://production-db/tables/orders/schema");
    assert_eq!(
        client.read_resource(&uri).await.unwrap().text(),
        "CREATE TABLE orders (\n  id integer NOT NULL,\n  reason text,\n  PRIMARY KEY (id)\n);"
    );
    client.read_resource("postgres://production-db/tables/x';--/schema").await.unwrap_err();

    let query = async |sql: &str| {
        client
            .call::<Value>("query", json!({ "sql": sql, "limit": 2 }))
            .await
            .map_err(|error| error.to_string())
    };
    for (sql, refusal) in [
        ("DELETE FROM orders", "read-only"),
        ("WITH gone AS (DELETE FROM orders RETURNING 1) SELECT * FROM gone", "read-only"),
        ("SELECT nextval('orders_id_seq')", "read-only"),
        ("COMMIT; DELETE FROM orders", "multiple commands"),
        ("DO $$ BEGIN COMMIT; DELETE FROM orders; END $$", "invalid transaction termination"),
        ("SELECT set_config('transaction_read_only', 'off', true)", "before any query"),
        ("SELECT set_config('statement_timeout', '0', true), pg_sleep(60)", "statement timeout"),
        ("SELECT set_config('client_encoding', 'LATIN1', true), chr(233)", "column"),
        (
            "DO $$BEGIN LOOP BEGIN PERFORM pg_sleep(99); EXCEPTION WHEN query_canceled THEN END; END LOOP; END$$",
            "deadline",
        ),
    ] {
        let error = query(sql).await.unwrap_err();
        assert!(error.contains(refusal), "{sql}: {error}");
    }
    assert_eq!(
        query("SELECT * FROM orders ORDER BY id;").await,
        Ok(
            json!({ "columns": ["id", "reason"], "rows": [["1", "고객 요청"], ["2", null]], "truncated": false })
        )
    );
    assert_eq!(query("SELECT generate_series(1, 100000000)").await.unwrap()["truncated"], true);
    let left = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'DO %'";
    bounded(async { while query(left).await.unwrap()["rows"] != json!([]) {} }).await;
    postgres.terminate();
    bounded(postgres.child.wait()).await.unwrap();
}
