-- Makes some calls on one namespace. _request.py describes the request and the answer, and
-- docs/formats.md the keys.
--
-- Two keys are declared. They have the hash tag of all others, so they lead to their node. While a
-- cluster moves a slot, both nodes refuse a script that declares several keys of which one is
-- missing. One never exists, so no script runs on a namespace that is partly on another node.
local meta, never, request, contents = KEYS[1], KEYS[2], cjson.decode(ARGV[1]), ARGV[2]
local prefix, call, format, NONE = string.sub(meta, 1, -#"meta" - 1), redis.call, string.format, {}
local records, counters = prefix .. "records", prefix .. "counters"

local stored_format, last_sequence = unpack(call("HMGET", meta, "format", "last_sequence"))
if not stored_format and call("EXISTS", meta) == 1 then
  return redis.error_reply("WRONGTYPE meta has no format")
elseif stored_format and not string.find(stored_format, "^[123]$") then
  return redis.error_reply("NEWERFORMAT " .. stored_format)
end
last_sequence = tonumber(last_sequence) or 0

-- This write changes nothing, but a server refuses it if it is full or takes no writes.
local refusal = redis.pcall("SET", never, "", "XX")
local is_replica = refusal and string.find(refusal.err, "READONLY")
if is_replica and (request.creates or request.needs_primary) then
  return redis.error_reply("READONLY This server is not the primary")
end

-- Redis cannot roll back, so whatever could fail is tried before a call's first write.
for _, command in ipairs(request.creates and { "HDEL", "ZADD", "ZREM", "UNLINK" } or NONE) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(command, never, never, never) then
    return redis.error_reply("NOPERM this user may not run " .. command)
  end
end
local totals = {}
for _, name in ipairs(request.counters or NONE) do
  totals[name] = tonumber(call("HGET", counters, name)) or 0
end

-- A full server allows UNLINK, and checks its memory only until a script's first write.
local function begin_writing(grows)
  if refusal and grows then
    error(refusal)
  elseif refusal then
    call("UNLINK", never)
  end
end

-- Returns a record's key, its version and what is stored. Only damage makes a version unprintable.
local function look_up(key)
  local stored = call("HGET", records, key)
  return stored and { key, string.match(stored, "^[^\n]*\n([ -~]*)") or "", stored }
end

-- Adds to the answer, so nothing may fail after it. A key of the wrong type has no parts.
local parts_read = {}
local function read_parts(c)
  for _, name in ipairs(c.read or NONE) do
    local part = redis.pcall("HGET", prefix .. "parts:" .. c.key, name)
    parts_read[#parts_read + 1] = type(part) == "string" and part
  end
end

local function put(c)
  local key, parts, old = c.key, prefix .. "parts:" .. c.key, look_up(c.key)
  if (old and old[2] or "") ~= (c.expected or "") then
    return old
  end
  local sequence = c.sequence or last_sequence + 1
  local place, time = format("%d", sequence), c.time and format("%d", c.time)
  local scores = {} -- By index. False takes the record out of it.
  for _, group in ipairs(c.old_groups or NONE) do
    scores[prefix .. "order:" .. group], scores[prefix .. "times:" .. group] = false, false
  end
  for _, group in ipairs(c.groups or NONE) do
    scores[prefix .. "order:" .. group] = place
    if time then
      scores[prefix .. "times:" .. group] = time
    end
  end
  if not (old and c.version) then
    scores[prefix .. "keys"] = c.version and "0" or false
  end

  for index in pairs(scores) do
    call("ZCARD", index)
  end
  if (c.parts or c.drop) and not c.drop_all and type(redis.pcall("HLEN", parts)) == "table" then
    return redis.error_reply("DAMAGED parts")
  end
  begin_writing(c.parts or (c.version and not old))

  last_sequence = math.max(sequence, last_sequence)
  call("HSET", meta, "format", "3", "last_sequence", format("%d", last_sequence))
  read_parts(c)
  if c.version then
    local listing = table.concat({ time or "", unpack(c.groups) }, "\t")
    local head = string.sub(contents, c.head[1], c.head[1] + c.head[2] - 1)
    call("HSET", records, key, place .. "\n" .. c.version .. "\n" .. listing .. "\n" .. head)
  else
    call("HDEL", records, key)
  end
  for index, score in pairs(scores) do
    if score then
      call("ZADD", index, score, key)
    else
      call("ZREM", index, key)
    end
  end

  if c.drop_all then
    call("UNLINK", parts) -- Frees a large hash in the background.
  end
  for _, name in ipairs(c.drop or NONE) do
    call("HDEL", parts, name)
  end
  for _, part in ipairs(c.parts or NONE) do
    local start, size, name = unpack(part)
    call("HSET", parts, name, string.sub(contents, start, start + size - 1))
  end
  for name, amount in pairs(c.changes or NONE) do
    totals[name] = totals[name] + amount
    if totals[name] == 0 then
      call("HDEL", counters, name)
    else
      call("HSET", counters, name, format("%d", totals[name]))
    end
  end
  return sequence
end

local function read(c)
  local found = {}
  if c.method == "get" then
    found = look_up(c.key)
    read_parts(found and c or NONE)
  elseif c.method == "scan" then
    local command = c.order == "newest" and "ZREVRANGEBYSCORE" or "ZRANGEBYSCORE"
    local from, to = format("(%d", c.after), c.order == "newest" and "-inf" or "+inf"
    for _, group in ipairs(c.groups) do
      local order, times = prefix .. "order:" .. group, prefix .. "times:" .. group
      local index = c.order == "earliest" and times or order
      for _, key in ipairs(call(command, index, from, to, "LIMIT", "0", format("%d", c.limit))) do
        local record = look_up(key) or { key, "", "" }
        record[4], record[5], record[6] = group, call("ZSCORE", order, key), call("ZSCORE", times, key)
        found[#found + 1] = record
      end
    end
  elseif c.method == "walk" then
    local after, limit = "(" .. c.after, format("%d", c.limit)
    for i, key in ipairs(call("ZRANGEBYLEX", prefix .. "keys", after, "+", "LIMIT", "0", limit)) do
      found[i] = look_up(key) or { key, "", "" }
    end
  elseif c.method == "counters" then
    for i, name in ipairs(c.names) do
      found[i] = tonumber(call("HGET", counters, name)) or 0
    end
  elseif c.method == "count" then
    found = math.min(call("ZCARD", prefix .. "order:" .. c.group), c.limit)
  elseif c.method == "count_times" then
    found = math.min(call("ZCOUNT", prefix .. "times:" .. c.group, c.start, c.stop - 1), c.limit)
  end
  return found
end

-- A lease is a deadline in a sorted set, since a full server may evict a key that expires.
-- The time is read with the rights to read and write, which do not cover TIME.
local function lease(c)
  local holders, clock, FAR_AHEAD = prefix .. "holders", prefix .. "clock", "1000000000000000"
  begin_writing()
  call("SET", clock, "")
  call("PEXPIREAT", clock, FAR_AHEAD)
  local now = FAR_AHEAD - call("PTTL", clock)
  call("UNLINK", clock)
  if c.method == "set_alive" then
    call("ZADD", holders, now + c.seconds * 1000, c.holder)
  end
  call("ZREMRANGEBYSCORE", holders, "-inf", now)
  return c.method == "is_alive" and call("ZSCORE", holders, c.holder)
end

local replies, counted = {}, {}
for i, c in ipairs(request.calls) do
  local has_worked, reply = pcall(c.method == "put" and put or c.holder and lease or read, c)
  replies[i] = not has_worked and { err = reply.err or reply } or reply
end
for i, name in ipairs(request.counters or NONE) do
  counted[i] = totals[name]
end
return { replies, counted, parts_read, not is_replica }
