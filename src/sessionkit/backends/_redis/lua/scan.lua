-- Returns a list for each group, with the key, sequence number, time and record of its entries in
-- a range. Each group is given by two keys: its index by sequence, and its index by time.
local FIRST_INDEX = 6
local command, from, to, limit, by_time = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5] == "earliest"
local reply = {}
for i = FIRST_INDEX, #KEYS, 2 do
  local order, times = KEYS[i], KEYS[i + 1]
  local lines = call(command, by_time and times or order, from, to, "LIMIT", "0", limit)
  for n, key in ipairs(lines) do
    local sequence, time = call("ZSCORE", order, key) or "0", call("ZSCORE", times, key) or ""
    lines[n] = table.concat({ key, sequence, time, call("HGET", records, key) or "" }, "\n")
  end
  reply[#reply + 1] = lines
end
return reply
