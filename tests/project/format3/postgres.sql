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


INSERT INTO sample.counters VALUES (5221245803380846450, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (8782976857390165175, 310, 2, 'bytes');
INSERT INTO sample.counters VALUES (-8754425396689361940, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (-8691979053089282680, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-4013018158362407266, 271, 1, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-6929206958012044900, 39, 1, 'bytes/');
INSERT INTO sample.counters VALUES (-2965302282075770746, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (-6324777896525409903, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (-6982876960247543196, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (8603585879391741997, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (-267691260097199121, 310, 1, 'bytes');
INSERT INTO sample.counters VALUES (-7916531867626429297, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (-4437864342661770629, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (-8380313891455753334, 271, 2, 'bytes/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (822304680084161591, 39, 2, 'bytes/');
INSERT INTO sample.counters VALUES (5916244204024919521, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (453956207413937162, 3, 2, 'sessions/');
INSERT INTO sample.counters VALUES (7662139892860276678, 1, 2, 'evicted');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 3, 0);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 3, 0);


INSERT INTO sample.parts VALUES (8343902010303136152, 'p1', '\x646232363266653234396164366562366561726c696572');
INSERT INTO sample.parts VALUES (8343902010303136152, 'p2', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2264623236326665323439616436656236222c372c5b5b312c325d5d5d7d2c22646f63756d656e7473223a7b7d7d');
INSERT INTO sample.parts VALUES (8343902010303136152, 't1', '\x0100402046484706000000000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (8343902010303136152, 'p3', '\x61323339316235376666643035373132776f72642d626c6f62');
INSERT INTO sample.parts VALUES (8343902010303136152, 'p4', '\x61313662376563643231613139353130776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (8343902010303136152, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (8343902010303136152, 'p5', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2261323339316235376666643035373132222c392c5b5b332c345d5d5d2c22656d707479223a5b2235306234363432373464656634623932222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2261313662376563643231613139353130222c31332c5b5b342c355d5d5d7d7d');
INSERT INTO sample.parts VALUES (8343902010303136152, 's1', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a226561726c696572227d7d');
INSERT INTO sample.parts VALUES (8343902010303136152, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (8343902010303136152, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (8343902010303136152, 't2', '\x01004020464847060000000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (4847441614580263765, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (4847441614580263765, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (4847441614580263765, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (6118960048159034437, 'p1', '\xff5fe5380d800e0387ac62719cc9feed18aba5fae9af645fde40e22f253b614fb82c5bb16bf597e7181895ff55ba2e906b2a6d985533908a');
INSERT INTO sample.parts VALUES (6118960048159034437, 'p2', '\xff5fe5380d727394b26750bdf05fcc727ec5cca96ae553a6cf25c5e0aeb50cb1aa2bf01081cf65d034e127bd1a1eb7b5cbddf994127016347940f3b445b3cb8aab6ef112fa54df060f171f37105bfd39df8273fcb4dbea607c8cb133d80d67e96abc758fcc0a73a41210c704ef');
INSERT INTO sample.parts VALUES (6118960048159034437, 't1', '\xff5fe5380d83014d1d92045ab521b306af75fbcabb9374d31043f156bc3796e923add942b6cfbaef2a200a4ea1aa16b926fb2d9dbb150da416ea3c1ed89b0b25c25b241bb3c8a3c9');
INSERT INTO sample.parts VALUES (6118960048159034437, 'p3', '\xff5fe5380dfc35422d5658545f58e43abf1544cd86be7fefb919d708b9700a3fbce682e46e584fd4f04a50d431bae9342b1587d46bd2850dbbee');
INSERT INTO sample.parts VALUES (6118960048159034437, 'p4', '\xff5fe5380db5241f8d0a041ce3eab04a6354ee066c19ed9d9c1c0c300396602c8a55daa9ceb4c4b5e8fc568b910b19f471713f0ab22835f60a0cadf0e26f');
INSERT INTO sample.parts VALUES (6118960048159034437, 'state', '\xff5fe5380dbe558159a1383768949ca440690d98c521cdb6454bde950acd1aea517b636e1105dd48407cf193cdf12a964c1ff3bb0167ad9b2e6dcea3917171e4eb9bbc0b3c777917783196992be66210acf2e11e28e7cb3240f020bdbccd129b2918f7d584e893e40467ec8aaccbcc35790ad8a539998341334cf21accf70876b580cd77874c740e42693dd2a801a85fb8862edee3ab444d926dd268b9a17d8a936a7c5367b0e3936e23203ad05e584bb6a168995c908f041c24');
INSERT INTO sample.parts VALUES (6118960048159034437, 'p5', '\xff5fe5380d745a2e7495b0b26f12e49d783944ea9a023819b1f541def3fc9ccd74a1e3779c8a8498886c4a9eb1c8f0e72164465f0667d7b56f890c8a78dd2cbf80e77c13b29002dd6855cd7e0171a4c699ea3895289cfbce51a1fbc6b893c8eb478e43c0c2bba5084642ea0eaf086f9d3509f1c1de5bb3d06e9b6bf752f4e7a541c8ab56ab0501a9c511bdb1dceac6d1e86ffb9b4c7454d35d1ae06f53e90dc50a9455c907bef8578299a62833ec0984b208633a13cc');
INSERT INTO sample.parts VALUES (6118960048159034437, 's1', '\xff5fe5380de2eca4ce300074557c572e3553f516e3367c5d10900057c4ea3a9b7df43fe2241f8a400b69207499526c08a5a142c440340bad94d9fd7b32880f34cfc0bb1bdc5f6349fbe4d2cae1a494');
INSERT INTO sample.parts VALUES (6118960048159034437, 'c0', '\xff5fe5380dee6d0b199bb5b9a8bc39759bf0a79665f5f54eeefe858954cb02752786a3003410404964b9d4e87899c84eb9e774181599d3699072dd09c7beebf58dddeed586b8bff09449f710ce3eb3');
INSERT INTO sample.parts VALUES (6118960048159034437, 'c1', '\xff5fe5380d460a19d7449cd44ccafa309094b2f5b910e1a72507ffd717d39b5ef04dd36b3c6b067220f6968b988a8973e794bf801c80c22919f408fa928a1f');
INSERT INTO sample.parts VALUES (6118960048159034437, 't2', '\xff5fe5380ddf743f25dafe807eec5735a4e3608ddbc929fb7788f9c443a33b28dea9702eb196345d0329b30de95376eff42ced0cf2003ee167453f2651aa53d740004e69be6c2c466c702c6142183db4bad4d514370016');
INSERT INTO sample.parts VALUES (4861840695030998715, 'result0', '\xff5fe5380d5d5b1d95f4c9780152be51965366213284698714053c56101648772fab6652e51ddf6a5cdbd8a5f3');
INSERT INTO sample.parts VALUES (4861840695030998715, 'results', '\xff5fe5380de191eb1c62851f0029bf17fec0f76a2cc07d6d95aa1d20ce614ac1554be2e234eedf6284a602666df876e9a404b04d875d955917f927a01395bb3bb2c2d3a1c6ec53407c89e65d91dca7516c4009362f21f4e34d36d8416ab41c41793923f4');
INSERT INTO sample.parts VALUES (4861840695030998715, 'state', '\xff5fe5380d7361ec693208c0aca29f4a184b37b9165f2ae5d0ee25d6d6fab07ef5e28223455325cdc0fd2b20c1d8de565ded7402aeba21417111b77fb5c311e1ec4f37b52181febc');


INSERT INTO sample.records VALUES (7895188912980801484, 2, NULL, 1, 'meta', '0c2474ce7efd44e55b258075', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022376165633932626362346235613365646564343632633632222c2022736563726574223a202237396236366635306265653261656166646434666561616562326636323635353335373266333637623737323263633830656338323764303061396131326238222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a2066616c73652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (-338780621964355461, 10, NULL, 1, '/deleted', '2e6865986f07.3:0', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (2696583185523302670, 14, 1767226600000000, 1, '/with its own ttl', '2e6865986f07.5:0', 'timed/', NULL, '\xdc0022c090b8646232643861363538303562653064613632633063383061c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c400e1238d2d');
INSERT INTO sample.records VALUES (-2124001602123719884, 47, NULL, 2, '/deleted', 'e7ac9be49342.3:0', 'ended', NULL, '\xdc002294a764656c65746564cf0006474846204000c0c390a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400f2073bd7');
INSERT INTO sample.records VALUES (-5797339188174383632, 51, 1767226600000000, 2, '/with its own ttl', 'e7ac9be49342.5:0', 'timed/', NULL, '\xdc0022c090b8313839376334326630643734663161613039323132326562c400c4107769746820697473206f776e2074746ccf0006474846204000cf0006474846204000cf0006474846204000c0ce3b9aca0090c2c2c2c2c20001000000000000c4000000c09700c0c0c400000090019000c400c400c07a1e63');
INSERT INTO sample.records VALUES (8343902010303136152, 25, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '2e6865986f07.12:271', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8343132313730636363373564373765643965613231303365c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf000001a73fd7192e1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec4085469746c6520c3a9c4277b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317dcb447fbe');
INSERT INTO sample.records VALUES (4847441614580263765, 29, 1767225600000000, 1, '/@conversation:0123456789abcdef', '7f6e7ad913502e6865986f07.14:39', 'idle/', NULL, '\xdc0022c090b8323361383639303333626136316238623933663437323731c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c40361646400009002919700c0c0c40000009000c400c4127b22633a746f6f6c5f63616c6c73223a317d5b346b77');
INSERT INTO sample.records VALUES (-370215305058081037, 35, NULL, 1, '/evicted', 'u2e6865986f07.17:0', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391b03265363836353938366630372e303a32a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c40058c4f5a1');
INSERT INTO sample.records VALUES (-8573885107835440943, 37, NULL, 1, '/held when closed', '2e6865986f07.18:0', 'held/', NULL, '\xdc0022c090b8343561626366393235666630616137643439376139393436c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b064626231656566373334336336393862a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400a89ed2e6');
INSERT INTO sample.records VALUES (-8703211645856220590, 39, NULL, 2, 'meta', '0ac5e8f964e946802676b844', NULL, NULL, '\x7b22666f726d6174223a20332c20226f726967696e223a2022376333336439376137343531613337656632643364633461222c2022736563726574223a202234323336356561376465386462323366306163343538643464303436623834386363363637316236323730623330323131613965613337366538623834343462222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20302c2022756e646f5f6465707468223a20322c20227768656e5f66756c6c223a20226576696374222c20226d61785f746f74616c5f6279746573223a20307d2c20226861735f71756f746173223a2066616c73652c202266696c65645f666f72223a2022222c2022656e63727970746564223a20747275652c2022736572766572223a206e756c6c7d');
INSERT INTO sample.records VALUES (5941839958042688497, 72, NULL, 2, '/evicted', 'ue7ac9be49342.17:0', 'ended', NULL, '\xdc002294a765766963746564cf0006474846204000ac6d61785f73657373696f6e73c391b06537616339626534393334322e303a32a0c400c400000000c0ff90c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400bbce23ff');
INSERT INTO sample.records VALUES (2835262713071519310, 74, NULL, 2, '/held when closed', 'e7ac9be49342.18:0', 'held/', NULL, '\xdc0022c090b8383533353434393537376433336135643061656639333766c400c41068656c64207768656e20636c6f736564cf0006474846204000cf0006474846204000cf0006474846204000c0ff9193b034636162663838393532326638313966a17700c3c2c2c2c20000000000000000c4000000c09700c0c0c400000090019000c400c400d20e7551');
INSERT INTO sample.records VALUES (6118960048159034437, 62, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'e7ac9be49342.12:271', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\xdc0022c090b8306637663932343737333338643565653736393832613936c403616e6ec40dc3a900eda0bdedb880f09f9880cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20002cd010fcc990103212bc410060000000e0000001b0000001d00000000029605cf0000a9627cd5bbfe1606069294010207059402030005970201cf0006474846204000c40000009003929700c0c0c400000090970100cf0006474846204000c4002e02902ec429ff5fe5380daa2c149f617019df5de2dd560cdc4f2dace3d9a8e3151852d8b67d04ae5b43d50506af05c448ff5fe5380da7e4a60dd082a9f27624a544689742f95202266e6dd038bf718ecdc8c7f49bcc9b7ea68ae8255eba86e1fa3ad4ae7e2a7a96580473af8292c4f68a9081672f1c1abda6bfd6317b');
INSERT INTO sample.records VALUES (4861840695030998715, 66, 1767225600000000, 2, '/@conversation:0123456789abcdef', '7f6e7ad5c590e7ac9be49342.14:39', 'idle/', NULL, '\xdc0022c090b8643134623563313464643064343537373739653434643836c400c41e40636f6e766572736174696f6e3a30313233343536373839616263646566cf0006474846204000cf0006474846204000cf0006474846204000c0ff90c2c3c2c2c20001272700000000c4000000c0970100cf0006474846204000c424ff5fe5380dd8c3df471552d737673e95bb053b679b876c742092f28ecd1415c49f4faee600009002919700c0c0c40000009000c400c433ff5fe5380d5fa7616ce6046564c349261040b8569400ed6bdffd4203cb6bfb783c2d17d4ddb2811cc3a8d145ec946ab970f4cdbe3ccee8');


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


