-- Writes one record if it has the expected version. Returns what is stored if it has not, and
-- otherwise a line with the sequence number and the counters, followed by the parts that were read.
local parts = KEYS[6]
local FIRST_INDEX = 7
local key, expected, entry, sequence, time = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]
local actions = ARGV[6] -- A letter for each index: add by "s"equence, add by "t"ime, or "r"emove.
local drops_all = ARGV[7] == "1"
-- Four lists follow: parts to read, parts to drop, parts with contents, and counters with amounts.
local first_read = 11
local first_drop = first_read + ARGV[8]
local first_part = first_drop + ARGV[9]
local first_counter = first_part + 2 * ARGV[10]

local stored = call("HGET", records, key)
if (stored and string.match(stored, "^[^\n]*\n([^\n]*)") or "") ~= expected then
  begin_writing() -- What a replica has may be out of date.
  return stored
end

-- Redis cannot roll back, so whatever could fail is tried before the first write.
if redis.acl_check_cmd then
  for _, command in ipairs({ "HSET", "HDEL", "ZADD", "ZREM", "UNLINK" }) do
    if not redis.acl_check_cmd(command, never, never, never) then
      return redis.error_reply("NOPERM this user may not run " .. command)
    end
  end
end
for i = FIRST_INDEX, #KEYS do
  call("ZCARD", KEYS[i])
end
if not stored or entry == "" then
  call("ZCARD", keys)
end
local changes_parts = first_counter > first_drop and not drops_all
if changes_parts and type(redis.pcall("HGET", parts, "")) == "table" then
  return redis.error_reply("DAMAGED parts")
end

last_sequence = tonumber(last_sequence) or 0
if sequence == 0 then
  sequence = last_sequence + 1
end
local numbers = { string.format("%d", sequence) }
for i = first_counter, #ARGV, 2 do
  local value = (tonumber(call("HGET", counters, ARGV[i])) or 0) + ARGV[i + 1]
  numbers[#numbers + 1] = string.format("%d", value)
end
local reply = add_parts({ table.concat(numbers, " ") }, parts, first_read, first_drop - 1)

local grows = first_counter > first_part or (entry ~= "" and not stored)
if not grows then
  begin_writing()
end
last_sequence = string.format("%d", math.max(sequence, last_sequence))
call("HSET", meta, "format", "2", "last_sequence", last_sequence)

if entry == "" then
  call("HDEL", records, key)
  call("ZREM", keys, key)
else
  call("HSET", records, key, numbers[1] .. entry)
  if not stored then
    call("ZADD", keys, "0", key)
  end
end

for i = 1, #actions do
  local index, action = KEYS[FIRST_INDEX + i - 1], string.sub(actions, i, i)
  if action == "r" then
    call("ZREM", index, key)
  else
    call("ZADD", index, action == "s" and numbers[1] or time, key)
  end
end

if drops_all then
  call("UNLINK", parts) -- Frees a large hash in the background.
else
  for i = first_drop, first_part - 1 do
    call("HDEL", parts, ARGV[i])
  end
end
for i = first_part, first_counter - 1, 2 do
  call("HSET", parts, ARGV[i], ARGV[i + 1])
end

for i = first_counter, #ARGV, 2 do
  if ARGV[i + 1] ~= "0" then
    local value = numbers[2 + (i - first_counter) / 2]
    if value == "0" then
      call("HDEL", counters, ARGV[i])
    else
      call("HSET", counters, ARGV[i], value)
    end
  end
end
return reply
