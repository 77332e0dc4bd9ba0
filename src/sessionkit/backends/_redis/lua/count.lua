local index, from, to = KEYS[6], ARGV[1], ARGV[2]
return call("ZCOUNT", index, from, to)
