SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA sample;


CREATE FUNCTION sample.add_to_counters(space integer, names jsonb, changes bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    counter text;
    change bigint;
BEGIN
    FOR i IN array_lower(changes, 1) .. array_upper(changes, 1) LOOP
        counter := names->>i;
        change := changes[i];
        CONTINUE WHEN coalesce(change, 0) = 0;
        UPDATE U&"sample".counters SET amount = amount + change
        WHERE namespace = space AND name = counter AND id = (
            SELECT id FROM U&"sample".counters WHERE namespace = space AND name = counter
            LIMIT 1 FOR UPDATE SKIP LOCKED
        );
        IF NOT FOUND THEN
            INSERT INTO U&"sample".counters VALUES (U&"sample".random_id(), change, space, counter);
        END IF;
    END LOOP;
END $$;


CREATE FUNCTION sample.answer_all(request jsonb, contents bytea, OUT space integer, OUT replies json[], OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET lock_timeout TO '100ms'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
DECLARE
    creates boolean := request->'creates';
    shift bigint;
    c jsonb;
    answer record;
    part bytea;
    place integer;
    changes bigint[];  -- They are made late and together, so that counters are locked briefly.
    room bigint := 32 * 1024 * 1024;
BEGIN
    IF pg_is_in_recovery() THEN  -- A standby's answers to reads may be stale.
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby';
    END IF;
    SELECT id, n.shift INTO space, shift FROM U&"sample".namespaces n
    WHERE name = request->>'namespace' AND format <= 3 AND (NOT creates OR format = 3 AND (
        SELECT sequence FROM U&"sample".records WHERE namespace = n.id AND sequence > 0
        ORDER BY sequence DESC LIMIT 1
    ) < U&"sample".next_number() + n.shift);
    IF NOT FOUND THEN
        SELECT id, n.shift INTO space, shift
        FROM U&"sample".prepare_namespace(request->>'namespace', creates) n;
    END IF;
    IF jsonb_array_length(request->'keys') > 1 THEN  -- Locks in one order cannot deadlock.
        PERFORM pg_advisory_xact_lock(hashtextextended(key, space))
        FROM jsonb_array_elements_text(request->'keys') key;
    END IF;

    FOR i IN 0 .. jsonb_array_length(request->'calls') - 1 LOOP
        c := request->'calls'->i;
        IF c->>'method' = 'put' THEN
            answer := U&"sample".write(space, shift, c, contents);
            IF c ? 'changes' AND json_typeof(answer.reply) = 'number' THEN
                FOR j IN 0 .. jsonb_array_length(c->'changes') - 1 LOOP
                    place := c->'changes'->j->0;
                    changes[place] := coalesce(changes[place], 0) + (c->'changes'->j->1)::bigint;
                END LOOP;
            END IF;
        ELSIF c->>'method' = 'set_alive' THEN
            PERFORM U&"sample".set_alive(space, c);
            replies := array_append(replies, NULL);
            CONTINUE;
        ELSE
            IF c->>'method' = 'counters' AND changes IS NOT NULL THEN
                PERFORM U&"sample".add_to_counters(space, request->'counters', changes);
                changes := NULL;
            END IF;
            answer := U&"sample".read(space, c);
        END IF;
        replies := array_append(replies, answer.reply);
        FOREACH part IN ARRAY coalesce(answer.parts, '{}') LOOP
            parts := array_append(parts, part);
            room := room - coalesce(length(part), 0);
        END LOOP;
        EXIT WHEN room < 0;  -- The client sends the other calls again.
    END LOOP;
    IF changes IS NOT NULL THEN
        PERFORM U&"sample".add_to_counters(space, request->'counters', changes);
    END IF;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE sample.records (
    id bigint NOT NULL,
    sequence bigint NOT NULL,
    "time" bigint,
    namespace integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL COLLATE pg_catalog."C",
    group1 text COLLATE pg_catalog."C",
    group2 text COLLATE pg_catalog."C",
    head bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_index_cleanup='on', vacuum_truncate=off);


CREATE FUNCTION sample.as_json(r sample.records) RETURNS json
    LANGUAGE sql STABLE STRICT
    AS $$
    SELECT json_build_array(
        r.key, r.version, encode(r.head, 'hex'), r.group1, r.group2, r.time, r.sequence
    )
$$;


CREATE SEQUENCE sample.numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE FUNCTION sample.next_number() RETURNS bigint
    LANGUAGE sql
    RETURN nextval('sample.numbers'::regclass);


CREATE TABLE sample.namespaces (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    format integer DEFAULT 2 NOT NULL,
    shift bigint DEFAULT 0 NOT NULL
);


CREATE FUNCTION sample.prepare_namespace(wanted text, creates boolean) RETURNS sample.namespaces
    LANGUAGE plpgsql
    AS $$
DECLARE
    space U&"sample".namespaces;
BEGIN
    LOOP  -- An id that is taken, because its sequence was left behind, is passed over.
        SELECT * INTO space FROM U&"sample".namespaces WHERE name = wanted;
        EXIT WHEN FOUND OR NOT creates;
        INSERT INTO U&"sample".namespaces (name, format) VALUES (wanted, 3) ON CONFLICT DO NOTHING;
    END LOOP;
    IF space.format > 3 THEN
        RAISE SQLSTATE 'SK001' USING MESSAGE = space.format;
    ELSIF creates THEN
        IF space.format < 3 THEN  -- The lock waits for the calls of 1.1.0 that are under way.
            LOCK TABLE U&"sample".namespaces;
            UPDATE U&"sample".namespaces SET format = 3 WHERE id = space.id AND format < 3;
        END IF;
        UPDATE U&"sample".namespaces SET shift = greatest(shift, newest) FROM (
            SELECT sequence FROM U&"sample".records WHERE namespace = space.id AND sequence > 0
            ORDER BY sequence DESC LIMIT 1
        ) stored (newest)
        WHERE id = space.id AND U&"sample".next_number() + shift <= newest;
        SELECT * INTO space FROM U&"sample".namespaces WHERE id = space.id;
    END IF;
    RETURN space;
END $$;


CREATE FUNCTION sample.random_id() RETURNS bigint
    LANGUAGE sql
    RETURN uuid_hash_extended(gen_random_uuid(), (0)::bigint);


CREATE FUNCTION sample.read(space integer, c jsonb, OUT reply json, OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    most bigint := c->'limit';
BEGIN
    CASE c->>'method'
    WHEN 'get' THEN
        SELECT U&"sample".as_json(r), U&"sample".read_parts(id, c->'parts') INTO reply, parts
        FROM U&"sample".records r WHERE namespace = space AND key = c->>'key';
    WHEN 'oldest' THEN
        reply := to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
                SELECT record, sequence FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted
                    AND sequence > coalesce((c->>'after')::bigint, 0)
                ORDER BY sequence LIMIT most
            ) page ORDER BY sequence LIMIT most
        ));
    WHEN 'newest' THEN
        reply := to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
                SELECT record, sequence FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted
                    AND sequence < coalesce((c->>'after')::bigint, 9223372036854775807)
                ORDER BY sequence DESC LIMIT most
            ) page ORDER BY sequence DESC LIMIT most
        ));
    WHEN 'earliest' THEN
        reply := to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
                SELECT record, time FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted AND time IS NOT NULL
                ORDER BY time LIMIT most
            ) page ORDER BY time LIMIT most
        ));
    WHEN 'count' THEN  -- The order is there to pick the index.
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM U&"sample".members WHERE namespace = space AND group_name = c->>'group'
            ORDER BY sequence LIMIT most
        ) counted;
    WHEN 'count_times' THEN
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM U&"sample".members WHERE namespace = space AND group_name = c->>'group'
                AND time >= (c->'start')::bigint AND time < (c->'stop')::bigint
            ORDER BY time LIMIT most
        ) counted;
    WHEN 'walk' THEN
        reply := to_json(ARRAY(
            SELECT U&"sample".as_json(r) FROM U&"sample".records r
            WHERE namespace = space AND key > c->>'after' ORDER BY key LIMIT most
        ));
    WHEN 'counters' THEN
        SELECT json_agg((
            SELECT coalesce(sum(amount), 0) FROM U&"sample".counters
            WHERE namespace = space AND name = wanted
        )) INTO reply FROM jsonb_array_elements_text(c->'names') wanted;
    WHEN 'is_alive' THEN
        SELECT to_json(alive_until > clock_timestamp()) INTO reply
        FROM U&"sample".holders WHERE namespace = space AND name = c->>'holder';
    END CASE;
END $$;


CREATE FUNCTION sample.read_parts(record_id bigint, names jsonb) RETURNS bytea[]
    LANGUAGE plpgsql STABLE STRICT
    AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT content FROM U&"sample".parts WHERE record = record_id AND name = wanted)
        FROM jsonb_array_elements_text(names) wanted
    );
END $$;


CREATE PROCEDURE sample.run_calls(IN request_text text, IN contents bytea, OUT replies text, OUT totals bigint[], OUT parts bytea[])
    LANGUAGE plpgsql
    AS $$
DECLARE
    request jsonb := request_text::jsonb;
    answered record;
    setting text;  -- An assignment is quicker than PERFORM.
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF (request->'flush')::boolean THEN
        -- Only a warning tells the client that the wait for a standby was cut short.
        setting := set_config('client_min_messages', 'warning', true);
    ELSE
        setting := set_config('synchronous_commit', 'off', true);
    END IF;

    answered := U&"sample".answer_all(request, contents);
    replies := array_to_json(answered.replies);
    parts := answered.parts;
    COMMIT AND CHAIN;

    -- Read only now, so that the last of several racing writers sees them all.
    IF request->'counters' <> '[]' THEN
        totals := U&"sample".settle_counters(answered.space, request->'counters');
        COMMIT;
    END IF;
END $$;


CREATE FUNCTION sample.set_alive(space integer, c jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT (c->'alive')::boolean THEN
        DELETE FROM U&"sample".holders WHERE namespace = space AND name = c->>'holder';
        RETURN;
    END IF;
    INSERT INTO U&"sample".holders
    VALUES (space, c->>'holder', clock_timestamp() + make_interval(secs => (c->'lease')::float))
    ON CONFLICT (namespace, name) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM U&"sample".holders WHERE namespace = space AND name = ANY(ARRAY(
        SELECT name FROM U&"sample".holders
        WHERE namespace = space AND alive_until < clock_timestamp()
        FOR UPDATE SKIP LOCKED
    ));
END $$;


CREATE FUNCTION sample.settle_counters(space integer, names jsonb, OUT totals bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
DECLARE
    counter text;
    total bigint;
BEGIN
    FOR i IN 0 .. jsonb_array_length(names) - 1 LOOP
        counter := names->>i;
        SELECT sum(amount) INTO total FROM U&"sample".counters
        WHERE namespace = space AND name = counter;
        totals := array_append(totals, coalesce(total, 0));
        CONTINUE WHEN total IS DISTINCT FROM 0;
        -- Racing writers take turns, or each might skip the row that the other has locked.
        PERFORM pg_advisory_xact_lock(hashtext('sessionkit counters'), space),
            set_config('synchronous_commit', 'off', true);
        WITH removed AS (
            DELETE FROM U&"sample".counters
            WHERE namespace = space AND name = counter AND id = ANY(ARRAY(
                SELECT id FROM U&"sample".counters WHERE namespace = space AND name = counter
                FOR UPDATE SKIP LOCKED
            )) RETURNING amount
        )
        INSERT INTO U&"sample".counters SELECT U&"sample".random_id(), sum(amount), space, counter
        FROM removed HAVING sum(amount) <> 0;
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE SQLSTATE 'SK002' USING MESSAGE = SQLERRM;  -- Not a refusal: the writes are done.
END $$;


CREATE FUNCTION sample.write(space integer, shift bigint, c jsonb, contents bytea, OUT reply json, OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    record_id bigint;
    number bigint := coalesce((c->'sequence')::bigint, U&"sample".next_number() + shift);
    stored U&"sample".records;
    part jsonb;
BEGIN
    IF c ?& '{expected, version}' THEN
        UPDATE U&"sample".records
        SET version = c->>'version', head = decode(c->>'head', 'base64'), sequence = number,
            group1 = c->'groups'->>0, group2 = c->'groups'->>1, time = (c->>'time')::bigint
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    ELSIF c ? 'version' THEN
        INSERT INTO U&"sample".records VALUES (
            U&"sample".random_id(), number, (c->>'time')::bigint, space, c->>'key', c->>'version',
            c->'groups'->>0, c->'groups'->>1, decode(c->>'head', 'base64')
        ) ON CONFLICT DO NOTHING RETURNING id INTO record_id;
    ELSIF c ? 'expected' THEN
        DELETE FROM U&"sample".records
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    END IF;

    IF NOT FOUND THEN
        SELECT * INTO stored FROM U&"sample".records WHERE namespace = space AND key = c->>'key';
        IF stored.version IS DISTINCT FROM c->>'expected' THEN
            -- This may be the second copy of a write whose first is visible here and not yet on
            -- the standby. A row lock is logged, so our commit waits for all that was before it.
            PERFORM FROM U&"sample".namespaces
            WHERE id = space AND (c->'flush')::boolean FOR KEY SHARE;
            reply := CASE WHEN stored.key IS NOT NULL THEN U&"sample".as_json(stored) END;
            RETURN;
        ELSIF c ?| '{expected, version}' THEN
            RAISE lock_not_available USING MESSAGE = 'the record came and went during the write';
        END IF;
    END IF;

    -- The lock on the record's row covers its parts.
    reply := number;
    IF c ? 'read' THEN
        parts := U&"sample".read_parts(coalesce(record_id, 0), c->'read');
    END IF;
    IF c ? 'drop_all' THEN
        DELETE FROM U&"sample".parts WHERE record = record_id;
    END IF;
    FOR i IN 0 .. coalesce(jsonb_array_length(c->'drop'), 0) - 1 LOOP
        DELETE FROM U&"sample".parts WHERE record = record_id AND name = c->'drop'->>i;
    END LOOP;
    FOR i IN 0 .. coalesce(jsonb_array_length(c->'parts'), 0) - 1 LOOP
        part := c->'parts'->i;
        INSERT INTO U&"sample".parts
        VALUES (record_id, part->>0, substr(contents, (part->1)::integer + 1, (part->2)::integer))
        ON CONFLICT (record, name) DO UPDATE SET content = excluded.content;
    END LOOP;
END $$;


CREATE TABLE sample.counters (
    id bigint NOT NULL,
    amount bigint NOT NULL,
    namespace integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='50', vacuum_truncate=off);


CREATE TABLE sample.holders (
    namespace integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    alive_until timestamp with time zone NOT NULL
);


CREATE VIEW sample.members AS
 SELECT r.namespace,
    r.group1 AS group_name,
    r.sequence,
    r."time",
    r.*::sample.records AS record
   FROM sample.records r
UNION ALL
 SELECT r.namespace,
    r.group2 AS group_name,
    r.sequence,
    r."time",
    r.*::sample.records AS record
   FROM sample.records r;


ALTER TABLE sample.namespaces ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sample.namespaces_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE sample.parts (
    record bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    content bytea NOT NULL
)
WITH (fillfactor='80', autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE ONLY sample.parts ALTER COLUMN content SET STORAGE EXTERNAL;


INSERT INTO sample.counters VALUES (3228207319299775179, 1, 2, 'evicted');
INSERT INTO sample.counters VALUES (-6284096439666935639, 312, 2, 'bytes');
INSERT INTO sample.counters VALUES (-2384237816071473177, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (3563992277098954285, 41, 2, 'bytes/');
INSERT INTO sample.counters VALUES (1750695836886775425, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (3333000365530618956, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (-8089035715717738198, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (6102536237434716643, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (4573584173659827219, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-7980975661532560034, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (-5216469900842951133, 312, 1, 'bytes');
INSERT INTO sample.counters VALUES (1304924076219142850, 41, 1, 'bytes/');
INSERT INTO sample.counters VALUES (499951620965174042, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (-5325256615205154149, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-4826717611636529346, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (7643766394959755911, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (8478975251355122280, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-8279560319437012867, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (1638984450069811070, 't0', '\x010040204648470600000000000000000001000000000000007161');
INSERT INTO sample.parts VALUES (-1492064704392911779, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'p1', '\x653366303337613934616635653364386561726c696572');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2265336630333761393461663565336438222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'p3', '\x38363431323336346532623335336263776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'p4', '\x34376466323034393230336637316133776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2238363431323336346532623335336263222c392c5b5b332c345d5d5d2c22656d707479223a5b2234653962653230353561656466626137222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2234376466323034393230336637316133222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-1492064704392911779, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-1492064704392911779, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-1492064704392911779, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (1012533008286242461, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (1012533008286242461, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (1012533008286242461, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (-1239508324950502227, 't0', '\xff5fe5380d854c97d9b8299eff0ef3449c05551abdab4a42f98e14939f7eb9bdb5815b580a7dd73b8fdaa25a2bc5d1e0fe2b32838bb215150cd944e7');
INSERT INTO sample.parts VALUES (4071845864741798298, 't1', '\xff5fe5380db09c1109439aefce36931b6966010679b684027b88b61aae5fecaec840d3d4356be025fe82585d18991e0695ff6264cf4c55e4ff1fbc8a3ad88903926745c517055a9f');
INSERT INTO sample.parts VALUES (4071845864741798298, 'p1', '\xff5fe5380ddb4f8301d0d428c7a5d59a68a17a0646f252806d991afe094ab1f2323978f47b70b6797fc659c7583a250c43b35036a718de3d');
INSERT INTO sample.parts VALUES (4071845864741798298, 'p2', '\xff5fe5380d619a141dba1da43ec16d5f167b16f16bda055d03ac5722cd07ea967930d6d47ad8a2bed35b5e3f5860db4905b5c52bb6d05953f5f61d2330d17e3b840184e2c87e77f2983d6e239ce5832ea0974018e0b0fe7f49485c7dec8709b2ce0008544f397537a9dcf16f6e');
INSERT INTO sample.parts VALUES (4071845864741798298, 'p3', '\xff5fe5380ddb7c33745c45181e2792a549b7e33e2337a20d46f939cea0e958fb18d499fc66af37e00d4b6390fee94ffb838fc86f15cab984d21b');
INSERT INTO sample.parts VALUES (4071845864741798298, 'p4', '\xff5fe5380de2b98fa528db006bbd1d0fe0c968c85e04cfe0f88b294c18569a57c76172c71e05117abdd3712369ed7de9c38e536ad07f7788399796c41846');
INSERT INTO sample.parts VALUES (4071845864741798298, 'state', '\xff5fe5380d903d6a0172e950f8f3a1d9a6ac35dfb7a667e1b5c65d7481f2401a3fe56b18112e401a87ef8f51f5e9d018d78112f946eb91a58746c053bf99a3dec16ea0ae61921644752967d6deb12054ebfd7bf95441449ab581c77c63999a954c313198d2c50752eb1d2b1b5e11db44fa6bd93fa52c0190c123febce792a4eec0e6d8f593e5ee081811fa014a5bbec6bcb57e6237f8357df0d21492a75d0474cd2cf869896118104762960cba94ebca60ce80523f08cde9c758');
INSERT INTO sample.parts VALUES (4071845864741798298, 'p5', '\xff5fe5380d92e0b1d28ac070c0251d70cd12302b1004b5de2ed423f9ef06df2f8168d607e0c0efc7bbb95b0b4d15d9dfae0f3150a2cd61244d639b7ed214f21cb2690d1577b057ffe30b702c8a7a3114087b7b8eea2d0e789ae103b763739a8da7f7f0d426b9d45e8584a4b83cac1b6614f51bdf38d34ca864778150d6e80e9cb2cfd4c5b879453e8ca13b77dbf4626f648e042a6e068e60dd0074203911c9b8a6a9b0ddf27be49a2dcd13c175c69c9c846ad2fb97f1');
INSERT INTO sample.parts VALUES (4071845864741798298, 's1', '\xff5fe5380d61b12574dff2080077882a97fe6f6c1dfc1822290acba2e1b5ba0ca6a3e4b17ffb51525f475cc17217197049356a2b75c4786698d8065a00fd62c44c2740b75afe8bfbea3b82006caae9');
INSERT INTO sample.parts VALUES (4071845864741798298, 'c0', '\xff5fe5380d437bdb862225e14eaf89c72ae637c51937f5bb0e0f59c115d9fcb391b11d9d92f700104f490c979a2da851885cad30774ef994bc1b7f0e2ed968254212f24afbbd83dc9e8efc9737ba91');
INSERT INTO sample.parts VALUES (4071845864741798298, 'c1', '\xff5fe5380df72062dc638eb68276b0dc31c1c473edf62a9c6ee645a9e5b770b85f1d4b0e493886c4c93a884d7cfe4e35b6b02e1f047eefd9f774edf0c2b1cf');
INSERT INTO sample.parts VALUES (4071845864741798298, 't2', '\xff5fe5380d88da61b6f71fcaa5cca68fefad6d3783e18726c17f37be3a6628d10ad7d5d475f425d97785a085b4c62b7c37745f66fa0b38fb84fc2a93ecee7091116a3cba4aa8944a3c237dc0acaa3fb19f8baa34964988');
INSERT INTO sample.parts VALUES (2392741198870137950, 'results', '\xff5fe5380d016ebc8d418162f6751ae0d2014649c37a4281746f0e4637f8e24889c0130e943c093771ec13ddb9dfbc8208112d60f4b55ece831b82d92e5f09f5c46859a2504f59ab44ce1d47baa1424bde12407a7003b96e05fb57466f1b3c76c3a7cb63');
INSERT INTO sample.parts VALUES (2392741198870137950, 'result0', '\xff5fe5380d5b5da76f2bf511f071ba95570020500031e180571cded944337a589af97fe03322338727e23af77f');
INSERT INTO sample.parts VALUES (2392741198870137950, 'state', '\xff5fe5380d22c966bcc347768215779feaecf62bb3dd365b20c42a747f193c0bf1d086b531bb430d180f9adddc2a72036ab7a6b0638e8b37e3b3537c80ef1b23856f5e4224213812');


INSERT INTO sample.records VALUES (-4866670840712439512, 1, NULL, 1, 'meta', '9b79f4e21f95b2255af281cd', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022663264316335613833343466363630346539303430303637222c2022736563726574223a202230383336653566353738353639333764313666643833336133393361646661326164326133623532616437353836656461666438613963636332646533353238222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (1638984450069811070, 12, 1767226600000000, 1, '/with its own ttl', 'fc9d5047dd55.4', 'timed/', NULL, '\xdc0022c090b8333539666139303538663639373336396361356433623035c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001020000010202c40802000000020000000000c09600c0c0c4000000019000c400c400f7a079eb');
INSERT INTO sample.records VALUES (-1239508324950502227, 50, 1767226600000000, 2, '/with its own ttl', 'a70f665682d3.4', 'timed/', NULL, '\xdc0022c090b8356432626131343236373161323139643464363336333764c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001020000010202c40802000000020000000000c09600c0c0c4000000019000c400c4004d113cc1');
INSERT INTO sample.records VALUES (-1492064704392911779, 27, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'fc9d5047dd55.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8393738303964303065653737353864363665363931356139c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf000015488c7d5bfc1606069294010207059402030005960201cf0006474846204000c400000003929600c0c0c4000000960100cf0006474846204000c4002e022ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317dbd3fd79e');
INSERT INTO sample.records VALUES (1012533008286242461, 31, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7f33f070b450fc9d5047dd55.15', 'idle/', NULL, '\xdc0022c090b8323633343761353036376630646261623164306134383432c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0960100cf0006474846204000c403616464000002919600c0c0c400000000c400c4127b22633a746f6f6c5f63616c6c73223a317dee3a9b29');
INSERT INTO sample.records VALUES (5211553778566137379, 33, NULL, 1, '/evicted', 'ufc9d5047dd55.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae6663396435303437646435352e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09600c0c0c4000000019000c400c40041dc341f');
INSERT INTO sample.records VALUES (-598823997127926765, 36, NULL, 1, '/deleted', 'fc9d5047dd55.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09600c0c0c4000000019000c400c4007f7bd192');
INSERT INTO sample.records VALUES (-8584171849489782826, 38, NULL, 1, '/held when closed', 'fc9d5047dd55.19', 'held/', NULL, '\xdc0022c090b8313834383730343035366566386563333239663432653665c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b035613366386632626137376133373233a17700c3c2c3c2c20000000000000000c4000000c09600c0c0c4000000019000c400c4003927dbac');
INSERT INTO sample.records VALUES (-4707624114165314089, 39, NULL, 2, 'meta', '44274d39426c44fd938dcbd8', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022363139616637663839643732663530633837306563303235222c2022736563726574223a202238623037623130323633313666333939623537363230623132613064633366643164643763336433316361353062643264636564636436326566313862356665222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (2392741198870137950, 69, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7f33f0713b10a70f665682d3.15', 'idle/', NULL, '\xdc0022c090b8376131366538613237663966303033303330306331323039c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0960100cf0006474846204000c424ff5fe5380d902db00ceb7f9b0c77b783698785c24d11cf3da0d0f3956dd0cb08262c8516000002919600c0c0c400000000c400c433ff5fe5380df79e0bb3f5cce2f59d47c36a1a12bf59e6c3e498ea2cc210fc3211c95024a1c6a77d2d80eb390566ae884443cfa50c9fafa7');
INSERT INTO sample.records VALUES (-3571895902100808442, 71, NULL, 2, '/evicted', 'ua70f665682d3.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae6137306636363536383264332e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09600c0c0c4000000019000c400c400ab34ccd5');
INSERT INTO sample.records VALUES (4071845864741798298, 65, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'a70f665682d3.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8643230626639666466643065323133353538646664646537c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf000023adad48d9b21606069294010207059402030005960201cf0006474846204000c400000003929600c0c0c4000000960100cf0006474846204000c4002e022ec429ff5fe5380d973a6493b388544cd1e6d0a0306501d973a2bf094b5d99296898527f05ac5fc7b7ef8588c448ff5fe5380df3a3714e9632f57de33324a0fbd493d6a7a343efa1c33a4628ccd72dbba682d0ab79639e3bfa3d7a1021a0bd15da3d517cdf3ec61fb1e438cf6717dd0591265ba62367df1ee945');
INSERT INTO sample.records VALUES (6149749500021116720, 74, NULL, 2, '/deleted', 'a70f665682d3.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09600c0c0c4000000019000c400c4007f7bd192');
INSERT INTO sample.records VALUES (-7620475849490250207, 76, NULL, 2, '/held when closed', 'a70f665682d3.19', 'held/', NULL, '\xdc0022c090b8333166353961303332363233386261363135373733656330c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b039316665633161366562343936373530a17700c3c2c3c2c20000000000000000c4000000c09600c0c0c4000000019000c400c4003b56efce');


SELECT pg_catalog.setval('sample.namespaces_id_seq', 2, true);


SELECT pg_catalog.setval('sample.numbers', 76, true);


ALTER TABLE ONLY sample.counters
    ADD CONSTRAINT counters_pkey PRIMARY KEY (namespace, name, id);


ALTER TABLE ONLY sample.holders
    ADD CONSTRAINT holders_pkey PRIMARY KEY (namespace, name);


ALTER TABLE ONLY sample.namespaces
    ADD CONSTRAINT namespaces_name_excl EXCLUDE USING hash (name WITH =);


ALTER TABLE ONLY sample.namespaces
    ADD CONSTRAINT namespaces_pkey PRIMARY KEY (id);


ALTER TABLE ONLY sample.parts
    ADD CONSTRAINT parts_pkey PRIMARY KEY (record, name);


ALTER TABLE ONLY sample.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (namespace, key);


CREATE INDEX records_namespace_group1_sequence_idx ON sample.records USING btree (namespace, group1, sequence) WHERE (group1 IS NOT NULL);


CREATE INDEX records_namespace_group1_time_idx ON sample.records USING btree (namespace, group1, "time") WHERE ((group1 IS NOT NULL) AND ("time" IS NOT NULL));


CREATE INDEX records_namespace_group2_sequence_idx ON sample.records USING btree (namespace, group2, sequence) WHERE (group2 IS NOT NULL);


CREATE INDEX records_namespace_group2_time_idx ON sample.records USING btree (namespace, group2, "time") WHERE ((group2 IS NOT NULL) AND ("time" IS NOT NULL));


CREATE INDEX records_namespace_sequence_idx ON sample.records USING btree (namespace, sequence) WHERE (sequence > 0);


