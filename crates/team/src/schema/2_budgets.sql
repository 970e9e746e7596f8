-- The budgets of the team's policy. A gate works out which cover a call, and the database keeps the sums.

-- Sums are exact, so that no machine can lose the others' spending in the rounding of a huge reservation.
CREATE TYPE charge AS (calls bigint, tokens bigint, cost numeric);
CREATE TYPE budget AS (scope text, per text, calls numeric, tokens numeric, cost numeric);

-- With what running calls have reserved. A slot is a second, a day or a month.
CREATE TABLE spending (
    scope text NOT NULL,
    slot timestamptz NOT NULL,
    calls bigint NOT NULL,
    tokens numeric NOT NULL,
    cost numeric NOT NULL CHECK (cost < 1e100),
    PRIMARY KEY (scope, slot)
) WITH (fillfactor = 50);

-- What has yet to be settled. That of a machine which crashed never is, and so stays spent.
CREATE TABLE reservations (
    machine integer NOT NULL,
    id text NOT NULL,
    scope text NOT NULL,
    slot timestamptz NOT NULL,
    reserved charge NOT NULL,
    PRIMARY KEY (machine, id, scope)
);

CREATE FUNCTION slot_of(per text) RETURNS timestamptz
LANGUAGE sql RETURN date_trunc(CASE per WHEN 'minute' THEN 'second' ELSE per END, clock_timestamp(), 'UTC');

CREATE FUNCTION period_start(per text) RETURNS timestamptz
LANGUAGE sql RETURN slot_of(per) - CASE per WHEN 'minute' THEN interval '60 seconds' ELSE interval '0' END;

-- For each budget: what is used, whether there is room for `needed`, and the seconds until some is free again.
CREATE FUNCTION standings(budgets jsonb, needed charge) RETURNS jsonb
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    RETURN jsonb_agg(jsonb_build_object(
        'used', jsonb_build_object('calls', used.calls, 'tokens', used.tokens, 'cost', used.cost),
        'has_room', coalesce(budget.calls > used.calls AND budget.calls - used.calls >= needed.calls, true)
            AND coalesce(budget.tokens > used.tokens AND budget.tokens - used.tokens >= needed.tokens, true)
            AND coalesce(budget.cost > used.cost AND budget.cost - used.cost >= needed.cost, true),
        'wait', greatest(1, ceil(extract(epoch FROM
            (coalesce(used.oldest, slot_of(budget.per)) AT TIME ZONE 'UTC') + ('1 ' || budget.per)::interval
            - (clock_timestamp() AT TIME ZONE 'UTC'))))::bigint
    ) ORDER BY budget.ordinality)
    FROM jsonb_populate_recordset(NULL::budget, budgets) WITH ORDINALITY AS budget,
    LATERAL (
        SELECT coalesce(sum(calls), 0) AS calls, least(coalesce(sum(tokens), 0), 1e18) AS tokens,
            greatest(sum(cost), 0) AS cost, min(slot) AS oldest
        FROM spending WHERE scope = budget.scope AND slot >= period_start(budget.per)
    ) AS used;
END $$;

-- `charges` has what each reservation has come to, by its id. One that was settled before is passed over.
CREATE FUNCTION settle(me integer, charges jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM authorize(me);
    PERFORM pg_advisory_xact_lock(hashtext('turnhouse.spending'));
    WITH settled AS (
        DELETE FROM reservations WHERE machine = me AND id = ANY (ARRAY(SELECT jsonb_object_keys(charges)))
        RETURNING scope, slot, reserved, charges -> id AS taken
    ), differences AS (
        SELECT scope, slot,
            sum(greatest((taken ->> 'calls')::bigint, 0) - (reserved).calls) AS calls,
            sum(greatest((taken ->> 'tokens')::numeric, 0) - (reserved).tokens) AS tokens,
            sum(greatest((taken ->> 'cost')::numeric, 0) - (reserved).cost) AS cost
        FROM settled GROUP BY scope, slot
    )
    UPDATE spending
    SET calls = spending.calls + by.calls, tokens = spending.tokens + by.tokens, cost = spending.cost + by.cost
    FROM differences AS by WHERE (spending.scope, spending.slot) = (by.scope, by.slot);
END $$;

-- Reserves a call's share of all the budgets, or of none. It settles `charges` first, so that a machine's own
-- finished calls hold nothing back. Asking again for the same share reserves nothing more.
CREATE FUNCTION reserve(me integer, budgets jsonb, share jsonb, charges jsonb) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    wanted charge := jsonb_populate_record(NULL::charge, share -> 'reserved');
    answer jsonb;
    budget record;
BEGIN
    -- This also checks the caller, and takes the lock.
    PERFORM settle(me, charges || jsonb_build_object(share ->> 'id', jsonb_build_object()));
    IF least(wanted.calls, wanted.tokens, wanted.cost) < 0 THEN
        RAISE 'a reservation cannot be negative';
    END IF;
    answer := standings(budgets, jsonb_populate_record(NULL::charge, share -> 'needed'));
    IF answer @> '[{"has_room": false}]' THEN
        RETURN answer;
    END IF;
    FOR budget IN
        SELECT DISTINCT ON (scope) scope, per, slot_of(per) AS slot FROM jsonb_populate_recordset(NULL::budget, budgets)
    LOOP
        INSERT INTO reservations VALUES (me, share ->> 'id', budget.scope, budget.slot, wanted);
        INSERT INTO spending VALUES (budget.scope, budget.slot, wanted.calls, wanted.tokens, wanted.cost)
        ON CONFLICT (scope, slot) DO UPDATE SET calls = spending.calls + wanted.calls,
            tokens = spending.tokens + wanted.tokens, cost = spending.cost + wanted.cost;
        -- Only seconds pile up. The period is the scope's own, whatever the caller says.
        DELETE FROM spending
        WHERE scope = budget.scope AND scope LIKE '["minute",%' AND slot < now() - interval '2 minutes';
    END LOOP;
    RETURN answer;
END $$;
