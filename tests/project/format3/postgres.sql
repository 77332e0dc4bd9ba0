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


INSERT INTO sample.counters VALUES (6828395120694055962, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (-2597873661495392881, 310, 2, 'bytes');
INSERT INTO sample.counters VALUES (-5514577580292505706, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-8728056998055432454, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (573902464681852764, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-6515789951508057283, 39, 1, 'bytes/');
INSERT INTO sample.counters VALUES (-3812411947134115041, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (4932619293143161333, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (-1340097501982648651, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (3071607741908544900, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (5036104574695983612, 310, 1, 'bytes');
INSERT INTO sample.counters VALUES (-584951965146627347, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (-6562465884031646281, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-7847528015934722022, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-8844013672095859151, 39, 2, 'bytes/');
INSERT INTO sample.counters VALUES (8356397834601172517, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (3284963419521338527, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-7103749612626830347, 1, 2, 'evicted');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (-5153501406198004619, 'p1', '\x343537663766346337373262333532616561726c696572');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2234353766376634633737326233353261222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-5153501406198004619, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'p3', '\x66656530343530643665653332653663776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'p4', '\x39363563383163323466323736326666776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2266656530343530643665653332653663222c392c5b5b332c345d5d5d2c22656d707479223a5b2236373936356137303236373463313136222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2239363563383163323466323736326666222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-5153501406198004619, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-5153501406198004619, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-5153501406198004619, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (-7209544854904033921, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (-7209544854904033921, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (-7209544854904033921, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (1198160137591786741, 'p1', '\xff5fe5380dd1192af56f4a7342aef1244ab858126f2fc781b1d16126db0f6e3ba9b089013399e5d6558de17a0684ff3d5d9afc0fd8cd43b0');
INSERT INTO sample.parts VALUES (1198160137591786741, 'p2', '\xff5fe5380d99a8141a0ff7584f185c5c6c3cf347c9265fad13c96a13bc61883919f772b9d6242f492d1a4d5692f2d30990629c0c87f68e597d842d0897441939d89e6648de1bfb1426afa553c03a0a95b6d51980a6b6f64b1c812076b9328f3581365f704ed48283a3eee96e34');
INSERT INTO sample.parts VALUES (1198160137591786741, 't1', '\xff5fe5380d902828380f71ecb00671314c584fc2ee1e462c733a80eb433b05052d79845d8925541ba8af46dd13655991a7fe69c4e94d8e13f0b91f81098741b5676e6e91465e5837');
INSERT INTO sample.parts VALUES (1198160137591786741, 'p3', '\xff5fe5380d5ab1ece77699ced2a8654bcecb9700f716d1565dadd76fa7de5278944b1fb49d47b44977617e593bdccd8c8737b5dc733c3a13dcd6');
INSERT INTO sample.parts VALUES (1198160137591786741, 'p4', '\xff5fe5380db44b9ed7c7a21237134bf9def0c6bd84d7de4c70050f9b7e17ed0160e5a130200164b091d28ee834163b6a1e83e459ffe3c2a537a86d58363d');
INSERT INTO sample.parts VALUES (1198160137591786741, 'state', '\xff5fe5380d724319e7f6a0eb43c3395d34edd4915bc83c813fa4e5440bcd6cbec21714577b1318095be9b0644795f0378d097ff021830a70115b161c10af9e4a00b9f4bc586d3082e0804ef1ac9e5006f62d11abae424fe07eca9c35283c75405d8c62bf008a8c31149fc61aa1cb7b3fd07bb908fd7946b558093f3da4c9e9007d576dfdf48c77bc3dc3fc96fe6977986ee467197f77298f951705d8f90d8cc1411ec7bab9a83b5390f91968201b6a76cf9c1cec097d745d4633');
INSERT INTO sample.parts VALUES (1198160137591786741, 'p5', '\xff5fe5380dcd38e2b1501b13d4491bafae7333db8af12e8a35615607dfccd3a469864fdecc1337067ad573df69a689ce94fff5c2d108e46b900bdff59270523cf07f345b8267aa9aae2a687bd260a355a9a17a0bf66b8d60f92bf065bcc4190e808ffa23e21cb36c2911641fc7e4a79bf3f097830f9206e19108970d181b8cd8e5662ca54b4cbba664cecfdabe8cd77a8996ed7a501a167ef0a5422421caa9885ed20df712b47d7c754ffd9c603ca149f80c8b3165f0');
INSERT INTO sample.parts VALUES (1198160137591786741, 's1', '\xff5fe5380dfac4e9afc424cc6dbd04a5e8cb8c65265db76af69678fdfd32f7663b68b305701bde5c08e6a5e9dfd3d64e5092101227012645571c29a9af2ae70c3c6735195a1523df134a486e523f4b');
INSERT INTO sample.parts VALUES (1198160137591786741, 'c0', '\xff5fe5380dbb291b8f3946f82ba685f6d654975fba110efd6ad1f8a16735bc82e61c94bb04e7785e7f5cba0771827d7be1ee7e99081b28ce7b1db1e5b38809589b3a455e43883cecab7935ef23680c');
INSERT INTO sample.parts VALUES (1198160137591786741, 'c1', '\xff5fe5380da01abceaaf585661b89b26f4af5fee0100a45a384397da2e885303d5bbc191bfd2fef0bf38ccd8ce491ff688d3eca61437a43623c3227ac0148b');
INSERT INTO sample.parts VALUES (1198160137591786741, 't2', '\xff5fe5380d106bb1c160918ae3f41aa48650b2840fabe60707d92f70d8eb7ad0ef39fa091bf2bba719bb68920a9f5da9ebe41f2a09c72ef6553ed7c7b39c083dbf1292d110610353233d237792116063e2a931a9996c7c');
INSERT INTO sample.parts VALUES (3194604344706546144, 'results', '\xff5fe5380db330db3b4214cd57864b25ab9b94545e9352507d4345bb0bd4ded94d3feafce0df248832335d0d538cbf2fb077b8f5481733b8865dfc0c2c2ea0023c35746f32956400c2be3c7a55921a0d285bf769825e006580affeb9c12733704446f83e');
INSERT INTO sample.parts VALUES (3194604344706546144, 'result0', '\xff5fe5380dba34ad25500bdc9ab0fa54dc3bf36c752d24266fdd98483fb4a8f2e352b383e4197611083722d8b0');
INSERT INTO sample.parts VALUES (3194604344706546144, 'state', '\xff5fe5380de3cae839296c3f10988e0728d73702e8e8b7374309565f0e0fcf28ef0f185e280bc47302af85da04fa4f369da8c41807b288ec100f556c79a5497288d74db9328742a0');


INSERT INTO sample.records VALUES (-2323572328149635313, 2, NULL, 1, 'meta', 'b8ed3425840b9678daf6bf0c', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022353966383935383232363737316437646562653038353064222c2022736563726574223a202237613136333333356462666663666336373033653236626135613830306364303964633961323062633765353866336662343430343131356366366262396234222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-6794435801596110736, 10, NULL, 1, '/deleted', '852108b83345.3', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (-612223961891012974, 14, 1767226600000000, 1, '/with its own ttl', '852108b83345.5', 'timed/', NULL, '\xdc0022c090b8623032613063346434656431353738383661373530613363c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c4001e6f2ea9');
INSERT INTO sample.records VALUES (2331335011354031511, 51, 1767226600000000, 2, '/with its own ttl', '3c890b342e67.5', 'timed/', NULL, '\xdc0022c090b8313939393535363233393764636131656364346333653533c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c40044fbff62');
INSERT INTO sample.records VALUES (-5153501406198004619, 25, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '852108b83345.12', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8653838313563613562666230373261656333323836303037c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf00002cce72d37d8e1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317d845a5743');
INSERT INTO sample.records VALUES (-7209544854904033921, 29, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7f61f318a690852108b83345.14', 'idle/', NULL, '\xdc0022c090b8363437323864393039653133313765326636343037306334c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317de6ca10a0');
INSERT INTO sample.records VALUES (-6817286746621749649, 35, NULL, 1, '/evicted', 'u852108b83345.17', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3835323130386238333334352e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c4000ebd37b6');
INSERT INTO sample.records VALUES (-5252297749485334002, 37, NULL, 1, '/held when closed', '852108b83345.18', 'held/', NULL, '\xdc0022c090b8643530646538653835393462353334626333376462643531c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b039363161623336376232373739333131a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c4007cab5341');
INSERT INTO sample.records VALUES (5341465747450741706, 39, NULL, 2, 'meta', 'd647d733cf891648359006b7', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022333362623236613930653934323639366230323863626530222c2022736563726574223a202236326636393235346663356434303237366236316536343430373730636234343563393161313039353330613762626634623765373836386135386164303933222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-3026090629517925570, 47, NULL, 2, '/deleted', '3c890b342e67.3', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (9161384423716569464, 72, NULL, 2, '/evicted', 'u3c890b342e67.17', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3363383930623334326536372e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400e736bada');
INSERT INTO sample.records VALUES (6594445056891560394, 74, NULL, 2, '/held when closed', '3c890b342e67.18', 'held/', NULL, '\xdc0022c090b8333730633938336334323632313037623933313339393239c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b066633037363535396133353230646264a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400286b774d');
INSERT INTO sample.records VALUES (1198160137591786741, 62, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '3c890b342e67.12', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8313561646365373337636531383232343634633939663464c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf00000d3129ab87991606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380dfc2d3f0e0fe2988a1180f5b8f8511e57a82e4c2b3ff6211880ba2226e0888e973d312cccc448ff5fe5380d83e0a1ff4bf9a0fa63d6130ce4de0434c74253d7531c07c398864358ed57f7cd6b41dc82d234207e8155bc9193957188eda441c68f7a0faf82f1c8e455e1d0e372c9f3a98d7369');
INSERT INTO sample.records VALUES (3194604344706546144, 66, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7f61f31990903c890b342e67.14', 'idle/', NULL, '\xdc0022c090b8656432373933343635313134333463393064633638383431c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c424ff5fe5380d0799c6e8241d50604a7b675ea5dc03a76e384908b9e8e49d898df116ba8fb900009002919700c0c0c40000009000c400c433ff5fe5380d9b67819a3e563803977fa92fec58482ed78385a192914b31bfb19dc26f735d58366b52f2c6b13fdc9e495a41cb0a0db81625');


SELECT pg_catalog.setval('sample.namespaces_id_seq', 2, true);


SELECT pg_catalog.setval('sample.numbers', 74, true);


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


