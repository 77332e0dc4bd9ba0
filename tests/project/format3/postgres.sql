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


CREATE FUNCTION sample.add_to_counters(space integer, changes jsonb[]) RETURNS void
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    counter text;
    change bigint;
BEGIN
    FOR counter, change IN
        SELECT key, sum(value::bigint) FROM unnest(changes) one, jsonb_each(one) GROUP BY key
    LOOP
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
            SELECT sequence FROM U&"sample".records WHERE creates AND namespace = n.id
                AND sequence > 0 ORDER BY sequence DESC LIMIT 1
        ) AS newest INTO stored FROM U&"sample".namespaces n WHERE name = request->>'namespace';
        EXIT WHEN FOUND OR NOT creates;
        INSERT INTO U&"sample".namespaces (name, format) VALUES (request->>'namespace', 3)
        ON CONFLICT DO NOTHING;
    END LOOP;
    space := stored.id;
    IF stored.format > 3 THEN
        RAISE SQLSTATE 'SK001' USING MESSAGE = stored.format;
    ELSIF creates AND stored.format < 3 THEN
        LOCK TABLE U&"sample".namespaces;  -- This waits for the calls of 1.1.0 that are under way.
        UPDATE U&"sample".namespaces SET format = 3 WHERE id = space AND format < 3;
    END IF;
    IF creates AND stored.newest >= U&"sample".next_number() + stored.shift THEN
        UPDATE U&"sample".namespaces SET shift = greatest(shift, stored.newest) WHERE id = space
        RETURNING shift INTO stored.shift;
    END IF;
    IF jsonb_array_length(request->'keys') > 1 THEN  -- Locks in one order cannot deadlock.
        PERFORM pg_advisory_xact_lock(hashtextextended(key, space))
        FROM jsonb_array_elements_text(request->'keys') key;
    END IF;

    FOR i IN 0 .. jsonb_array_length(calls) - 1 LOOP
        c := calls->i;
        IF c->>'method' = 'put' THEN
            answer := U&"sample".write(space, stored.shift, c, contents);
        ELSIF c->>'method' = 'set_alive' THEN
            answer := U&"sample".set_lease(space, c, (request->'lease')::float);
        ELSE
            IF c->>'method' = 'counters' THEN
                PERFORM U&"sample".add_to_counters(space, changes);
                changes := NULL;
            END IF;
            answer := U&"sample".read(space, c);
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
        PERFORM U&"sample".add_to_counters(space, changes);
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


CREATE FUNCTION sample.random_id() RETURNS bigint
    LANGUAGE sql
    RETURN uuid_hash_extended(gen_random_uuid(), (0)::bigint);


CREATE FUNCTION sample.read(space integer, c jsonb, OUT reply json, OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    most bigint := c->'limit';
BEGIN
    CASE coalesce(c->>'order', c->>'method')
    WHEN 'get' THEN
        SELECT U&"sample".as_json(r), U&"sample".read_parts(id, c->'read') INTO reply, parts
        FROM U&"sample".records r WHERE namespace = space AND key = c->>'key';
    WHEN 'oldest' THEN
        SELECT json_agg(U&"sample".as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM U&"sample".members WHERE namespace = space AND group_name = wanted
                AND sequence > (c->'after')::bigint ORDER BY sequence LIMIT most
        ) page;
    WHEN 'newest' THEN
        SELECT json_agg(U&"sample".as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM U&"sample".members WHERE namespace = space AND group_name = wanted
                AND sequence < (c->'after')::bigint ORDER BY sequence DESC LIMIT most
        ) page;
    WHEN 'earliest' THEN
        SELECT json_agg(U&"sample".as_json(record)) INTO reply
        FROM jsonb_array_elements_text(c->'groups') wanted, LATERAL (
            SELECT record FROM U&"sample".members WHERE namespace = space AND group_name = wanted
                AND time IS NOT NULL ORDER BY time LIMIT most
        ) page;
    WHEN 'count' THEN  -- The order is there to pick the index.
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM U&"sample".members WHERE namespace = space AND group_name = c->'groups'->>0
            ORDER BY sequence LIMIT most
        ) counted;
    WHEN 'count_times' THEN
        SELECT to_json(count(*)) INTO reply FROM (
            SELECT FROM U&"sample".members WHERE namespace = space AND group_name = c->'groups'->>0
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


CREATE FUNCTION sample.set_lease(space integer, c jsonb, lease double precision, OUT reply json, OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO U&"sample".holders SELECT space, c->>'holder',
        clock_timestamp() + make_interval(secs => lease * (c->'alive')::boolean::integer)
    WHERE space IS NOT NULL
    ON CONFLICT (namespace, name) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM U&"sample".holders WHERE namespace = space AND name = ANY(ARRAY(
        SELECT name FROM U&"sample".holders
        WHERE namespace = space AND alive_until <= clock_timestamp() FOR UPDATE SKIP LOCKED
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
    new_head bytea := substr(contents, (c->'head'->0)::integer, (c->'head'->1)::integer);
    stored U&"sample".records;
    part jsonb;
BEGIN
    IF c ?& '{expected, version}' THEN
        UPDATE U&"sample".records
        SET version = c->>'version', head = new_head, sequence = number,
            group1 = c->'groups'->>0, group2 = c->'groups'->>1, time = (c->>'time')::bigint
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    ELSIF c ? 'version' THEN
        INSERT INTO U&"sample".records VALUES (
            U&"sample".random_id(), number, (c->>'time')::bigint, space, c->>'key', c->>'version',
            c->'groups'->>0, c->'groups'->>1, new_head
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
        VALUES (record_id, part->>2, substr(contents, (part->0)::integer, (part->1)::integer))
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


CREATE TABLE sample.namespaces (
    id integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    format integer DEFAULT 2 NOT NULL,
    shift bigint DEFAULT 0 NOT NULL
);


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


INSERT INTO sample.counters VALUES (-4122735422804152682, 1, 2, 'evicted');
INSERT INTO sample.counters VALUES (-1177258153448386523, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-3805566452528059614, 41, 2, 'bytes/');
INSERT INTO sample.counters VALUES (5053200749665500655, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (-7523743815224269703, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (3563951090023265709, 312, 2, 'bytes');
INSERT INTO sample.counters VALUES (-6490738414172959056, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-5088429771404697914, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-6842157527617718933, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (-2032763924819954044, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (6127593603184074705, 41, 1, 'bytes/');
INSERT INTO sample.counters VALUES (2658984336628732479, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (-8208865153395180072, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-8724915057096337529, 312, 1, 'bytes');
INSERT INTO sample.counters VALUES (-3968330129882700409, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (-5088155252473798581, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (-8167430481038839116, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (886999979359298710, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (4812522091343855334, 't0', '\x010040204648470600000000000000000001000000000000007161');
INSERT INTO sample.parts VALUES (-3185837582450299035, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'p1', '\x366537636635323834353063336165636561726c696572');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2236653763663532383435306333616563222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'p3', '\x31333537323531636335633634386538776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'p4', '\x64393330376338346433333332306565776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2231333537323531636335633634386538222c392c5b5b332c345d5d5d2c22656d707479223a5b2232666263346364626438396563333865222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2264393330376338346433333332306565222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-3185837582450299035, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-3185837582450299035, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-3185837582450299035, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (-5674499145556023236, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (-5674499145556023236, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (-5674499145556023236, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (-7659112111459109760, 't0', '\xff5fe5380d0425b6275b4d8ae9d24f258f91fd66674f60677a4d0b7f0b1d38471ea4f7d500327817fe4bb4bb09cbb8960844ed334001d18adaf2762d');
INSERT INTO sample.parts VALUES (-5418755465427876329, 't1', '\xff5fe5380ddd7cfcf4488855691f6c5ace53a1f56f67595d4a35e499f0811d9f268b5a93375b585bb5cb809514ada2c5958c9c39121c14f5f2a1e1e4fb70d8ddf1c59900577a4912');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'p1', '\xff5fe5380d81263708c4ed8ce24082093cd4c4bd5d65330110f31c8786be475a65bcee1e693716bb18643a84afa899fcadaee92ee43797ec');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'p2', '\xff5fe5380d7424a165d5d578a06eb2fdf193cbb98178d0ba6954aed4f55bf26036dc84983785b4bb5255b3432923a5365b1309199829fa923f3b7d9133ade4611b47874c8334eecf707e031b44a47f45ceeeb950193d6d0b71a260e3c995c8c795810b063ca20476d5549ffd13');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'p3', '\xff5fe5380d561f9961048cd5c73d73dfdd559b6b1a623ee32fe3b62d01e4b9d52b73bc0135d7bfdcabd356ddaee710eb492f347528ccc3981b24');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'p4', '\xff5fe5380dcfbbc177b1883c3e902d7790ee3321df752772449d63cf93e93d9e35b889814ec491e924576e0ab66100223c6f042ecfebf5c9a5f2202678f5');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'state', '\xff5fe5380dabee538e1e987392700890eba461cf287ee8ce9ab6cf6d5ac938c0c5db14f1288e7b6c3b0fa1552e5fd70b670f26316d46a6bf406581cad00f5659a7669a4f83b67efff39d45b9c50e1a0edc4046a0030a5523416f85c76aa343fe66ef20ec8566d308d56e0611a9f2261d4b18f721f9ceaa316c9ab233c69049a8d4ce8269b37a08485543d083929a924aba7fc1c6769655bbfe1c8724087df25f2808643b4c868d5773a36e04c8291d279ce022981fe02261c7a3');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'p5', '\xff5fe5380d46c6390f9fef3277649054864b69598d2cb9df1ee9a91b53c8153caaf148a4d4d49a74aca2e77a9b08ecf73d6f005b898f910b42d0637a4a6ea5f419ac1b1a6f864db8b12ce2eb2c32930112b0b83263746ef1cca1f3493ca211ba94133c2129feee31171b590c3111028d6af7ea46b588d434ed21e02b20bf36820fc4c13beb76bb3f7d5ceb0b03848f7abf1c0298a1001fbe378cac4400f905a0d68a6c9fb4ef7cb641ae9d6bac6168e7d95b22555a2e');
INSERT INTO sample.parts VALUES (-5418755465427876329, 's1', '\xff5fe5380d6402c1c11366066112276b91684148e480f303254f0504422f4e8d85863520736947ea97263da4cb7ce9cc8f23b8bd5059d0de466c0ce97ae4d08e503cfc24d95a550ba7d0e21f15094f');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'c0', '\xff5fe5380d12d597469c7e1f485654ecce177f357524b0cc505d0ba4d310139c7d2d86ecf0cce6ec83b4977fc435ab002fdbfd723c89e2959c8f0f03edaa753a3c3d13c9d8d60f6de09a066bde6728');
INSERT INTO sample.parts VALUES (-5418755465427876329, 'c1', '\xff5fe5380dada0a7349367dfb0f662caac79ea438c2a6917d439c4b7a316477198345a0304b17b7de83e722371a06c3380e18cc9847ff5c4ceaeaa42cfca42');
INSERT INTO sample.parts VALUES (-5418755465427876329, 't2', '\xff5fe5380d7633e8117653353913738be57bb95cd28eb9159864ecec2477731d9e3704ebc3aa63a27a10368db8c9dbdca8fed7ef33f2b402e62198b483b7c3cff80f64f74306a8ca0442acfe2d2fc850e967512b281625');
INSERT INTO sample.parts VALUES (-2917828107986667020, 'results', '\xff5fe5380d6ff6652bff343f96725c9147a7d8ecf8e4479867973ac76a02b8f8e04d9b407f5cf9e566df164bffeb096f4ed2e1e42f8e7075e750af03fdb3c0bdc5d0f7449cea959cb2c2832256694d339c4368ac5db23b89bbd774c59206cb4acde5b316');
INSERT INTO sample.parts VALUES (-2917828107986667020, 'result0', '\xff5fe5380d2ddca3b23a47006eaea500af7d3f43157529d28131e4a9c3ac796907cad8491499c1791e587c4765');
INSERT INTO sample.parts VALUES (-2917828107986667020, 'state', '\xff5fe5380d55310717e09adb7e0fa28caf80e7ad97becf0d00c4eef85dff537fc0eedb0a0323786df35880b5f8c257737095fa4b08ebda39b0216c78a2fc06290989b0f38215094e');


INSERT INTO sample.records VALUES (-4285489044707318158, 2, NULL, 1, 'meta', 'cc93f739704147c684907834', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022623264316333653862353564653335653962373435643666222c2022736563726574223a202232333832333236643061376134336334633766313762393862333835633038623638666166346336343232366539306165323035626434646232643131336639222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (4812522091343855334, 13, 1767226600000000, 1, '/with its own ttl', '855d6c3f12c6.4', 'timed/', NULL, '\xdc0022c090b8303931303830626233336133346438316461313537303066c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c2000102000001020291020000c09700c0c0c400000090019000c400c400cbf30b3b');
INSERT INTO sample.records VALUES (-7659112111459109760, 52, 1767226600000000, 2, '/with its own ttl', '364020596699.4', 'timed/', NULL, '\xdc0022c090b8393864333362633637366530316239663137656666643435c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c2000102000001020291020000c09700c0c0c400000090019000c400c4008e0840d3');
INSERT INTO sample.records VALUES (-3185837582450299035, 28, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '855d6c3f12c6.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8343161623731616631386263383061336336376230363730c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212b9292060e921b1d00029605cf00001a6ddfb432cf1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317d2b3b9d4b');
INSERT INTO sample.records VALUES (-5674499145556023236, 32, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7fd6de48dc10855d6c3f12c6.15', 'idle/', NULL, '\xdc0022c090b8396334396638303436313263333330363332356562656134c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000900000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317d1c52d143');
INSERT INTO sample.records VALUES (9128088144560581950, 34, NULL, 1, '/evicted', 'u855d6c3f12c6.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3835356436633366313263362e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40081ff67d3');
INSERT INTO sample.records VALUES (-3842361353428945911, 37, NULL, 1, '/deleted', '855d6c3f12c6.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40071764b0c');
INSERT INTO sample.records VALUES (3247518299750786955, 39, NULL, 1, '/held when closed', '855d6c3f12c6.19', 'held/', NULL, '\xdc0022c090b8643234656239623039396261656630303466356236393732c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b061393431663534363537383633323663a17700c3c2c3c2c20000000000000000900000c09700c0c0c400000090019000c400c400f9e75dc4');
INSERT INTO sample.records VALUES (2791029266670404350, 41, NULL, 2, 'meta', '4284c264f7b3aa0fbd04b792', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022383636373035306431373331316639353663343961303831222c2022736563726574223a202239323537663866373162383730303133376131646337656261326262353962303461303230393761313163303364613136656663396136323039353363643866222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-2917828107986667020, 71, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7fd6de4ab950364020596699.15', 'idle/', NULL, '\xdc0022c090b8656634643837333935613530646230393238623765303835c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000900000c0970100cf0006474846204000c424ff5fe5380de603e8c440b7c789b6e7401f4812577d2340d101d1026afe2e1b16a3b86df900009002919700c0c0c40000009000c400c433ff5fe5380d9a5969a1290b2b3e89b1fa5610112b220755e0b98b08a6540a26e722a9bc25d0aabbe9421dd9124fe7547df4909bee6eb59b');
INSERT INTO sample.records VALUES (5437507735707311746, 73, NULL, 2, '/evicted', 'u364020596699.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3336343032303539363639392e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c400c141405d');
INSERT INTO sample.records VALUES (-5418755465427876329, 67, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '364020596699.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8653039383436323930386466363537333935626363333461c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212b9292060e921b1d00029605cf0000d4b92b8bbb4c1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380d021b22f28000613c8fdea34083c654d7ac5dea1e6ecf4aff1f9f64f8c7de746551515327c448ff5fe5380d9f675c217525ad9c93fc2494e7c76a6cfd8e70b3062478a3bd86a1f1de283eb9e9efd7d43119c18031e3d981e3e364b9fa62413c2c889462de3003df438709708fdd15b1148354');
INSERT INTO sample.records VALUES (-307120617382600225, 76, NULL, 2, '/deleted', '364020596699.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40071764b0c');
INSERT INTO sample.records VALUES (2672924809861569330, 78, NULL, 2, '/held when closed', '364020596699.19', 'held/', NULL, '\xdc0022c090b8396262613430643639623966366565303464396437643063c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b065363166316330663635623137303333a17700c3c2c3c2c20000000000000000900000c09700c0c0c400000090019000c400c400fd8f9e58');


SELECT pg_catalog.setval('sample.namespaces_id_seq', 2, true);


SELECT pg_catalog.setval('sample.numbers', 78, true);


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


