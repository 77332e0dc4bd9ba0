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


CREATE TYPE sample.write AS (
	key text,
	expected text,
	flush boolean,
	version text,
	head text,
	group1 text,
	group2 text,
	"time" bigint,
	sequence bigint,
	read jsonb,
	drop_all boolean,
	drop text[],
	parts text[],
	contents_before integer,
	counters jsonb
);


CREATE FUNCTION sample.add_to_counter(space integer, counter text, change bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    ids bigint[];
    total bigint;
BEGIN
    SELECT array_agg(id), change + coalesce(sum(amount), 0) INTO ids, total FROM (
        SELECT id, amount FROM U&"sample".counters WHERE namespace = space AND name = counter
        FOR UPDATE SKIP LOCKED
    ) free;
    IF total <> 0 AND ids IS NULL THEN
        INSERT INTO U&"sample".counters (namespace, name, amount) VALUES (space, counter, total);
    ELSIF total <> 0 THEN
        UPDATE U&"sample".counters SET amount = total
        WHERE namespace = space AND name = counter AND id = ids[1];
        ids := ids[2:];
    END IF;
    IF cardinality(ids) > 0 THEN
        DELETE FROM U&"sample".counters
        WHERE namespace = space AND name = counter AND id = ANY(ids);
    END IF;
END $$;


CREATE FUNCTION sample.answer(space integer, c jsonb, contents bytea[]) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
BEGIN
    CASE c->>0
    WHEN 'put' THEN
        RETURN U&"sample".put(space, jsonb_populate_record(NULL::U&"sample".write, c->1), contents);
    WHEN 'get' THEN
        RETURN U&"sample".get(space, c->>1, c->2);
    WHEN 'scan' THEN
        RETURN U&"sample".reply(
            U&"sample".scan(space, c->1, c->>2, (c->>3)::bigint, (c->4)::bigint)
        );
    WHEN 'count' THEN
        RETURN U&"sample".reply(to_json(
            U&"sample".count(space, c->>1, (c->>2)::bigint, (c->>3)::bigint, (c->4)::bigint)
        ));
    WHEN 'walk' THEN
        RETURN U&"sample".reply(U&"sample".walk(space, c->>1, (c->2)::bigint));
    WHEN 'counters' THEN
        RETURN U&"sample".reply(U&"sample".read_counters(space, c->1));
    WHEN 'set_alive' THEN
        RETURN U&"sample".reply(U&"sample".set_alive(space, c->>1, (c->>2)::double precision));
    WHEN 'is_alive' THEN
        RETURN U&"sample".reply(to_json(U&"sample".is_alive(space, c->>1)));
    END CASE;
END $$;


CREATE FUNCTION sample.answer_all(space_name text, creates boolean, apart boolean, calls jsonb, contents bytea[], OUT space integer, OUT replies bytea[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    AS $$
DECLARE
    marker integer;
    reply bytea;
    room bigint := 32 * 1024 * 1024;
BEGIN
    IF pg_is_in_recovery() THEN  -- A standby's answers to reads may be stale.
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby';
    END IF;
    SELECT id, format INTO space, marker FROM U&"sample".namespaces WHERE name = space_name;
    IF creates AND NOT FOUND THEN
        INSERT INTO U&"sample".namespaces (name) VALUES (space_name) ON CONFLICT DO NOTHING;
        SELECT id, format INTO space, marker FROM U&"sample".namespaces WHERE name = space_name;
    END IF;
    IF marker > 2 THEN
        RAISE SQLSTATE 'SK001' USING MESSAGE = marker;
    END IF;

    FOR i IN 1 .. jsonb_array_length(calls) LOOP
        IF apart THEN
            BEGIN
                reply := U&"sample".answer(space, calls->(i - 1), contents);
            EXCEPTION WHEN lock_not_available THEN
                reply := NULL;
            END;
        ELSE
            reply := U&"sample".answer(space, calls->(i - 1), contents);
        END IF;
        replies[i] := reply;
        room := room - coalesce(length(reply), 0);
        EXIT WHEN room < 0;  -- The client sends the other calls again.
    END LOOP;
END $$;


CREATE SEQUENCE sample.numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


CREATE FUNCTION sample.next_number() RETURNS bigint
    LANGUAGE sql
    RETURN nextval('sample.numbers'::regclass);


SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE sample.records (
    id bigint DEFAULT sample.next_number() NOT NULL,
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


CREATE FUNCTION sample.count(space integer, wanted text, start bigint, stop bigint, most bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF start IS NULL THEN
        RETURN count(*) FROM (
            SELECT FROM U&"sample".members WHERE namespace = space AND group_name = wanted
            ORDER BY sequence LIMIT most
        ) counted;
    END IF;
    RETURN count(*) FROM (
        SELECT FROM U&"sample".members
        WHERE namespace = space AND group_name = wanted AND time >= start AND time < stop
        ORDER BY time LIMIT most
    ) counted;
END $$;


CREATE FUNCTION sample.counters_after_commit(space integer, names text[], OUT totals bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
DECLARE
    counter text;
    total bigint;
BEGIN
    FOREACH counter IN ARRAY names LOOP
        SELECT sum(amount) INTO total FROM U&"sample".counters
        WHERE namespace = space AND name = counter;
        -- Racing writers can leave rows that cancel out. They take turns at removing these, since
        -- each might otherwise skip the row that the other has locked.
        IF total = 0 THEN
            PERFORM set_config('synchronous_commit', 'off', true);
            PERFORM pg_advisory_xact_lock(hashtext('sessionkit counters'), space);
            PERFORM U&"sample".add_to_counter(space, counter, 0);
        END IF;
        totals := array_append(totals, total);
    END LOOP;
EXCEPTION WHEN OTHERS THEN
    RAISE SQLSTATE 'SK002' USING MESSAGE = SQLERRM;  -- Not a refusal: the writes are done.
END $$;


CREATE FUNCTION sample.get(space integer, wanted text, names jsonb) RETURNS bytea
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    stored U&"sample".records;
BEGIN
    SELECT * INTO stored FROM U&"sample".records WHERE namespace = space AND key = wanted;
    IF NOT FOUND THEN
        RETURN U&"sample".reply(NULL);
    END IF;
    RETURN U&"sample".reply(U&"sample".as_json(stored), U&"sample".read_parts(stored.id, names));
END $$;


CREATE FUNCTION sample.is_alive(space integer, holder text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM U&"sample".holders
        WHERE namespace = space AND name = holder AND alive_until > clock_timestamp()
    );
END $$;


CREATE FUNCTION sample.put(space integer, w sample.write, contents bytea[]) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE
    record_id bigint;
    number bigint := coalesce(w.sequence, U&"sample".next_number());
    old_parts bytea[];
    part text;
BEGIN
    IF w.expected IS NOT NULL AND w.version IS NOT NULL THEN
        UPDATE U&"sample".records
        SET version = w.version, head = decode(w.head, 'hex'),
            group1 = w.group1, group2 = w.group2, time = w.time, sequence = number
        WHERE namespace = space AND key = w.key AND version = w.expected
        RETURNING id INTO record_id;
    ELSIF w.version IS NOT NULL THEN
        INSERT INTO U&"sample".records
            (namespace, key, version, head, group1, group2, time, sequence)
        VALUES (space, w.key, w.version, decode(w.head, 'hex'), w.group1, w.group2, w.time, number)
        ON CONFLICT DO NOTHING
        RETURNING id INTO record_id;
    ELSIF w.expected IS NOT NULL THEN
        DELETE FROM U&"sample".records
        WHERE namespace = space AND key = w.key AND version = w.expected
        RETURNING id INTO record_id;
    ELSE
        PERFORM WHERE NOT EXISTS (
            SELECT FROM U&"sample".records WHERE namespace = space AND key = w.key
        );
    END IF;
    IF NOT FOUND THEN
        RETURN U&"sample".refuse(space, w);
    END IF;

    -- The lock on the record's row covers its parts.
    old_parts := U&"sample".read_parts(record_id, w.read);
    IF w.drop_all THEN
        DELETE FROM U&"sample".parts WHERE record = record_id;
    ELSIF w.drop IS NOT NULL THEN
        FOREACH part IN ARRAY w.drop LOOP
            DELETE FROM U&"sample".parts WHERE record = record_id AND name = part;
        END LOOP;
    END IF;
    FOR i IN 1 .. coalesce(cardinality(w.parts), 0) LOOP
        INSERT INTO U&"sample".parts VALUES (record_id, w.parts[i], contents[w.contents_before + i])
        ON CONFLICT (record, name) DO UPDATE SET content = excluded.content;
    END LOOP;
    IF w.counters IS NOT NULL THEN
        PERFORM U&"sample".add_to_counter(space, key, value::bigint) FROM jsonb_each(w.counters);
    END IF;
    RETURN U&"sample".reply(json_build_array(true, number), old_parts);
END $$;


CREATE FUNCTION sample.read_counters(space integer, names jsonb) RETURNS json
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN json_object_agg(
        wanted,
        (SELECT sum(amount) FROM U&"sample".counters WHERE namespace = space AND name = wanted)
    ) FROM jsonb_array_elements_text(names) wanted;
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


CREATE FUNCTION sample.refuse(space integer, w sample.write) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE
    stored U&"sample".records;
BEGIN
    SELECT * INTO stored FROM U&"sample".records WHERE namespace = space AND key = w.key;
    IF stored.version IS NOT DISTINCT FROM w.expected THEN
        RAISE lock_not_available USING MESSAGE = 'the record came and went during the write';
    END IF;
    IF w.flush THEN
        -- This may be the second copy of a write whose first is visible here and not yet on the
        -- standby. A row lock is logged, which makes our commit wait for all that was before it.
        PERFORM FROM U&"sample".namespaces WHERE id = space FOR KEY SHARE;
    END IF;
    IF stored.key IS NULL THEN
        RETURN U&"sample".reply('[false, null]');
    END IF;
    RETURN U&"sample".reply(json_build_array(false, U&"sample".as_json(stored)));
END $$;


CREATE FUNCTION sample.reply(value json, parts bytea[] DEFAULT NULL::bytea[]) RETURNS bytea
    LANGUAGE sql STABLE
    AS $$
    SELECT array_send(array_prepend(convert_to(coalesce(value::text, 'null'), 'UTF8'), parts))
$$;


CREATE PROCEDURE sample.run_calls(IN space_name text, IN creates boolean, IN flush boolean, IN apart boolean, IN lock_timeout text, IN calls jsonb, IN contents bytea[], IN counter_names text[], INOUT replies bytea[] DEFAULT NULL::bytea[], INOUT totals bigint[] DEFAULT NULL::bigint[])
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
    setting := set_config('lock_timeout', lock_timeout, true);
    IF flush THEN
        -- Only a warning tells the client that the wait for a standby was cut short.
        setting := set_config('client_min_messages', 'warning', true);
    ELSE
        setting := set_config('synchronous_commit', 'off', true);
    END IF;

    answered := U&"sample".answer_all(space_name, creates, apart, calls, contents);
    replies := answered.replies;
    COMMIT AND CHAIN;

    -- Read only now, so that the last of several racing writers sees them all.
    IF counter_names IS NOT NULL THEN
        totals := U&"sample".counters_after_commit(answered.space, counter_names);
        COMMIT;
    END IF;
END $$;


CREATE FUNCTION sample.scan(space integer, names jsonb, first text, after bigint, most bigint) RETURNS json
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    CASE first
    WHEN 'oldest' THEN
        RETURN to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, sequence FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted AND sequence > coalesce(after, 0)
                ORDER BY sequence LIMIT most
            ) page ORDER BY sequence LIMIT most
        ));
    WHEN 'newest' THEN
        RETURN to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, sequence FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted
                    AND sequence < coalesce(after, 9223372036854775807)
                ORDER BY sequence DESC LIMIT most
            ) page ORDER BY sequence DESC LIMIT most
        ));
    WHEN 'earliest' THEN
        RETURN to_json(ARRAY(
            SELECT U&"sample".as_json(record)
            FROM jsonb_array_elements_text(names) wanted, LATERAL (
                SELECT record, time FROM U&"sample".members
                WHERE namespace = space AND group_name = wanted AND time IS NOT NULL
                ORDER BY time LIMIT most
            ) page ORDER BY time LIMIT most
        ));
    END CASE;
END $$;


CREATE FUNCTION sample.set_alive(space integer, holder text, seconds double precision) RETURNS json
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF seconds IS NULL THEN
        DELETE FROM U&"sample".holders WHERE namespace = space AND name = holder;
        RETURN NULL;
    END IF;
    INSERT INTO U&"sample".holders
    VALUES (space, holder, clock_timestamp() + make_interval(secs => seconds))
    ON CONFLICT (namespace, name) DO UPDATE SET alive_until = excluded.alive_until;
    DELETE FROM U&"sample".holders WHERE namespace = space AND name = ANY(ARRAY(
        SELECT name FROM U&"sample".holders
        WHERE namespace = space AND alive_until < clock_timestamp()
        FOR UPDATE SKIP LOCKED
    ));
    RETURN NULL;
END $$;


CREATE FUNCTION sample.walk(space integer, after text, most bigint) RETURNS json
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN to_json(ARRAY(
        SELECT U&"sample".as_json(r) FROM U&"sample".records r
        WHERE namespace = space AND key > after
        ORDER BY key LIMIT most
    ));
END $$;


CREATE TABLE sample.counters (
    id bigint DEFAULT sample.next_number() NOT NULL,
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
    format integer DEFAULT 2 NOT NULL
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


INSERT INTO sample.counters VALUES (15, 1, 1, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (23, 1, 1, 'evicted');
INSERT INTO sample.counters VALUES (22, 2, 1, 'ended');
INSERT INTO sample.counters VALUES (26, 1, 1, 'deleted');
INSERT INTO sample.counters VALUES (5, 4, 1, 'sessions');
INSERT INTO sample.counters VALUES (6, 3, 1, 'sessions/');
INSERT INTO sample.counters VALUES (43, 1, 2, 'sessions/49915e0d7d4b402e3017d010bc1c0e83');
INSERT INTO sample.counters VALUES (51, 1, 2, 'evicted');
INSERT INTO sample.counters VALUES (50, 2, 2, 'ended');
INSERT INTO sample.counters VALUES (54, 1, 2, 'deleted');
INSERT INTO sample.counters VALUES (33, 4, 2, 'sessions');
INSERT INTO sample.counters VALUES (34, 3, 2, 'sessions/');


INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (1, 'sample%20plain', 2);
INSERT INTO sample.namespaces OVERRIDING SYSTEM VALUE VALUES (2, 'sample%20encrypted', 2);


INSERT INTO sample.parts VALUES (10, 't0', '\x010040204648470600000000000000000001000000000000007161');
INSERT INTO sample.parts VALUES (10, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b7d7d');
INSERT INTO sample.parts VALUES (14, 't1', '\x0100402046484706000600000000000000010000000000000071c3a900eda0bdedb880f09f9880');
INSERT INTO sample.parts VALUES (14, 'p1', '\x61613036663262623332656562653630776f72642d626c6f62');
INSERT INTO sample.parts VALUES (14, 'p2', '\x64613665303636666564663235636339776f72642d646f63756d656e74');
INSERT INTO sample.parts VALUES (14, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b22776f72642d6669656c64223a5b22776f72642d76616c7565222c22323032362d30312d3032222c22312e3130225d7d2c227479706573223a7b22696e223a7b22776f72642d6669656c64223a7b22696e223a7b2231223a7b2274797065223a2264617465227d2c2232223a7b2274797065223a22446563696d616c227d7d7d7d7d7d');
INSERT INTO sample.parts VALUES (14, 'p3', '\x7b22626c6f6273223a7b222e2e2f776f72642d6e616d652e747874223a5b2261613036663262623332656562653630222c392c5b5b312c325d5d5d2c22656d707479223a5b2232623639646130646330303737626236222c302c5b5d5d7d2c22646f63756d656e7473223a7b226e6f746573223a5b2264613665303636666564663235636339222c31332c5b5b322c335d5d5d7d7d');
INSERT INTO sample.parts VALUES (14, 'c0', '\x01004020464847060000000000000000000900000000000000776f72642d746f6f6c776f72642d73756d6d617279');
INSERT INTO sample.parts VALUES (14, 'c1', '\x000040204648470600000000000000000005000000000000007175696574');
INSERT INTO sample.parts VALUES (14, 't2', '\x0100402046484706000c000000000000000d00000000000000776f72642d7175657374696f6e776f72642d616e737765720d0ae280a8');
INSERT INTO sample.parts VALUES (20, 'results', '\x5b5b223133323337653865323064316434373365646262326464653239613966653965222c20313736373232353630303030303030302c2022726573756c7430225d5d');
INSERT INTO sample.parts VALUES (20, 'result0', '\x7b2276616c7565223a20317d');
INSERT INTO sample.parts VALUES (20, 'state', '\x7b2276657273696f6e223a302c227374617465223a7b226974656d73223a5b22746561225d7d7d');
INSERT INTO sample.parts VALUES (38, 't0', '\xff5fe5380d20669d05779e6e3869248e634472222b83bac2b567b52789747e120dbbcca974ecf73ba8103ffd5562b869048e2e2bab8f0c8ce20906ec');
INSERT INTO sample.parts VALUES (38, 'state', '\xff5fe5380d5da875c182bab68b6e30d83173182f8a77165951b4d143080499a69b33542711067bffbb4845eb25bcd1990bf8d01a536f626fce');
INSERT INTO sample.parts VALUES (42, 't1', '\xff5fe5380da88446ba5538c6ea46fc00b781386ad75e346be6c4fe2eda58dae260e28dec283802f4e1ff67fb63ec00022c8200d99563f939d40cd9de4b19f9cce430f9b00894fa08');
INSERT INTO sample.parts VALUES (42, 'p1', '\xff5fe5380df0086ffe6c60eb168c9af6a29e876ec599b7959ca08393453a6f643ffcfe2a8355fd2aaf52a5293eeffe66a804d615c63d08ea722f');
INSERT INTO sample.parts VALUES (42, 'p2', '\xff5fe5380db51cb66f1cca4d0edcc6f7d1090a26814db7f7512143d62a5cb25a17b8f39294d1b43731c55a751e6098a91cc5d008910be05610a91914ad02');
INSERT INTO sample.parts VALUES (42, 'state', '\xff5fe5380dfa549398dfdca4ef54b7e9ac1c77f89b44e9bf279c57b36f64812449547337cf6a3657362b9d8d6944a20ee739870c0a25928fd8c39a5c5fcd9f5cfbf6802a74ed017ce7882c3e6ac0252d40881b2c44aad9a4eda8e844f4830c42142aa22a952b8e5079407f6c0e78fecd20eac9e7596e00566a4fe8b5b650be71ee3f8010da486d548acd64f791b841ae81e10ced1d35f631b336318d8d88f580838358d3366c4ad1309c9a797db85ad98e356f2bce7654a4dabc');
INSERT INTO sample.parts VALUES (42, 'p3', '\xff5fe5380dcd1967057828c55f528a74ab7db7a5a86582e089591390ef4f9b3cb5954d24f287f54bc04d4218a72a3583ec54959b230a76cfad00f70e9ba782ff06928215be53a5b6fd53d5a50b5c1434726f987b7f93df9d78f2f0c0f632376603bf7a3807686494ee75a897f3c8c6112e5bdcc60d038aa4469e8bb183cb390a2e6408ced561c28656f71fff527891ec24c982b0c66cafb50b54538ff2733f82285e1757b4c09145b82bff2407d36d3c8a34935bb686');
INSERT INTO sample.parts VALUES (42, 'c0', '\xff5fe5380d15dd91929c11a1d1edefb8249ea772fb4bd43183e341947a042328a7bdc52e7572321ba1a976559c598af302528e23e36a2aa5ce1a919750273d0c4629ac2061994e213e5dab6956e052');
INSERT INTO sample.parts VALUES (42, 'c1', '\xff5fe5380df18d098be25f042c7f2a2c712a87e143800f422b0277a4916030a87db7f58182b8e52cded5d757246eacae60bbaa5a61aa67f87fadf3ac34ca02');
INSERT INTO sample.parts VALUES (42, 't2', '\xff5fe5380d845a595a08bc0b9afceddb7990ad785541c6776270bc59b7abf60252428e0164d40e65a2f0b1fce5a50d0114fce0954a556dbd6d3ea5da6c9bb0999d49f485e2b95266ed3906d859b142507ad6dfa8adf4f7');
INSERT INTO sample.parts VALUES (48, 'results', '\xff5fe5380dfbf129817a927dc2c13027f7580ba7680caed475a578984b9128ac2bad5e2752b4601dc7a3e4a121453dbaa8b0fd43b099f2ab1f8e40699493e3d3f6a1652ec77e6399848570749ad8ee737b7f95f3c8b5ea1d13b1c19914a6a51f152454d9');
INSERT INTO sample.parts VALUES (48, 'result0', '\xff5fe5380d24c2513b28d56abd4d63a5eb73f85a648befd02e4317c3b981d0b2c23127b3dce6af1ade40531912');
INSERT INTO sample.parts VALUES (48, 'state', '\xff5fe5380d7aef81c0b132e6b2277c93550808da786daa0158fba8afe82cece4546a7a7e02ff6c29b7ac79fe02390f7cd6eb01f9c6cd058508154cd4a929a05797b75aad3f7d464f');


INSERT INTO sample.records VALUES (2, 1, NULL, 1, 'meta', 'b0027af82e57a45ed6c45de4', NULL, NULL, '\x7b226f726967696e223a2022376366313562623365633366613533613364633061326230222c2022736563726574223a202265626235323761663133346262383532383230383932626431393762323331616566363830363437306634333061663834303939336233356662643038333761222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20307d2c202266696c696e67223a2022222c2022656e63727970746564223a2066616c73657d');
INSERT INTO sample.records VALUES (10, 12, 1767226600000000, 1, '/with its own ttl', 'bb0023e27a3ct4', 'timed', NULL, '\x000000010000402046484706000040204648470600004020464847060000ca9a3b00000000000000000000000001000000000000000000000000000000010000000000000000000000000000000200000000000000000000000000000000000000000000000000000000000000346132336235396531346237356131386333303862366662ffff7769746820697473206f776e2074746cffffffff3d90c95a');
INSERT INTO sample.records VALUES (14, 18, 1767225600000000, 1, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', 'bb0023e27a3ct10', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\x0000000100004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000001000000000000000100000000000000030000000000000000000000000000002700000000000000000000000000000002000000000000000000000000000000366638663032326636393237373730306136613134653533ff616e6effc3a900eda0bdedb880f09f9880ffffff33203236383634383630363832383335352034ff7b22633a776f72642d636f756e746572223a312e352c22613a776f72642d616c657274223a317d4914c7b9');
INSERT INTO sample.records VALUES (4, 21, NULL, 1, '/evicted', 'bb0023e27a3cu12', 'ended', NULL, '\x0200010000000000000000000000000000000000000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000ffffffff6262303032336532376133637430ffffa7e67cd9');
INSERT INTO sample.records VALUES (20, 24, 1767225600000000, 1, '/@conversation:0123456789abcdef', 'bb0023e27a3cw13', 'idle', NULL, '\x0000000100004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000001000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000666265373138396362663537623431653563666238323834ffff40636f6e766572736174696f6e3a30313233343536373839616263646566ffffffff7b22633a746f6f6c5f63616c6c73223a317d5042b3eb');
INSERT INTO sample.records VALUES (8, 25, NULL, 1, '/deleted', 'bb0023e27a3ct15', 'ended', NULL, '\x0300010000000000000000000000000000000000000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000ffffffffffff64632834');
INSERT INTO sample.records VALUES (28, 27, NULL, 1, '/held when closed', 'bb0023e27a3ct16', 'held', NULL, '\x0000010000004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000616434353738373362613435316435343764303761396139ffff68656c64207768656e20636c6f736564ff656664633733646330313065336338323a77ffffff181e3654');
INSERT INTO sample.records VALUES (30, 29, NULL, 2, 'meta', 'b3065d9bd496ab5fe049819a', NULL, NULL, '\x7b226f726967696e223a2022386337376563346433616462363663353437383136383935222c2022736563726574223a202239623733366139653835333636616262303538343138373631336435363333363830336136653361366631336362383365653032666535623339353634613632222c2022736861726473223a20312c2022626f756e6473223a207b226d61785f73657373696f6e73223a20342c20226d61785f7475726e735f7065725f73657373696f6e223a20322c202274746c223a203130303030303030302c20226d61785f73657373696f6e735f7065725f6f776e6572223a203130302c20226d61785f6368616e676573223a203130302c20226d61785f686973746f72795f6368617273223a20343030303030302c20226d61785f73746174655f6279746573223a20343139343330342c20226d61785f626c6f625f6279746573223a203236383433353435362c20226d61785f616765223a20307d2c202266696c696e67223a2022222c2022656e63727970746564223a20747275657d');
INSERT INTO sample.records VALUES (38, 40, 1767226600000000, 2, '/with its own ttl', '9ce175ffe449t4', 'timed', NULL, '\x000000010000402046484706000040204648470600004020464847060000ca9a3b00000000000000000000000001000000000000000000000000000000010000000000000000000000000000000200000000000000000000000000000000000000000000000000000000000000346562343237653036343964303765306637356433303838ffff7769746820697473206f776e2074746cffffffffeebe50ab');
INSERT INTO sample.records VALUES (42, 46, 1767225600000000, 2, '49915e0d7d4b402e3017d010bc1c0e83/#5f67a6bca1067336870940fae898d28f', '9ce175ffe449t10', 'idle', 'idle/49915e0d7d4b402e3017d010bc1c0e83', '\x0000000100004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000001000000000000000100000000000000030000000000000000000000000000002700000000000000000000000000000002000000000000000000000000000000666439663736303338636235396336663135636635313161ff616e6effc3a900eda0bdedb880f09f9880ffffff33203131323430323136373839373632332034ffff5fe5380d5158b72de0fa6506c74f2afb8668ec58bf89510a98652db1be9e1dac4ae586941fbafacce26391b6bcdf26bdedc945ea1d3da7d31ab778f2312952675bc430fc9cd4100df9e28a');
INSERT INTO sample.records VALUES (32, 49, NULL, 2, '/evicted', '9ce175ffe449u12', 'ended', NULL, '\x0200010000000000000000000000000000000000000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000ffffffff3963653137356666653434397430ffffb061ec31');
INSERT INTO sample.records VALUES (48, 52, 1767225600000000, 2, '/@conversation:0123456789abcdef', '9ce175ffe449w13', 'idle', NULL, '\x0000000100004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000001000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000636135316236666631626364323837643933363161376361ffff40636f6e766572736174696f6e3a30313233343536373839616263646566ffffffffff5fe5380d806e06b971107acef8d1aa9d8cfc36e7ae4f7e287d851fb1ddb395f5139c6da209c572c1100de2cbddd81c456b775ec9512c');
INSERT INTO sample.records VALUES (36, 53, NULL, 2, '/deleted', '9ce175ffe449t15', 'ended', NULL, '\x0300010000000000000000000000000000000000000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000ffffffffffff64632834');
INSERT INTO sample.records VALUES (56, 55, NULL, 2, '/held when closed', '9ce175ffe449t16', 'held', NULL, '\x0000010000004020464847060000402046484706000040204648470600ffffffffffffffff000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000623639306235623561373534356334333532336462396461ffff68656c64207768656e20636c6f736564ff626330663263663237623939333464633a77ffffff4a6b2cab');


SELECT pg_catalog.setval('sample.namespaces_id_seq', 2, true);


SELECT pg_catalog.setval('sample.numbers', 56, true);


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


