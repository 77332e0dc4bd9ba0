-- Comes before every step. It says in Lua what `_rules.py` says in Python; docs/formats.md lists the keys.
local meta = KEYS[1]
local bounds = cjson.decode(ARGV[1])
local request = cjson.decode(ARGV[2])
local FIRST_PAYLOAD = 3 -- State and log entries follow, and are stored unopened.

local FORMAT = "1"
local call, prefix, now = redis.call, string.sub(meta, 1, -#"meta" - 1), request.now
local removed = {} -- key, uid, origin, reason and state of each removed session

local header = redis.pcall("HMGET", meta, "format", "origin")
if header.err and string.find(header.err, "WRONGTYPE") or not header.err and not header[1] and call("EXISTS", meta) == 1 then
  return redis.error_reply("SESSIONKIT foreign")
elseif header.err then
  return header
elseif header[1] and header[1] ~= FORMAT then
  return redis.error_reply("SESSIONKIT format " .. header[1])
end
local origin = header[2]

local function begin_writing()
  if not origin then
    origin = request.nonce
    call("HSET", meta, "format", FORMAT, "origin", origin, "bounds", ARGV[1])
  elseif request.announce then
    call("HSET", meta, "bounds", ARGV[1])
  end
end

-- A session's key is `<bytes in owner>:<owner><id>`.
local function owner_of(key)
  local length, start = string.match(key, "^(%d+):()")
  return string.sub(key, start, start + length - 1)
end

local function recency_index(owner)
  return owner and prefix .. "owner:" .. owner or prefix .. "recent"
end

-- Leases run on the server's clock, in milliseconds: the store's clock may be a manual one.
local server_time
local function server_now()
  if not server_time then
    local time = call("TIME")
    server_time = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return server_time
end

-- Damage reads as a missing session, so that it cannot fail a write to another one.
local function get(key)
  local found = redis.pcall("HMGET", prefix .. "session:" .. key,
    "uid", "created_at", "last_active", "next_turn", "turn_count", "chars", "clears", "claims")
  if not found[1] then return nil end
  local row = {
    key = key, uid = found[1], created_at = tonumber(found[2]) or 0, last_active = tonumber(found[3]) or 0,
    next_turn = tonumber(found[4]) or 0, turn_count = tonumber(found[5]) or 0, chars = tonumber(found[6]) or 0,
    clears = tonumber(found[7]) or 0, claims = {},
  }
  for text, deadline in string.gmatch(found[8] or "", "(%S+)=(%d+)") do
    row.claims[#row.claims + 1] = { text = text, deadline = tonumber(deadline) }
  end
  return row
end

local function insert(key)
  call("HSET", prefix .. "session:" .. key, "uid", request.nonce, "created_at", now)
  call("HSET", prefix .. "uids", request.nonce, 0)
  return {
    key = key, uid = request.nonce, created_at = now, last_active = now,
    next_turn = 0, turn_count = 0, chars = 0, clears = 0, claims = {},
  }
end

local function packed_claims(row)
  local parts = {}
  for index, claim in ipairs(row.claims) do parts[index] = string.format("%s=%.0f", claim.text, claim.deadline) end
  return table.concat(parts, " ")
end

local function find_claim(row, text)
  for index, claim in ipairs(row.claims) do
    if claim.text == text then return index end
  end
end

local function is_held(row)
  for _, claim in ipairs(row and row.claims or {}) do
    if claim.deadline > server_now() then return true end
  end
  return false
end

local function is_expired(row)
  return bounds.ttl > 0 and now - row.last_active > bounds.ttl and not is_held(row)
end

local function ending(key)
  return call("HGET", prefix .. "reasons", key) or "unknown"
end

local function remove(key, reason)
  local found = redis.pcall("HMGET", prefix .. "session:" .. key, "uid", "state")
  removed[#removed + 1] = { key, found[1] or "", origin, reason, found[2] or false }
  call("DEL", prefix .. "session:" .. key, prefix .. "turns:" .. key, prefix .. "changes:" .. key, prefix .. "tallies:" .. key)
  call("HDEL", prefix .. "uids", found[1] or "")
  for _, index in ipairs({ recency_index(), recency_index(owner_of(key)), prefix .. "active" }) do
    call("ZREM", index, key)
  end
  call("HINCRBY", meta, reason, 1)
  call("HSET", prefix .. "reasons", key, reason)
  call("ZADD", prefix .. "endings", call("HINCRBY", meta, "sequence", 1), key)
  for _ = 1, call("ZCARD", prefix .. "endings") - math.max(1000, bounds.max_sessions) do
    call("HDEL", prefix .. "reasons", call("ZPOPMIN", prefix .. "endings")[1])
  end
end

-- Up to `limit` accepted members among the first `length` of an index, read a page at a time.
local function pick(command, index, length, limit, accept)
  local chosen, start = {}, 0
  while start < length and #chosen < limit do
    local stop = math.min(start + math.min(limit + 4, 1000), length)
    for _, key in ipairs(call(command, index, start, stop - 1)) do
      if #chosen < limit and accept(key) then chosen[#chosen + 1] = key end
    end
    start = stop
  end
  return chosen
end

local function expired(owner, limit)
  local idle = bounds.ttl > 0 and call("ZCOUNT", prefix .. "active", "-inf", now - bounds.ttl - 1) or 0
  return pick("ZRANGE", prefix .. "active", idle, limit, function(key)
    return (not owner or owner == owner_of(key)) and not is_held(get(key))
  end)
end

local function remove_all(keys, reason)
  for _, key in ipairs(keys) do remove(key, reason) end
  return #keys
end

local function find_for_writing(key)
  local row = get(key)
  if row and is_expired(row) then return remove(key, "expired") end
  return row
end

-- A turn is the JSON array [characters, time, question, answer].
local function chars_of(turn)
  return tonumber(string.match(turn or "", "^%[(%d+)")) or 0
end

local function add_turn(row, turn)
  call("RPUSH", prefix .. "turns:" .. row.key, turn)
  row.next_turn, row.turn_count, row.chars = row.next_turn + 1, row.turn_count + 1, row.chars + chars_of(turn)
end

local function make_room(owner, cap, written)
  local size = cap > 0 and call("ZCARD", recency_index(owner)) or 0
  if size <= cap then return end
  size = size - remove_all(expired(owner, size - cap), "expired")
  remove_all(pick("ZRANGE", recency_index(owner), size, size - cap, function(key)
    return key ~= written and not is_held(get(key))
  end), "evicted")
end

local function is_over(amount, bound)
  return bound > 0 and amount > bound
end

-- Ends a write: marks the session active and applies the bounds.
local function settle(row)
  local key, owner = row.key, owner_of(row.key)
  while row.turn_count > 1
    and (is_over(row.turn_count, bounds.max_turns_per_session) or is_over(row.chars, bounds.max_history_chars)) do
    row.chars, row.turn_count = row.chars - chars_of(call("LPOP", prefix .. "turns:" .. key)), row.turn_count - 1
  end
  local active_at, sequence = math.max(now, row.last_active), call("HINCRBY", meta, "sequence", 1)
  call("HSET", prefix .. "session:" .. key, "last_active", active_at, "next_turn", row.next_turn,
    "turn_count", row.turn_count, "chars", row.chars, "clears", row.clears, "claims", packed_claims(row))
  call("ZADD", recency_index(), sequence, key)
  call("ZADD", recency_index(owner), sequence, key)
  call("ZADD", prefix .. "active", active_at, key)
  remove_all(expired(nil, request.batch), "expired")
  if owner ~= "" then make_room(owner, bounds.max_sessions_per_owner, key) end
  make_room(nil, bounds.max_sessions, key)
end
