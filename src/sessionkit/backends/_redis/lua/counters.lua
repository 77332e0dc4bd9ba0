local values = {}
for i, name in ipairs(ARGV) do
  values[i] = tonumber(call("HGET", counters, name)) or 0
end
return values
