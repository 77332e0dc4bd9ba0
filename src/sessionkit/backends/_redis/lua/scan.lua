-- Returns a list for each index, with the key, the score and the record of its entries in a range.
local FIRST_INDEX = 6
local command, from, to, limit = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local reply = {}
for i = FIRST_INDEX, #KEYS do
  local lines = call(command, KEYS[i], from, to, "LIMIT", "0", limit)
  for n, key in ipairs(lines) do
    local stored = call("HGET", records, key) or ""
    lines[n] = key .. "\n" .. call("ZSCORE", KEYS[i], key) .. "\n" .. stored
  end
  reply[#reply + 1] = lines
end
return reply
