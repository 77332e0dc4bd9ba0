-- Every call of the backend. ARGV[1] is the request, as JSON. docs/formats.md describes the keys.
-- It is one script, so that a server which lacks it skips a whole pipeline, and keeps its order.
local request = cjson.decode(ARGV[1])
local meta, records, keys, counters = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- This key never exists. While a cluster moves a slot, it refuses a script that declares a missing
-- key, so no script ever runs on a namespace that is partly on another node.
local never = KEYS[5]
local OWN = 6 -- Where the keys of the particular call begin.
local call, format = redis.call, string.format
local calls = {}

local stored_format, last_sequence = unpack(call("HMGET", meta, "format", "last_sequence"))
if not stored_format and call("EXISTS", meta) == 1 then
  return redis.error_reply("WRONGTYPE meta has no format")
elseif stored_format and not string.match(stored_format, "^[123]$") then
  return redis.error_reply("NEWERFORMAT " .. stored_format)
end

-- A replica refuses this write, which changes nothing. A full server allows it, and then lets the
-- script finish, since Redis checks its memory only until a script's first write.
local function begin_writing()
  call("UNLINK", never)
end

-- Appends the parts that the request reads. A key of the wrong type has none.
local function with_parts(reply)
  for i, name in ipairs(request.read) do
    local part = redis.pcall("HGET", KEYS[OWN], name)
    reply[i + 1] = type(part) == "string" and part
  end
  return reply
end

local function counter(name)
  return tonumber(call("HGET", counters, name)) or 0
end

function calls.get()
  return with_parts({ call("HGET", records, request.key) })
end

-- Returns what is stored if that has another version, and otherwise a line with the sequence number
-- and the counters, followed by the parts that were read.
function calls.put()
  local key, parts, expected, entry = request.key, KEYS[OWN], ARGV[2], ARGV[3]
  local stored = call("HGET", records, key)
  if (stored and string.match(stored, "^[^\n]*\n([^\n]*)") or "") ~= expected then
    begin_writing() -- What a replica has may be out of date.
    return stored
  end

  -- Redis cannot roll back, so whatever could fail is tried before the first write.
  for _, command in ipairs({ "HSET", "HDEL", "ZADD", "ZREM", "UNLINK" }) do
    if redis.acl_check_cmd and not redis.acl_check_cmd(command, never, never, never) then
      return redis.error_reply("NOPERM this user may not run " .. command)
    end
  end
  for i = OWN + 1, #KEYS do
    call("ZCARD", KEYS[i])
  end
  if not stored or entry == "" then
    call("ZCARD", keys)
  end
  local changes_parts = #request.parts + #request.drop > 0 and not request.drop_all
  if changes_parts and type(redis.pcall("HLEN", parts)) == "table" then
    return redis.error_reply("DAMAGED parts")
  end

  last_sequence = tonumber(last_sequence) or 0
  local sequence = request.sequence == 0 and last_sequence + 1 or request.sequence
  local numbers = { format("%d", sequence) }
  for i, name in ipairs(request.counters) do
    numbers[i + 1] = format("%d", counter(name) + request.amounts[i])
  end
  local reply = with_parts({ table.concat(numbers, " ") })

  local grows = #request.parts > 0 or (entry ~= "" and not stored)
  if not grows then
    begin_writing()
  end
  last_sequence = format("%d", math.max(sequence, last_sequence))
  call("HSET", meta, "format", "3", "last_sequence", last_sequence)

  if entry == "" then
    call("HDEL", records, key)
    call("ZREM", keys, key)
  elseif call("HSET", records, key, numbers[1] .. entry) == 1 then
    call("ZADD", keys, "0", key)
  end
  for i, score in ipairs(request.scores) do
    if score == "none" then
      call("ZREM", KEYS[OWN + i], key)
    else
      call("ZADD", KEYS[OWN + i], score == "sequence" and numbers[1] or score, key)
    end
  end

  if request.drop_all then
    call("UNLINK", parts) -- Frees a large hash in the background.
  end
  for _, name in ipairs(request.drop) do
    call("HDEL", parts, name)
  end
  for i, name in ipairs(request.parts) do
    call("HSET", parts, name, ARGV[3 + i])
  end

  for i, name in ipairs(request.counters) do
    if request.amounts[i] ~= 0 and numbers[i + 1] == "0" then
      call("HDEL", counters, name)
    elseif request.amounts[i] ~= 0 then
      call("HSET", counters, name, numbers[i + 1])
    end
  end
  return reply
end

-- Returns a list for each group, with the key, sequence number, time and record of its entries in
-- a range. Each group is given by two keys: its index by sequence, and its index by time.
function calls.scan()
  local reply = {}
  for i = OWN, #KEYS, 2 do
    local order, times = KEYS[i], KEYS[i + 1]
    local command, from, to = unpack(request.span)
    local lines = call(command, request.by_time and times or order, from, to, "LIMIT", "0", ARGV[2])
    for n, key in ipairs(lines) do
      local sequence, time = call("ZSCORE", order, key) or "0", call("ZSCORE", times, key) or ""
      lines[n] = table.concat({ key, sequence, time, call("HGET", records, key) or "" }, "\n")
    end
    reply[#reply + 1] = lines
  end
  return reply
end

function calls.count()
  return call("ZCOUNT", KEYS[OWN], unpack(request.span))
end

function calls.counters()
  local values = {}
  for i, name in ipairs(request.names) do
    values[i] = counter(name)
  end
  return values
end

function calls.has_format_1()
  return call("HEXISTS", meta, "origin")
end

-- Sets a holder's lease if the request has one, and says whether the holder is alive. A lease is a
-- deadline in a sorted set, since a full server may evict a key that expires.
function calls.lease()
  local holders, clock, FAR_AHEAD = KEYS[OWN], KEYS[OWN + 1], "1000000000000000"
  begin_writing()
  -- This reads the server's clock with the rights to read and write, which do not cover TIME.
  call("SET", clock, "")
  call("PEXPIREAT", clock, FAR_AHEAD)
  local now = FAR_AHEAD - call("PTTL", clock)
  call("UNLINK", clock)
  if request.milliseconds ~= cjson.null then
    call("ZADD", holders, now + request.milliseconds, request.holder)
  end
  call("ZREMRANGEBYSCORE", holders, "-inf", now)
  return call("ZSCORE", holders, request.holder)
end

-- A primary that has become a replica must not go on answering reads. A put finds out by itself.
if request.call ~= "put" and ARGV[#ARGV] ~= "any role" then
  local reply = redis.pcall("UNLINK", never)
  if type(reply) == "table" and string.find(reply.err, "READONLY") then
    return redis.error_reply("READONLY This server is not the primary")
  end
end
return calls[request.call]()
