-- Format 2 on PostgreSQL. The backend runs this file itself, in the schema that it was given.
-- To run it as an administrator:
--
--     psql --single-transaction -c 'CREATE SCHEMA sessionkit' -f schema.sql
--
-- Clients only ever call the procedure at the end. A later format must keep that procedure and
-- `namespaces.format`, so that this release can refuse it.

SET LOCAL search_path = sessionkit;

CREATE TABLE sessionkit.namespaces (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    format integer NOT NULL DEFAULT 2,
    EXCLUDE USING hash (name WITH =)  -- Unlike UNIQUE, this takes a name of any length.
);

CREATE SEQUENCE sessionkit.numbers;
CREATE FUNCTION sessionkit.next_number() RETURNS bigint RETURN nextval('numbers');

-- Every write leaves a dead row and dead index entries, which scans must step over. So vacuuming
-- goes by their number, and not by their share of a table that may be large.
CREATE TABLE sessionkit.records (
    id bigint NOT NULL DEFAULT sessionkit.next_number(),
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

-- Being partial also keeps the planner from using one of these to look for a key.
CREATE INDEX ON sessionkit.records (namespace, group1, sequence) WHERE group1 IS NOT NULL;
CREATE INDEX ON sessionkit.records (namespace, group2, sequence) WHERE group2 IS NOT NULL;
CREATE INDEX ON sessionkit.records (namespace, group1, time)
    WHERE group1 IS NOT NULL AND time IS NOT NULL;
CREATE INDEX ON sessionkit.records (namespace, group2, time)
    WHERE group2 IS NOT NULL AND time IS NOT NULL;

CREATE TABLE sessionkit.parts (
    record bigint,
    name text COLLATE "C",
    content bytea NOT NULL,
    PRIMARY KEY (record, name)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);

-- Compressing takes longer than writing.
ALTER TABLE sessionkit.parts ALTER content SET STORAGE EXTERNAL;

-- A counter is the sum of its rows, so that writers need not queue for a single one.
CREATE TABLE sessionkit.counters (
    id bigint DEFAULT sessionkit.next_number(),
    amount bigint NOT NULL,
    namespace integer,
    name text COLLATE "C",
    PRIMARY KEY (namespace, name, id)
) WITH (fillfactor = 50, vacuum_truncate = off);

CREATE TABLE sessionkit.holders (
    namespace integer,
    name text COLLATE "C",
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (namespace, name)
);


-- Replies. Each is an array of a JSON value and the parts that were asked for.

CREATE FUNCTION sessionkit.reply(value json, parts bytea[] DEFAULT NULL) RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT array_send(array_prepend(convert_to(coalesce(value::text, 'null'), 'UTF8'), parts))
$$;

CREATE FUNCTION sessionkit.as_json(r sessionkit.records) RETURNS json
LANGUAGE sql STABLE STRICT AS $$
    SELECT json_build_array(
        r.key, r.version, encode(r.head, 'hex'), r.group1, r.group2, r.time, r.sequence
    )
$$;


-- Reads. A STABLE function sees the database as of one moment.

CREATE VIEW sessionkit.members AS
    SELECT namespace, group1 AS group_name, sequence, time, r AS record FROM sessionkit.records r
    UNION ALL
    SELECT namespace, group2, sequence, time, r FROM sessionkit.records r;

-- One lookup for each name. With `name = ANY(names)`, the plan may visit all of the record's parts.
CREATE FUNCTION sessionkit.read_parts(record_id bigint, names jsonb) RETURNS bytea[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT content FROM sessionkit.parts WHERE record = record_id AND name = wanted)
        FROM jsonb_array_elements_text(names) wanted
    );
END $$;

CREATE FUNCTION sessionkit.get(space integer, wanted text, names jsonb) RETURNS bytea
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored sessionkit.records;
BEGIN
    SELECT * INTO stored FROM sessionkit.records WHERE namespace = space AND key = wanted;
    IF NOT FOUND THEN
        RETURN sessionkit.reply(NULL);
    END IF;
    RETURN sessionkit.reply(sessionkit.as_json(stored), sessionkit.read_parts(stored.id, names));
END $$;

CREATE FUNCTION sessionkit.scan(space integer, names jsonb, first text, after bigint, most bigint)
RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE first
    WHEN 'oldest' THEN
        RETURN to_json(ARRAY(
            SELECT sessionkit.as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, sequence FROM sessionkit.members
                WHERE namespace = space AND group_name = wanted AND sequence > coalesce(after, 0)
                ORDER BY sequence LIMIT most
            ) page ORDER BY sequence LIMIT most
        ));
    WHEN 'newest' THEN
        RETURN to_json(ARRAY(
            SELECT sessionkit.as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, sequence FROM sessionkit.members
                WHERE namespace = space AND group_name = wanted
                    AND sequence < coalesce(after, 9223372036854775807)
                ORDER BY sequence DESC LIMIT most
            ) page ORDER BY sequence DESC LIMIT most
        ));
    WHEN 'earliest' THEN
        RETURN to_json(ARRAY(
            SELECT sessionkit.as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, time FROM sessionkit.members
                WHERE namespace = space AND group_name = wanted AND time IS NOT NULL
                ORDER BY time LIMIT most
            ) page ORDER BY time LIMIT most
        ));
    END CASE;
END $$;

-- The orders are there to pick the index.
CREATE FUNCTION sessionkit.count(space integer, wanted text, start bigint, stop bigint, most bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF start IS NULL THEN
        RETURN count(*) FROM (
            SELECT FROM sessionkit.members WHERE namespace = space AND group_name = wanted
            ORDER BY sequence LIMIT most
        ) counted;
    END IF;
    RETURN count(*) FROM (
        SELECT FROM sessionkit.members
        WHERE namespace = space AND group_name = wanted AND time >= start AND time < stop
        ORDER BY time LIMIT most
    ) counted;
END $$;

CREATE FUNCTION sessionkit.walk(space integer, after text, most bigint) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT sessionkit.as_json(r) FROM sessionkit.records r
        WHERE namespace = space AND key > after
        ORDER BY key LIMIT most
    ));
END $$;

-- A counter without rows is null.
CREATE FUNCTION sessionkit.read_counters(space integer, names jsonb) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_object_agg(
        wanted,
        (SELECT sum(amount) FROM sessionkit.counters WHERE namespace = space AND name = wanted)
    ) FROM jsonb_array_elements_text(names) wanted;
END $$;

CREATE FUNCTION sessionkit.is_alive(space integer, holder text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM sessionkit.holders
        WHERE namespace = space AND name = holder AND alive_until > clock_timestamp()
    );
END $$;


-- Writes.

CREATE FUNCTION sessionkit.set_alive(space integer, holder text, seconds double precision)
RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    IF seconds IS NULL THEN
        DELETE FROM sessionkit.holders WHERE namespace = space AND name = holder;
        RETURN NULL;
    END IF;
    INSERT INTO sessionkit.holders
    VALUES (space, holder, clock_timestamp() + make_interval(secs => seconds))
    ON CONFLICT (namespace, name) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM sessionkit.holders WHERE namespace = space AND name = ANY(ARRAY(
        SELECT name FROM sessionkit.holders
        WHERE namespace = space AND alive_until < clock_timestamp()
        FOR UPDATE SKIP LOCKED
    ));
    RETURN NULL;
END $$;

-- Merges the counter's rows that nobody else has locked, or adds one. It never waits.
CREATE FUNCTION sessionkit.add_to_counter(space integer, counter text, change bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    total bigint;
BEGIN
    SELECT array_agg(id), change + coalesce(sum(amount), 0) INTO ids, total FROM (
        SELECT id, amount FROM sessionkit.counters WHERE namespace = space AND name = counter
        FOR UPDATE SKIP LOCKED
    ) free;
    IF total <> 0 AND ids IS NULL THEN
        INSERT INTO sessionkit.counters (namespace, name, amount) VALUES (space, counter, total);
    ELSIF total <> 0 THEN
        UPDATE sessionkit.counters SET amount = total
        WHERE namespace = space AND name = counter AND id = ids[1];
        ids := ids[2:];
    END IF;
    IF cardinality(ids) > 0 THEN
        DELETE FROM sessionkit.counters
        WHERE namespace = space AND name = counter AND id = ANY(ids);
    END IF;
END $$;

-- `Write` in Python. A missing `version` removes the record. `parts` are the names of the
-- contents that follow the first `contents_before` of the request.
CREATE TYPE sessionkit.write AS (
    key text, expected text, flush boolean,
    version text, head text, group1 text, group2 text, time bigint, sequence bigint,
    read jsonb, drop_all boolean, drop text[], parts text[], contents_before integer, counters jsonb
);

CREATE FUNCTION sessionkit.refuse(space integer, w sessionkit.write) RETURNS bytea
LANGUAGE plpgsql AS $$
DECLARE
    stored sessionkit.records;
BEGIN
    SELECT * INTO stored FROM sessionkit.records WHERE namespace = space AND key = w.key;
    IF stored.version IS NOT DISTINCT FROM w.expected THEN
        RAISE lock_not_available USING MESSAGE = 'the record came and went during the write';
    END IF;
    IF w.flush THEN
        -- This may be the second copy of a write whose first is visible here and not yet on the
        -- standby. A row lock is logged, which makes our commit wait for all that was before it.
        PERFORM FROM sessionkit.namespaces WHERE id = space FOR KEY SHARE;
    END IF;
    IF stored.key IS NULL THEN
        RETURN sessionkit.reply('[false, null]');
    END IF;
    RETURN sessionkit.reply(json_build_array(false, sessionkit.as_json(stored)));
END $$;

CREATE FUNCTION sessionkit.put(space integer, w sessionkit.write, contents bytea[]) RETURNS bytea
LANGUAGE plpgsql AS $$
DECLARE
    record_id bigint;
    number bigint := coalesce(w.sequence, sessionkit.next_number());
    old_parts bytea[];
    part text;
BEGIN
    IF w.expected IS NOT NULL AND w.version IS NOT NULL THEN
        UPDATE sessionkit.records
        SET version = w.version, head = decode(w.head, 'hex'),
            group1 = w.group1, group2 = w.group2, time = w.time, sequence = number
        WHERE namespace = space AND key = w.key AND version = w.expected
        RETURNING id INTO record_id;
    ELSIF w.version IS NOT NULL THEN
        INSERT INTO sessionkit.records
            (namespace, key, version, head, group1, group2, time, sequence)
        VALUES (space, w.key, w.version, decode(w.head, 'hex'), w.group1, w.group2, w.time, number)
        ON CONFLICT DO NOTHING
        RETURNING id INTO record_id;
    ELSIF w.expected IS NOT NULL THEN
        DELETE FROM sessionkit.records
        WHERE namespace = space AND key = w.key AND version = w.expected
        RETURNING id INTO record_id;
    ELSE
        PERFORM WHERE NOT EXISTS (
            SELECT FROM sessionkit.records WHERE namespace = space AND key = w.key
        );
    END IF;
    IF NOT FOUND THEN
        RETURN sessionkit.refuse(space, w);
    END IF;

    -- The lock on the record's row covers its parts.
    old_parts := sessionkit.read_parts(record_id, w.read);
    IF w.drop_all THEN
        DELETE FROM sessionkit.parts WHERE record = record_id;
    ELSIF w.drop IS NOT NULL THEN
        FOREACH part IN ARRAY w.drop LOOP
            DELETE FROM sessionkit.parts WHERE record = record_id AND name = part;
        END LOOP;
    END IF;
    FOR i IN 1 .. coalesce(cardinality(w.parts), 0) LOOP
        INSERT INTO sessionkit.parts VALUES (record_id, w.parts[i], contents[w.contents_before + i])
        ON CONFLICT (record, name) DO UPDATE SET content = excluded.content;
    END LOOP;
    IF w.counters IS NOT NULL THEN
        PERFORM sessionkit.add_to_counter(space, key, value::bigint) FROM jsonb_each(w.counters);
    END IF;
    RETURN sessionkit.reply(json_build_array(true, number), old_parts);
END $$;


-- Requests. A request is a list of calls, and a call is a method's name and its arguments.

CREATE FUNCTION sessionkit.answer(space integer, c jsonb, contents bytea[]) RETURNS bytea
LANGUAGE plpgsql AS $$
BEGIN
    CASE c->>0
    WHEN 'put' THEN
        RETURN sessionkit.put(space, jsonb_populate_record(NULL::sessionkit.write, c->1), contents);
    WHEN 'get' THEN
        RETURN sessionkit.get(space, c->>1, c->2);
    WHEN 'scan' THEN
        RETURN sessionkit.reply(
            sessionkit.scan(space, c->1, c->>2, (c->>3)::bigint, (c->4)::bigint)
        );
    WHEN 'count' THEN
        RETURN sessionkit.reply(to_json(
            sessionkit.count(space, c->>1, (c->>2)::bigint, (c->>3)::bigint, (c->4)::bigint)
        ));
    WHEN 'walk' THEN
        RETURN sessionkit.reply(sessionkit.walk(space, c->>1, (c->2)::bigint));
    WHEN 'counters' THEN
        RETURN sessionkit.reply(sessionkit.read_counters(space, c->1));
    WHEN 'set_alive' THEN
        RETURN sessionkit.reply(sessionkit.set_alive(space, c->>1, (c->>2)::double precision));
    WHEN 'is_alive' THEN
        RETURN sessionkit.reply(to_json(sessionkit.is_alive(space, c->>1)));
    END CASE;
END $$;

-- Plans are made once for each connection, perhaps while the tables are tiny. The settings make
-- them index scans, which stay right at any size, and mark the dead entries that they pass.
CREATE FUNCTION sessionkit.answer_all(
    space_name text, creates boolean, apart boolean, calls jsonb, contents bytea[],
    OUT space integer, OUT replies bytea[]
)
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
LANGUAGE plpgsql AS $$
DECLARE
    marker integer;
    reply bytea;
    room bigint := 32 * 1024 * 1024;
BEGIN
    IF pg_is_in_recovery() THEN  -- A standby's answers to reads may be stale.
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby';
    END IF;
    SELECT id, format INTO space, marker FROM sessionkit.namespaces WHERE name = space_name;
    IF creates AND NOT FOUND THEN
        INSERT INTO sessionkit.namespaces (name) VALUES (space_name) ON CONFLICT DO NOTHING;
        SELECT id, format INTO space, marker FROM sessionkit.namespaces WHERE name = space_name;
    END IF;
    IF marker > 2 THEN
        RAISE SQLSTATE 'SK001' USING MESSAGE = marker;
    END IF;

    FOR i IN 1 .. jsonb_array_length(calls) LOOP
        IF apart THEN
            BEGIN
                reply := sessionkit.answer(space, calls->(i - 1), contents);
            EXCEPTION WHEN lock_not_available THEN
                reply := NULL;
            END;
        ELSE
            reply := sessionkit.answer(space, calls->(i - 1), contents);
        END IF;
        replies[i] := reply;
        room := room - coalesce(length(reply), 0);
        EXIT WHEN room < 0;  -- The client sends the other calls again.
    END LOOP;
END $$;

CREATE FUNCTION sessionkit.counters_after_commit(space integer, names text[], OUT totals bigint[])
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
LANGUAGE plpgsql AS $$
DECLARE
    counter text;
    total bigint;
BEGIN
    FOREACH counter IN ARRAY names LOOP
        SELECT sum(amount) INTO total FROM sessionkit.counters
        WHERE namespace = space AND name = counter;
        -- Racing writers can leave rows that cancel out. They take turns at removing these, since
        -- each might otherwise skip the row that the other has locked.
        IF total = 0 THEN
            PERFORM set_config('synchronous_commit', 'off', true);
            PERFORM pg_advisory_xact_lock(hashtext('sessionkit counters'), space);
            PERFORM sessionkit.add_to_counter(space, counter, 0);
        END IF;
        totals := array_append(totals, total);
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE SQLSTATE 'SK002' USING MESSAGE = SQLERRM;  -- Not a refusal: the writes are done.
END $$;

-- This is a procedure so that it can commit before the server talks to the client again. A client
-- that stops sending or reading therefore never holds a lock.
CREATE PROCEDURE sessionkit.run_calls(
    space_name text, creates boolean, flush boolean, apart boolean, lock_timeout text,
    calls jsonb, contents bytea[], counter_names text[],
    INOUT replies bytea[] DEFAULT NULL, INOUT totals bigint[] DEFAULT NULL
)
LANGUAGE plpgsql AS $$
DECLARE
    answered record;
    setting text;  -- An assignment is quicker than PERFORM.
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    setting := set_config('lock_timeout', lock_timeout, true);
    IF flush THEN
        -- Only a warning tells the client that the wait for a standby was cut short.
        setting := set_config('client_min_messages', 'warning', true);
    ELSE
        setting := set_config('synchronous_commit', 'off', true);
    END IF;

    answered := sessionkit.answer_all(space_name, creates, apart, calls, contents);
    replies := answered.replies;
    COMMIT AND CHAIN;

    -- Read only now, so that the last of several racing writers sees them all.
    IF counter_names IS NOT NULL THEN
        totals := sessionkit.counters_after_commit(answered.space, counter_names);
        COMMIT;
    END IF;
END $$;
