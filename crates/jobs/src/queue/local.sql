-- The queue of a machine with no team. It has the tables and views of a team's, less machines and labels.
-- Times are in milliseconds since 1970.

CREATE TABLE jobs (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    batch TEXT NOT NULL,
    thread TEXT NOT NULL,
    name TEXT,
    title TEXT NOT NULL,
    labels TEXT NOT NULL,
    submitted_at INTEGER NOT NULL,
    spec TEXT NOT NULL
);
CREATE INDEX jobs_by_batch ON jobs (batch);
CREATE INDEX jobs_by_thread ON jobs (thread);

CREATE TABLE queue (
    place INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    thread TEXT NOT NULL,
    attempts_left INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0,
    lease_until INTEGER,
    session_id TEXT,
    is_canceled INTEGER NOT NULL DEFAULT 0,
    asking TEXT NOT NULL DEFAULT '{}',
    answers TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX queue_by_thread ON queue (thread);
CREATE INDEX queue_by_lease ON queue (lease_until) WHERE lease_until IS NOT NULL;

CREATE TABLE endings (
    id TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE,
    state TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    was_claimed INTEGER NOT NULL,
    session_id TEXT,
    ended_at INTEGER NOT NULL,
    summary TEXT,
    outcome TEXT
);

CREATE TABLE events (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    epoch INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (job, epoch, seq)
);

CREATE VIEW described AS
SELECT place, id, batch, thread, json_object(
    'job_id', id, 'thread', thread, 'name', name, 'title', title, 'labels', json(labels),
    'submitted_by', 'local', 'submitted_at_ms', submitted_at) AS job
FROM jobs;

CREATE VIEW unfinished_jobs AS
SELECT place, id, batch, described.thread, state, json_set(job,
    '$.state', state, '$.attempts', attempts, '$.machine', iif(state = 'queued', NULL, 'local'),
    '$.session_id', session_id, '$.asking', json(unanswered)) AS job
FROM (
    SELECT *, iif(lease_until IS NULL, 'queued', iif(unanswered = '[]', 'running', 'waiting')) AS state
    FROM (
        SELECT *, (
            SELECT json_group_array(value) FROM json_each(asking) WHERE key NOT IN (SELECT key FROM json_each(answers))
        ) AS unanswered FROM queue
    )
) CROSS JOIN described USING (place, id);

CREATE VIEW ended_jobs AS
SELECT place, id, batch, thread, state, outcome, json_set(job,
    '$.state', state, '$.attempts', attempts, '$.machine', iif(was_claimed, 'local', NULL),
    '$.session_id', session_id, '$.ended_at_ms', ended_at, '$.summary', json(summary)) AS job
FROM described JOIN endings USING (id);
