-- Returns a record, and the parts that the further arguments name.
local parts, key = KEYS[6], ARGV[1]
return add_parts({ call("HGET", records, key) }, parts, 2, #ARGV)
