-- The methods of the reader of format 1. docs/formats.md describes the keys.
-- KEYS[2] never exists, so a cluster refuses this script while the slot is moving.
local meta = KEYS[1]
local prefix, method, after, limit, room = unpack(ARGV)
local call = redis.call

-- A key of the wrong type reads as nil.
local function read(command, name, ...)
  local reply = redis.pcall(command, prefix .. name, ...)
  if type(reply) == "table" and reply.err then
    return not string.find(reply.err, "WRONGTYPE") and call(command, prefix .. name, ...)
  end
  return reply
end

-- Each member of a page of an index is its key, and a list of its owner, name and sequence.
local function page_of(index)
  local found = call("ZRANGEBYSCORE", prefix .. index, after, "+inf", "WITHSCORES", "LIMIT", 0, limit)
  local page = {}
  for i = 1, #found, 2 do
    local length, rest = string.match(found[i], "^(%d*):?(.*)")
    length = tonumber(length) or 0
    local row = { string.sub(rest, 1, length), string.sub(rest, length + 1), tonumber(found[i + 1]) }
    page[#page + 1] = { key = found[i], unpack(row) }
  end
  return page
end

if method == "summary" then
  return call("HMGET", meta, "origin", "bounds", "expired", "evicted", "deleted")
end

if method == "endings" then
  local page = page_of("endings")
  for _, ending in ipairs(page) do
    ending[4] = read("HGET", "reasons", ending.key) or ""
  end
  return page
end

local page = page_of("recent")
if method == "sessions" then
  for i, session in ipairs(page) do
    local key = session.key
    session[4] = read("HMGET", "session:" .. key,
      "uid", "state", "created_at", "last_active", "next_turn", "turn_count", "clears")
    session[5] = read("HGETALL", "tallies:" .. key)
    session[6] = read("LRANGE", "turns:" .. key, 0, -1)
    session[7] = read("LRANGE", "changes:" .. key, 0, -1)
    room = room - (read("HSTRLEN", "session:" .. key, "state") or 0) - #table.concat(session[6] or {})
    if room < 0 then
      return { unpack(page, 1, i) }
    end
  end
  return page
end

-- The method is "remove_some".
for _, session in ipairs(page) do
  for _, kind in ipairs({ "session:", "turns:", "changes:", "tallies:" }) do
    call("UNLINK", prefix .. kind .. session.key)
  end
  call("UNLINK", prefix .. "owner:" .. session[1])
  call("ZREM", prefix .. "recent", session.key)
end
if #page > 0 then
  return 0
end
call("UNLINK", prefix .. "active", prefix .. "uids", prefix .. "endings", prefix .. "reasons")
call("HDEL", meta, "origin", "bounds", "sequence", "expired", "evicted", "deleted")
return 1
