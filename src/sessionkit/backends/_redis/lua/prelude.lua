-- Comes before every script. docs/formats.md describes the keys.
local meta, records, keys, counters = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
-- This key never exists. While a cluster moves a slot, it refuses a script that declares a missing
-- key, so no script ever runs on a namespace that is partly on another node.
local never = KEYS[5]
local call = redis.call

local format, last_sequence = unpack(call("HMGET", meta, "format", "last_sequence"))
if not format and call("EXISTS", meta) == 1 then
  return redis.error_reply("WRONGTYPE meta has no format")
elseif format and format ~= "1" and format ~= "2" then
  return redis.error_reply("NEWERFORMAT " .. format)
end

-- A replica refuses this write, which changes nothing. A full server allows it, and then lets the
-- script finish, since Redis checks its memory only until a script's first write.
local function begin_writing()
  call("UNLINK", never)
end

-- Appends the parts that ARGV[first] to ARGV[last] name. A key of the wrong type has none.
local function add_parts(reply, parts, first, last)
  for i = first, last do
    local part = redis.pcall("HGET", parts, ARGV[i])
    reply[#reply + 1] = type(part) == "string" and part
  end
  return reply
end

