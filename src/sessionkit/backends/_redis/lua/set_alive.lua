-- A lease is a key that Redis expires, so it runs on the server's clock and leaves nothing behind.
local lease, milliseconds = KEYS[6], ARGV[1]
if milliseconds == "0" then
  return call("UNLINK", lease)
end
begin_writing()
return call("SET", lease, "", "PX", milliseconds)
