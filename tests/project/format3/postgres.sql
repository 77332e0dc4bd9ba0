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
                AND sequence > 0 AND sequence >= (SELECT U&"sample".next_number()) + shift
            ORDER BY sequence DESC LIMIT 1
        ) AS ahead INTO stored FROM U&"sample".namespaces n WHERE name = request->>'namespace';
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
    IF stored.ahead IS NOT NULL THEN
        UPDATE U&"sample".namespaces SET shift = greatest(shift, stored.ahead) WHERE id = space
        RETURNING shift INTO stored.shift;
    END IF;
    IF creates AND jsonb_array_length(calls) > 1 THEN  -- Locks in one order cannot deadlock.
        PERFORM pg_advisory_xact_lock(hashtextextended(one->>'key', space))
        FROM jsonb_array_elements(calls) one WHERE one->>'method' = 'put' ORDER BY one->>'key';
    END IF;

    FOR i IN 0 .. jsonb_array_length(calls) - 1 LOOP
        c := calls->i;
        IF c->>'method' = 'put' THEN
            answer := U&"sample".write(space, stored.shift, c, contents);
        ELSIF c->>'method' = 'set_alive' THEN
            answer := U&"sample".set_lease(space, c);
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


CREATE FUNCTION sample.content(contents bytea, place jsonb) RETURNS bytea
    LANGUAGE sql
    RETURN substr(contents, ((place -> 0))::integer, ((place -> 1))::integer);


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
    WHEN 'get' THEN  -- With `name = ANY(names)`, the plan might visit all of the record's parts.
        SELECT U&"sample".as_json(r), ARRAY(
            SELECT (SELECT content FROM U&"sample".parts WHERE record = r.id AND name = wanted)
            FROM jsonb_array_elements_text(c->'read') wanted
        ) INTO reply, parts FROM U&"sample".records r WHERE namespace = space AND key = c->>'key';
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


CREATE PROCEDURE sample.run_calls(IN request jsonb, IN contents bytea, OUT replies text, OUT totals bigint[], OUT parts bytea[])
    LANGUAGE plpgsql
    AS $$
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

    answered := U&"sample".answer_all(request, contents);
    replies := array_to_json(answered.replies);
    parts := answered.parts;
    COMMIT AND CHAIN;

    -- Read only now, so that the last of several racing writers sees them all.
    IF request ? 'counters' THEN
        totals := U&"sample".settle_counters(answered.space, request->'counters');
        COMMIT;
    END IF;
END $$;


CREATE FUNCTION sample.set_lease(space integer, c jsonb, OUT reply json, OUT parts bytea[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO U&"sample".holders
    SELECT space, c->>'holder', clock_timestamp() + make_interval(secs => (c->'seconds')::float)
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
    place integer;
BEGIN
    totals := ARRAY(
        SELECT (SELECT sum(amount) FROM U&"sample".counters WHERE namespace = space AND name = wanted)
        FROM jsonb_array_elements_text(names) wanted
    );
    FOREACH place IN ARRAY array_positions(totals, 0) LOOP
        counter := names->>(place - 1);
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
    totals := array_replace(totals, NULL, 0);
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
    part bytea;
BEGIN
    IF c ?& '{expected, version}' THEN
        UPDATE U&"sample".records
        SET version = c->>'version', head = U&"sample".content(contents, c->'head'),
            group1 = c->'groups'->>0, group2 = c->'groups'->>1,
            sequence = number, time = (c->'time')::bigint
        WHERE namespace = space AND key = c->>'key' AND version = c->>'expected'
        RETURNING id INTO record_id;
    ELSIF c ? 'version' THEN
        INSERT INTO U&"sample".records VALUES (
            U&"sample".random_id(), number, (c->'time')::bigint, space, c->>'key', c->>'version',
            c->'groups'->>0, c->'groups'->>1, U&"sample".content(contents, c->'head')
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
    FOR i IN 0 .. coalesce(jsonb_array_length(c->'read'), 0) - 1 LOOP
        SELECT content INTO part FROM U&"sample".parts
        WHERE record = record_id AND name = c #>> ARRAY['read', i::text];
        parts := array_append(parts, part);
    END LOOP;
    IF c ? 'drop_all' THEN
        DELETE FROM U&"sample".parts WHERE record = record_id;
    ELSIF c ? 'drop' THEN
        FOR i IN 0 .. jsonb_array_length(c->'drop') - 1 LOOP
            DELETE FROM U&"sample".parts
            WHERE record = record_id AND name = c #>> ARRAY['drop', i::text];
        END LOOP;
    END IF;
    IF c ? 'parts' THEN
        INSERT INTO U&"sample".parts SELECT record_id, one->>2, U&"sample".content(contents, one)
        FROM jsonb_array_elements(c->'parts') one
        ON CONFLICT (record, name) DO UPDATE SET content = excluded.content;
    END IF;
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


INSERT INTO sample.counters VALUES (4336129567408679606, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (584458283471066884, 310, 2, 'bytes');
INSERT INTO sample.counters VALUES (2582943508952195306, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-5175643605900500726, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (7775936580312350126, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-7727346722324852295, 39, 1, 'bytes/');
INSERT INTO sample.counters VALUES (-3299041471778242687, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (8433468719980946019, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (5528466386566624316, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (-2417704408822622814, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (-8671927003461625395, 310, 1, 'bytes');
INSERT INTO sample.counters VALUES (7001496011766830798, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (6060974630780922754, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (5077941772537062525, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (8565362974792664416, 39, 2, 'bytes/');
INSERT INTO sample.counters VALUES (-190539048186153467, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (-4680677986912111141, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-1461556859715477574, 1, 2, 'evicted');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (-6911452959692260633, 'p1', '\x313130303932373361646663643031616561726c696572');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2231313030393237336164666364303161222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-6911452959692260633, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'p3', '\x66303937653764383866323935656634776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'p4', '\x62663231343539613438313464393264776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2266303937653764383866323935656634222c392c5b5b332c345d5d5d2c22656d707479223a5b2237356266633132366464646663616432222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2262663231343539613438313464393264222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-6911452959692260633, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-6911452959692260633, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-6911452959692260633, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (-3655275614331601290, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (-3655275614331601290, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (-3655275614331601290, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'p1', '\xff5fe5380dfde7bc04f8416202310f0aece00703fa67984403ef47a0155235e4c3e429ec5b7b3939fa814f4c7155a3a7ab9a417d36a27c8c');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'p2', '\xff5fe5380dcbc12c2c93d6d8b65de5f161778537589fa6a9485bf3ce4046e0ff84b6183177f8035b3203dd87efb0501e9450ce14323c93307e3376bf5e65c742c23172f12d29eb3372718fd7a9bb41f9ae9ad607685b1e0c9274f89fefa0486ff3116a6ac4cd28748835fe8133');
INSERT INTO sample.parts VALUES (-5270854903289331938, 't1', '\xff5fe5380d115ece7ab330691997efe2e2201edaf927ede6d2277ca5770fabb4828bfd42944a5fe7561e1be05f3cfe928157f4e8ec6a852fe07b7b6d9363277828645c986ccd9846');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'p3', '\xff5fe5380d251f8bfdb4509a94f6005d10cb9571f9418bb5d4ebc2a6eef36740624520753e2fe48a2612a18dcefb7f29c60a13fd2908f1f08dad');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'p4', '\xff5fe5380d48aca9b41bf501574809188e2c744cee681c6f28eb2d244e95abcc365bb545df800171770f12d5058cd2a191018a9feb9667cce2e25454a594');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'state', '\xff5fe5380d5afd6edd64c0a4ce1243967ea49f6f0169744f21c2512a22a7254c81ed4c1a26055a52ac08751f6afa340d0311c0c4a26af357fd3c7c5033e90709c56d4e32527106a017951b7d0fd827bd222150c33b567dc6fdf86c677b04515617a5d83a69dae95bbee3a9ed2c26efb8820f4d32d2e2dcca20965e037431b1e07e5afb5f830b0e1d11766cbcf2768dd1662969529275772f734ddc003a61590788ec26114c04568ace906652615bdca54d3024bd7dc6ebfe7947');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'p5', '\xff5fe5380d6fa944dc9a992d549df107d4b6d94496f704748dd1064ba0ae395f61824a79d7084435b1ff7d8f03b88cc0015c29050bc474dd03d9b2fe52f6fbeef3423edb3278acdeb6875a6350cde6fd8ce76e580d4290e3bd8c7f846b6dd47bb9b587f568b3031b02f7f915f2db74b074bbc6b0a839ad2ac0dcd46970f44642710f646c3312051c0eb082388ee6eeb95f8b829dfd6555e5e90431ac559d2da3428e82fcfe4f2bee4cd23163ecffd5f0608de04a0e74');
INSERT INTO sample.parts VALUES (-5270854903289331938, 's1', '\xff5fe5380d9edadeb5374aaf20ee660100013cdeffb0227f6e052e9846d950470de3d3381e1dfdf75add5bae4d939af49cf2f1ceb28df40aebc15848d8bdfbc7669a69be701918fed3179ef385840d');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'c0', '\xff5fe5380d2d4cb26b6c9c177e4c80f266714fe817a495192864461184befcdbf9c8270f632a3aa4f66e72fc136df33c6df54a94dd1c0edc016a9c3b8681efc1ccdd656ff8c08c2155109b149bf6bc');
INSERT INTO sample.parts VALUES (-5270854903289331938, 'c1', '\xff5fe5380ddc8aa6a517dcae787f14121e8ffd9e9815967a4869c6b30b21b470ecaab2c1159bc1d5b1ecee0934d3094d0df5dcfc25a960b7f7a9ba8eeebb0b');
INSERT INTO sample.parts VALUES (-5270854903289331938, 't2', '\xff5fe5380d15477499ac654a42e9bd8a272f6117ecfc5ab8446e0b8683ba729eedaa1df62dee9ec397e7ecf15b004717a47de49108264970e63691867dbd02f35086fd943da109e31eec757e8cad6dafb775406c1fb05a');
INSERT INTO sample.parts VALUES (5264029796732414472, 'result0', '\xff5fe5380dccd2a45374e5058da1fad6c86b2b8eb7fd0e234feb32847c0fe27a5755dbcbe1deab496401da4a47');
INSERT INTO sample.parts VALUES (5264029796732414472, 'results', '\xff5fe5380d1430bb7d0ac811d67fbfb4e406fb2313bc01f2a9355c4317ba67e29f225841b2d899ab0ed6c588045b1034efdea68b1b8c1bd9e499fee90a9a22effa71a48385a569ac40cfc9c19a35d56c97856e447286c42edf936f8a129995a2abfcef3a');
INSERT INTO sample.parts VALUES (5264029796732414472, 'state', '\xff5fe5380d7390c1a832e755b7d66e975566ca1a383813d7a3c6949d09a16a30c4813ff30d2f1b274c97584481b24d8a270fd37fc6bc4b731606b2935f8cbea1e6705bbf6744fe8a');


INSERT INTO sample.records VALUES (-8457855029210870690, 2, NULL, 1, 'meta', '97d2c0564eb7807c778caff8', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022663238393630316265363461336561643532376664626234222c2022736563726574223a202265316463636161636366313231626635383232313966343534656163356437643764386438373763373330373366333166363439343166373537643532333665222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (5097997850110245261, 10, NULL, 1, '/deleted', 'e91810637c3e.3:0', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (-4442235256782721910, 14, 1767226600000000, 1, '/with its own ttl', 'e91810637c3e.5:0', 'timed/', NULL, '\xdc0022c090b8613334636639646638386564616236343036343936353365c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c40029f946d3');
INSERT INTO sample.records VALUES (232461023364981870, 47, NULL, 2, '/deleted', 'aeb779e2dda4.3:0', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (579991492431785541, 51, 1767226600000000, 2, '/with its own ttl', 'aeb779e2dda4.5:0', 'timed/', NULL, '\xdc0022c090b8386235646164356162363461353639643463353261373937c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c4009864e026');
INSERT INTO sample.records VALUES (-6911452959692260633, 25, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'e91810637c3e.12:271', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8313662383164643566613063373665626533316137356637c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf0000444160b93b291606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317d91b168f6');
INSERT INTO sample.records VALUES (-3655275614331601290, 29, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7fc010bb2010e91810637c3e.14:39', 'idle/', NULL, '\xdc0022c090b8636131373137656239363435663863316434633962646636c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317d667f3517');
INSERT INTO sample.records VALUES (8762914817484062285, 35, NULL, 1, '/evicted', 'ue91810637c3e.17:0', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391b06539313831303633376333652e303a32a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400aaad437d');
INSERT INTO sample.records VALUES (-7448789812406082867, 37, NULL, 1, '/held when closed', 'e91810637c3e.18:0', 'held/', NULL, '\xdc0022c090b8303638386664336430353837666664336130626630363031c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b035646238383531313438343366373561a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c40046b884b1');
INSERT INTO sample.records VALUES (-4767539706762236907, 39, NULL, 2, 'meta', '32e94c9f4339a169d7070741', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022666135626535383932666333633466393133336532346537222c2022736563726574223a202263613234626664393163653238663332643164613030636435303739636463336630613366643037623933336133336237643238636163626634373265323065222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-3344349853397707669, 72, NULL, 2, '/evicted', 'uaeb779e2dda4.17:0', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391b06165623737396532646461342e303a32a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c4000349d78c');
INSERT INTO sample.records VALUES (-305686679471074565, 74, NULL, 2, '/held when closed', 'aeb779e2dda4.18:0', 'held/', NULL, '\xdc0022c090b8316439393537363065383461346434393039666533663462c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b031323632656561386230393533663664a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400100b5e7c');
INSERT INTO sample.records VALUES (-5270854903289331938, 62, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'aeb779e2dda4.12:271', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8633536373830306364343763323064653363666365346137c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf0000fdd9dcf78f011606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380d8c2de4d94761e966a7ecb1c9b5a25009b7cbd1ad3925c2550edd40be27f7c8502b78db9ec448ff5fe5380dcc90d2925a3835d47c2e3cfced44d4e91e64c754dff3d083444be6f185ffeab44d0829ea5edf0b30649d179ab8366e0689d009e49e2874f2bd7854b13b8a51775cfeafcd1675f1');
INSERT INTO sample.records VALUES (5264029796732414472, 66, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7fc010bbb450aeb779e2dda4.14:39', 'idle/', NULL, '\xdc0022c090b8646132383831346465353161316234343438643363656266c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c424ff5fe5380d660d130f15760ef531347707bd9420b6d9cee811c189537216d0f34513ee9300009002919700c0c0c40000009000c400c433ff5fe5380d9809e8b1f2da12bf3de4c9faba4b3360130f1ee47f86eedae9f6855c324a62dc20b579117012b64a78fe25ba5ebcb24d7865');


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


