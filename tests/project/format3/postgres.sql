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


INSERT INTO sample.counters VALUES (-6093130309266114861, 1, 2, 'evicted');
INSERT INTO sample.counters VALUES (381235421953104387, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (5584888055446182469, 41, 2, 'bytes/');
INSERT INTO sample.counters VALUES (-1576500439399465822, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (-6620619500720681958, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (2098959264955890199, 312, 2, 'bytes');
INSERT INTO sample.counters VALUES (-4571650836402752192, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (5354675060949493811, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (-4103150152453749829, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (-7682763773309686149, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (-8144052599339208126, 41, 1, 'bytes/');
INSERT INTO sample.counters VALUES (2241551197861768386, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (-4850467891651576840, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (2264802786467662482, 312, 1, 'bytes');
INSERT INTO sample.counters VALUES (-3803345330172814353, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (3947292914328798003, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (-6821611197773247951, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (4008763447939069911, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (-8667224849557004480, 't0', '\x010040204648470600000000000000000001000000000000007161');
INSERT INTO sample.parts VALUES (-519274725557186558, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (-519274725557186558, 'p1', '\x636334653032333433653433373265636561726c696572');
INSERT INTO sample.parts VALUES (-519274725557186558, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2263633465303233343365343337326563222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (-519274725557186558, 'p3', '\x32366436316663666637336430663364776f72642d626c6f62');
INSERT INTO sample.parts VALUES (-519274725557186558, 'p4', '\x65343030383931666666643430313962776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (-519274725557186558, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (-519274725557186558, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2232366436316663666637336430663364222c392c5b5b332c345d5d5d2c22656d707479223a5b2230316635653137313066633334353535222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2265343030383931666666643430313962222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (-519274725557186558, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (-519274725557186558, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (-519274725557186558, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (-519274725557186558, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (-5848525812812949295, 'results', '\x5b5b223462393233333165323331356438313932303437323235336536363066643765222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (-5848525812812949295, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (-5848525812812949295, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (-291364684500239295, 't0', '\xff5fe5380d1abf100f115fb24e7f93e1cebf607460dc3c2776a077d258169aa469c063c630ce83bedfa0469ac5beb650c8ad604d50759e439e840c38');
INSERT INTO sample.parts VALUES (4444373162591592423, 't1', '\xff5fe5380d64fe57d4e8c1a03320d56bdc750bb582d209d3739d625b6f10c9adcce8d3a7f0ba2041362beba0d5da00e8128944db7f64c03e915a8200648f297536d94b56d235ac25');
INSERT INTO sample.parts VALUES (4444373162591592423, 'p1', '\xff5fe5380d83a465ff267422cb8499b5015138fbf4b1f0e502776114310af6fbe81652b482107596cb8aec28b0e421d222ce8adf70980e41');
INSERT INTO sample.parts VALUES (4444373162591592423, 'p2', '\xff5fe5380d8ec27befd3608e67890cfd8cfc9e5e102ad2cddb53aa88848e60a3e9678971b96e8408ccb44238f3b831a73657055abe66c563cf8156a689e0d8790ae0caa3afdc43b8e631111a449157f3766e3b73b08e0fb52a53ce18e8b920dcf1f82422fe82661e11e19057ec');
INSERT INTO sample.parts VALUES (4444373162591592423, 'p3', '\xff5fe5380d2256bbec4eee0c83e34e5e0f9cc902dbdbc4fb02f87bd49a41d3bc7a16853ae90eb91d96cee3e74f0dd9cc232a94d49dc46613477b');
INSERT INTO sample.parts VALUES (4444373162591592423, 'p4', '\xff5fe5380d91abf631f75c9c212c61aa58e485928c8d34aed4e4e2b580121591ac4f1e21926ae344f1960df1c962da15bf394e6292071ee6f8d6e6e1d0cc');
INSERT INTO sample.parts VALUES (4444373162591592423, 'state', '\xff5fe5380de832a8d9bf46ae9399738bd58d3815839bf000eef871f38706d5e28bd8c2cd3f6dfd784444ff94318939af70dcc3c224274675f37cfa1a69f3701e3286ee31331d0f5d6436ce63a81894f84e47562bbc2981b7b4747bd172791a52e43dc595852c7b48260ba1b9725c6110dd5df84953a533cf2bdf198f86b972ef9e61c3ea1bfb4a1d7b8907d4a92447bb8f424931c4592620b5058a876e5204d831dc8f1ff4e2b6f1c39b941dd26fd0bacff2a9e51a110a13baa7');
INSERT INTO sample.parts VALUES (4444373162591592423, 'p5', '\xff5fe5380d1068e58b338aa1e4da191f510f022f850e9155c05f30e6c4f234069666f4877a6a63e8d6df0566480691723a27298084933c9ce058e3165a81a9c2129b7c9d0803e8dc94bb2d6a9341c6ec9e63352546234d5954985507972334bd03b0ecaedc53f5154b5049e8267473fc02b53643ebdf04eb2facc4a0cba955c670006b3296ae244945e1a92a3137d2e2369f4183a468999b978a1dfb48652c1c179abed45fda8741bf8fdba7c1f8d1ac0e3f5e192eae');
INSERT INTO sample.parts VALUES (4444373162591592423, 's1', '\xff5fe5380dbd6abe3979f61dad44b825b9e14d3f3b532eaf729e69f1548da2a910328fbf3b7986354d305699eaf3b63dab6a5fcd75c35e2a904ce0eea7893325b22cdccdddc4ef47fbe6f04685f572');
INSERT INTO sample.parts VALUES (4444373162591592423, 'c0', '\xff5fe5380ddadfc34f8576b0950aef148aa0f6941549de1b62f45fa3cbd9f24f70375e30124ff80d7f4e76f92d41fe4f711635109eb4df9d9a11df3f875bc918c9a58bd0989735bbd897c1a172e4fd');
INSERT INTO sample.parts VALUES (4444373162591592423, 'c1', '\xff5fe5380d94214d0c2bb01b1d1c837d8ca1cee29780cc04c15f1c0dd6b6a687bbdff5d7cf9ee351e252d5a7c64db98a11ee308ce903705276c7384d68a517');
INSERT INTO sample.parts VALUES (4444373162591592423, 't2', '\xff5fe5380d124d786463d5e5110eba5afbaaac13dcd648e7e63c949d5687de8d74fa5e9585e03b80a25cc25cfc8904e6a76f0262b74799d3b63cb1d12e7ccb4ef294a3289c47faf283a4fbe01f7b795e18768160fb5057');
INSERT INTO sample.parts VALUES (-3228924521651244807, 'results', '\xff5fe5380d87d7f6e75587dd0285264bde7f23c511ef3385db8d605d8eabc84a706ae65d744b8724dec6923b6b8fbadf0f5f657edb6603f5b51d2a0703facd19c4568f0c2d164afdb602f42fc1b6cde913f656b74c5c464e7c33797eef26f08ac7164c5d');
INSERT INTO sample.parts VALUES (-3228924521651244807, 'result0', '\xff5fe5380d277ea85a068d31c29a5f15caa4580bd1a72f4fcd95b83c6ba3544ec1ba9dae0a6625ee30b3a43642');
INSERT INTO sample.parts VALUES (-3228924521651244807, 'state', '\xff5fe5380d5b4f885c251d704fcf0e409e3e95449a130b3c95d2cb040fe9965e6af93df38346b18ab6c54ba33c09965a85cb6360f641751ff72f287c24422162c45fa5584de21990');


INSERT INTO sample.records VALUES (-7691256737554168543, 2, NULL, 1, 'meta', '8d973c1547fe12b3fedf9a11', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022306662323361363538666333663238343236333736383761222c2022736563726574223a202234616636366333313964623134306631353734313734623966363331363761356330303432336430636230356237313836616432396531393466626235633031222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-8667224849557004480, 13, 1767226600000000, 1, '/with its own ttl', '4b967be4609a.4', 'timed/', NULL, '\xdc0022c090b8316165336565626565633563313133396136306536353965c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001020000010202c40802000000020000000000c09700c0c0c400000090019000c400c400e6eb8750');
INSERT INTO sample.records VALUES (-291364684500239295, 52, 1767226600000000, 2, '/with its own ttl', 'ee1246a8cc52.4', 'timed/', NULL, '\xdc0022c090b8663839363666666165376339346331383031633235373030c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001020000010202c40802000000020000000000c09700c0c0c400000090019000c400c400fb88b448');
INSERT INTO sample.records VALUES (-519274725557186558, 28, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '4b967be4609a.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8376338633764356130613839376639373937316261643564c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf0000c9bff00f39471606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317d1dcf59ff');
INSERT INTO sample.records VALUES (-5848525812812949295, 32, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7f5cf1294b504b967be4609a.15', 'idle/', NULL, '\xdc0022c090b8396236356565333139323630646237376338656431323561c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317d41a96b8c');
INSERT INTO sample.records VALUES (2754413350141066400, 34, NULL, 1, '/evicted', 'u4b967be4609a.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae3462393637626534363039612e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c4001c05ffe8');
INSERT INTO sample.records VALUES (1331269655126749827, 37, NULL, 1, '/deleted', '4b967be4609a.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (-3700889673099924503, 39, NULL, 1, '/held when closed', '4b967be4609a.19', 'held/', NULL, '\xdc0022c090b8336132376262303334343439643434313434323566653931c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b064363863366534643331643466646130a17700c3c2c3c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400a2d8e20b');
INSERT INTO sample.records VALUES (6813785857436920583, 41, NULL, 2, 'meta', 'e254ccf4559fbb26e9d2b14e', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022616539333531616137343233383736366262653463313033222c2022736563726574223a202233353939653434646531386663633039326364616532306163363332623762363566656364653436393766663933363939646235356266333436613531653632222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-3228924521651244807, 71, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7f5cf12ae390ee1246a8cc52.15', 'idle/', NULL, '\xdc0022c090b8326262383132366661303233326264376365613838306335c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c424ff5fe5380d0bd19af67f0525e1a381225c0180ab6cd05c0178c31e2b8b7bff8675ef649300009002919700c0c0c40000009000c400c433ff5fe5380dc3eec91a025c9937b7a7a7e6c5f441ab405688bcfa838053c16aced359a2d76c15523cce77e2f0206b5c010322112f3c786a');
INSERT INTO sample.records VALUES (6297871969020495080, 73, NULL, 2, '/evicted', 'uee1246a8cc52.16', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391ae6565313234366138636335322e30a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c40035a14460');
INSERT INTO sample.records VALUES (4444373162591592423, 67, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'ee1246a8cc52.13', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8323937383162356336303737396434396438363630633831c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf0000c70026f3cc061606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380d3dd0eba57021dc488c781b61790a2bdeb0b06689ba5bff42ee09d9405c7b399a0a9538a1c448ff5fe5380dac2a6f3d1626a96aa37e7b4cee70c28c72084b34855e4a9bfd0c18cac860d91c51289335e2b0c915b9ee1900b0bece87e1dc6dfe8f1d090c182912450cbf8e1f53b58dadfc47a4');
INSERT INTO sample.records VALUES (4076052467569129236, 76, NULL, 2, '/deleted', 'ee1246a8cc52.18', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (7873265518422716748, 78, NULL, 2, '/held when closed', 'ee1246a8cc52.19', 'held/', NULL, '\xdc0022c090b8623830636239386362356636346434303333306564356433c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b039666335393666346136346635333065a17700c3c2c3c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400c5f0c5d6');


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


