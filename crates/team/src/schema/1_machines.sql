-- The machines, the policy, and each machine's audit log.
--
-- A machine's role may read every table and write none. It writes through the functions that are SECURITY
-- DEFINER, which take its id as `me` and begin by checking that. The others run with their caller's rights, and so
-- are of use only within those.

CREATE TABLE machines (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    role name NOT NULL,
    -- The origin of its signed checkpoints, which holds its public key.
    key text NOT NULL CHECK (key ~ '^turnhouse/[0-9a-f]{64}$'),
    version text NOT NULL,
    -- When its daemon last reported, and whether that was to say that it stops.
    seen_at timestamptz,
    has_stopped boolean NOT NULL DEFAULT false,
    is_retired boolean NOT NULL DEFAULT false,
    -- The two ends of its chain in `records`.
    first_seq bigint NOT NULL DEFAULT 1 CHECK (first_seq > 0),
    last_seq bigint NOT NULL DEFAULT 0,
    last_hash text,
    -- The first record that it has shipped and then contradicted. Once set, it stays.
    rewritten_seq bigint CHECK (rewritten_seq >= 0),
    UNIQUE (role, key)
);

CREATE TABLE records (
    machine integer NOT NULL,
    seq bigint NOT NULL,
    line bytea NOT NULL,
    PRIMARY KEY (machine, seq)
);

CREATE TABLE checkpoints (
    machine integer NOT NULL REFERENCES machines,
    size bigint NOT NULL,
    note text NOT NULL,
    PRIMARY KEY (machine, size)
);

-- The newest is in force.
CREATE TABLE policies (
    revision integer PRIMARY KEY,
    text text NOT NULL,
    set_by name NOT NULL DEFAULT session_user,
    set_at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION milliseconds(at timestamptz) RETURNS bigint
LANGUAGE sql STABLE RETURN (extract(epoch FROM at) * 1000)::bigint;

-- Fails unless the machine is the caller's own. Gives its name.
CREATE FUNCTION authorize(me integer) RETURNS text
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    machine machines;
BEGIN
    SELECT * INTO machine FROM machines WHERE id = me AND role = session_user;
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = 'that machine belongs to another role';
    ELSIF machine.is_retired THEN
        RAISE 'the machine % has been retired from the team; remove [team] from its config.toml', machine.name;
    END IF;
    RETURN machine.name;
END $$;

-- A machine is named after its role. One that uses an administrator's is named after its host.
CREATE FUNCTION enrol(its_key text, host text, its_version text) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    machine machines;
    wanted text := CASE WHEN pg_has_role(session_user, current_user, 'MEMBER') THEN host ELSE session_user END;
BEGIN
    SELECT * INTO machine FROM machines WHERE role = session_user AND key = its_key;
    IF NOT FOUND THEN
        PERFORM pg_advisory_xact_lock(hashtext('turnhouse.machines'));
        IF EXISTS (SELECT FROM machines WHERE name = wanted) THEN
            wanted := wanted || '+' || (SELECT max(id) + 1 FROM machines);
        END IF;
        INSERT INTO machines (name, role, key, version) VALUES (wanted, session_user, its_key, its_version)
        ON CONFLICT (role, key) DO UPDATE SET version = its_version
        RETURNING * INTO machine;
    ELSIF machine.version <> its_version THEN
        UPDATE machines SET version = its_version WHERE id = machine.id;
    END IF;
    RETURN json_build_array(machine.id, authorize(machine.id));
END $$;

-- Appends the lines that follow record `after`, as far as each holds the hash of the one before. If the chain does
-- not end at `after`, as when an answer was lost, it appends none. Gives where the chain ends.
CREATE FUNCTION ship(me integer, after bigint, lines bytea[], stops boolean) RETURNS json
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    machine machines;
    next bytea;
    is_forked boolean := false;
BEGIN
    PERFORM authorize(me);
    SELECT * INTO machine FROM machines WHERE id = me;
    -- An idle machine says only now and then that it is there.
    IF cardinality(lines) > 0 OR stops OR machine.has_stopped
        OR coalesce(machine.seen_at < now() - interval '5 seconds', true)
    THEN
        SELECT * INTO machine FROM machines WHERE id = me FOR NO KEY UPDATE;
        -- A log whose oldest files were archived before its machine joined begins later than 1.
        IF machine.last_hash IS NULL AND cardinality(lines) > 0 THEN
            machine.first_seq := after + 1;
            machine.last_seq := after;
        END IF;
        IF machine.last_seq = after THEN
            FOREACH next IN ARRAY lines LOOP
                is_forked := position(convert_to('"prev":"' || machine.last_hash || '"', 'UTF8') IN next) = 0;
                EXIT WHEN is_forked;
                machine.last_seq := machine.last_seq + 1;
                machine.last_hash := encode(sha256(next), 'hex');
                INSERT INTO records VALUES (me, machine.last_seq, next);
            END LOOP;
        END IF;
        UPDATE machines
        SET seen_at = now(), has_stopped = stops,
            first_seq = machine.first_seq, last_seq = machine.last_seq, last_hash = machine.last_hash,
            rewritten_seq = coalesce(rewritten_seq, CASE WHEN is_forked THEN machine.last_seq END)
        WHERE id = me;
    END IF;
    RETURN json_build_object(
        'head', CASE WHEN machine.last_hash IS NOT NULL
            THEN json_build_object('seq', machine.last_seq, 'hash', machine.last_hash) END,
        'is_forked', coalesce(is_forked, false),
        'policy', (SELECT max(revision) FROM policies));
END $$;

CREATE FUNCTION ship_checkpoint(me integer, its_size bigint, its_note text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT authorize(me);
    INSERT INTO checkpoints VALUES (me, its_size, its_note) ON CONFLICT DO NOTHING;
$$;

-- The machine has found that its own log no longer has a record as it shipped it.
CREATE FUNCTION report_rewrite(me integer, seq bigint) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    SELECT authorize(me);
    UPDATE machines SET rewritten_seq = coalesce(rewritten_seq, seq) WHERE id = me;
$$;
