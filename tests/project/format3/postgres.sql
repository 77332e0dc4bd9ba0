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


INSERT INTO sample.counters VALUES (-5205685844939813161, 1, 2, 'evicted');
INSERT INTO sample.counters VALUES (7847948664614143675, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (7079117426255856079, 41, 2, 'bytes/');
INSERT INTO sample.counters VALUES (2144566788499565256, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (-551658056820346078, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (4338882966910311848, 312, 2, 'bytes');
INSERT INTO sample.counters VALUES (6553471168080496811, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-3188976629588949494, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-5606270954412299905, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (8802402174028542351, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (-8036252378909187094, 41, 1, 'bytes/');
INSERT INTO sample.counters VALUES (5613185701458260002, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (-2513290009440180890, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-7305893510526891332, 312, 1, 'bytes');
INSERT INTO sample.counters VALUES (6201577674257341402, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (-3209709704653771531, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (1495926059459744772, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (119868110234913674, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (-809967250906714715, 't0', '\x010040204648470600000000000000000001000000000000007161');
INSERT INTO sample.parts VALUES (-1209964668912604693, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'p1', '\x356134323735373239636565643136626561726c696572');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2235613432373537323963656564313662222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'p3', '\x38346236373633373731613532356264776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'p4', '\x64633939373063346565356361623264776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2238346236373633373731613532356264222c392c5b5b332c345d5d5d2c22656d707479223a5b2262313465386537646234393136353937222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2264633939373063346565356361623264222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-1209964668912604693, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-1209964668912604693, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-1209964668912604693, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (-1768826896898307026, 'results', '\x5b5b223462393233333165323331356438313932303437323235336536363066643765222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (-1768826896898307026, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (-1768826896898307026, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (2465551047249442608, 't0', '\xff5fe5380dc128330da59b1a0adea50a9c5e0764a4e3979f3a189395b4b90ef03ddfcc64d007290a655dcc2ff572f31f48b22b2dd865613b55299f38');
INSERT INTO sample.parts VALUES (4981453005312954319, 't1', '\xff5fe5380de82f24df120b12d47a4b52dc827e1bf416802dcd5af956d461fb0f4478cb58ee114583a18aee107e2b74ff0e9869f4b2d757863b72669e0ce1bad689b1c10831ce0f55');
INSERT INTO sample.parts VALUES (4981453005312954319, 'p1', '\xff5fe5380d480e3b88b76e07edae5d8cf6bf89da286070b329e9bb24aee75fb80c84c0f5785f8aa375dd38fc69d912089edf60a4177be94d');
INSERT INTO sample.parts VALUES (4981453005312954319, 'p2', '\xff5fe5380dfef6f464ff19e7d0bb203060013e4096a605e8becaf8c4941e6f07c2d923bd003fd0be55d011f2ba55a83d2909c605f76ee94d23b526afe58bf65450f5a471039e87b165f98cb62bdf3818194cc17f8507effe2399b07bd1a728c0090fad05f99ffe41e08b809f89');
INSERT INTO sample.parts VALUES (4981453005312954319, 'p3', '\xff5fe5380dc367114e8afe66dd762c2a6520c3c549b428c9e8478100d1461dc46bdf89d1ff19dd375dc7b44eb504b1313dafe540cdf0594296d0');
INSERT INTO sample.parts VALUES (4981453005312954319, 'p4', '\xff5fe5380d7b56ce063e9206bd4c0f8ff5c1cfab797396d4ab97231cbaf369c07b5bff2214395eb2c97efdda1a34d7867d076a54a504aa4bcef18b8beaa1');
INSERT INTO sample.parts VALUES (4981453005312954319, 'state', '\xff5fe5380d45413173c6664285f49177e033403a24b80f658e88b007d6bd25594d5a8b2c51f65b2178f291b02c3bb04f8f9b2405cea406b34cfd0a82f3f70e230d6887d93d49b279def48d96cabddcae85a333e77a1ab96dcb5f0370a8bff47eb38ef52632261c247f03260286170e83acfac5031357263eb833ee6db59d9a0a205cc8e49f5ece0a8012ba6e0a0c41def83fbacec76bd346d46e89d81a0e4dc692b1e04910e615088275982a9309713ba87d86ccd19096ed187a');
INSERT INTO sample.parts VALUES (4981453005312954319, 'p5', '\xff5fe5380d8ac1fec0536b4aa3e77dabb33998f8067f0bcf4a6621a4d5b634216e0521a7a419e380983bbc89c679b395e5d2b5d65ac85efbce0c1762a24b612e058af4a6cb3d305966bbb9d5c6b364d8de001846465a53dbeceb7035505ffba5943999801cb7c6b7161555b3ecf1bbc4dae1faf9d924f9f666b477a1eb2b57c8fd20e334f1953649febe14b5215d6048d18d70ada614b439c3e0ebe0ae4c0263f12967608159e9c0cbc6f9dcf9cc066300df748d8e7a');
INSERT INTO sample.parts VALUES (4981453005312954319, 's1', '\xff5fe5380dc93d45c9fcd751c70767c286697042cc57e7550295a5e128791e6f05f0eee22a3f5aa014f6a4369d1068ab281a2c958400447fd279b64db779777fc7591362333c47731960ed6cfeeb5d');
INSERT INTO sample.parts VALUES (4981453005312954319, 'c0', '\xff5fe5380def39cc6951099801912724163885f130276b522d628831ca4919a53ed86856aae4015c3bfcf116a518355f9d5de373a7b2d62eeb13ae32cebae5f6e6f4165de9728f4f1fe14056853507');
INSERT INTO sample.parts VALUES (4981453005312954319, 'c1', '\xff5fe5380d424c83beb1af6312eee8d10c19620cf9c9bb331b07293f7fdcc2a578a5086d033aa49dc5acfee80d6cef28e0fdf0ae26e73e751b4f3fbdca7b6c');
INSERT INTO sample.parts VALUES (4981453005312954319, 't2', '\xff5fe5380da54f922187d0ceda7871e0986aa3cc0756419c84598971502804529dea2c36585a1bbe2c6a46c73de8ca39227fe6e9ff33186fd35270967b1d5b9f4cc8614d356db62c581ce2225b8b32efdfaba57385e69c');
INSERT INTO sample.parts VALUES (-4261039402120189210, 'results', '\xff5fe5380d8f0963fbbabac4f1aef71ef7af3870ab6fbdd537786f079c0159c290053ae13d31d0782c3d23d89960d81bd27dfe1864d980e666cc9524e74f10c4287ebff35063d57191ecbca6a8a9ef4d9008a8ba5ebdd2fe5f6a510a21faf798ce136da6');
INSERT INTO sample.parts VALUES (-4261039402120189210, 'result0', '\xff5fe5380d12dbd9113a4f85138b2589ded174c314ab1de9a7b6ae1eeb8320e3cfb5fd6b2dd6f434994154d28e');
INSERT INTO sample.parts VALUES (-4261039402120189210, 'state', '\xff5fe5380ddb035ebbf8637c8d6d72530d0b87c02312f4e39d30c9ff65e136ddb0f559cef404d08fe304306b67331878ead2e43a553500ba7c9b03a01f8806e1171a4dcaf5caf049');


INSERT INTO sample.records VALUES (-188005635143400529, 2, NULL, 1, 'meta', 'a185f9f741043c68d8de7882', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022663630353362353065333937373932386134363437373139222c2022736563726574223a202237633666343236386439626139336461643265353738613632653339363238306533393666396232646434643630366163616364343264623831623539363237222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-809967250906714715, 13, 1767226600000000, 1, '/with its own ttl', '173cfb75877a.4', 'timed/', NULL, '\xdc0022c090b8646134633330363631643637313630363439306663323164c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c2000102000001020291020000c09700c0c0c400000090019000c400c400fa1710a6');
INSERT INTO sample.records VALUES (2465551047249442608, 52, 1767226600000000, 2, '/with its own ttl', '9c7f1f259b70.4', 'timed/', NULL, '\xdc0022c090b8623231666432343534356335303739333639306433316333c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c2000102000001020291020000c09700c0c0c400000090019000c400c400f8950546');
INSERT INTO sample.records VALUES (-1209964668912604693, 28, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '173cfb75877a.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8386135663230383162396438316636306533366436636264c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212b9292060e921b1d00029605cf000048bd795d8e1d1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317dbcf00927');
INSERT INTO sample.records VALUES (-1768826896898307026, 32, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7fa792ba6850173cfb75877a.15', 'idle/', NULL, '\xdc0022c090b8656461393166333732376134363161653732343964313963c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000900000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317da4af7dbf');
INSERT INTO sample.records VALUES (-7939057736140593286, 34, NULL, 1, '/evicted', 'u173cfb75877a.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3137336366623735383737612e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40017e7b6b0');
INSERT INTO sample.records VALUES (-1575402038585038506, 37, NULL, 1, '/deleted', '173cfb75877a.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40071764b0c');
INSERT INTO sample.records VALUES (4771503447543007366, 39, NULL, 1, '/held when closed', '173cfb75877a.19', 'held/', NULL, '\xdc0022c090b8363162333162333239316334636262303034343835653061c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b036653764366463626332393434623639a17700c3c2c3c2c20000000000000000900000c09700c0c0c400000090019000c400c4005ebdfc05');
INSERT INTO sample.records VALUES (7838327088181529389, 41, NULL, 2, 'meta', 'b3a9c5bbfc6f267f8de03c25', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022363231306332303739396165313033396638366231313735222c2022736563726574223a202232343836373463663833666365383762643334653435396563356666363933643332646562326565333637613433303835633135626539643138643162373463222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-4261039402120189210, 71, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7fa792bc47109c7f1f259b70.15', 'idle/', NULL, '\xdc0022c090b8306435623837616165386561313536356461326662636165c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000900000c0970100cf0006474846204000c424ff5fe5380d57607504a71089b038686065c8aa0235be718e7879af0f859ac85a88ddef7500009002919700c0c0c40000009000c400c433ff5fe5380d4c81e05a2bafdd2208f5ed3ad9bf20356d460a3c0e259ac4236a521dc91e57175a85e06d43b7ddb03708f9e77266b6270a3a');
INSERT INTO sample.records VALUES (-4354690060567543455, 73, NULL, 2, '/evicted', 'u9c7f1f259b70.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3963376631663235396237302e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c400480864ba');
INSERT INTO sample.records VALUES (4981453005312954319, 67, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '9c7f1f259b70.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8663664323438653437376666653233333935363135663965c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212b9292060e921b1d00029605cf00007edfc4dddc7a1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380d402c7e144e916bf22208d85e29d3340449284767b4bc3ed53d28b2b5b8dabaaea9d30cc7c448ff5fe5380dc6e733f17eca6cb12f39f16003bbd07115e4d1efdba1d899659e82facb81851b5327d921d0a4064b3516fb66fbd06917927f58007385da754479be99b5425d595ef70a6d90c34f');
INSERT INTO sample.records VALUES (-6808864968040795129, 76, NULL, 2, '/deleted', '9c7f1f259b70.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000900000c09700c0c0c400000090019000c400c40071764b0c');
INSERT INTO sample.records VALUES (2517191203685083071, 78, NULL, 2, '/held when closed', '9c7f1f259b70.19', 'held/', NULL, '\xdc0022c090b8313039346264616431356262386137363162396163636561c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b039666237326333373663636666383161a17700c3c2c3c2c20000000000000000900000c09700c0c0c400000090019000c400c400937d7dbd');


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


