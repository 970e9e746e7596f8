"""The database: its schema, its roles and TLS, and the policy and budgets that it holds."""

import subprocess
import sys

import pytest
import trustme

from harness import BINARY, SCRIPT, eventually
from harness.crew import JobHouse
from harness.house import REPOSITORY
from teams.postgres import Postgres

SCHEMA = REPOSITORY / "crates/team/src/schema"


def run(house, *flags, code=0):
    return house.cli("run", "-m", SCRIPT, *flags, "say hi", code=code)


def test_a_machine_with_no_team_has_nothing_of_one(house):
    run(house)
    assert not [name for name in ("team", "jobs", "audit.key") if (house.home / name).exists()]
    for command in (["team", "status"], ["audit", "verify", "--team"]):
        assert "in no team; set database_url" in house.cli(*command, code=1).stderr


def test_a_machine_that_joins_while_it_is_at_work_is_told_of_its_own_jobs(crew):
    machine = crew.add("one")
    team, machine.team = machine.team, ""
    machine.configure("[daemon]\ndrain_ms = 1")
    machine.submit("sleep 100000")
    # Past the gate, which refuses calls between joining and having the team's policy.
    eventually(lambda: machine.audit("provider_intent"))
    machine.team = team
    machine.configure("[daemon]\ndrain_ms = 1")
    assert [it["state"] for it in machine.json("team", "status")["machines"]] == ["up"]
    assert "own queue has unfinished jobs" in machine.cli("job", "list").stderr


def test_init_migrates_an_older_schema_and_refuses_a_newer_one(crew):
    admin, before = crew.admin, crew.admin.json("team", "init")
    assert before["earlier_version"] == before["schema_version"] == len(list(SCHEMA.iterdir()))
    first = (SCHEMA / "1_machines.sql").read_text()
    crew.sql(f"""DROP SCHEMA turnhouse CASCADE; CREATE SCHEMA turnhouse; {first};
        CREATE TABLE migrations (version integer PRIMARY KEY); INSERT INTO migrations VALUES (1);
        INSERT INTO policies VALUES (1, 'models = []')""")
    assert "from an earlier version" in admin.cli("job", "list", code=1).stderr
    assert admin.json("team", "init")["earlier_version"] == 1
    assert admin.json("team", "policy") == {"policy": "models = []"}
    assert admin.json("job", "list")["jobs"] == []
    crew.sql("INSERT INTO migrations VALUES (1000)")
    for command in (["team", "init"], ["worker"]):
        assert "upgrade this machine" in admin.cli(*command, code=1).stderr
    crew.sql("DROP SCHEMA turnhouse CASCADE")
    assert "is not set up; have its administrator run" in admin.cli("team", "status", code=1).stderr


def test_an_administrator_needs_no_superuser(crew):
    name = f"owner_{crew.suffix}"
    crew.sql(
        f"CREATE ROLE {name} LOGIN CREATEROLE PASSWORD 'pw'; CREATE DATABASE {name} OWNER {name}"
    )
    url = f"postgres://{name}:pw@127.0.0.1:{crew.postgres.port}/{name}"
    init = ["team", "init", "--url", "${ADMIN}", "--machine", f"m_{crew.suffix}"]
    old, new = (crew.admin.json(*init, env={"ADMIN": url})["machines"][0] for _ in range(2))
    refused = crew.house("old", old["database_url"]).cli("job", "list", code=1).stderr
    assert "password authentication failed" in refused
    machine = crew.house("new", new["database_url"])
    machine.start_worker()
    assert machine.result("say hi")["machine"] == new["name"]
    assert (
        "not a machine's of this team"
        in crew.admin.cli("team", "init", "--machine", new["name"], code=1).stderr
    )
    elsewhere = new["database_url"].replace(f"/{name}", f"/team_{crew.suffix}")
    assert (
        "this role may not" in crew.admin.cli("team", "status", "--url", elsewhere, code=1).stderr
    )


def test_a_role_adds_its_own_records_and_changes_nobodys(crew):
    one, two = crew.add("one"), crew.add("two")
    one.start_worker(), two.cli("start")
    id = two.submit("sleep 100000")
    two.await_job(id)
    [its, own] = (
        crew.sql(f"SELECT id FROM machines WHERE name = '{it.name}'")[0] for it in (one, two)
    )
    tables = crew.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'turnhouse'")
    statements = [
        f"{verb} {table}" for table in tables for verb in ("DELETE FROM", "TRUNCATE", "DROP TABLE")
    ]
    statements += [f"INSERT INTO {table} DEFAULT VALUES" for table in tables]
    statements += [
        f"UPDATE records SET line = '' WHERE machine = {own}",
        "UPDATE machines SET rewritten_seq = NULL",
        f"SELECT ship({its}, 0, '{{}}', true)",
        f"SELECT ship_checkpoint({its}, 1, '')",
        f"SELECT report_rewrite({its}, 1)",
        f"SELECT settle({its}, '{{}}')",
        f"SELECT report({its}, '{id}', 1, '{{}}', NULL)",
        "SELECT conclude(queue, 'completed', NULL, NULL) FROM queue",
        f"SELECT requeue('{id}')",
        "CREATE TABLE turnhouse.mine ()",
    ]
    script = (
        "SET search_path = turnhouse; \\set ON_ERROR_STOP 0\n\\set VERBOSITY sqlstate\n"
        + ";\n".join(statements)
    )
    errors = crew.postgres.psql(two.url, script).stderr.splitlines()
    assert [line.split()[-1] for line in errors] == ["42501"] * len(statements)
    ending = f"""SELECT turnhouse.report({own}, '{id}', 1, '{{"state": "completed"}}', NULL)"""
    assert crew.postgres.sql(two.url, ending) == ["f"]
    assert (
        "check constraint"
        in crew.postgres.psql(two.url, f"SELECT turnhouse.report_rewrite({own}, -1)").stderr
    )
    (crew.root / "open.toml").write_text("")
    for command in (["policy", crew.root / "open.toml"], ["retire", one.name], ["init"]):
        assert "this role may not" in two.cli("team", *command, code=1).stderr
    two.cli("job", "cancel", id), two.results(id)
    one.cli("job", "delete", id, code=1)
    crew.admin.cli("job", "delete", id)


def test_tls_is_verified(root, postgres):
    authority, other = trustme.CA(), trustme.CA()
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        root / "server.pem"
    )
    (root / "server.pem").chmod(0o600)
    (
        authority.cert_pem.write_to_path(root / "ca.pem"),
        other.cert_pem.write_to_path(root / "other.pem"),
    )
    server = Postgres(
        root / "pg", ssl="on", ssl_cert_file=root / "server.pem", ssl_key_file=root / "server.pem"
    )
    house = JobHouse(root)
    by_address = server.create("team")
    by_name = by_address.replace("127.0.0.1", "localhost")
    try:
        for url, why in [
            (f"{by_name}?sslmode=require", "UnknownIssuer"),
            (f"{by_name}?sslmode=prefer&sslrootcert={root}/other.pem", "certificate"),
            (f"{by_address}?sslmode=verify-ca&sslrootcert={root}/ca.pem", "not valid for name"),
            (f"{postgres.url('postgres')}?sslmode=require", "does not support TLS"),
        ]:
            said = house.cli("team", "init", "--url", url, code=1).stderr
            assert "cannot be verified" in said and why in said and "admin-secret" not in said, said
        house.cli(
            "team",
            "init",
            "--url",
            f"{by_name}?sslmode=require",
            env={"SSL_CERT_FILE": str(root / "ca.pem")},
        )
        house.team = (
            f'[team]\ndatabase_url = "{by_name}?sslmode=verify-full&sslrootcert={root}/ca.pem"'
        )
        house.configure()
        house.start_worker()
        assert house.result("say hi")["text"] == "hi" and house.json("team", "status")["tls"]
        ours = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) "
        ours += "WHERE application_name = 'turnhouse'"
        assert server.sql(by_address, ours) == ["t"]
    finally:
        house.close()
        server.close()


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@db/team",
        "postgres://me:p@hunter2@db/team",
        "postgres://me:hunter2@db:port/team",
        "postgres://me:hunter2@db/team?sslmode=on",
    ],
)
def test_a_bad_url_is_refused_with_its_line_and_without_its_password(house, url):
    house.configure(f'\n[team]\ndatabase_url = "{url}"')
    said = house.cli("team", "status", code=1).stderr
    assert "line 2: database_url is invalid" in said and "hunter2" not in said


def test_the_policy_holds_on_top_of_a_machines_own_and_without_the_database(crew, cable):
    machine = crew.add("one", cable=cable)
    machine.govern('models = ["script:mock:default", "script:mock:own"]')
    cable.cut()
    assert "until this machine has had the team's policy" in run(machine, code=3).stderr
    crew.govern('models = ["script:mock:default", "script:mock:team"]')
    cable.mend()
    eventually(lambda: run(machine, code=None).returncode == 0)
    cable.cut()
    machine.cli("stop")
    for model, code in [("default", 0), ("own", 3), ("team", 3)]:
        machine.cli("run", "-m", f"script:mock:{model}", "hi", code=code)
    crew.govern("models = []")
    cable.mend()
    eventually(lambda: "team/policy.toml, line 1" in run(machine, code=None).stderr)
    assert [it["actor"] for it in machine.audit("policy") if "team" in it["changed"][0]][
        -1
    ] == "team"
    assert {it["destination"] for it in machine.audit("team")} == {
        f"postgres://127.0.0.1:{cable.port}"
    }
    machine.team = ""
    machine.configure()
    run(machine)


def test_a_policy_that_would_refuse_everything_by_mistake_is_not_set(crew):
    (crew.root / "bad.toml").write_text("\nmodel = []")
    said = crew.admin.cli("team", "policy", crew.root / "bad.toml", code=2).stderr
    assert "line 2: unknown key `model`" in said
    assert crew.admin.json("team", "status")["policy_revision"] is None


def test_machines_that_race_share_one_budget_exactly(crew):
    crew.govern('[[budgets]]\nper = "month"\ncalls = 10')
    machines = [crew.add("one"), crew.add("two")]
    clients = [it.connect() for it in machines]
    turns = [
        (it, it.call("turn.start", session_id=it.session(SCRIPT), prompt="sleep 50"))
        for it in clients * 12
    ]
    endings = [it.call("turn.wait", **turn) for it, turn in turns]
    assert sum(it["status"] == "completed" for it in endings) == 10
    assert {it["error"]["code"] for it in endings if "error" in it} == {"budget_exceeded"}
    assert "10 calls a month for the whole team" in run(crew.add("late"), code=1).stderr
    crew.govern('[[budgets]]\nper = "month"\ncalls = 11')
    assert "80% or more" in eventually(
        lambda: (it := run(machines[0], code=None)).returncode == 0 and it.stderr
    )
    [budget] = machines[0].json("budget")["budgets"]
    assert (budget["team"], budget["used"], budget["left"]) == (True, {"calls": 11}, {"calls": 0})


def test_a_reservation_gives_way_to_what_the_call_took(crew):
    limits = (
        '[[budgets]]\nper = "minute"\ntokens = 100000\n[[budgets]]\nper = "month"\ncost = 100\n'
    )
    crew.govern(f'{limits}[prices."script:*"]\ninput = 1000\noutput = 1000')
    one, two = crew.add("one"), crew.add("two")
    run(one), one.cli("stop")
    usage = one.audit("provider_outcome")[0]["usage"]
    tokens = usage["input_tokens"] + usage["output_tokens"]
    used = [it["used"] for it in two.json("budget")["budgets"]]
    assert used == [{"tokens": tokens}, {"cost": pytest.approx(tokens / 1000)}]
    assert "this call needs" in run(two, "--max-tokens=99999", code=1).stderr
    assert [it["used"] for it in two.json("budget")["budgets"]] == used
    [me] = crew.sql(f"SELECT id FROM machines WHERE name = '{one.name}'")
    budgets = "(SELECT jsonb_agg(jsonb_build_object('scope', scope, 'per', 'month')) FROM spending)"
    share = '{"id": "x", "needed": {}, "reserved": {"calls": 0, "tokens": 0, "cost": 1e30}}'
    huge = f"SELECT reserve({me}, {budgets}, '{share}', '{{}}'), settle({me}, '{{\"x\": {{}}}}')"
    crew.postgres.sql(one.url, f"SET search_path = turnhouse; {huge}")
    assert [it["used"] for it in two.json("budget")["budgets"]] == used
    crew.sql("UPDATE spending SET slot = slot - interval '61 seconds' WHERE scope LIKE '%minute%'")
    assert two.json("budget")["budgets"][0]["used"] == {"tokens": 0}


def test_without_the_database_only_a_call_under_a_shared_budget_is_refused(crew, cable):
    crew.govern(f'[[budgets]]\nper = "day"\ncalls = 100\nmodel = "{SCRIPT}"')
    machine = crew.add("one", cable=cable)
    run(machine)
    cable.cut()
    assert "a budget of the team, which cannot be counted" in run(machine, code=3).stderr
    machine.cli("run", "-m", "script:mock:free", "hi")
    assert [it["model_id"] for it in machine.audit("provider_intent")] == ["default", "free"]
    assert "cannot reach the team's database" in machine.cli("doctor", code=1).stdout
    cable.mend()
    run(machine)


def test_a_round_of_jobs_under_every_kind_of_fault_leaves_all_in_order():
    command = [sys.executable, REPOSITORY / "scripts/chaos", "1", "--team=125", "--binary", BINARY]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
    for fault in (
        "kill a worker",
        "pause a worker",
        "cut a link",
        "crash the database",
        "kill a daemon",
    ):
        assert f"1  {fault}\n" in ran.stdout
