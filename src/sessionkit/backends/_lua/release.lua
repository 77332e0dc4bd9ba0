-- The payload is the state if `request.state`, then `request.turns` turns, then the changes.
local key = request.key
local row = get(key)
if not row or request.uid and request.uid ~= row.uid then return { removed, ending(key) } end
local place = find_claim(row, request.claim)
if not place then return { removed, false } end
table.remove(row.claims, place)

begin_writing()
local first_turn = FIRST_PAYLOAD + (request.state and 1 or 0)
local first_change = first_turn + request.turns
-- A script has no rollback, so it stops before its first write if damage would fail a later one.
if first_turn <= #ARGV then
  call("LLEN", prefix .. "turns:" .. key)
  call("LLEN", prefix .. "changes:" .. key)
end
local totals = {}
for name, amount in pairs(request.tallies) do
  totals[name] = (call("HGET", prefix .. "tallies:" .. key, name) or 0) + amount
end

if request.clear then
  call("DEL", prefix .. "turns:" .. key, prefix .. "changes:" .. key)
  row.turn_count, row.chars, row.clears = 0, 0, row.clears + 1
  call("HSET", prefix .. "uids", row.uid, row.clears)
end
if request.state then call("HSET", prefix .. "session:" .. key, "state", ARGV[FIRST_PAYLOAD]) end
for index = first_turn, first_change - 1 do add_turn(row, ARGV[index]) end
for index = first_change, #ARGV do call("RPUSH", prefix .. "changes:" .. key, ARGV[index]) end
if first_change <= #ARGV and bounds.max_changes > 0 then
  call("LTRIM", prefix .. "changes:" .. key, -bounds.max_changes, -1)
end
for name, total in pairs(totals) do call("HSET", prefix .. "tallies:" .. key, name, total) end

local tallies = next(totals) and call("HGETALL", prefix .. "tallies:" .. key) or {}
if request.delete then remove(key, "deleted") else settle(row) end
return { removed, tallies }
