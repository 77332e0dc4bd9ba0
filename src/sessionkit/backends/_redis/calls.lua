-- Makes some calls on one namespace. _request.py describes the request and the answer, and
-- docs/formats.md the keys.
local request, contents = cjson.decode(ARGV[1]), ARGV[2]
local prefix, call, format = request.prefix, redis.call, string.format
local meta, records, keys = prefix .. "meta", prefix .. "records", prefix .. "keys"
local counters, holders = prefix .. "counters", prefix .. "holders"
-- This key never exists. While a cluster moves a slot, it refuses a script that declares a missing
-- key, so no script ever runs on a namespace that is partly on another node.
local never = prefix .. "never"
local methods, totals, NONE = {}, {}, {}

local stored_format, last_sequence = unpack(call("HMGET", meta, "format", "last_sequence"))
if not stored_format and call("EXISTS", meta) == 1 then
  return redis.error_reply("WRONGTYPE meta has no format")
elseif stored_format and not string.match(stored_format, "^[123]$") then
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
for _, command in ipairs(request.creates and { "HSET", "HDEL", "ZADD", "ZREM", "UNLINK" } or NONE) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(command, never, never, never) then
    return redis.error_reply("NOPERM this user may not run " .. command)
  end
end

-- A full server allows UNLINK, and checks its memory only until a script's first write.
local function begin_writing(grows)
  if refusal and grows then
    error(refusal)
  elseif refusal then
    call("UNLINK", never)
  end
end

local function content(place)
  return string.sub(contents, place[1], place[1] + place[2] - 1)
end

local function counter(name)
  totals[name] = totals[name] or tonumber(call("HGET", counters, name)) or 0
  return totals[name]
end

-- Returns a record's key, its version and what is stored. Only damage makes a version unprintable.
local function look_up(key)
  local stored = call("HGET", records, key)
  local version = stored and string.match(stored, "^[^\n]*\n([ -~]*)") or ""
  return stored and { key, version, stored }
end

-- A key of the wrong type has no parts.
local function read_parts(c)
  local parts = {}
  for i, name in ipairs(c.read or NONE) do
    local part = redis.pcall("HGET", prefix .. "parts:" .. c.key, name)
    parts[i] = type(part) == "string" and part
  end
  return parts
end

function methods.get(c)
  local found = look_up(c.key)
  return found, found and read_parts(c)
end

function methods.put(c)
  local key, parts, old = c.key, prefix .. "parts:" .. c.key, look_up(c.key)
  if (old and old[2] or "") ~= (c.expected or "") then
    return old
  end
  local sequence = c.sequence or last_sequence + 1
  local scores = {} -- By index. False takes the record out of it.
  for _, group in ipairs(c.old_groups or NONE) do
    scores["order:" .. group], scores["times:" .. group] = false, false
  end
  for _, group in ipairs(c.groups or NONE) do
    scores["order:" .. group], scores["times:" .. group] = sequence, c.time or false
  end

  for index in pairs(scores) do
    call("ZCARD", prefix .. index)
  end
  if not (old and c.version) then
    call("ZCARD", keys)
  end
  local stores_parts = c.version and #c.parts > 0
  if (stores_parts or c.drop) and not c.drop_all and type(redis.pcall("HLEN", parts)) == "table" then
    return redis.error_reply("DAMAGED parts")
  end
  local read = read_parts(c)
  begin_writing(stores_parts or (c.version and not old))

  last_sequence = math.max(sequence, last_sequence)
  call("HSET", meta, "format", "3", "last_sequence", format("%d", last_sequence))
  if c.version then
    local listing = table.concat({ c.time and format("%d", c.time) or "", unpack(c.groups) }, "\t")
    local stored = format("%d\n%s\n%s\n", sequence, c.version, listing) .. content(c.head)
    if call("HSET", records, key, stored) == 1 then
      call("ZADD", keys, "0", key)
    end
  else
    call("HDEL", records, key)
    call("ZREM", keys, key)
  end
  for index, score in pairs(scores) do
    if score then
      call("ZADD", prefix .. index, format("%d", score), key)
    else
      call("ZREM", prefix .. index, key)
    end
  end

  if c.drop_all then
    call("UNLINK", parts) -- Frees a large hash in the background.
  end
  for _, name in ipairs(c.drop or NONE) do
    call("HDEL", parts, name)
  end
  for _, part in ipairs(c.parts or NONE) do
    call("HSET", parts, part[3], content(part))
  end
  for name, amount in pairs(c.changes or NONE) do
    totals[name] = totals[name] + amount
    if totals[name] == 0 then
      call("HDEL", counters, name)
    else
      call("HSET", counters, name, format("%d", totals[name]))
    end
  end
  return sequence, read
end

function methods.scan(c)
  local command = c.order == "newest" and "ZREVRANGEBYSCORE" or "ZRANGEBYSCORE"
  local from, to = format("(%d", c.after), c.order == "newest" and "-inf" or "+inf"
  local found = {}
  for _, group in ipairs(c.groups) do
    local order, times = prefix .. "order:" .. group, prefix .. "times:" .. group
    local index = c.order == "earliest" and times or order
    for _, key in ipairs(call(command, index, from, to, "LIMIT", "0", format("%d", c.limit))) do
      local record = look_up(key) or { key, "", "" }
      record[4], record[5], record[6] = group, call("ZSCORE", order, key), call("ZSCORE", times, key)
      found[#found + 1] = record
    end
  end
  return found
end

function methods.count(c)
  return math.min(call("ZCARD", prefix .. "order:" .. c.groups[1]), c.limit)
end

function methods.count_times(c)
  return math.min(call("ZCOUNT", prefix .. "times:" .. c.groups[1], c.start, c.stop - 1), c.limit)
end

function methods.walk(c)
  local found = call("ZRANGEBYLEX", keys, "(" .. c.after, "+", "LIMIT", "0", format("%d", c.limit))
  for i, key in ipairs(found) do
    found[i] = look_up(key) or { key, "", "" }
  end
  return found
end

function methods.counters(c)
  local values = {}
  for i, name in ipairs(c.names) do
    values[i] = counter(name)
  end
  return values
end

-- A lease is a deadline in a sorted set, since a full server may evict a key that expires.
-- Returns the server's time, read with the rights to read and write, which do not cover TIME.
local function end_old_leases()
  local clock, FAR_AHEAD = prefix .. "clock", "1000000000000000"
  begin_writing()
  call("SET", clock, "")
  call("PEXPIREAT", clock, FAR_AHEAD)
  local now = FAR_AHEAD - call("PTTL", clock)
  call("UNLINK", clock)
  call("ZREMRANGEBYSCORE", holders, "-inf", now)
  return now
end

function methods.set_alive(c)
  call("ZADD", holders, end_old_leases() + (c.alive and request.lease * 1000 or 0), c.holder)
  end_old_leases()
end

function methods.is_alive(c)
  end_old_leases()
  return call("ZSCORE", holders, c.holder)
end

local counted = { names = request.counters }
methods.counters(counted) -- This fills `totals`, or fails before anything is written.
local replies, parts = {}, {}
for i, c in ipairs(request.calls) do
  local has_worked, reply, read = pcall(methods[c.method], c)
  replies[i] = not has_worked and { err = reply.err or reply } or reply or false
  for _, part in ipairs(read or NONE) do
    parts[#parts + 1] = part
  end
end
return { replies, methods.counters(counted), parts, not is_replica }
