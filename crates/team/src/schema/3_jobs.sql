-- The queue of jobs. What people and models wrote is JSON in `text` columns, since `jsonb` cannot hold a NUL.

-- A row never changes.
CREATE TABLE jobs (
    id text PRIMARY KEY,
    batch text NOT NULL,
    place bigint GENERATED ALWAYS AS IDENTITY,
    -- The id of the first job of its session.
    thread text NOT NULL,
    name text,
    title text NOT NULL,
    labels text[] NOT NULL,
    spec text NOT NULL,
    submitted_by text NOT NULL,
    submitted_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON jobs (batch);
CREATE INDEX ON jobs (thread);

-- A job is here until it ends, and then in `endings`. So a claim takes no longer for all the jobs that have ended.
CREATE TABLE queue (
    id text PRIMARY KEY,
    place bigint NOT NULL,
    thread text NOT NULL,
    labels text[] NOT NULL,
    attempts_left integer NOT NULL,
    -- How often it has begun.
    attempts integer NOT NULL DEFAULT 0,
    -- It rises with each claim, and each write of a worker has to name it.
    epoch integer NOT NULL DEFAULT 0,
    machine integer,
    lease_until timestamptz,
    -- Set just before its turn starts. Until then it has had no effect.
    session_id text,
    is_canceled boolean NOT NULL DEFAULT false,
    -- The machines that could not begin it.
    declined_by integer[] NOT NULL DEFAULT '{}',
    -- Its requests for approval, and the answers to those, by their ids.
    asking jsonb NOT NULL DEFAULT '{}',
    answers jsonb NOT NULL DEFAULT '{}'
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX ON queue (place) WHERE machine IS NULL;
CREATE INDEX ON queue (machine) WHERE machine IS NOT NULL;
CREATE INDEX ON queue (thread, place);

CREATE TABLE endings (
    id text PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    place bigint NOT NULL,
    state text NOT NULL CHECK (state IN ('completed', 'failed', 'canceled', 'interrupted')),
    attempts integer NOT NULL,
    epoch integer NOT NULL,
    machine integer,
    session_id text,
    ended_at timestamptz NOT NULL DEFAULT now(),
    -- What a listing shows of the outcome, and all of it. Only a worker that held the lease gives these.
    summary jsonb,
    outcome text
);
CREATE INDEX ON endings (place);
CREATE INDEX ON endings (state, place) WHERE state <> 'completed';
CREATE INDEX ON endings (ended_at);

CREATE TABLE events (
    job text NOT NULL REFERENCES jobs ON DELETE CASCADE,
    epoch integer NOT NULL,
    seq bigint NOT NULL,
    event text NOT NULL,
    PRIMARY KEY (job, epoch, seq)
);

CREATE TABLE workers (
    machine integer NOT NULL REFERENCES machines,
    id text NOT NULL,
    labels text[] NOT NULL CHECK (array_position(labels, NULL) IS NULL),
    slots integer NOT NULL CHECK (slots > 0),
    is_draining boolean NOT NULL,
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (machine, id)
);

CREATE FUNCTION unanswered(job queue) RETURNS jsonb
LANGUAGE sql STABLE RETURN job.asking - ARRAY(SELECT jsonb_object_keys(job.answers));

CREATE FUNCTION describe(job jobs, state text, attempts integer, machine integer, session_id text) RETURNS jsonb
LANGUAGE sql STABLE RETURN jsonb_build_object(
    'job_id', job.id, 'thread', job.thread, 'name', job.name, 'title', job.title, 'labels', job.labels,
    'state', state,
    'submitted_by', job.submitted_by, 'submitted_at_ms', milliseconds(job.submitted_at), 'attempts', attempts,
    'machine', (SELECT name FROM machines WHERE id = machine), 'session_id', session_id);

CREATE VIEW unfinished_jobs AS
SELECT id, batch, jobs.thread, queue.place, state, describe(jobs, state, attempts, machine, session_id)
    || jsonb_build_object('asking', jsonb_path_query_array(unanswered(queue), '$.*')) AS job
FROM queue JOIN jobs USING (id), LATERAL (
    SELECT CASE WHEN machine IS NULL THEN 'queued' WHEN unanswered(queue) = '{}' THEN 'running' ELSE 'waiting' END
) AS derived (state);

CREATE VIEW ended_jobs AS
SELECT id, batch, thread, endings.place, state, describe(jobs, state, attempts, machine, session_id)
    || jsonb_build_object('ended_at_ms', milliseconds(ended_at), 'summary', summary) AS job, outcome
FROM endings JOIN jobs USING (id);

-- Gives the job back to the queue. Its epoch rises, so its last worker can write no more.
CREATE FUNCTION requeue(job text) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
    UPDATE queue
    SET machine = NULL, lease_until = NULL, session_id = NULL, asking = '{}', answers = '{}', epoch = epoch + 1
    WHERE id = job;
$$;

-- The other machines that have a worker for the job, and have not declined it.
CREATE FUNCTION other_takers(me integer, job queue) RETURNS SETOF integer
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT machine FROM workers
    WHERE machine <> ALL (job.declined_by || me) AND labels @> job.labels AND NOT is_draining AND alive_until > now();
END;

-- The one way that an attempt ends. The caller has locked the job's row.
CREATE FUNCTION conclude(job queue, state text, summary jsonb, outcome text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF state = 'interrupted' AND job.is_canceled THEN
        state := 'canceled';
    ELSIF state = 'interrupted' AND (job.session_id IS NULL OR job.attempts_left > 0) THEN
        PERFORM requeue(job.id);
        RETURN;
    ELSIF state = 'failed' AND job.session_id IS NULL AND NOT job.is_canceled
        AND EXISTS (SELECT FROM other_takers(job.machine, job))
    THEN
        UPDATE queue SET declined_by = declined_by || job.machine WHERE id = job.id;
        PERFORM requeue(job.id);
        RETURN;
    END IF;
    DELETE FROM queue WHERE id = job.id;
    INSERT INTO endings (id, place, state, attempts, epoch, machine, session_id, summary, outcome)
    VALUES (job.id, job.place, state, job.attempts, job.epoch, job.machine, job.session_id, summary, outcome);
END $$;

-- Locks the job's row, and gives it only if that lease still holds by the database's clock.
CREATE FUNCTION leased(me integer, job text, its_epoch integer) RETURNS queue
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    held queue;
BEGIN
    PERFORM authorize(me);
    SELECT * INTO held FROM queue WHERE id = job AND epoch = its_epoch AND machine = me FOR UPDATE;
    RETURN CASE WHEN held.lease_until > clock_timestamp() THEN held END;
END $$;

-- Queues all of a batch, or none. Sending it again queues nothing more.
CREATE FUNCTION submit(me integer, its_batch text, new_jobs jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    submitter text := authorize(me);
BEGIN
    -- So that follow-ups commit in the order of their places.
    IF jsonb_path_exists(new_jobs, '$[*] ? (@.thread != @.id)') THEN
        PERFORM pg_advisory_xact_lock(hashtext('turnhouse.threads'));
    END IF;
    WITH given AS (
        SELECT * FROM ROWS FROM (
            jsonb_to_recordset(new_jobs)
            AS (id text, thread text, name text, title text, labels text[], spec text, attempts integer)
        ) WITH ORDINALITY
    ), added AS (
        INSERT INTO jobs (id, batch, thread, name, title, labels, spec, submitted_by)
        SELECT id, its_batch, thread, name, title, labels, spec, submitter FROM given ORDER BY ordinality
        ON CONFLICT DO NOTHING RETURNING id, place
    )
    INSERT INTO queue (id, place, thread, labels, attempts_left)
    SELECT id, place, thread, labels, attempts FROM added JOIN given USING (id);
END $$;

-- A follow-up waits for the jobs before it, and then for the machine that has their session, while that has a
-- worker which could take it.
CREATE FUNCTION is_ready_for(me integer, job queue) RETURNS boolean
LANGUAGE sql STABLE RETURN
    NOT EXISTS (SELECT FROM queue WHERE thread = job.thread AND place < job.place)
    AND NOT EXISTS (
        SELECT FROM other_takers(me, job) AS taker WHERE taker = (
            SELECT machine FROM jobs JOIN endings USING (id)
            WHERE thread = job.thread AND session_id IS NOT NULL ORDER BY jobs.place DESC LIMIT 1));

-- It is told not to sort, so that it reads the oldest jobs from the index whatever the statistics say.
CREATE FUNCTION claim(me integer, its_labels text[], most integer, lease_ms integer) RETURNS SETOF json
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET enable_sort = off AS $$
DECLARE
    job queue;
BEGIN
    PERFORM authorize(me);
    FOR job IN
        SELECT * FROM queue
        WHERE machine IS NULL AND labels <@ its_labels AND (thread = id OR is_ready_for(me, queue))
            AND (me <> ALL (declined_by) OR NOT EXISTS (SELECT FROM other_takers(me, queue)))
        ORDER BY place LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE queue
        SET machine = me, epoch = epoch + 1, lease_until = clock_timestamp() + lease_ms * interval '1 millisecond'
        WHERE id = job.id;
        RETURN NEXT json_build_object(
            'job_id', job.id, 'epoch', job.epoch + 1, 'thread', job.thread, 'attempts', job.attempts,
            'spec', (SELECT spec FROM jobs WHERE id = job.id));
    END LOOP;
END $$;

-- Says that the worker is there, and extends each of these leases that still holds. Gives those, with their orders.
CREATE FUNCTION renew(me integer, worker jsonb, leases jsonb) RETURNS SETOF json
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    until timestamptz := clock_timestamp() + (worker ->> 'lease_ms')::integer * interval '1 millisecond';
    lease record;
    job queue;
BEGIN
    PERFORM authorize(me);
    INSERT INTO workers
    SELECT me, id, labels, slots, is_draining, until
    FROM jsonb_to_record(worker) AS (id text, labels text[], slots integer, is_draining boolean)
    ON CONFLICT (machine, id) DO UPDATE SET is_draining = excluded.is_draining, alive_until = until;
    FOR lease IN SELECT * FROM jsonb_to_recordset(leases) AS (job_id text, epoch integer) ORDER BY job_id LOOP
        job := leased(me, lease.job_id, lease.epoch);
        CONTINUE WHEN job.id IS NULL;
        UPDATE queue SET lease_until = until WHERE id = job.id;
        RETURN NEXT json_build_object(
            'job_id', job.id, 'epoch', job.epoch, 'is_canceled', job.is_canceled, 'answers', job.answers);
    END LOOP;
END $$;

CREATE FUNCTION leave(me integer, worker text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT authorize(me);
    DELETE FROM workers WHERE machine = me AND (id = worker OR alive_until < now());
$$;

-- From here on the job may have had effects. Gives whether it may begin.
CREATE FUNCTION start(me integer, job text, its_epoch integer, session text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    held queue := leased(me, job, its_epoch);
BEGIN
    IF held.is_canceled THEN
        PERFORM conclude(held, 'canceled', NULL, NULL);
        RETURN false;
    END IF;
    UPDATE queue SET session_id = session, attempts = attempts + 1, attempts_left = attempts_left - 1
    WHERE id = held.id AND session_id IS NULL;
    RETURN held.id IS NOT NULL;
END $$;

-- Adds events, and perhaps the ending. Gives whether they are stored, now or by an earlier try.
CREATE FUNCTION report(me integer, job text, its_epoch integer, progress jsonb, outcome text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    held queue := leased(me, job, its_epoch);
BEGIN
    IF held.id IS NULL THEN
        RETURN EXISTS (SELECT FROM endings WHERE id = job AND epoch = its_epoch AND endings.outcome IS NOT NULL);
    END IF;
    INSERT INTO events
    SELECT job, its_epoch, seq, event FROM jsonb_to_recordset(progress -> 'events') AS (seq bigint, event text)
    ON CONFLICT DO NOTHING;
    IF progress ->> 'state' IS NOT NULL THEN
        PERFORM conclude(held, progress ->> 'state', progress -> 'summary', outcome);
    ELSIF progress -> 'asking' <> held.asking THEN
        UPDATE queue SET asking = progress -> 'asking' WHERE id = job;
    END IF;
    RETURN true;
END $$;

-- Ends each attempt whose lease has run out. Any machine may. Gives how many there were.
CREATE FUNCTION reap(me integer) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    job queue;
    reaped integer := 0;
BEGIN
    PERFORM authorize(me);
    FOR job IN
        SELECT * FROM queue WHERE machine IS NOT NULL AND lease_until <= clock_timestamp() FOR UPDATE SKIP LOCKED
    LOOP
        PERFORM conclude(job, 'interrupted', NULL, NULL);
        reaped := reaped + 1;
    END LOOP;
    RETURN reaped;
END $$;

-- A job that is queued ends at once, and one that is running when its worker hears of it. Gives their ids.
CREATE FUNCTION cancel(me integer, ids text[]) RETURNS SETOF text
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    job queue;
BEGIN
    PERFORM authorize(me);
    FOR job IN SELECT * FROM queue WHERE id = ANY (ids) ORDER BY id FOR UPDATE LOOP
        IF job.machine IS NULL THEN
            PERFORM conclude(job, 'canceled', NULL, NULL);
        ELSE
            UPDATE queue SET is_canceled = true WHERE id = job.id;
        END IF;
        RETURN NEXT job.id;
    END LOOP;
END $$;

-- Only the first answer to a request is taken. Gives whether this was.
CREATE FUNCTION answer(me integer, job text, approval_id text, its_answer text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM authorize(me);
    UPDATE queue SET answers = answers || jsonb_build_object(approval_id, its_answer)
    WHERE id = job AND asking ? approval_id AND NOT answers ? approval_id;
    RETURN FOUND;
END $$;

-- Deletes whole sessions of jobs that have ended, since a follow-up is made from all before it. A machine may delete
-- those that it submitted, and an administrator any. Gives their ids.
CREATE FUNCTION forget(me integer, ids text[]) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT authorize(me);
    WITH named AS (
        SELECT thread, count(*) FROM jobs JOIN endings USING (id)
        WHERE id = ANY (ids) AND (submitted_by = authorize(me) OR pg_has_role(session_user, current_user, 'MEMBER'))
        GROUP BY thread
    )
    DELETE FROM jobs USING named
    WHERE jobs.thread = named.thread AND count = (SELECT count(*) FROM jobs WHERE thread = named.thread)
    RETURNING id;
$$;
