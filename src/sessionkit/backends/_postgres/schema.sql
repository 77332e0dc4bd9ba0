-- The tables, and the code that runs in the server. The backend runs this file itself, in the
-- schema that it was given. To run it as an administrator:
--
--     psql --single-transaction -c 'CREATE SCHEMA IF NOT EXISTS sessionkit' -f schema.sql
--
-- It also upgrades a schema of 1.1.0. It removes none of that release's functions, so servers of
-- other namespaces go on working.
--
-- Clients only ever call the procedure at the end. A later format must keep that procedure and
-- `namespaces.format`, so that this release can refuse it.

SET LOCAL search_path = sessionkit;
SET LOCAL lock_timeout = '2s';

CREATE TABLE IF NOT EXISTS sessionkit.namespaces (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    format integer NOT NULL DEFAULT 2,  -- The default is for the functions of 1.1.0.
    EXCLUDE USING hash (name WITH =)  -- Unlike UNIQUE, this takes a name of any length.
);

-- Every call reads this table first, so the lock that this takes keeps them all out until the end.
ALTER TABLE sessionkit.namespaces ADD IF NOT EXISTS shift bigint NOT NULL DEFAULT 0;

-- Logical replication copies tables and leaves sequences behind. So ids are random, and a record's
-- place in the order is the next number plus its namespace's `shift`, which is raised as needed.
CREATE SEQUENCE IF NOT EXISTS sessionkit.numbers;
CREATE OR REPLACE FUNCTION sessionkit.next_number() RETURNS bigint RETURN nextval('numbers');
CREATE OR REPLACE FUNCTION sessionkit.random_id() RETURNS bigint
RETURN uuid_hash_extended(gen_random_uuid(), 0);

-- Every write leaves a dead row and dead index entries, which scans must step over. So vacuuming
-- goes by their number, and not by their share of a table that may be large.
CREATE TABLE IF NOT EXISTS sessionkit.records (
    id bigint NOT NULL,
    sequence bigint NOT NULL,
    time bigint,
    namespace integer NOT NULL,
    key text COLLATE "C" NOT NULL,
    version text COLLATE "C" NOT NULL,
    group1 text COLLATE "C",
    group2 text COLLATE "C",
    head bytea NOT NULL,
    PRIMARY KEY (namespace, key)
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on, vacuum_truncate = off
);

-- Being partial also keeps the planner from using one of these for another's purpose.
CREATE INDEX IF NOT EXISTS records_namespace_sequence_idx
    ON sessionkit.records (namespace, sequence) WHERE sequence > 0;
CREATE INDEX IF NOT EXISTS records_namespace_group1_sequence_idx
    ON sessionkit.records (namespace, group1, sequence) WHERE group1 IS NOT NULL;
CREATE INDEX IF NOT EXISTS records_namespace_group2_sequence_idx
    ON sessionkit.records (namespace, group2, sequence) WHERE group2 IS NOT NULL;
CREATE INDEX IF NOT EXISTS records_namespace_group1_time_idx
    ON sessionkit.records (namespace, group1, time) WHERE group1 IS NOT NULL AND time IS NOT NULL;
CREATE INDEX IF NOT EXISTS records_namespace_group2_time_idx
    ON sessionkit.records (namespace, group2, time) WHERE group2 IS NOT NULL AND time IS NOT NULL;

CREATE OR REPLACE VIEW sessionkit.members AS
    SELECT namespace, group1 AS group_name, sequence, time, r AS record FROM sessionkit.records r
    UNION ALL
    SELECT namespace, group2, sequence, time, r FROM sessionkit.records r;

CREATE TABLE IF NOT EXISTS sessionkit.parts (
    record bigint,
    name text COLLATE "C",
    content bytea NOT NULL,
    PRIMARY KEY (record, name)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);

-- Compressing takes longer than writing.
ALTER TABLE sessionkit.parts ALTER content SET STORAGE EXTERNAL;

-- A counter is the sum of its rows, so that writers need not queue for a single one.
CREATE TABLE IF NOT EXISTS sessionkit.counters (
    id bigint,
    amount bigint NOT NULL,
    namespace integer,
    name text COLLATE "C",
    PRIMARY KEY (namespace, name, id)
) WITH (fillfactor = 50, vacuum_truncate = off);

CREATE TABLE IF NOT EXISTS sessionkit.holders (
    namespace integer,
    name text COLLATE "C",
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (namespace, name)
);


-- ../_request.py describes a request and its answer. `c` is one of a request's calls.
-- A STABLE function sees the database as of one moment.

CREATE OR REPLACE FUNCTION sessionkit.content(contents bytea, place jsonb) RETURNS bytea
RETURN substr(contents, (place->0)::integer, (place->1)::integer);

CREATE OR REPLACE FUNCTION sessionkit.as_json(r sessionkit.records) RETURNS json
LANGUAGE sql STABLE STRICT AS $$
    SELECT json_build_array(
        r.key, r.version, encode(r.head, 'hex'), r.group1, r.group2, r.time, r.sequence
    )
$$;

CREATE OR REPLACE FUNCTION sessionkit.read(space integer, c jsonb, OUT reply json, OUT parts bytea[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most bigint := c->'limit';
BEGIN
    CASE coalesce(c->>'order', c->>'method')
    WHEN 'get' THEN  -- With `name = ANY(names)`, the plan might visit all of the record's parts.
        SELECT sessionkit.as_json(r), ARRAY(
            SELECT (SELECT content FROM sessionkit.parts WHERE record = r.id AND name = wanted)
            FROM jsonb_array_elements_text(c->'read') wanted
        ) INTO reply, parts FROM sessionkit.records r WHERE namespace = space AND key = c->>'key';
    WHEN 'oldest' THEN
        SELECT json_agg(sessionkit.as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM sessionkit.members WHERE namespace = space AND group_name = wanted
                AND sequence > (c->'after')::bigint ORDER BY sequence LIMIT most
        ) page;
    WHEN 'newest' THEN
        SELECT json_agg(sessionkit.as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM sessionkit.members WHERE namespace = space AND group_name = wanted
                AND sequence < (c->'after')::bigint ORDER BY sequence DESC LIMIT most
        ) page;
    WHEN 'earliest' THEN
        SELECT json_agg(sessionkit.as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM sessionkit.members WHERE namespace = space AND group_name = wanted
                AND time IS NOT NULL ORDER BY time LIMIT most
        ) page;
    WHEN 'count' THEN  -- The order is there to pick the index.
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM sessionkit.members WHERE namespace = space AND group_name = c->>'group'
            ORDER BY sequence LIMIT most
        ) counted;
    WHEN 'count_times' THEN
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM sessionkit.members WHERE namespace = space AND group_name = c->>'group'
                AND time >= (c->'start')::bigint AND time < (c->'stop')::bigint
            ORDER BY time LIMIT most
        ) counted;
    WHEN 'walk' THEN
        reply := to_json(ARRAY(
            SELECT sessionkit.as_json(r) FROM sessionkit.records r
            WHERE namespace = space AND key > c->>'after' ORDER BY key LIMIT most
        ));
    WHEN 'counters' THEN
        SELECT json_agg((
            SELECT coalesce(sum(amount), 0) FROM sessionkit.counters
            WHERE namespace = space AND name = wanted
        )) INTO reply FROM jsonb_array_elements_text(c->'names') wanted;
    WHEN 'is_alive' THEN
        SELECT to_json(alive_until > clock_timestamp()) INTO reply
        FROM sessionkit.holders WHERE namespace = space AND name = c->>'holder';
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION sessionkit.set_lease(space integer, c jsonb, OUT reply json, OUT parts bytea[])
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sessionkit.holders
    SELECT space, c->>'holder', clock_timestamp() + make_interval(secs => (c->'seconds')::float)
    WHERE space IS NOT NULL
    ON CONFLICT (namespace, name) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM sessionkit.holders WHERE namespace = space AND name = ANY(ARRAY(
        SELECT name FROM sessionkit.holders
        WHERE namespace = space AND alive_until <= clock_timestamp() FOR UPDATE SKIP LOCKED
    ));
END $$;

-- The reply is the sequence number if the write was applied, and else what is stored.
CREATE OR REPLACE FUNCTION sessionkit.write(
    space integer, shift bigint, c jsonb, contents bytea, OUT reply json, OUT parts bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    record_id bigint;
    number bigint := coalesce((c->'sequence')::bigint, sessionkit.next_number() + shift);
    stored sessionkit.records;
    part bytea;
BEGIN
    IF c ?& '{expected, version}' THEN
        UPDATE sessionkit.records
        SET version = c->>'version', head = sessionkit.content(contents, c->'head'),
            group1 = c->'groups'->>0, group2 = c->'groups'->>1,
            sequence = number, time = (c->'time')::bigint
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    ELSIF c ? 'version' THEN
        INSERT INTO sessionkit.records VALUES (
            sessionkit.random_id(), number, (c->'time')::bigint, space, c->>'key', c->>'version',
            c->'groups'->>0, c->'groups'->>1, sessionkit.content(contents, c->'head')
        ) ON CONFLICT DO NOTHING RETURNING id INTO record_id;
    ELSIF c ? 'expected' THEN
        DELETE FROM sessionkit.records
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    END IF;

    IF NOT FOUND THEN
        SELECT * INTO stored FROM sessionkit.records WHERE namespace = space AND key = c->>'key';
        IF stored.version IS DISTINCT FROM c->>'expected' THEN
            -- This may be the second copy of a write whose first is visible here and not yet on
            -- the standby. A row lock is logged, so our commit waits for all that was before it.
            PERFORM FROM sessionkit.namespaces
            WHERE id = space AND (c->'flush')::boolean FOR KEY SHARE;
            reply := CASE WHEN stored.key IS NOT NULL THEN sessionkit.as_json(stored) END;
            RETURN;
        ELSIF c ?| '{expected, version}' THEN
            RAISE lock_not_available USING MESSAGE = 'the record came and went during the write';
        END IF;
    END IF;

    -- The lock on the record's row covers its parts.
    reply := number;
    FOR i IN 0 .. coalesce(jsonb_array_length(c->'read'), 0) - 1 LOOP
        SELECT content INTO part FROM sessionkit.parts
        WHERE record = record_id AND name = c #>> ARRAY['read', i::text];
        parts := array_append(parts, part);
    END LOOP;
    IF c ? 'drop_all' THEN
        DELETE FROM sessionkit.parts WHERE record = record_id;
    ELSIF c ? 'drop' THEN
        FOR i IN 0 .. jsonb_array_length(c->'drop') - 1 LOOP
            DELETE FROM sessionkit.parts
            WHERE record = record_id AND name = c #>> ARRAY['drop', i::text];
        END LOOP;
    END IF;
    IF c ? 'parts' THEN
        INSERT INTO sessionkit.parts SELECT record_id, one->>2, sessionkit.content(contents, one)
        FROM jsonb_array_elements(c->'parts') one
        ON CONFLICT (record, name) DO UPDATE SET content = excluded.content;
    END IF;
END $$;

-- Changes a row of each counter that nobody else has locked, or adds one. It never waits.
CREATE OR REPLACE FUNCTION sessionkit.add_to_counters(space integer, changes jsonb[])
RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    counter text;
    change bigint;
BEGIN
    FOR counter, change IN
        SELECT key, sum(value::bigint) FROM unnest(changes) one, jsonb_each(one) GROUP BY key
    LOOP
        UPDATE sessionkit.counters SET amount = amount + change
        WHERE namespace = space AND name = counter AND id = (
            SELECT id FROM sessionkit.counters WHERE namespace = space AND name = counter
            LIMIT 1 FOR UPDATE SKIP LOCKED
        );
        IF NOT FOUND THEN
            INSERT INTO sessionkit.counters VALUES (sessionkit.random_id(), change, space, counter);
        END IF;
    END LOOP;
END $$;

-- Plans are made once for each connection, perhaps while the tables are tiny. The settings make
-- them index scans, which stay right at any size, and mark the dead entries that they pass.
CREATE OR REPLACE FUNCTION sessionkit.answer_all(
    request jsonb, contents bytea, OUT space integer, OUT replies json[], OUT parts bytea[]
)
SET plan_cache_mode = force_generic_plan SET jit = off SET lock_timeout = '100ms'
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
LANGUAGE plpgsql AS $$
DECLARE
    creates boolean := request->'creates';
    calls jsonb := request->'calls';
    stored record;
    c jsonb;
    answer record;
    part bytea;
    changes jsonb[];  -- They are made late and together, so that counters are locked briefly.
BEGIN
    IF pg_is_in_recovery() THEN  -- A standby's answers to reads may be stale.
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby';
    END IF;
    LOOP  -- An id that is taken, because its sequence was left behind, is passed over.
        SELECT id, format, shift, (
            SELECT sequence FROM sessionkit.records WHERE creates AND namespace = n.id
                AND sequence > 0 AND sequence >= (SELECT sessionkit.next_number()) + shift
            ORDER BY sequence DESC LIMIT 1
        ) AS ahead INTO stored FROM sessionkit.namespaces n WHERE name = request->>'namespace';
        EXIT WHEN FOUND OR NOT creates;
        INSERT INTO sessionkit.namespaces (name, format) VALUES (request->>'namespace', 3)
        ON CONFLICT DO NOTHING;
    END LOOP;
    space := stored.id;
    IF stored.format > 3 THEN
        RAISE SQLSTATE 'SK001' USING MESSAGE = stored.format;
    ELSIF creates AND stored.format < 3 THEN
        LOCK TABLE sessionkit.namespaces;  -- This waits for the calls of 1.1.0 that are under way.
        UPDATE sessionkit.namespaces SET format = 3 WHERE id = space AND format < 3;
    END IF;
    IF stored.ahead IS NOT NULL THEN
        UPDATE sessionkit.namespaces SET shift = greatest(shift, stored.ahead) WHERE id = space
        RETURNING shift INTO stored.shift;
    END IF;
    IF creates AND jsonb_array_length(calls) > 1 THEN  -- Locks in one order cannot deadlock.
        PERFORM pg_advisory_xact_lock(hashtextextended(one->>'key', space))
        FROM jsonb_array_elements(calls) one WHERE one->>'method' = 'put' ORDER BY one->>'key';
    END IF;

    FOR i IN 0 .. jsonb_array_length(calls) - 1 LOOP
        c := calls->i;
        IF c->>'method' = 'put' THEN
            answer := sessionkit.write(space, stored.shift, c, contents);
        ELSIF c->>'method' = 'set_alive' THEN
            answer := sessionkit.set_lease(space, c);
        ELSE
            IF c->>'method' = 'counters' THEN
                PERFORM sessionkit.add_to_counters(space, changes);
                changes := NULL;
            END IF;
            answer := sessionkit.read(space, c);
        END IF;
        IF c ? 'changes' AND json_typeof(answer.reply) = 'number' THEN
            changes := array_append(changes, c->'changes');
        END IF;
        replies := array_append(replies, answer.reply);
        FOREACH part IN ARRAY coalesce(answer.parts, '{}') LOOP
            parts := array_append(parts, part);
        END LOOP;
        EXIT WHEN pg_column_size(parts) > 32 * 1024 * 1024;  -- The client sends the rest again.
    END LOOP;
    IF changes IS NOT NULL THEN
        PERFORM sessionkit.add_to_counters(space, changes);
    END IF;
END $$;

-- Reads counters, and removes the rows of those that have come to 0.
CREATE OR REPLACE FUNCTION sessionkit.settle_counters(
    space integer, names jsonb, OUT totals bigint[]
)
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
LANGUAGE plpgsql AS $$
DECLARE
    counter text;
    place integer;
BEGIN
    totals := ARRAY(
        SELECT (SELECT sum(amount) FROM sessionkit.counters WHERE namespace = space AND name = wanted)
        FROM jsonb_array_elements_text(names) wanted
    );
    FOREACH place IN ARRAY array_positions(totals, 0) LOOP
        counter := names->>(place - 1);
        -- Racing writers take turns, or each might skip the row that the other has locked.
        PERFORM pg_advisory_xact_lock(hashtext('sessionkit counters'), space),
            set_config('synchronous_commit', 'off', true);
        WITH removed AS (
            DELETE FROM sessionkit.counters
            WHERE namespace = space AND name = counter AND id = ANY(ARRAY(
                SELECT id FROM sessionkit.counters WHERE namespace = space AND name = counter
                FOR UPDATE SKIP LOCKED
            )) RETURNING amount
        )
        INSERT INTO sessionkit.counters SELECT sessionkit.random_id(), sum(amount), space, counter
        FROM removed HAVING sum(amount) <> 0;
    END LOOP;
    totals := array_replace(totals, NULL, 0);
EXCEPTION WHEN OTHERS THEN
    RAISE SQLSTATE 'SK002' USING MESSAGE = SQLERRM;  -- Not a refusal: the writes are done.
END $$;

-- This is a procedure so that it can commit before the server talks to the client again. A client
-- that stops sending or reading therefore never holds a lock.
CREATE OR REPLACE PROCEDURE sessionkit.run_calls(
    request jsonb, contents bytea, OUT replies text, OUT totals bigint[], OUT parts bytea[]
) LANGUAGE plpgsql AS $$
DECLARE
    answered record;
    setting text;  -- An assignment is quicker than PERFORM.
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF request->'calls' @> '[{"flush": true}]' THEN
        -- Only a warning tells the client that the wait for a standby was cut short.
        setting := set_config('client_min_messages', 'warning', true);
    ELSE
        setting := set_config('synchronous_commit', 'off', true);
    END IF;

    answered := sessionkit.answer_all(request, contents);
    replies := array_to_json(answered.replies);
    parts := answered.parts;
    COMMIT AND CHAIN;

    -- Read only now, so that the last of several racing writers sees them all.
    IF request ? 'counters' THEN
        totals := sessionkit.settle_counters(answered.space, request->'counters');
        COMMIT;
    END IF;
END $$;
